//! Butterflies on scalars, eight at a time.

use blstrs::Scalar;
use cuzk_pce::field::ifma::Fr;

use crate::arith::ntt::Butterfly;
use crate::arith::plain::{words, words_mut};

#[inline]
#[target_feature(enable = "avx512f")]
fn load(values: &[Scalar], index: impl Fn(usize) -> usize) -> Fr {
    Fr::load(words(values), |lane| 4 * index(lane))
}

#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn apply(butterfly: Butterfly, x: Fr, y: Fr, twiddles: &Fr) -> [Fr; 2] {
    match butterfly {
        Butterfly::CooleyTukey => {
            let product = y.times(twiddles);
            [x.plus(&product), x.minus(&product)]
        }
        Butterfly::GentlemanSande => [x.plus(&y), x.minus(&y).times(twiddles)],
    }
}

/// Butterflies between two runs that share a twiddle. Their length is a multiple of 8.
#[target_feature(enable = "avx512f,avx512ifma")]
pub(super) fn runs(butterfly: Butterfly, low: &mut [Scalar], high: &mut [Scalar], twiddle: Scalar) {
    let twiddles = load(&[twiddle], |_| 0);
    for (low, high) in low.as_chunks_mut::<8>().0.iter_mut().zip(high.as_chunks_mut::<8>().0) {
        let [x, y] = apply(butterfly, load(low, |lane| lane), load(high, |lane| lane), &twiddles);
        x.store(words_mut(low), |lane| 4 * lane);
        y.store(words_mut(high), |lane| 4 * lane);
    }
}

/// A level whose blocks have `2·HALF` values, fewer than 16, so that each vector spans several.
///
/// Twiddles multiply over the bits of a block's number, so those of a vector are one scalar times
/// a fixed vector.
#[target_feature(enable = "avx512f,avx512ifma")]
pub(super) fn short_blocks<const HALF: usize>(
    butterfly: Butterfly,
    values: &mut [Scalar],
    first_block: usize,
    twiddle: impl Fn(usize) -> Scalar,
) {
    let low = |lane: usize| lane / HALF * 2 * HALF + lane % HALF;
    let steps = load(&(0..8 / HALF).map(&twiddle).collect::<Vec<_>>(), |lane| lane / HALF);
    for (group, values) in values.as_chunks_mut::<16>().0.iter_mut().enumerate() {
        let first = twiddle(first_block + group * 8 / HALF);
        let (x, y) = (load(values, low), load(values, |lane| low(lane) + HALF));
        let [x, y] = apply(butterfly, x, y, &steps.times(&load(&[first], |_| 0)));
        x.store(words_mut(values), |lane| 4 * low(lane));
        y.store(words_mut(values), |lane| 4 * (low(lane) + HALF));
    }
}
