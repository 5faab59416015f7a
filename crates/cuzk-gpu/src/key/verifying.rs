//! Verifying keys.

use bellperson::groth16::{PreparedVerifyingKey, VerifyingKey, prepare_verifying_key};
use blstrs::{Bls12, G1Affine};
use rayon::prelude::*;

use super::layout::{COUNT_BYTES, FIXED_BYTES};
use crate::arith::point::Point;

/// Parses a `.vk` file as bellperson does, but checks the inputs' points on all threads: a
/// WindowPoSt's take one thread a second or more. `None` if it is cut short or a point is invalid.
pub fn parse_verifying_key(bytes: &[u8]) -> Option<VerifyingKey<Bls12>> {
    let (fixed, rest) = bytes.split_at_checked(FIXED_BYTES as usize)?;
    let (&count, rest) = rest.split_first_chunk()?;
    let points = rest.as_chunks::<96>().0.get(..u32::from_be_bytes(count) as usize)?;
    let is_valid = |point: &G1Affine| !point.is_zero() && point.is_torsion_free().into();
    let ic = points.par_iter().map(|bytes| G1Affine::decode(bytes).filter(is_valid));
    let without_inputs = [fixed, &[0; COUNT_BYTES as usize]].concat();
    let fixed = VerifyingKey::read(without_inputs.as_slice()).ok()?;
    Some(VerifyingKey { ic: ic.collect::<Option<_>>()?, ..fixed })
}

/// bellperson tabulates 255 multiples of each input's point, which for a WindowPoSt's 25,000
/// inputs takes 0.6 GB and many core-seconds.
pub(crate) const MAX_TABULATED: usize = 512;

/// A verifying key, ready for [`verify`](crate::groth16::verify).
pub struct Verifier(pub(crate) Form);

pub(crate) enum Form {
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
}
