//! blstrs's points and scalars as the words that blst, the kernels and vector code share.

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};

/// A type that is only an array of 64-bit words.
///
/// # Safety
/// It has the size and alignment of such an array, and every bit pattern is valid.
pub unsafe trait Plain: Copy {}

// SAFETY: it wraps `blst_fr`, an array of limbs.
unsafe impl Plain for Scalar {}
// SAFETY: it transparently wraps `blst_p1_affine`, two arrays of limbs.
unsafe impl Plain for G1Affine {}
// SAFETY: likewise `blst_p2_affine`.
unsafe impl Plain for G2Affine {}
// SAFETY: likewise `blst_p1`.
unsafe impl Plain for G1Projective {}
// SAFETY: likewise `blst_p2`.
unsafe impl Plain for G2Projective {}

pub fn words<T: Plain>(values: &[T]) -> &[u64] {
    // SAFETY: `Plain` promises this layout.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values) / 8) }
}

pub fn words_mut<T: Plain>(values: &mut [T]) -> &mut [u64] {
    // SAFETY: `Plain` promises this layout, and that any words may be written.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values) / 8) }
}

pub fn bytes_of<T: Plain>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(words(values))
}

pub fn bytes_of_mut<T: Plain>(values: &mut [T]) -> &mut [u8] {
    bytemuck::cast_slice_mut(words_mut(values))
}
