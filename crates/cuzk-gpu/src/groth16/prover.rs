//! The prover. For the assignment z, the quotient h, and the blinding r and s, a proof is
//!
//! ```text
//! A = α + ⟨z, A query⟩ + r·δ                              in G1
//! B = β + ⟨z, B query⟩ + s·δ                              in G2
//! C = ⟨h, H query⟩ + ⟨z, L query⟩ + s·A + r·(β + ⟨z, B query⟩)   in G1
//! ```
//!
//! A back end sums the aux variables and the quotient. The few inputs are summed here, meanwhile.

use std::sync::Arc;

use bellperson::Circuit;
use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_pce::{Throttle, Witness};
use ff::Field;
use rand::rngs::OsRng;
use rand::{CryptoRng, RngCore};
use rayon::prelude::*;

use super::Proof;
use super::verifier::verify;
use crate::arith::msm::msm;
use crate::arith::point::Point;
use crate::backend::cpu::Bases;
use crate::backend::{Backend, Gate, MAX_GROUP, OpenGate, Sums, Tuning};
use crate::error::{Error, Result, expect_size};
use crate::key::{ProvingKey, Query};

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
    Ok(finish_and_verify(pending, &group, |_, cause| cause)?.remove(0))
}

/// Finishes the proofs of `witnesses`, and verifies them. If one fails, it looks for the cause, and
/// gives `blame` that witness's place and what it found.
pub(super) fn finish_and_verify(
    pending: Pending,
    witnesses: &[Arc<Witness>],
    blame: impl FnOnce(usize, Error) -> Error,
) -> Result<Vec<Proof>> {
    let key = pending.key.clone();
    let inputs: Vec<_> =
        witnesses.iter().map(|witness| witness.inputs().skip(1).collect()).collect();
    let proofs = pending.finish(&Throttle::default())?;
    match verify(key.verifier(), &proofs, &inputs) {
        Err(Error::Unverified { index }) => match key.circuit().check(&witnesses[index]) {
            Err(unsatisfied) => Err(blame(index, unsatisfied.into())),
            Ok(()) => key.check_prepared().and(Err(blame(index, Error::Unverified { index }))),
        },
        verdict => verdict.map(|()| proofs),
    }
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
    let mut input_sums = Vec::new();
    let sums = rayon::in_place_scope(|pool| {
        pool.spawn(|_| {
            witnesses
                .par_iter()
                .map(|witness| InputSums::new(key, witness))
                .collect_into_vec(&mut input_sums)
        });
        let mut sums = Vec::new();
        // Groups of equal size share the passes over the key best.
        let group_len = witnesses.len().div_ceil(witnesses.len().div_ceil(MAX_GROUP).max(1));
        for group in witnesses.chunks(group_len.max(1)) {
            let found = backend.sums(key, group, tuning, gate)?;
            expect_size("sums from the back end", group.len(), found.len())?;
            sums.extend(found);
        }
        Ok::<_, Error>(sums)
    })?;
    Ok(Pending { key: key.clone(), sums, input_sums, witnesses: witnesses.to_vec() })
}

/// What one witness's inputs add to a proof.
struct InputSums {
    /// With α.
    a: G1Projective,
    /// With β.
    b: G2Projective,
    /// Over a prepared key's F; else the identity.
    c: G1Projective,
}

impl InputSums {
    fn new(key: &ProvingKey, witness: &Witness) -> Self {
        let (vk, points) = (key.verifying_key(), key.params());
        let inputs: Vec<_> = witness.inputs().collect();
        let in_g1 = || (msm(&points.a_inputs, &inputs), msm(key.f_inputs(), &inputs));
        let ((a, c), b) = rayon::join(in_g1, || msm(&points.b_g2_inputs, &b_inputs(key, witness)));
        Self { a: a + vk.alpha_g1, b: b + vk.beta_g2, c }
    }
}

/// The inputs that B uses.
fn b_inputs(key: &ProvingKey, witness: &Witness) -> Vec<Scalar> {
    let value = |&input: &usize| witness.columns().get(witness.aux_len() + input).into();
    key.circuit().b_density().inputs.iter().map(value).collect()
}

/// Proofs that need no more of the device. It holds only host memory, so dropping it is safe.
pub struct Pending {
    key: Arc<ProvingKey>,
    pub(crate) sums: Vec<Sums>,
    input_sums: Vec<InputSums>,
    /// For the sums that the back end left out.
    witnesses: Vec<Arc<Witness>>,
}

