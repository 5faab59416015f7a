//! Affine points of either group, with the arithmetic on coordinates that blstrs keeps private.

use std::mem::MaybeUninit;

use blst::*;
use blstrs::{G1Affine, G2Affine, Scalar};
use ff::Field;
use group::prime::PrimeCurveAffine;
use rayon::prelude::*;

use super::plain::Plain;

/// One of the two groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Curve {
    /// Points over the base field.
    G1,
    /// Points over its quadratic extension.
    G2,
}

impl Curve {
    /// The size of an uncompressed point, in a file and in memory.
    pub const fn point_bytes(self) -> usize {
        match self {
            Self::G1 => 96,
            Self::G2 => 192,
        }
    }
}

/// An element of Fp or Fp2: fully reduced, in Montgomery form. The default is zero.
pub trait Coordinate: Copy + Default + PartialEq + Send + Sync {
    fn is_zero(&self) -> bool;
    fn plus(&self, other: &Self) -> Self;
    fn times(&self, other: &Self) -> Self;
    fn square(&self) -> Self;
    fn inverse(&self) -> Self;

    // These write in place. Copying what blst has just written stalls the processor, because the
    // copy's wide loads cannot be forwarded from its narrow stores.
    fn set_difference(&mut self, a: &Self, b: &Self);
    fn set_product(&mut self, a: &Self, b: &Self);
    fn subtract(&mut self, other: &Self);
    fn multiply(&mut self, other: &Self);
}

/// A point of G1 or G2. The identity has both coordinates zero.
pub trait Point: PrimeCurveAffine<Scalar = Scalar> + Plain {
    type Coordinate: Coordinate;
    const CURVE: Curve;

    fn from_xy(x: Self::Coordinate, y: Self::Coordinate) -> Self;
    fn xy(&self) -> (&Self::Coordinate, &Self::Coordinate);
    fn xy_mut(&mut self) -> (&mut Self::Coordinate, &mut Self::Coordinate);
    fn negate_if(&mut self, negate: bool);
    /// Parses an uncompressed point of the curve. It may lie outside the prime-order group.
    fn decode(bytes: &[u8]) -> Option<Self>;
    fn encode(&self, out: &mut [u8]);

    /// Whether this is the identity, in variable time. Neither curve has a point of order two.
    #[inline]
    fn is_zero(&self) -> bool {
        self.xy().1.is_zero()
    }
}

/// A vector of identities whose pages are first touched by all threads.
pub fn identities<P: Point>(len: usize) -> Vec<P> {
    rayon::iter::repeat_n(P::identity(), len).with_min_len(1 << 13).collect()
}

/// Multiplies each point by its scalar.
pub fn scale(points: &mut [G1Affine], scalars: &[Scalar]) {
    points.par_iter_mut().zip(scalars).for_each(|(point, &scalar)| match scalar {
        _ if scalar == Scalar::ZERO => *point = G1Affine::default(),
        _ if scalar == Scalar::ONE || point.is_zero() => {}
        _ => *point = (*point * scalar).into(),
    });
}

/// Calls a blst function that writes its result through its first argument.
macro_rules! result_of {
    ($function:ident($($argument:expr),*)) => {{
        let mut out = MaybeUninit::uninit();
        // SAFETY: every pointer argument comes from a reference of the right type, and these
        // functions write the whole of `out` without reading it first.
        unsafe {
            $function(out.as_mut_ptr(), $($argument),*);
            out.assume_init()
        }
    }};
}

macro_rules! implement {
    (
        $point:ident, $curve:ident, $raw:ident, $field:ident, $is_zero:expr,
        $add:ident, $sub:ident, $mul:ident, $sqr:ident, $inverse:ident, $cneg:ident
    ) => {
        impl Coordinate for $field {
            #[inline]
            fn is_zero(&self) -> bool {
                $is_zero(self)
            }

            #[inline]
            fn plus(&self, other: &Self) -> Self {
                result_of!($add(self, other))
            }

            #[inline]
            fn times(&self, other: &Self) -> Self {
                result_of!($mul(self, other))
            }

            #[inline]
            fn square(&self) -> Self {
                result_of!($sqr(self))
            }

            fn inverse(&self) -> Self {
                result_of!($inverse(self))
            }

            #[inline]
            fn set_difference(&mut self, a: &Self, b: &Self) {
                // SAFETY: the pointers come from references of the right type.
                unsafe { $sub(self, a, b) }
            }

            #[inline]
            fn set_product(&mut self, a: &Self, b: &Self) {
                // SAFETY: as above.
                unsafe { $mul(self, a, b) }
            }

            #[inline]
            fn subtract(&mut self, other: &Self) {
                let this = &raw mut *self;
                // SAFETY: as above, and blst allows one pointer on both sides.
                unsafe { $sub(this, this, other) }
            }

            #[inline]
            fn multiply(&mut self, other: &Self) {
                let this = &raw mut *self;
                // SAFETY: as above.
                unsafe { $mul(this, this, other) }
            }
        }

        impl Point for $point {
            type Coordinate = $field;
            const CURVE: Curve = Curve::$curve;

            #[inline]
            fn from_xy(x: $field, y: $field) -> Self {
                let mut point = Self::default();
                *point.as_mut() = $raw { x, y };
                point
            }

            #[inline]
            fn xy(&self) -> (&$field, &$field) {
                let raw: &$raw = self.as_ref();
                (&raw.x, &raw.y)
            }

            #[inline]
            fn xy_mut(&mut self) -> (&mut $field, &mut $field) {
                let raw: &mut $raw = self.as_mut();
                (&mut raw.x, &mut raw.y)
            }

            #[inline]
            fn negate_if(&mut self, negate: bool) {
                let raw: &mut $raw = self.as_mut();
                let y = &raw mut raw.y;
                // SAFETY: `y` comes from a unique reference, and blst allows it on both sides.
                unsafe { $cneg(y, y, negate) }
            }

            fn decode(bytes: &[u8]) -> Option<Self> {
                // blst would take the top bit as the mark of a compressed point. Despite its
                // name, the call does check the curve equation.
                let bytes = bytes.try_into().ok().filter(|_| bytes[0] & 0x80 == 0)?;
                Self::from_uncompressed_unchecked(bytes).into()
            }

            fn encode(&self, out: &mut [u8]) {
                out.copy_from_slice(&self.to_uncompressed());
            }
        }
    };
}

#[rustfmt::skip]
implement!(
    G1Affine, G1, blst_p1_affine, blst_fp, |x: &blst_fp| x.l.iter().all(|&limb| limb == 0),
    blst_fp_add, blst_fp_sub, blst_fp_mul, blst_fp_sqr, blst_fp_inverse, blst_fp_cneg
);
#[rustfmt::skip]
implement!(
    G2Affine, G2, blst_p2_affine, blst_fp2, |x: &blst_fp2| x.fp.iter().all(Coordinate::is_zero),
    blst_fp2_add, blst_fp2_sub, blst_fp2_mul, blst_fp2_sqr, blst_fp2_inverse, blst_fp2_cneg
);
