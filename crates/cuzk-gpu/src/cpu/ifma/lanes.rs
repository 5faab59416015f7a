//! Eight field elements at once, in limbs of 52 bits.
//!
//! Every function takes and gives fully reduced values in blst's own Montgomery form, so moving
//! between the two is only a regrouping of bits.

use std::arch::x86_64::*;
use std::array::from_fn;

use super::words::{gather, scatter};

const BITS: usize = 52;
const MASK: u64 = (1 << BITS) - 1;

const P: [u64; 6] = [
    0xb9fe_ffff_ffff_aaab,
    0x1eab_fffe_b153_ffff,
    0x6730_d2a0_f6b0_f624,
    0x6477_4b84_f385_12bf,
    0x4b1b_a7b6_434b_acd7,
    0x1a01_11ea_397f_e69a,
];
const R: [u64; 4] =
    [0xffff_ffff_0000_0001, 0x53bd_a402_fffe_5bfe, 0x3339_d808_09a1_d805, 0x73ed_a753_299d_7d48];

/// Elements of `W` 64-bit words, as `N` vectors: one for each limb, lowest first.
#[derive(Clone, Copy)]
pub(super) struct Lanes<const W: usize, const N: usize>([__m512i; N]);

pub(super) type Fp = Lanes<6, 8>;
pub(super) type Fr = Lanes<4, 5>;

#[inline]
#[target_feature(enable = "avx512f")]
fn splat(value: u64) -> __m512i {
    _mm512_set1_epi64(value as i64)
}

/// `value · 2^bits`, rounded down and cut to 64 bits.
#[inline]
#[target_feature(enable = "avx512f")]
fn shifted(value: __m512i, bits: isize) -> __m512i {
    let count = splat(bits.unsigned_abs() as u64);
    if bits < 0 { _mm512_srlv_epi64(value, count) } else { _mm512_sllv_epi64(value, count) }
}

/// Digit `index` in base `2^to` of a number in base `2^from`, with stray bits above it.
#[inline]
#[target_feature(enable = "avx512f")]
fn regroup(digits: &[__m512i], from: usize, to: usize, index: usize) -> __m512i {
    let mut digit = splat(0);
    for (position, &part) in digits.iter().enumerate() {
        let bits = (position * from) as isize - (index * to) as isize;
        digit = _mm512_or_si512(digit, shifted(part, bits));
    }
    digit
}

/// Moves each limb's excess or deficit into the next. The last limb keeps its own.
#[inline]
#[target_feature(enable = "avx512f")]
fn carry<const N: usize>(mut limbs: [__m512i; N]) -> [__m512i; N] {
    for i in 1..N {
        limbs[i] = _mm512_add_epi64(limbs[i], _mm512_srai_epi64::<52>(limbs[i - 1]));
        limbs[i - 1] = _mm512_and_si512(limbs[i - 1], splat(MASK));
    }
    limbs
}

impl<const W: usize, const N: usize> Lanes<W, N> {
    const MODULUS: [u64; N] = {
        let words: &[u64] = if W == P.len() { &P } else { &R };
        let (mut limbs, mut bit) = ([0; N], 0);
        while bit < 64 * W {
            limbs[bit / BITS] |= (words[bit / 64] >> (bit % 64) & 1) << (bit % BITS);
            bit += 1;
        }
        limbs
    };

    /// `−1 / modulus` modulo 2^52. The odd numbers there form a group of order 2^51.
    const INVERSE: u64 = {
        let (mut inverse, mut round) = (1u64, 0);
        while round < BITS - 1 {
            inverse = inverse.wrapping_mul(inverse).wrapping_mul(Self::MODULUS[0]);
            round += 1;
        }
        inverse.wrapping_neg() & MASK
    };

    /// What is left of the Montgomery radix `2^(64·W)` after `N − 1` whole limbs.
    const LAST_BITS: usize = 64 * W - BITS * (N - 1);

    /// Reads each lane's element from word `start(lane)` on.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn load(words: &[u64], start: impl Fn(usize) -> usize) -> Self {
        let words = gather::<W>(words, start);
        let mut limbs = [splat(0); N];
        for (index, limb) in limbs.iter_mut().enumerate() {
            *limb = _mm512_and_si512(regroup(&words[..W], 64, BITS, index), splat(MASK));
        }
        Self(limbs)
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn store(&self, words: &mut [u64], start: impl Fn(usize) -> usize) {
        let mut vectors = [splat(0); 8];
        for (index, vector) in vectors[..W].iter_mut().enumerate() {
            *vector = regroup(&self.0, BITS, 64, index);
        }
        scatter::<W>(vectors, words, start);
    }

