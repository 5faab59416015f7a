//! The scalar field as limbs, and eight field elements at a time. `cuzk-gpu` shares this; it is no
//! part of the stable interface.

#[cfg(target_arch = "x86_64")]
pub mod ifma;

use blst::blst_fr;
use blstrs::Scalar;

/// A field element in Montgomery form, as blst and the kernels hold it.
pub type Limbs = [u64; 4];

/// The limbs of `value`.
#[inline]
pub fn to_limbs(value: Scalar) -> Limbs {
    blst_fr::from(value).l
}

/// The element with these limbs.
#[inline]
pub fn from_limbs(l: Limbs) -> Scalar {
    blst_fr { l }.into()
}
