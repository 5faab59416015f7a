//! Verification, by bellperson.

use bellperson::groth16::{
    PreparedVerifyingKey, VerifyingKey, prepare_verifying_key, verify_proof, verify_proofs_batch,
};
use blstrs::{Bls12, G1Affine, Scalar};
use rand::rngs::OsRng;

use crate::cpu::msm::msm;
use crate::error::expect_size;
use crate::groth16::Proof;
use crate::{Error, Result};

/// bellperson tabulates 255 multiples of each input's point, which for a WindowPoSt's 25,000
/// inputs takes 0.6 GB and many core-seconds.
pub(crate) const MAX_TABULATED: usize = 512;

/// A verifying key, ready for [`verify`].
pub struct Verifier(Form);

enum Form {
    Tabulated(Box<PreparedVerifyingKey<Bls12>>),
    /// Each proof's inputs are summed first, and become the constant of a key with no other input.
    Summed(Box<VerifyingKey<Bls12>>),
}

impl Verifier {
    /// Prepares `key`, on rayon's current pool.
    pub fn new(key: &VerifyingKey<Bls12>) -> Self {
        Self(match key.ic.len() {
            ..=MAX_TABULATED => Form::Tabulated(prepare_verifying_key(key).into()),
            _ => Form::Summed(key.clone().into()),
        })
    }

    /// The memory of one for `inputs` inputs.
    pub(crate) fn bytes(inputs: usize) -> usize {
        inputs * size_of::<G1Affine>() * if inputs <= MAX_TABULATED { 258 } else { 1 }
    }

    /// bellperson's one error here is for a wrong number of inputs.
    fn accepts(&self, proof: &Proof, inputs: &[Scalar]) -> bool {
        match &self.0 {
            Form::Tabulated(key) => matches!(verify_proof(key, proof, inputs), Ok(true)),
            Form::Summed(key) if inputs.len() + 1 != key.ic.len() => false,
            Form::Summed(key) => {
                let ic = vec![(msm(&key.ic[1..], inputs) + key.ic[0]).into()];
                let key = prepare_verifying_key(&VerifyingKey { ic, ..**key });
                matches!(verify_proof(&key, proof, &[]), Ok(true))
            }
        }
    }

    /// A quicker way to accept several proofs: one randomised batch.
    fn accepts_batch(&self, proofs: &[Proof], inputs: &[Vec<Scalar>]) -> bool {
        let (Form::Tabulated(key), [_, _, ..]) = (&self.0, proofs) else { return false };
        let batch: Vec<_> = proofs.iter().collect();
        matches!(verify_proofs_batch(key, &mut OsRng, &batch, inputs), Ok(true))
    }
}

/// Checks each proof against its public inputs, which leave out the constant one.
///
/// Fails with [`Error::Unverified`], which names the first proof that is wrong.
pub fn verify(verifier: &Verifier, proofs: &[Proof], public_inputs: &[Vec<Scalar>]) -> Result<()> {
    expect_size("lists of public inputs", proofs.len(), public_inputs.len())?;
    // The pairing ignores a point's part outside the group, but whoever parses the proof does not.
    let is_in_groups = |proof: &Proof| {
        bool::from(
            proof.a.is_torsion_free() & proof.b.is_torsion_free() & proof.c.is_torsion_free(),
        )
    };
    let outside = proofs.iter().position(|proof| !is_in_groups(proof));
    if outside.is_none() && verifier.accepts_batch(proofs, public_inputs) {
        return Ok(());
    }
    let mut earlier = proofs.iter().zip(public_inputs).take(outside.unwrap_or(proofs.len()));
    let wrong = earlier.position(|(proof, inputs)| !verifier.accepts(proof, inputs));
    wrong.or(outside).map_or(Ok(()), |index| Err(Error::Unverified { index }))
}