    /// One bit for each lane that is zero.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn zeros(&self) -> u8 {
        let mut any = splat(0);
        for limb in self.0 {
            any = _mm512_or_si512(any, limb);
        }
        _mm512_testn_epi64_mask(any, any)
    }

    /// Takes the chosen `lanes` from `other`.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn blend(mut self, lanes: u8, other: &Self) -> Self {
        for i in 0..N {
            self.0[i] = _mm512_mask_blend_epi64(lanes, self.0[i], other.0[i]);
        }
        self
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn plus(mut self, other: &Self) -> Self {
        for i in 0..N {
            let sum = _mm512_add_epi64(self.0[i], other.0[i]);
            self.0[i] = _mm512_sub_epi64(sum, splat(Self::MODULUS[i]));
        }
        self.settle()
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn minus(mut self, other: &Self) -> Self {
        for i in 0..N {
            self.0[i] = _mm512_sub_epi64(self.0[i], other.0[i]);
        }
        self.settle()
    }

    /// Montgomery's product, in `4·N²` multiply-adds. Both moduli are below half the radix, so it
    /// is below twice the modulus before the last step.
    ///
    /// No limb gathers more than `4·N` terms of 52 bits, so none overflows.
    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    pub fn times(&self, other: &Self) -> Self {
        let mut sum = [splat(0); N];
        for &factor in &other.0[..N - 1] {
            let top = self.round(&mut sum, factor, MASK);
            let excess = _mm512_srli_epi64::<52>(sum[0]);
            sum = from_fn(|i| if i + 1 < N { sum[i + 1] } else { top });
            sum[0] = _mm512_add_epi64(sum[0], excess);
        }
        let top = self.round(&mut sum, other.0[N - 1], (1 << Self::LAST_BITS) - 1);

        // Divide by the rest of the radix. Limbs may be over-full, so their parts are added.
        let (down, up) = (-(Self::LAST_BITS as isize), (BITS - Self::LAST_BITS) as isize);
        for i in 0..N {
            let from_above = match sum.get(i + 1) {
                Some(&next) => _mm512_and_si512(shifted(next, up), splat(MASK)),
                None => shifted(top, up),
            };
            let limb = _mm512_add_epi64(shifted(sum[i], down), from_above);
            sum[i] = _mm512_sub_epi64(limb, splat(Self::MODULUS[i]));
        }
        Self(sum).settle()
    }

    /// Adds `self · factor`, and the multiple of the modulus that clears the bits in `mask`.
    /// Returns the limb above `sum`.
    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    fn round(&self, sum: &mut [__m512i; N], factor: __m512i, mask: u64) -> __m512i {
        sum[0] = _mm512_madd52lo_epu64(sum[0], self.0[0], factor);
        let multiple = _mm512_madd52lo_epu64(splat(0), sum[0], splat(Self::INVERSE));
        let multiple = _mm512_and_si512(multiple, splat(mask));
        sum[0] = _mm512_madd52lo_epu64(sum[0], multiple, splat(Self::MODULUS[0]));
        for (i, limb) in sum.iter_mut().enumerate().skip(1) {
            let mut own = _mm512_madd52lo_epu64(*limb, self.0[i], factor);
            own = _mm512_madd52hi_epu64(own, self.0[i - 1], factor);
            own = _mm512_madd52lo_epu64(own, multiple, splat(Self::MODULUS[i]));
            *limb = _mm512_madd52hi_epu64(own, multiple, splat(Self::MODULUS[i - 1]));
        }
        let top = _mm512_madd52hi_epu64(splat(0), self.0[N - 1], factor);
        _mm512_madd52hi_epu64(top, multiple, splat(Self::MODULUS[N - 1]))
    }

    /// Reduces a value from minus the modulus up to the modulus, whose limbs may be signed.
    #[inline]
    #[target_feature(enable = "avx512f")]
    fn settle(self) -> Self {
        let mut limbs = carry(self.0);
        let negative = _mm512_cmplt_epi64_mask(limbs[N - 1], splat(0));
        for (limb, modulus) in limbs.iter_mut().zip(Self::MODULUS) {
            *limb = _mm512_mask_add_epi64(*limb, negative, *limb, splat(modulus));
        }
        Self(carry(limbs))
    }
}
