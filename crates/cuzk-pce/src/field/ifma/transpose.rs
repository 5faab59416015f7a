//! Moves 64-bit words between memory and the lanes of vectors.

use std::arch::x86_64::*;

/// Vector `i` gets word `start(lane) + i` in each lane, for each `i` below `W`.
#[inline]
#[target_feature(enable = "avx512f")]
pub(super) fn gather<const W: usize>(
    words: &[u64],
    start: impl Fn(usize) -> usize,
) -> [__m512i; 8] {
    let mut vectors = [_mm512_setzero_si512(); 8];
    for (lane, vector) in vectors.iter_mut().enumerate() {
        let words = &words[start(lane)..][..W];
        // SAFETY: the mask selects the `W` words of the slice.
        *vector = unsafe { _mm512_maskz_loadu_epi64((1 << W) - 1, words.as_ptr().cast()) };
    }
    transpose(vectors)
}

/// The reverse of [`gather`].
#[inline]
#[target_feature(enable = "avx512f")]
pub(super) fn scatter<const W: usize>(
    vectors: [__m512i; 8],
    words: &mut [u64],
    start: impl Fn(usize) -> usize,
) {
    let vectors = transpose(vectors);
    for (lane, &vector) in vectors.iter().enumerate() {
        let words = &mut words[start(lane)..][..W];
        // SAFETY: the mask selects the `W` words of the slice.
        unsafe { _mm512_mask_storeu_epi64(words.as_mut_ptr().cast(), (1 << W) - 1, vector) };
    }
}

/// Swaps blocks of 1, then 2, then 4 words across the diagonal.
#[inline]
#[target_feature(enable = "avx512f")]
fn transpose(mut vectors: [__m512i; 8]) -> [__m512i; 8] {
    let mut swap = |pairs: [usize; 4], step: usize, from_both: __m512i| {
        let next = _mm512_add_epi64(from_both, _mm512_set1_epi64(step as i64));
        for at in pairs {
            let (a, b) = (vectors[at], vectors[at + step]);
            vectors[at] = _mm512_permutex2var_epi64(a, from_both, b);
            vectors[at + step] = _mm512_permutex2var_epi64(a, next, b);
        }
    };
    swap([0, 2, 4, 6], 1, _mm512_setr_epi64(0, 8, 2, 10, 4, 12, 6, 14));
    swap([0, 1, 4, 5], 2, _mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13));
    swap([0, 1, 2, 3], 4, _mm512_setr_epi64(0, 1, 2, 3, 8, 9, 10, 11));
    vectors
}
