//! What the engine keeps of a job and its partitions.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use blstrs::Scalar;
use cuzk_gpu::ProvingKey;
use cuzk_gpu::backend::Residency;
use cuzk_gpu::groth16::Proof;
use cuzk_pce::Witness;

use super::ledger::{Demand, KeyNeeds, Lease};
use crate::error::Result;
use crate::job::{Job, Options, Proved, Timings};
use crate::rank::Rank;
use crate::status::PartitionStatus;
use crate::timeline::{Source, Track, covered};

/// The part of a job that its tasks see.
pub(crate) struct Admitted {
    pub rank: Rank,
    pub label: Arc<str>,
    pub job: Box<dyn Job>,
    pub key: Arc<ProvingKey>,
    /// Set when the job is answered, in any way, so that its remaining work stops.
    pub answered: Arc<AtomicBool>,
}

impl Admitted {
    /// What the timeline shows of the job's work on `track`.
    pub fn source(&self, track: Track) -> Source {
        Source { track, job: self.rank.id, label: self.label.clone() }
    }
}

/// A job as it arrives.
pub(crate) struct Submission {
    pub admitted: Arc<Admitted>,
    pub options: Options,
    pub needs: KeyNeeds,
    pub partitions: usize,
    pub witness_bytes: u64,
    pub submitted: Instant,
    pub reply: Box<dyn FnOnce(Result<Proved>) + Send>,
}

impl Submission {
    /// What one partition asks of the RAM budget.
    pub(super) fn demand(&self) -> Demand<'_> {
        Demand {
            class: self.options.class,
            bytes: self.needs.partition_bytes(self.witness_bytes),
            key: Some((&self.needs, &self.options.kind)),
        }
    }
}

/// An unanswered job.
pub(super) struct Entry {
    pub job: Submission,
    pub status: Vec<PartitionStatus>,
    pub proofs: BTreeMap<usize, Proof>,
    /// The partitions before this one have been started.
    pub started: usize,
    pub synthesizing: usize,
    /// The partitions that wait for a worker.
    pub ready: VecDeque<Partition>,
    /// Where each back end said that the key was, when the latest witness was made.
    pub residency: Vec<Residency>,
    /// Halved when a device runs out of memory, and doubled again later.
    pub max_group: usize,
    /// When each device last ran out of memory for it.
    pub out_of_memory: BTreeMap<usize, Shortage>,
    /// The devices that have failed it, which it avoids if it can.
    pub failed_on: BTreeSet<usize>,
    /// Those of them that have had a fault counted for it.
    pub blamed: BTreeSet<usize>,
    pub stages: Stages,
}

impl Entry {
    pub fn new(job: Submission, max_group: usize) -> Self {
        Self {
            status: vec![PartitionStatus::default(); job.partitions],
            residency: vec![Residency::default(); job.needs.devices.len()],
            job,
            proofs: BTreeMap::new(),
            started: 0,
            synthesizing: 0,
            ready: VecDeque::new(),
            max_group,
            out_of_memory: BTreeMap::new(),
            failed_on: BTreeSet::new(),
            blamed: BTreeSet::new(),
            stages: Stages::default(),
        }
    }

    /// The partitions that have started and have no worker yet.
    pub fn queued(&self) -> usize {
        self.synthesizing + self.ready.len()
    }

    /// The partitions that still need a worker.
    pub fn unplaced(&self) -> usize {
        self.job.partitions - self.started + self.queued()
    }
}

/// A device's failure to allocate memory, which another process probably holds.
#[derive(Clone, Copy)]
pub(super) struct Shortage {
    pub at: Instant,
    /// How long the job leaves the device alone afterwards.
    pub backoff: Duration,
}

/// A partition with its witness, which it keeps for a retry until its proof has verified.
pub(crate) struct Partition {
    pub index: usize,
    pub witness: Arc<Witness>,
    pub public_inputs: Vec<Scalar>,
    pub lease: Lease,
    /// The attempts that have failed.
    pub attempts: u32,
    /// The device of each attempt that gave an invalid proof.
    pub wrong_on: Vec<usize>,
}

/// When at least one of a job's partitions was in each stage.
#[derive(Default)]
pub(crate) struct Stages {
    pub synthesis: Vec<Range<Instant>>,
    pub key_load: Vec<Range<Instant>>,
    pub device: Vec<Range<Instant>>,
    pub finish: Vec<Range<Instant>>,
}

impl Stages {
    /// Gives each moment of the job's life to one stage, so that the times add up to the total.
    pub fn timings(self, life: Range<Instant>) -> Timings {
        let first_witness = self.synthesis.iter().map(|interval| interval.start).min();
        let (queue, total) =
            (first_witness.unwrap_or(life.end) - life.start, life.end - life.start);
        let (mut intervals, mut counted) = (Vec::new(), Duration::ZERO);
        // A moment in two stages goes to the first of them in this list.
        let [key_load, device, finish, synthesis] =
            [self.key_load, self.device, self.finish, self.synthesis].map(|stage| {
                intervals.extend(stage);
                let before = std::mem::replace(&mut counted, covered(intervals.clone()));
                counted - before
            });
        let wait = total.saturating_sub(queue + counted);
        Timings { queue, key_load, synthesis, wait, device, finish, total }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_stages_and_the_gaps_between_them_add_up_to_the_total() {
        let origin = Instant::now();
        let at = |from, to| origin + Duration::from_secs(from)..origin + Duration::from_secs(to);
        let stages = Stages {
            synthesis: vec![at(2, 5), at(3, 9)],
            device: vec![at(7, 12), at(30, 34)],
            key_load: vec![at(7, 8)],
            finish: vec![at(12, 13), at(34, 40)],
        };
        let Timings { queue, key_load, synthesis, wait, device, finish, total } =
            stages.timings(at(0, 40));
        let seconds =
            [queue, synthesis, key_load, device, wait, finish, total].map(|t| t.as_secs());
        assert_eq!(seconds, [2, 5, 1, 8, 17, 7, 40]);
    }
}
