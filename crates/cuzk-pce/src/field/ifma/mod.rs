//! Eight field elements at once, in limbs of 52 bits, for processors with AVX-512 IFMA.
//!
//! Every function takes and gives fully reduced values in blst's own Montgomery form, so moving
//! between the two is only a regrouping of bits.
#![allow(clippy::missing_safety_doc, reason = "each function needs only `is_supported`")]

mod transpose;

use std::arch::x86_64::*;
use std::sync::LazyLock;

use self::transpose::{gather, scatter};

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
pub struct Lanes<const W: usize, const N: usize>([__m512i; N]);

pub type Fp = Lanes<6, 8>;
pub type Fr = Lanes<4, 5>;

/// A sum of products, with no carry moved: the low limbs, then the high ones.
type Columns<const N: usize> = [[__m512i; N]; 2];

/// Whether this processor can run the functions here, and `CUZK_NO_IFMA` is not set. That variable
/// lets tests and benchmarks take the path of other processors.
pub fn is_supported() -> bool {
    static IS_ALLOWED: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("CUZK_NO_IFMA").is_none());
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512ifma") && *IS_ALLOWED
}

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
    const MODULUS: [u64; N] = Self::limbs(if W == P.len() { &P } else { &R });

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

    /// One element's words, as [`splat`](Self::splat) takes them.
    #[inline]
    pub const fn limbs(words: &[u64]) -> [u64; N] {
        let (mut limbs, mut index) = ([0; N], 0);
        while index < N {
            let (word, shift) = (index * BITS / 64, index * BITS % 64);
            let above = if word + 1 < W { words[word + 1] } else { 0 };
            limbs[index] = (words[word] >> shift | above.unbounded_shl(64 - shift as u32)) & MASK;
            index += 1;
        }
        limbs
    }

    /// One element in every lane.
    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn splat(limbs: &[u64; N]) -> Self {
        let mut vectors = [splat(0); N];
        for (vector, &limb) in vectors.iter_mut().zip(limbs) {
            *vector = splat(limb);
        }
        Self(vectors)
    }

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
        self.normalize()
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    pub fn minus(mut self, other: &Self) -> Self {
        for i in 0..N {
            self.0[i] = _mm512_sub_epi64(self.0[i], other.0[i]);
        }
        self.normalize()
    }

    /// Montgomery's product, in `4·N²` multiply-adds. Both moduli are below half the radix, so it
    /// is below twice the modulus before the last step.
    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    pub fn times(&self, other: &Self) -> Self {
        let mut columns = [[splat(0); N]; 2];
        self.add_product(other, &mut columns);
        Self::reduce(columns, Self::LAST_BITS)
    }

    /// Adds `self · other`. No column gathers more than `2·N` terms of 52 bits.
    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    fn add_product(&self, other: &Self, columns: &mut Columns<N>) {
        for (at, &limb) in other.0.iter().enumerate() {
            self.add_partial_product(limb, at, columns);
        }
    }

    /// Adds `self · limb · 2^(52·at)`.
    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    fn add_partial_product(&self, limb: __m512i, at: usize, columns: &mut Columns<N>) {
        let columns = &mut columns.as_flattened_mut()[at..];
        for (i, &own) in self.0.iter().enumerate() {
            columns[i] = _mm512_madd52lo_epu64(columns[i], own, limb);
            columns[i + 1] = _mm512_madd52hi_epu64(columns[i + 1], own, limb);
        }
    }

    /// Montgomery's reduction: adds the multiple of the modulus that clears `N − 1` limbs and
    /// `last_bits` bits, and drops those. The sum is below the modulus times that radix.
    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    fn reduce(mut columns: Columns<N>, last_bits: usize) -> Self {
        let modulus = Self::splat(&Self::MODULUS);
        let multiple = |column| _mm512_madd52lo_epu64(splat(0), column, splat(Self::INVERSE));
        for at in 0..N - 1 {
            modulus.add_partial_product(multiple(columns[0][at]), at, &mut columns);
            let excess = _mm512_srli_epi64::<52>(columns[0][at]);
            columns[0][at + 1] = _mm512_add_epi64(columns[0][at + 1], excess);
        }
        let last = _mm512_and_si512(multiple(columns[0][N - 1]), splat((1 << last_bits) - 1));
        modulus.add_partial_product(last, N - 1, &mut columns);

        // Columns may be over-full, so their parts are added.
        let (mut limbs, columns) = (modulus.0, &columns.as_flattened()[N - 1..]);
        for (i, limb) in limbs.iter_mut().enumerate() {
            let above = shifted(columns[i + 1], (BITS - last_bits) as isize);
            let above = if i + 1 < N { _mm512_and_si512(above, splat(MASK)) } else { above };
            let whole = _mm512_add_epi64(shifted(columns[i], -(last_bits as isize)), above);
            *limb = _mm512_sub_epi64(whole, *limb);
        }
        Self(limbs).normalize()
    }

    /// Reduces a value from minus the modulus up to the modulus, whose limbs may be signed.
    #[inline]
    #[target_feature(enable = "avx512f")]
    fn normalize(self) -> Self {
        let mut limbs = carry(self.0);
        let negative = _mm512_cmplt_epi64_mask(limbs[N - 1], splat(0));
        for (limb, modulus) in limbs.iter_mut().zip(Self::MODULUS) {
            *limb = _mm512_mask_add_epi64(*limb, negative, *limb, splat(modulus));
        }
        Self(carry(limbs))
    }
}

impl Fr {
    /// A sixteenth of the sum of up to 32 products, at 50 multiply-adds for each and 55 more.
    ///
    /// It is reduced once, by 2^260 where the radix is 2^256. That leaves less than `1.91·r`.
    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    pub fn sixteenth_of_dot<'a>(
        vectors: &[Self],
        factors: impl Iterator<Item = &'a [u64; 5]>,
    ) -> Self {
        let mut columns = [[splat(0); 5]; 2];
        for (vector, factor) in vectors.iter().zip(factors) {
            vector.add_product(&Self::splat(factor), &mut columns);
        }
        Self::reduce(columns, BITS)
    }
}
