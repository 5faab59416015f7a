//! A record of each job, kept while it runs and for a while after.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use crate::proto::job::{Stage, State};
use crate::proto::{Job, ListJobsRequest};

const MAX_FINISHED: usize = 1000;

/// Cuts the time since a request's first bytes into stages, with no gap and no overlap.
#[derive(Clone)]
pub(crate) struct Stopwatch {
    pub(super) arrival: SystemTime,
    done: Vec<Stage>,
    current: &'static str,
    since: Instant,
}

impl Stopwatch {
    pub fn start(stage: &'static str) -> Self {
        Self { arrival: SystemTime::now(), done: Vec::new(), current: stage, since: Instant::now() }
    }

    /// Ends the current stage, and begins the next.
    pub fn begin(&mut self, stage: &'static str) {
        self.done = self.stages();
        (self.current, self.since) = (stage, Instant::now());
    }

    /// All stages, the current one as far as it has come.
    fn stages(&self) -> Vec<Stage> {
        let current =
            Stage { name: self.current.into(), seconds: self.since.elapsed().as_secs_f64() };
        self.done.iter().cloned().chain([current]).collect()
    }
}

#[derive(Default)]
struct Records {
    opened: u64,
    unfinished: BTreeMap<u64, (Job, Stopwatch)>,
    /// The latest first.
    finished: VecDeque<Job>,
}

/// The records of all unfinished jobs, and of the latest finished ones. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct History(Arc<Mutex<Records>>);

impl History {
    pub(super) fn open(&self, job: Job, stopwatch: Stopwatch) -> Record {
        let mut records = self.0.lock();
        records.opened += 1;
        let number = records.opened;
        records.unfinished.insert(number, (job, stopwatch));
        Record { history: self.clone(), number }
    }

    /// The unfinished jobs, oldest first; then the finished ones, latest first.
    pub fn list(&self, ListJobsRequest { limit, sector_number }: ListJobsRequest) -> Vec<Job> {
        let records = self.0.lock();
        let wanted = |job: &Job| sector_number.is_none() || job.sector_number == sector_number;
        let unfinished = (records.unfinished.values().filter(|(job, _)| wanted(job)))
            .map(|(job, stopwatch)| Job { stages: stopwatch.stages(), ..job.clone() });
        let finished = records.finished.iter().filter(|job| wanted(job)).take(limit as usize);
        unfinished.chain(finished.cloned()).collect()
    }

    pub fn count_unfinished(&self, proof_kind: &str) -> usize {
        self.0.lock().unfinished.values().filter(|(job, _)| job.proof_kind == proof_kind).count()
    }

    /// How many jobs have ended since the start.
    pub fn count_ended(&self) -> u64 {
        let records = self.0.lock();
        records.opened - records.unfinished.len() as u64
    }
}

/// An unfinished job's place in the [`History`].
pub(super) struct Record {
    history: History,
    number: u64,
}

impl Record {
    pub fn begin(&self, stage: &'static str) {
        if let Some((_, stopwatch)) = self.history.0.lock().unfinished.get_mut(&self.number) {
            stopwatch.begin(stage);
        }
    }

    /// Ends the job. If `parts` has any stages, they take the place of the current one.
    pub fn close(self, state: State, cause: String, parts: &[(&str, f64)]) -> Job {
        let mut records = self.history.0.lock();
        let (job, stopwatch) = &records.unfinished[&self.number];
        let mut stages = stopwatch.stages();
        if !parts.is_empty() {
            stages.pop();
            stages
                .extend(parts.iter().map(|&(name, seconds)| Stage { name: name.into(), seconds }));
        }
        let job = Job { state: state.into(), cause, stages, ..job.clone() };
        records.unfinished.remove(&self.number);
        records.finished.push_front(job.clone());
        records.finished.truncate(MAX_FINISHED);
        job
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.history.0.lock().unfinished.remove(&self.number);
    }
}
