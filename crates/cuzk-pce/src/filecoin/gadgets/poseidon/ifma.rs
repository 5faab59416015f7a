//! Eight hashes at a time, with AVX-512's 52-bit multiplier.

use blstrs::Scalar;

use super::{Factor, Lanes, Poseidon};
use crate::field::ifma::{Fr, is_supported};
use crate::field::{Limbs, from_limbs, to_limbs};

/// A matrix entry times 16, which [`Fr::sixteenth_of_dot`] takes out again.
pub type Digits = [u64; 5];

pub fn factor(value: Scalar) -> Digits {
    Fr::limbs(&to_limbs(value * Scalar::from(16)))
}

/// Proof that this processor has the instructions.
#[derive(Clone, Copy)]
pub struct Ifma(());

impl Ifma {
    pub fn detect() -> Option<Self> {
        is_supported().then_some(Self(()))
    }

    pub fn run(self, hash: &Poseidon, inputs: &[Scalar], traces: &mut [Vec<Scalar>]) {
        #[target_feature(enable = "avx512f,avx512ifma")]
        fn run(lanes: Ifma, hash: &Poseidon, inputs: &[Scalar], traces: &mut [Vec<Scalar>]) {
            hash.run(lanes, inputs, traces);
        }
        // SAFETY: an `Ifma` exists only where the features were detected.
        unsafe { run(self, hash, inputs, traces) }
    }
}

impl Lanes for Ifma {
    const COUNT: usize = 8;
    type Vector = Fr;

    #[inline(always)]
    fn load(self, lane: impl Fn(usize) -> Scalar) -> Fr {
        let lanes: [Limbs; 8] = std::array::from_fn(|at| to_limbs(lane(at)));
        // SAFETY: an `Ifma` exists only where the features were detected.
        unsafe { Fr::load(lanes.as_flattened(), |lane| 4 * lane) }
    }

    #[inline(always)]
    fn splat(self, value: Scalar) -> Fr {
        // SAFETY: as above.
        unsafe { Fr::splat(&Fr::limbs(&to_limbs(value))) }
    }

    #[inline(always)]
    fn store(self, vector: &Fr, traces: &mut [Vec<Scalar>]) {
        let mut lanes = [Limbs::default(); 8];
        // SAFETY: as above.
        unsafe { vector.store(lanes.as_flattened_mut(), |lane| 4 * lane) };
        for (trace, limbs) in traces.iter_mut().zip(lanes) {
            trace.push(from_limbs(limbs));
        }
    }

    #[inline(always)]
    fn add(self, a: &Fr, b: &Fr) -> Fr {
        // SAFETY: as above.
        unsafe { a.plus(b) }
    }

    #[inline(always)]
    fn mul(self, a: &Fr, b: &Fr) -> Fr {
        // SAFETY: as above.
        unsafe { a.times(b) }
    }

    #[inline(always)]
    fn dot(self, vectors: &[Fr], factors: &[Factor]) -> Fr {
        // SAFETY: as above.
        unsafe { Fr::sixteenth_of_dot(vectors, factors.iter().map(|factor| &factor.digits)) }
    }
}
