//! A partition's steps from witness to verified proof.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::State;
use super::device::Duty;
use super::job::Partition;
use super::ledger::Lease;
use super::task::{Attempt, Computed, Synthesized, Task, Verified, WorkerId};
use crate::error::Result;
use crate::rank::Rank;
use crate::status::PartitionState;

/// A job's groups grow again once no device has been out of memory for this long.
const REGROW_AFTER: Duration = Duration::from_secs(10);

impl State {
    /// A witness and its public inputs have been made, or could not be.
    pub fn synthesized(
        &mut self,
        (rank, index): (Rank, usize),
        mut lease: Lease,
        made: Result<Synthesized>,
        when: Range<Instant>,
    ) {
        self.synthesizing[rank.class as usize] -= 1;
        let Synthesized { witness, public_inputs, residency } = match made {
            Ok(made) => made,
            Err(error) => {
                self.ledger.release(lease);
                return self.answer(rank, Some(error));
            }
        };
        if let Some(entry) = self.jobs.get_mut(&rank) {
            let bytes = entry.job.needs.partition_bytes(witness.columns().bytes() as u64);
            self.ledger.resize(&mut lease, bytes);
            entry.synthesizing -= 1;
            entry.residency = residency;
            entry.status[index].synthesis = Some(when.end - when.start);
            entry.stages.synthesis.push(when);
        }
        let (witness, wrong_on) = (Arc::new(witness), Vec::new());
        let partition = Partition { index, witness, public_inputs, lease, attempts: 0, wrong_on };
        self.enqueue(rank, vec![partition]);
    }

    /// Has partitions wait for a worker, or frees them if their job has been answered.
    pub(super) fn enqueue(&mut self, rank: Rank, partitions: Vec<Partition>) {
        self.fail_if_no_device(rank);
        let Some(entry) = self.jobs.get_mut(&rank) else {
            return self.free(rank.class, partitions);
        };
        for partition in partitions {
            entry.status[partition.index].state = PartitionState::Ready;
            entry.ready.push_back(partition);
        }
    }

    /// A worker is back from its device.
    pub fn attempted(&mut self, id: WorkerId, attempt: Attempt) {
        let Some(Duty::Prove(job, partitions)) = self.relieve(id) else {
            return self.discard(attempt);
        };
        let Attempt { active, key_load, held, result } = attempt;
        let mut entry = self.jobs.get_mut(&job.rank);
        if let Some(entry) = &mut entry {
            entry.stages.device.extend(active);
            entry.stages.key_load.extend(key_load);
        }
        let unfinished = match result {
            Ok(unfinished) => unfinished,
            Err(failure) => {
                self.group_failed(job.rank, partitions, id.device, failure);
                return self.discard(job);
            }
        };
        let each = held / partitions.len() as u32;
        let seconds = each.as_secs_f64().max(1e-6);
        let pace = self.ledger.leased_key(job.key.id()).pace.entry(id.device).or_insert(seconds);
        *pace = (*pace + seconds) / 2.0;
        if let Some(entry) = entry {
            for partition in &partitions {
                entry.status[partition.index].state = PartitionState::Finishing;
                entry.status[partition.index].device = Some(each);
            }
            if entry.out_of_memory.values().all(|last| last.at.elapsed() > REGROW_AFTER) {
                entry.max_group = self.config.max_group.min(2 * entry.max_group);
            }
        }
        let (device, resets) = (id.device, self.devices[id.device].resets);
        self.tasks.push(Task::Finish(Computed { job, partitions, device, resets }, unfinished));
    }

    /// A group has been assembled and verified.
    pub fn finished(&mut self, group: Computed, verified: Result<Verified>, when: Range<Instant>) {
        let Computed { job, partitions, device, resets } = group;
        let (rank, key) = (job.rank, job.key.id());
        self.discard(job);
        let Verified { proofs, key_changed } = match verified {
            Ok(verified) => verified,
            Err(error) => {
                self.answer(rank, Some(error));
                return self.free(rank.class, partitions);
            }
        };
        let mut done = Vec::new();
        for (partition, proof) in partitions.into_iter().zip(proofs) {
            let Some(proof) = proof else {
                self.proof_was_invalid(rank, partition, device, resets);
                continue;
            };
            self.devices[device].proofs += 1;
            self.ledger.leased_key(key).suspect = false;
            // The witness has now verified, so if the key is the same the devices were at fault.
            for &culprit in partition.wrong_on.iter().filter(|_| !key_changed) {
                self.blame(culprit, rank, "it gave an invalid proof");
            }
            if let Some(entry) = self.jobs.get_mut(&rank) {
                entry.status[partition.index].state = PartitionState::Done;
                entry.proofs.insert(partition.index, proof);
            }
            done.push(partition);
        }
        if let Some(entry) = self.jobs.get_mut(&rank) {
            entry.stages.finish.push(when);
            if entry.proofs.len() == entry.job.partitions {
                self.answer(rank, None);
            }
        }
        self.free(rank.class, done);
    }

    /// Witnesses have been dropped.
    pub fn freed(&mut self, leases: Vec<Lease>) {
        leases.into_iter().for_each(|lease| self.ledger.release(lease));
    }
}
