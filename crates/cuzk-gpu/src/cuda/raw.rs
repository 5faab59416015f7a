//! blstrs's points and scalars as the bytes that the kernels share with blst.

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};

/// A type that is nothing but 64-bit limbs.
///
/// # Safety
/// It has no padding, and any bytes are a value that is safe to use.
pub unsafe trait Limbs: Copy {}

// SAFETY: it wraps `blst_fr`, an array of limbs.
unsafe impl Limbs for Scalar {}
// SAFETY: it transparently wraps `blst_p1_affine`, two arrays of limbs.
unsafe impl Limbs for G1Affine {}
// SAFETY: likewise `blst_p2_affine`.
unsafe impl Limbs for G2Affine {}
// SAFETY: likewise `blst_p1`.
unsafe impl Limbs for G1Projective {}
// SAFETY: likewise `blst_p2`.
unsafe impl Limbs for G2Projective {}

pub fn bytes_of<T: Limbs>(values: &[T]) -> &[u8] {
    // SAFETY: `Limbs` has no padding.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

pub fn bytes_of_mut<T: Limbs>(values: &mut [T]) -> &mut [u8] {
    // SAFETY: `Limbs` has no padding, and takes any bytes.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}

/// A point in Jacobian coordinates.
pub trait Projective: Limbs + group::Group {
    fn from_bytes(bytes: &[u8]) -> Self {
        let mut point = [Self::identity()];
        bytes_of_mut(&mut point).copy_from_slice(bytes);
        point[0]
    }
}

impl Projective for G1Projective {}
impl Projective for G2Projective {}
