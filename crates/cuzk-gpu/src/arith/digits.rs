//! Scalars as signed digits, by Booth's recoding. A sign halves the buckets of a window.

use blstrs::Scalar;

/// The bits that digits must cover: a magnitude is below r/2 < 2^254, and the top digit needs a
/// clear sign bit.
const BITS: usize = 255;

/// The widest digit. Wider ones save few additions, and their buckets leave the cache.
const MAX_WIDTH: usize = 16;

/// A scalar as a sign and the lesser magnitude, so that −1 is as cheap as 1.
#[derive(Clone, Copy)]
pub(super) struct Signed {
    /// Twice the magnitude, which supplies the zero that Booth's rule reads below bit 0.
    doubled: [u64; 4],
    is_negative: bool,
}

impl Signed {
    pub fn new(scalar: &Scalar) -> Self {
        let limbs = |value: Scalar| bytemuck::cast::<_, [u64; 4]>(value.to_bytes_le());
        // Doubling wraps around r, to an odd number, exactly when the scalar is above r/2.
        let twice = scalar + scalar;
        let doubled = limbs(twice).map(u64::from_le);
        match doubled[0] & 1 {
            0 => Self { doubled, is_negative: false },
            _ => Self { doubled: limbs(-twice).map(u64::from_le), is_negative: true },
        }
    }

    /// The magnitude, at most `2^(width−1)`, and the sign of the digit that has the weight
    /// `2^(window·width)`. Booth's rule needs no carry from the digits below.
    #[inline]
    pub fn digit(&self, window: usize, width: usize) -> (usize, bool) {
        let (limb, shift) = (window * width / 64, window * width % 64);
        let above = self.doubled.get(limb + 1).copied().unwrap_or(0);
        let bits = (u128::from(above) << 64 | u128::from(self.doubled[limb])) >> shift;
        let bits = bits as isize & ((2 << width) - 1);
        let digit = ((bits + 1) >> 1) - (bits >> width << width);
        (digit.unsigned_abs(), (digit < 0) != self.is_negative)
    }
}

pub(super) fn window_count(width: usize) -> usize {
    BITS.div_ceil(width)
}

/// The width that needs the fewest additions, when a window takes one for each of `terms` and
/// `overhead(buckets)` more.
pub(super) fn best_width(terms: usize, overhead: impl Fn(usize) -> usize) -> usize {
    let cost = |&width: &usize| window_count(width) * (terms + overhead(1 << (width - 1)));
    (1..=MAX_WIDTH).min_by_key(cost).unwrap_or(MAX_WIDTH)
}
