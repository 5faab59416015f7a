//! The Groth16 prover and verifier.
//!
//! [`start`] does the heavy sums on a device, and [`Pending::finish`] does the rest on the CPU.
//! [`prove`] wraps both for one circuit.

use std::sync::Arc;

use bellperson::Circuit;
use blstrs::{Bls12, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_pce::{Throttle, Witness};
use ff::Field;
use group::Group;
use rand::rngs::OsRng;
use rayon::prelude::*;

use crate::backend::{Gate, MAX_GROUP, OpenGate, Sums, Tuning};
use crate::cpu::msm::msm;
use crate::cpu::query::Bases;
use crate::error::expect_size;
use crate::key::Query;
pub use crate::verifier::{Verifier, verify};
use crate::{Backend, ProvingKey, Result};

/// bellperson's proof, on BLS12-381.
pub type Proof = bellperson::groth16::Proof<Bls12>;

/// The two secrets that hide a witness. Each proof needs fresh ones.
#[derive(Clone, Copy)]
pub struct Blinding {
    /// Blinds A.
    pub r: Scalar,
    /// Blinds B.
    pub s: Scalar,
}

impl Blinding {
    /// Draws both from the operating system's generator.
    pub fn random() -> Self {
        Self { r: Scalar::random(OsRng), s: Scalar::random(OsRng) }
    }
}

/// Proves `circuit`, in place of bellperson's `create_random_proof`.
///
/// The proof is verified against the circuit's own public inputs before it is returned. If that
/// fails because of the witness, the error names the first unsatisfied constraint.
pub fn prove(
    backend: &dyn Backend,
    key: &Arc<ProvingKey>,
    circuit: impl Circuit<Scalar>,
) -> Result<Proof> {
    let group = [Arc::new(Witness::synthesize(circuit)?)];
    let pending = start(backend, key, &group, &Tuning::default(), &mut OpenGate::default())?;
    let mut proofs = pending.finish(&Throttle::default())?;
    if let Err(error) = verify(key.verifier(), &proofs, &[group[0].inputs().skip(1).collect()]) {
        key.circuit().check(&group[0])?;
        return Err(error);
    }
    Ok(proofs.remove(0))
}

/// Sums each witness over the key on `backend`, and returns when the device is done with them.
pub fn start(
    backend: &dyn Backend,
    key: &Arc<ProvingKey>,
    witnesses: &[Arc<Witness>],
    tuning: &Tuning,
    gate: &mut dyn Gate,
) -> Result<Pending> {
    witnesses.iter().try_for_each(|witness| key.circuit().check_shape(witness))?;
    let mut pending =
        Pending { key: key.clone(), sums: Vec::new(), inputs: Vec::new(), g2_owed: Vec::new() };
    // Groups of equal size share the passes over the key best.
    let group_len = witnesses.len().div_ceil(witnesses.len().div_ceil(MAX_GROUP).max(1));
    for group in witnesses.chunks(group_len.max(1)) {
        let sums = backend.sums(key, group, tuning, gate)?;
        expect_size("sums from the back end", group.len(), sums.len())?;
        for (witness, sums) in group.iter().zip(sums) {
            pending.g2_owed.extend(sums.b_g2.is_none().then(|| witness.clone()));
            pending.inputs.push(witness.inputs().collect());
            pending.sums.push(sums);
        }
    }
    Ok(pending)
}

/// Proofs that need no more of the device. It holds only host memory, so dropping it is safe.
pub struct Pending {
    key: Arc<ProvingKey>,
    pub(crate) sums: Vec<Sums>,
    /// Each witness's inputs, the constant one included.
    inputs: Vec<Vec<Scalar>>,
    /// The witnesses whose sums lack G2. No others are kept alive.
    g2_owed: Vec<Arc<Witness>>,
}

impl Pending {
    /// Completes the proofs, in the witnesses' order, with fresh random blinding.
    ///
    /// The work runs on rayon's current pool. `throttle` is held over the G2 sum, if that is left.
    pub fn finish(self, throttle: &Throttle) -> Result<Vec<Proof>> {
        let blindings: Vec<_> = self.sums.iter().map(|_| Blinding::random()).collect();
        self.finish_with(&blindings, throttle)
    }

    /// Completes the proofs with the given blinding. They equal bellperson's, byte for byte.
    pub fn finish_with(self, blindings: &[Blinding], throttle: &Throttle) -> Result<Vec<Proof>> {
        expect_size("blindings", self.sums.len(), blindings.len())?;
        let mut owed = Vec::new();
        for group in self.g2_owed.chunks(MAX_GROUP) {
            let _held = throttle.hold();
            let bases = Bases::<G2Affine> { key: &self.key, query: Query::BG2, cached: None };
            owed.extend(bases.sum_witnesses(group, &mut || Ok(()))?);
        }
        let mut owed = owed.into_iter();
        let b_g2: Vec<_> = self.sums.iter().flat_map(|s| s.b_g2.or_else(|| owed.next())).collect();
        let parts = (&self.sums, b_g2, &self.inputs, blindings).into_par_iter();
        Ok(parts
            .map(|(sums, b_g2, inputs, rs)| assemble(&self.key, sums, b_g2, inputs, rs))
            .collect())
    }
}

fn assemble(
    key: &ProvingKey,
    sums: &Sums,
    aux_b_g2: G2Projective,
    inputs: &[Scalar],
    Blinding { r, s }: &Blinding,
) -> Proof {
    let (vk, points) = (key.verifying_key(), key.input_points());
    let b_inputs: Vec<_> = key.circuit().b_density().inputs.iter().map(|&i| inputs[i]).collect();
    let ((a, b), (blinded_b_g1, f)) = rayon::join(
        || {
            rayon::join(
                || msm(&points.a, inputs) + sums.a + vk.alpha_g1 + vk.delta_g1 * r,
                || msm(&points.b_g2, &b_inputs) + aux_b_g2 + vk.beta_g2 + vk.delta_g2 * s,
            )
        },
        || {
            rayon::join(
                || (msm(&points.b_g1, &b_inputs) + sums.b_g1 + vk.beta_g1) * r,
                || points.f.as_ref().map_or(G1Projective::identity(), |f| msm(f, inputs)),
            )
        },
    );
    // C = h + l + s·A + r·B − rs·δ, and B's own s·δ cancels the last term.
    let c = sums.h + sums.l + f + a * s + blinded_b_g1;
    Proof { a: a.into(), b: b.into(), c: c.into() }
}
