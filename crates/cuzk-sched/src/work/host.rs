//! The stages before and after a device.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use blstrs::Scalar;
use cuzk_gpu::ProvingKey;
use cuzk_gpu::groth16::{Proof, verify};
use cuzk_pce::Witness;

use super::Shared;
use crate::error::{Error, Result, contain};
use crate::state::job::{Admitted, Partition};
use crate::state::ledger::Lease;
use crate::state::task::{Computed, Synthesized, Unfinished, Verified};
use crate::timeline::Track;

impl Shared {
    pub(super) fn synthesize(self: &Arc<Self>, job: &Admitted, index: usize, lease: Lease) {
        let make = || {
            let (witness, public_inputs) = witness_for_request(job, index)?;
            let residency = self.backends().map(|backend| backend.residency(&job.key)).collect();
            Ok(Synthesized { witness, public_inputs, residency })
        };
        let source = job.source(Track::Synthesis);
        let (made, when) = self.recorder.time(source, "witness", || contain("synthesis", make)?);
        self.update(|state| state.synthesized((job.rank, index), lease, made, when));
    }

    pub(super) fn finish(self: &Arc<Self>, group: Computed, proofs: Unfinished) {
        let Computed { job, partitions, .. } = &group;
        let finish = || {
            if job.answered.load(Ordering::Relaxed) {
                return Err(Error::Cancelled);
            }
            let proofs = match proofs {
                Unfinished::Assembled(proofs) => proofs,
                Unfinished::Pending(pending) => {
                    pending.finish(&self.config.throttle).map_err(|e| Error::Key(e.into()))?
                }
            };
            let proofs = keep_valid(&job.key, partitions, proofs)?;
            let was_wrong = partitions.iter().any(|partition| !partition.wrong_on.is_empty());
            Ok(Verified { proofs, key_changed: was_wrong && job.job.key_changed() })
        };
        let source = job.source(Track::Finish);
        let (proofs, when) = self.recorder.time(source, "finish", || contain("finish", finish)?);
        self.update(|state| state.finished(group, proofs, when));
    }
}

/// Makes a witness, and refuses one that is for another circuit or statement than the request's.
fn witness_for_request(job: &Admitted, index: usize) -> Result<(Witness, Vec<Scalar>)> {
    if job.answered.load(Ordering::Relaxed) {
        return Err(Error::Cancelled);
    }
    let (witness, inputs) = rayon::join(|| job.job.witness(index), || job.job.public_inputs(index));
    let bad = |cause| Error::input(index, cause);
    let (witness, inputs) = (witness.map_err(bad)?, inputs.map_err(bad)?);
    job.key.circuit().check_shape(&witness).map_err(|error| bad(error.into()))?;
    let (expected, found) = (witness.inputs().len() - 1, inputs.len());
    if expected != found {
        return Err(bad(format!("expected {expected} public inputs, found {found}").into()));
    }
    let differs = witness.inputs().skip(1).zip(&inputs).position(|(a, b)| a != *b);
    match differs {
        Some(at) => {
            Err(bad(format!("public input {at} of the witness is not the request's").into()))
        }
        None => Ok((witness, inputs)),
    }
}

/// Verifies a group. An invalid proof becomes `None`, unless its witness is to blame.
fn keep_valid(
    key: &ProvingKey,
    group: &[Partition],
    proofs: Vec<Proof>,
) -> Result<Vec<Option<Proof>>> {
    let inputs: Vec<_> = group.iter().map(|partition| partition.public_inputs.clone()).collect();
    if verify(key.verifier(), &proofs, &inputs).is_ok() {
        return Ok(proofs.into_iter().map(Some).collect());
    }
    let judge = |(at, partition): (usize, &Partition)| {
        if verify(key.verifier(), &proofs[at..=at], &inputs[at..=at]).is_ok() {
            return Ok(Some(proofs[at].clone()));
        }
        key.circuit()
            .check(&partition.witness)
            .map_err(|error| Error::input(partition.index, error))?;
        Ok(None)
    };
    group.iter().enumerate().map(judge).collect()
}
