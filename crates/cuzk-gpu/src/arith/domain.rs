//! Evaluation domains: the powers of a root of unity whose order is a power of two.

use blstrs::Scalar;
use ff::{Field, PrimeField};

/// Which way a transform goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From coefficients to evaluations.
    Forward,
    /// From evaluations to coefficients.
    Inverse,
}

/// The root of unity of order `len`, as bellperson chooses it, or its inverse.
pub fn root(len: usize, direction: Direction) -> Scalar {
    let largest = match direction {
        Direction::Forward => Scalar::ROOT_OF_UNITY,
        Direction::Inverse => Scalar::ROOT_OF_UNITY_INV,
    };
    (len.ilog2()..Scalar::S).fold(largest, |root, _| root.square())
}

/// `1 / len`, for a power of two.
pub fn reciprocal(len: usize) -> Scalar {
    Scalar::TWO_INV.pow_vartime([u64::from(len.ilog2())])
}

/// `index` with the bits that count up to `len` reversed.
#[inline]
pub fn reverse(index: usize, len: usize) -> usize {
    index.reverse_bits().unbounded_shr(usize::BITS - len.trailing_zeros())
}

/// The first `len` terms of `first · ratio^k`.
pub fn geometric(first: Scalar, ratio: Scalar, len: usize) -> Vec<Scalar> {
    std::iter::successors(Some(first), |term| Some(term * ratio)).take(len).collect()
}

/// Any term of a geometric sequence for one product, from two short tables.
pub struct Powers {
    low: Vec<Scalar>,
    high: Vec<Scalar>,
    low_bits: u32,
}

impl Powers {
    /// The first `len` terms of `first · ratio^k`.
    pub fn new(first: Scalar, ratio: Scalar, len: usize) -> Self {
        let low_bits = len.max(1).ilog2().div_ceil(2);
        Self {
            low: geometric(first, ratio, 1 << low_bits),
            high: geometric(Scalar::ONE, ratio.pow_vartime([1 << low_bits]), (len >> low_bits) + 1),
            low_bits,
        }
    }

    #[inline]
    pub fn get(&self, k: usize) -> Scalar {
        self.low[k & (self.low.len() - 1)] * self.high[k >> self.low_bits]
    }
}
