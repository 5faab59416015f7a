//! The stages before and after a device.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use blstrs::Scalar;
use cuzk_gpu::ProvingKey;
use cuzk_gpu::groth16::{Proof, verify};
use cuzk_pce::Witness;

use super::{Shared, Unfinished};
use crate::error::contain;
use crate::state::{Admitted, Computed, Lease, Part};
use crate::{Error, Result, Track};

impl Shared {
    pub(super) fn synthesize(self: &Arc<Self>, job: &Admitted, index: usize, lease: Lease) {
        let (made, when) = self.recorder.time((Track::Synthesis, "witness"), job.rank.id, || {
            contain("synthesis", || witness_for_request(job, index))?
        });
        self.update(|state| state.synthesized((job.rank, index), lease, made, when));
    }

    pub(super) fn finish(self: &Arc<Self>, computed: Computed, proofs: Unfinished) {
        let Computed { job, parts, .. } = &computed;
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
            keep_valid(&job.key, parts, proofs)
        };
        let event = (Track::Finish, "finish");
        let (proofs, when) = self.recorder.time(event, job.rank.id, || contain("finish", finish)?);
        self.update(|state| state.finished(computed, proofs, when));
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
fn keep_valid(key: &ProvingKey, parts: &[Part], proofs: Vec<Proof>) -> Result<Vec<Option<Proof>>> {
    let inputs: Vec<_> = parts.iter().map(|part| part.public_inputs.clone()).collect();
    if verify(key.verifier(), &proofs, &inputs).is_ok() {
        return Ok(proofs.into_iter().map(Some).collect());
    }
    let judge = |(at, part): (usize, &Part)| {
        if verify(key.verifier(), &proofs[at..=at], &inputs[at..=at]).is_ok() {
            return Ok(Some(proofs[at].clone()));
        }
        key.circuit().check(&part.witness).map_err(|error| Error::input(part.index, error))?;
        Ok(None)
    };
    parts.iter().enumerate().map(judge).collect()
}
