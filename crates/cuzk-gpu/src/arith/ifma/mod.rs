//! The two hottest loops again, for processors with AVX-512's 52-bit multiply-add.
//!
//! Each function here does its work and returns `Some`, or does nothing and returns `None`.

mod butterflies;
mod points;

use blstrs::Scalar;

use super::ntt::Butterfly;
use crate::arith::Curve;
use crate::arith::point::Point;

/// Runs `$work` if `$is_worthwhile` and the processor can.
macro_rules! if_supported {
    ($is_worthwhile:expr, $work:expr) => {{
        // SAFETY: the callees are safe on any processor that has the features just detected.
        (cuzk_pce::field::ifma::is_supported() && $is_worthwhile).then(|| unsafe { $work })
    }};
}

/// Writes the sum of each pair whose points differ in x, and returns the indexes of the others.
pub(super) fn add_pairs<P: Point>(pairs: &[[P; 2]], sums: &mut [P]) -> Option<Vec<usize>> {
    if_supported!(
        pairs.len() >= 8,
        match P::CURVE {
            Curve::G1 => points::add_pairs::<P, 1>(pairs, sums),
            Curve::G2 => points::add_pairs::<P, 2>(pairs, sums),
        }
    )
}

/// Butterflies between two runs that share a twiddle.
pub(super) fn runs(
    butterfly: Butterfly,
    low: &mut [Scalar],
    high: &mut [Scalar],
    twiddle: Scalar,
) -> Option<()> {
    if_supported!(low.len().is_multiple_of(8), butterflies::runs(butterfly, low, high, twiddle))
}

/// One of the three lowest levels, over blocks numbered from `first_block`.
pub(super) fn short_blocks(
    butterfly: Butterfly,
    values: &mut [Scalar],
    level: u32,
    first_block: usize,
    twiddle: impl Fn(usize) -> Scalar,
) -> Option<()> {
    if_supported!(
        level <= 3 && values.len() >= 16,
        match level {
            1 => butterflies::short_blocks::<1>(butterfly, values, first_block, twiddle),
            2 => butterflies::short_blocks::<2>(butterfly, values, first_block, twiddle),
            _ => butterflies::short_blocks::<4>(butterfly, values, first_block, twiddle),
        }
    )
}
