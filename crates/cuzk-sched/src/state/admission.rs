//! A job's entry and its one answer.

use std::sync::atomic::Ordering;
use std::time::Instant;

use super::State;
use super::job::{Entry, Submission};
use super::ledger::{Demand, KeyNeeds};
use super::task::Task;
use crate::error::{Error, Result};
use crate::job::Proved;
use crate::rank::Rank;

impl State {
    /// Queues a job, unless it can never run.
    pub fn admit(&mut self, job: Submission) -> Result<()> {
        if let Err(error) = self.may_enter(&job.needs, &job.options.kind, job.demand()) {
            self.discard(job);
            return Err(error);
        }
        self.jobs.insert(job.admitted.rank, Entry::new(job, self.config.max_group));
        Ok(())
    }

    /// The devices that could do some work, or why it is refused.
    pub(super) fn may_enter(
        &self,
        needs: &KeyNeeds,
        kind: &str,
        demand: Demand,
    ) -> Result<Vec<usize>> {
        if self.draining {
            return Err(Error::Draining);
        }
        let devices = self.devices_for(needs, kind)?;
        self.ledger.could_ever_fit(demand).map(|()| devices)
    }

    /// Gives a job its one answer: `error`, or else its proofs. Tasks that come back later find no
    /// entry, and only return their memory.
    pub fn answer(&mut self, rank: Rank, error: Option<Error>) {
        let Some(Entry { job, proofs, ready, stages, .. }) = self.jobs.remove(&rank) else {
            return;
        };
        job.admitted.answered.store(true, Ordering::Relaxed);
        let counters = self.counters.entry(job.options.kind.clone()).or_default();
        match &error {
            None => counters.completed += 1,
            Some(Error::Cancelled) => counters.cancelled += 1,
            Some(_) => counters.failed += 1,
        }
        if error.is_some() {
            self.devices.iter().for_each(|device| device.interlock.wake());
        }
        self.free(rank.class, ready.into());
        self.undelivered += 1;
        self.tasks.push(Task::Deliver(Box::new(move || {
            let proved = || Proved {
                proofs: proofs.into_values().collect(),
                timings: stages.timings(job.submitted..Instant::now()),
            };
            let result = error.map_or_else(|| Ok(proved()), Err);
            (job.reply)(result);
            // Naming these moves them here, so that they are dropped outside the lock.
            drop((job.admitted, job.needs));
        })));
    }

    /// Answers everything that waits with `error`, and takes no more work.
    pub fn stop(&mut self, error: &Error) {
        self.draining = true;
        while let Some(&rank) = self.jobs.keys().next() {
            self.answer(rank, Some(error.clone()));
        }
        self.preloads.drain(..).for_each(|mut preload| preload.answer(Err(error.clone())));
        for request in std::mem::take(&mut self.charge_requests).into_values() {
            let error = error.clone();
            self.later(move || (request.granted)(Err(error)));
        }
        self.stop_background(error);
        self.devices.iter().for_each(|device| device.interlock.set_closed(true));
    }
}
