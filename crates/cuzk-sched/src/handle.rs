//! What a caller holds while the engine works for it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::error::{Error, Result};
use crate::job::Proved;
use crate::rank::Rank;
use crate::status::JobStatus;
use crate::work::Shared;

/// Watches or cancels a job. Dropping it cancels.
#[must_use = "dropping a ticket cancels its job"]
pub struct Ticket {
    pub(crate) shared: Weak<Shared>,
    pub(crate) rank: Rank,
    pub(crate) answered: Arc<AtomicBool>,
}

impl Ticket {
    /// The engine's number for the job, from 1 up.
    pub fn id(&self) -> u64 {
        self.rank.id
    }

    /// Where each partition is, or `None` once the job has been answered.
    pub fn progress(&self) -> Option<JobStatus> {
        self.shared.upgrade()?.state.lock().progress(self.rank)
    }

    /// Answers the job with [`Error::Cancelled`] at once, unless it has its answer. Its work stops
    /// at the end of the witness or the slice of kernels that is under way.
    pub fn cancel(&self) {
        if !self.answered.load(Ordering::Relaxed)
            && let Some(shared) = self.shared.upgrade()
        {
            shared.update(|state| state.answer(self.rank, Some(Error::Cancelled)));
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// A [`Ticket`] with an answer to wait for. Dropping it cancels.
#[must_use = "dropping a handle cancels its job"]
pub struct Handle {
    pub(crate) ticket: Ticket,
    pub(crate) answer: Receiver<Result<Proved>>,
}

impl Handle {
    /// Blocks until the job is answered.
    pub fn wait(self) -> Result<Proved> {
        self.answer.recv().unwrap_or(Err(Error::Cancelled))
    }

    /// Blocks until the job is answered, or gives `None` after `timeout`. The answer is given once;
    /// later calls get [`Error::Cancelled`].
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<Proved>> {
        match self.answer.recv_timeout(timeout) {
            Ok(answer) => Some(answer),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(Error::Cancelled)),
        }
    }

    /// The job's ticket.
    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }
}

/// RAM that a caller has asked of the engine's budget. Dropping it returns the RAM, or withdraws
/// the request.
#[must_use = "dropping a charge returns its RAM"]
pub struct Charge {
    pub(crate) shared: Weak<Shared>,
    pub(crate) rank: Rank,
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some(shared) = self.shared.upgrade() {
            shared.update(|state| state.end_charge(self.rank));
        }
    }
}

/// A key that devices have been asked to load. They go on if this is dropped.
pub struct Loading {
    /// One for each device.
    pub(crate) outcomes: std::sync::mpsc::Receiver<Result<()>>,
}

impl Loading {
    /// Blocks until one device has the key, or all have failed.
    pub fn wait_for_one(self) -> Result<()> {
        let mut outcome = Err(Error::Cancelled);
        while outcome.is_err()
            && let Ok(next) = self.outcomes.recv()
        {
            outcome = next;
        }
        outcome
    }

    /// Blocks until every device has the key or has failed. It fails if all have.
    pub fn wait_for_all(self) -> Result<()> {
        self.outcomes.iter().reduce(Result::or).unwrap_or(Err(Error::Cancelled))
    }
}
