//! One proof being made, and the ways in which callers hold it.
//!
//! A [`Job`] runs for as long as somebody has an [`Interest`] in it: a waiting `Prove` call, or an
//! id that `SubmitProof` handed out.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cuzk_sched::Class;
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::content::Content;
use crate::proto::AwaitProofResponse as Answer;
use crate::proto::await_proof_response::Status;

/// A caller's own clock ends its call, and runs ahead of the daemon's by the time in transit.
const DEADLINE_SLACK: Duration = Duration::from_millis(500);

pub(super) const PANICKED: &str = "the job ended in a panic, which the daemon's log shows";

/// An answer with no proof.
pub(super) fn answer_without_proof(status: Status, message: &str) -> Answer {
    Answer { status: status.into(), error_message: message.into(), ..Answer::default() }
}

/// How the last caller of a job came to want it no more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Cancellation {
    #[default]
    CallerLeft,
    DeadlinePassed,
    Requested,
}

impl Cancellation {
    pub const ALL: [Self; 3] = [Self::CallerLeft, Self::DeadlinePassed, Self::Requested];

    /// Its label in metrics, and its description.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::CallerLeft => ("caller_left", "the caller hung up"),
            Self::DeadlinePassed => ("deadline", "the caller's deadline passed"),
            Self::Requested => ("requested", "CancelProof was called"),
        }
    }
}

pub(super) struct Job {
    pub(super) content: Content,
    /// Jobs with a lower rank go first.
    pub(super) rank: (Class, Instant),
    pub(super) stop: CancellationToken,
    interest: Weak<Interest>,
    pub(super) cancellation: Mutex<Cancellation>,
    pub(super) end: SetOnce<(Answer, Instant)>,
}

/// Stops a job when it is dropped. All who want that job share one.
pub(super) type Interest = DropGuard;

impl Job {
    pub(super) fn new(content: Content, class: Class) -> (Arc<Self>, Arc<Interest>) {
        let stop = CancellationToken::new();
        let held = Arc::new(stop.clone().drop_guard());
        let (rank, interest) = ((class, Instant::now()), Arc::downgrade(&held));
        let (cancellation, end) = Default::default();
        (Arc::new(Self { content, rank, stop, interest, cancellation, end }), held)
    }

    /// An interest in it, unless it has been given up or has ended with no proof.
    pub(super) fn join(&self) -> Option<Arc<Interest>> {
        match self.end.get() {
            None => self.interest.upgrade(),
            Some((answer, _)) => (answer.status() == Status::Completed)
                .then(|| Arc::new(self.stop.clone().drop_guard())),
        }
    }

    pub(super) fn ended(&self) -> Option<Instant> {
        self.end.get().map(|&(_, at)| at)
    }
}

/// A job under the id that callers know it by.
pub(crate) struct Handle {
    pub id: String,
    pub(super) job: Arc<Job>,
    pub(super) cancelled: CancellationToken,
    /// One for each `SubmitProof` whose result has not been fetched.
    pub(super) submitters: Mutex<Vec<Arc<Interest>>>,
}

impl Handle {
    pub(super) fn new(id: String, job: Arc<Job>, submitters: Vec<Arc<Interest>>) -> Arc<Self> {
        let (cancelled, submitters) = (CancellationToken::new(), Mutex::new(submitters));
        Arc::new(Self { id, job, cancelled, submitters })
    }

    /// The job's answer, if it has ended or this id has been cancelled.
    pub(super) fn answer(&self) -> Option<Answer> {
        let answer = match self.cancelled.is_cancelled() {
            true => answer_without_proof(Status::Cancelled, Cancellation::Requested.names().1),
            false => self.job.end.get()?.0.clone(),
        };
        Some(Answer { job_id: self.id.clone(), ..answer })
    }

    /// Waits for the answer.
    pub async fn wait(&self) -> Answer {
        self.cancelled.run_until_cancelled(self.job.end.wait()).await;
        self.answer().unwrap_or_default()
    }

    /// Waits for the answer on behalf of one submitter.
    pub(super) async fn fetch(&self) -> Answer {
        let answer = self.wait().await;
        self.submitters.lock().pop();
        answer
    }

    /// Withdraws all who asked under this id. Says whether the job had not yet ended.
    pub(super) fn cancel(&self) -> bool {
        let running = self.answer().is_none();
        if running {
            *self.job.cancellation.lock() = Cancellation::Requested;
            self.cancelled.cancel();
            self.submitters.lock().clear();
        }
        running
    }

    pub(super) fn is_unfetched(&self) -> bool {
        !self.submitters.lock().is_empty()
    }
}

/// How a caller gets its result.
#[derive(Clone, Copy)]
pub(crate) enum Delivery {
    /// In the same call, which may have a deadline.
    Direct(Option<Instant>),
    /// By asking for the id later.
    Fetched,
}

/// A caller's hold on a job. When the last one goes, the job is cancelled.
pub(crate) struct Subscription {
    pub handle: Arc<Handle>,
    /// How many unfinished jobs come first.
    pub position: usize,
    pub(super) delivery: Delivery,
    pub(super) _interest: Arc<Interest>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let Delivery::Direct(deadline) = self.delivery else { return };
        *self.handle.job.cancellation.lock() = if self.handle.cancelled.is_cancelled() {
            Cancellation::Requested
        } else if deadline.is_some_and(|deadline| Instant::now() + DEADLINE_SLACK >= deadline) {
            Cancellation::DeadlinePassed
        } else {
            Cancellation::CallerLeft
        };
    }
}