impl Pending {
    /// Lets go of the witnesses, unless [`finish`](Self::finish) needs them for the G2 sum.
    /// [`finish_with`](Self::finish_with) always needs them, and fails once they are gone.
    pub fn drop_witnesses(&mut self) {
        if self.has_g2() {
            self.witnesses.clear();
        }
    }

    /// Completes the proofs, in the witnesses' order, with fresh random blinding.
    ///
    /// The work runs on rayon's current pool. `throttle` is held over the G2 sum, if that is left.
    pub fn finish(self, throttle: &Throttle) -> Result<Vec<Proof>> {
        self.finish_from(OsRng, throttle)
    }

    /// Draws s and then t for each proof, proves with `r = 0`, and replaces (A, B) by (A/t, t·B).
    ///
    /// With `r = 0` the B query in G1 drops out. The re-randomisation (ePrint 2020/811, as in
    /// ark-groth16) keeps the pairing of A and B, and makes A uniform. B is uniform
    /// because s is, and the two fix C. So proofs are distributed as with a random r.
    pub(crate) fn finish_from(
        self,
        mut rng: impl RngCore + CryptoRng,
        throttle: &Throttle,
    ) -> Result<Vec<Proof>> {
        let mut draw = || Scalar::random(&mut rng);
        let secrets: Vec<_> = self.sums.iter().map(|_| (draw(), draw())).collect();
        let proofs = (self.b_g2(throttle)?, secrets).into_par_iter().enumerate();
        let rerandomized = proofs.map(|(index, (b_g2, (s, t)))| {
            let inverse = t.invert().expect("a random field element is not zero");
            let in_g1 = || {
                let (a, c) = self.a_and_c(index, s);
                ((a * inverse).into(), c.into())
            };
            let ((a, c), b) = rayon::join(in_g1, || (self.b(index, b_g2, s) * t).into());
            Proof { a, b, c }
        });
        Ok(rerandomized.collect())
    }

    /// Completes the proofs with the given blinding. They equal bellperson's, byte for byte.
    ///
    /// This is slower than [`finish`](Self::finish): it sums the B query in G1, on the CPU.
    pub fn finish_with(self, blindings: &[Blinding], throttle: &Throttle) -> Result<Vec<Proof>> {
        expect_size("blindings", self.sums.len(), blindings.len())?;
        let b_g1 = self.sum_late::<G1Affine>(Query::BG1, throttle)?;
        let (vk, points) = (self.key.verifying_key(), self.key.params());
        let proofs = (b_g1, self.b_g2(throttle)?, blindings).into_par_iter().enumerate();
        let blinded = proofs.map(|(index, (b_g1, b_g2, &Blinding { r, s }))| {
            let ((a, c), b) = (self.a_and_c(index, s), self.b(index, b_g2, s));
            let b_g1 = msm(&points.b_g1_inputs, &b_inputs(&self.key, &self.witnesses[index]))
                + b_g1
                + vk.beta_g1;
            let c = c + (b_g1 + vk.delta_g1 * s) * r;
            Proof { a: (a + vk.delta_g1 * r).into(), b: b.into(), c: c.into() }
        });
        Ok(blinded.collect())
    }

    /// A and C of one proof, for `r = 0`.
    fn a_and_c(&self, index: usize, s: Scalar) -> (G1Projective, G1Projective) {
        let (sums, inputs) = (&self.sums[index], &self.input_sums[index]);
        let a = inputs.a + sums.a;
        (a, sums.h + sums.l + inputs.c + a * s)
    }

    fn b(&self, index: usize, b_g2: G2Projective, s: Scalar) -> G2Projective {
        self.input_sums[index].b + b_g2 + self.key.verifying_key().delta_g2 * s
    }

    fn has_g2(&self) -> bool {
        self.sums.iter().all(|sums| sums.b_g2.is_some())
    }

    fn b_g2(&self, throttle: &Throttle) -> Result<Vec<G2Projective>> {
        match self.has_g2() {
            true => Ok(self.sums.iter().flat_map(|sums| sums.b_g2).collect()),
            false => self.sum_late::<G2Affine>(Query::BG2, throttle),
        }
    }

    /// Sums each witness over a query that the back end left out, from the key's file.
    fn sum_late<P: Point>(&self, query: Query, throttle: &Throttle) -> Result<Vec<P::Curve>> {
        expect_size("witnesses kept", self.sums.len(), self.witnesses.len())?;
        let (bases, _held) = (Bases::<P> { key: &self.key, query, cached: None }, throttle.hold());
        let mut sums = Vec::new();
        for group in self.witnesses.chunks(MAX_GROUP) {
            sums.extend(bases.sum_witnesses(group, &mut || Ok(()))?);
        }
        Ok(sums)
    }
}
