//! Verification, by bellperson.

use bellperson::groth16::{VerifyingKey, prepare_verifying_key, verify_proof, verify_proofs_batch};
use blstrs::Scalar;
use rand::rngs::OsRng;
use rayon::prelude::*;

use super::Proof;
use crate::arith::msm::msm;
use crate::error::expect_size;
use crate::key::verifying::{Form, Verifier};
use crate::{Error, Result};

impl Verifier {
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

    /// Several proofs are quicker as one randomised batch.
    fn accepts_all(&self, proofs: &[Proof], inputs: &[Vec<Scalar>]) -> bool {
        let (Form::Tabulated(key), [_, _, ..]) = (&self.0, proofs) else {
            return proofs.iter().zip(inputs).all(|(proof, inputs)| self.accepts(proof, inputs));
        };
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
    let (outside, is_accepted) = rayon::join(
        || proofs.par_iter().position_first(|proof| !is_in_groups(proof)),
        || verifier.accepts_all(proofs, public_inputs),
    );
    if outside.is_none() && is_accepted {
        return Ok(());
    }
    let mut earlier = proofs.iter().zip(public_inputs).take(outside.unwrap_or(proofs.len()));
    let wrong = earlier.position(|(proof, inputs)| !verifier.accepts(proof, inputs));
    wrong.or(outside).map_or(Ok(()), |index| Err(Error::Unverified { index }))
}
