//! A partition's steps from witness to verified proof.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use blstrs::Scalar;
use cuzk_gpu::backend::Keep;
use cuzk_gpu::groth16::Proof;
use cuzk_pce::Witness;

use super::ledger::Lease;
use super::{Attempt, Computed, Duty, Part, Rank, Slot, State};
use crate::timeline::covered;
use crate::work::Task;
use crate::{PartitionState, Result};

impl State {
    /// A witness and its public inputs have been made, or could not be.
    pub fn synthesized(
        &mut self,
        (rank, index): (Rank, usize),
        mut lease: Lease,
        made: Result<(Witness, Vec<Scalar>)>,
        when: Range<Instant>,
    ) {
        self.synthesizing[rank.class as usize] -= 1;
        let (witness, public_inputs) = match made {
            Ok(made) => made,
            Err(error) => {
                self.ledger.release(lease);
                return self.answer(rank, Some(error));
            }
        };
        if let Some(entry) = self.jobs.get_mut(&rank) {
            let bytes = entry.job.fit.partition_bytes(witness.columns().bytes() as u64);
            self.ledger.resize(&mut lease, bytes);
            entry.synthesizing -= 1;
            entry.status[index].synthesis = Some(when.end - when.start);
            entry.stages.synthesis.push(when);
        }
        let witness = Arc::new(witness);
        let part = Part { index, witness, public_inputs, lease, attempts: 0, wrong_on: Vec::new() };
        self.enqueue(rank, vec![part]);
    }

    /// Has `parts` wait for a worker, or frees them if their job has been answered.
    pub(super) fn enqueue(&mut self, rank: Rank, parts: Vec<Part>) {
        if let Some(error) = self.jobs.get(&rank).and_then(|entry| self.homeless(entry)) {
            self.answer(rank, Some(error));
        }
        let Some(entry) = self.jobs.get_mut(&rank) else { return self.free(rank.class, parts) };
        for part in parts {
            entry.status[part.index].state = PartitionState::Ready;
            entry.ready.push_back(part);
        }
    }

    /// A worker has loaded its group's key, and goes on to prove.
    pub fn key_loaded(&mut self, slot: Slot, keep: Keep, when: Range<Instant>) {
        let duty = &self.devices[slot.device].workers[slot.worker].duty;
        let Some((_, Duty::Prove(job, _))) = duty else { return };
        self.ledger.key(job.key.id()).on[slot.device].loaded.get_or_insert(keep);
        self.jobs.entry(job.rank).and_modify(|entry| entry.stages.key_load.push(when));
    }

    /// A worker is back from its device.
    pub fn attempted(&mut self, slot: Slot, attempt: Attempt) {
        let Some(Duty::Prove(job, parts)) = self.relieve(slot) else {
            return self.discard(attempt);
        };
        let Attempt { held, resident, result } = attempt;
        let each = covered(held.clone()) / parts.len() as u32;
        let presence = &mut self.ledger.key(job.key.id()).on[slot.device];
        presence.resident = resident;
        if result.is_ok() {
            let pace = each.as_secs_f64().max(1e-6);
            presence.pace = Some(presence.pace.map_or(pace, |last| (last + pace) / 2.0));
        }
        if let Some(entry) = self.jobs.get_mut(&job.rank) {
            entry.stages.device.extend(held);
            for part in parts.iter().filter(|_| result.is_ok()) {
                entry.status[part.index].state = PartitionState::Finishing;
                entry.status[part.index].device = Some(each);
            }
        }
        match result {
            Ok(unfinished) => {
                let resets = self.devices[slot.device].resets;
                let computed = Computed { job, parts, device: slot.device, resets };
                self.tasks.push(Task::Finish(computed, unfinished));
            }
            Err(failure) => {
                self.group_failed(job.rank, parts, slot.device, failure);
                self.discard(job);
            }
        }
    }

    /// A group has been verified. A missing proof was invalid though its witness is right.
    pub fn finished(
        &mut self,
        computed: Computed,
        proofs: Result<Vec<Option<Proof>>>,
        when: Range<Instant>,
    ) {
        let Computed { job, parts, device, resets } = computed;
        let (rank, key) = (job.rank, job.key.id());
        self.discard(job);
        let proofs = match proofs {
            Ok(proofs) => proofs,
            Err(error) => {
                self.answer(rank, Some(error));
                return self.free(rank.class, parts);
            }
        };
        let mut done = Vec::new();
        for (part, proof) in parts.into_iter().zip(proofs) {
            let Some(proof) = proof else {
                self.proof_was_invalid(rank, part, device, resets);
                continue;
            };
            self.devices[device].proofs += 1;
            self.ledger.key(key).suspect = false;
            // The same witness and key have now verified, so earlier attempts were the devices' fault.
            for &culprit in &part.wrong_on {
                self.blame(culprit, rank, "it gave an invalid proof");
            }
            if let Some(entry) = self.jobs.get_mut(&rank) {
                entry.status[part.index].state = PartitionState::Done;
                entry.proofs.insert(part.index, proof);
            }
            done.push(part);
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
