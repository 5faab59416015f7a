//! Eight field elements at a time, with AVX-512's 52-bit multiplier.
//!
//! An element is five 52-bit digits of the same Montgomery form that blst uses (R = 2²⁵⁶), always
//! below the modulus p. Five reduction steps divide by 2²⁶⁰, so one factor of each product is
//! first multiplied by 16. A sum of products is reduced once: it costs 50 multiply-adds for each
//! product, and 55 more.

use std::arch::x86_64::*;

use blstrs::Scalar;

use super::{Factor, Lanes, Poseidon};
use crate::packed::{Limbs, from_limbs, to_limbs};

/// An integer below 2²⁶⁰, lowest digit first.
pub type Digits = [u64; 5];
type Vector = [__m512i; 5];
/// A sum of products, with no carry moved. Twelve products leave each column below 2⁵⁹.
type Columns = [__m512i; 10];

const MASK: u64 = (1 << 52) - 1;
const MODULUS: Digits =
    digits([0xffffffff00000001, 0x53bda402fffe5bfe, 0x3339d80809a1d805, 0x73eda753299d7d48]);
/// −1/p modulo 2⁵².
const NEGATED_INVERSE: u64 = 0xfffffffeffffffff & MASK;

const fn digits([a, b, c, d]: Limbs) -> Digits {
    let [second, third, fourth] = [a >> 52 | b << 12, b >> 40 | c << 24, c >> 28 | d << 36];
    [a & MASK, second & MASK, third & MASK, fourth & MASK, d >> 16]
}

/// Sixteen times `value`, below p.
pub fn factor(value: Scalar) -> Digits {
    digits(to_limbs(value * Scalar::from(16)))
}

/// Proof that this processor has the instructions.
#[derive(Clone, Copy)]
pub struct Ifma(());

impl Ifma {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512ifma");
        found.then_some(Self(()))
    }

    pub fn run(self, hash: &Poseidon, inputs: &[Scalar], traces: &mut [Vec<Scalar>]) {
        #[target_feature(enable = "avx512f,avx512ifma")]
        fn run(lanes: Ifma, hash: &Poseidon, inputs: &[Scalar], traces: &mut [Vec<Scalar>]) {
            hash.run(lanes, inputs, traces);
        }
        // SAFETY: an `Ifma` exists only where the features were detected.
        unsafe { run(self, hash, inputs, traces) }
    }
}

impl Lanes for Ifma {
    const COUNT: usize = 8;
    type Vector = Vector;

    #[inline(always)]
    fn load(self, lane: impl Fn(usize) -> Scalar) -> Vector {
        let lanes: [Digits; 8] = std::array::from_fn(|at| digits(to_limbs(lane(at))));
        let by_digit: [[u64; 8]; 5] = std::array::from_fn(|digit| lanes.map(|lane| lane[digit]));
        // SAFETY: both types are 320 bytes of plain integers.
        unsafe { std::mem::transmute(by_digit) }
    }

    #[inline(always)]
    fn splat(self, value: Scalar) -> Vector {
        // SAFETY: an `Ifma` exists only where the features were detected.
        unsafe { broadcast(&digits(to_limbs(value))) }
    }

    #[inline(always)]
    fn store(self, vector: &Vector, traces: &mut [Vec<Scalar>]) {
        // SAFETY: the features were detected, and both types are 256 bytes of plain integers.
        let lanes: [Limbs; 8] = unsafe { std::mem::transmute(limbs_by_lane(vector)) };
        for (trace, limbs) in traces.iter_mut().zip(lanes) {
            trace.push(from_limbs(limbs));
        }
    }

    #[inline(always)]
    fn add(self, a: &Vector, b: &Vector) -> Vector {
        // SAFETY: an `Ifma` exists only where the features were detected.
        unsafe { add(a, b) }
    }

    #[inline(always)]
    fn mul(self, a: &Vector, b: &Vector) -> Vector {
        // SAFETY: an `Ifma` exists only where the features were detected.
        unsafe { mul(a, b) }
    }

    #[inline(always)]
    fn dot(self, vectors: &[Vector], factors: &[Factor]) -> Vector {
        // SAFETY: an `Ifma` exists only where the features were detected.
        unsafe { dot(vectors, factors) }
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn broadcast(digits: &Digits) -> Vector {
    let splat = |at: usize| _mm512_set1_epi64(digits[at] as i64);
    [splat(0), splat(1), splat(2), splat(3), splat(4)]
}

/// The four limbs of lane 0, then those of lane 1, and so on.
#[inline]
#[target_feature(enable = "avx512f")]
fn limbs_by_lane(&[d0, d1, d2, d3, d4]: &Vector) -> [__m512i; 4] {
    let a = _mm512_or_si512(d0, _mm512_slli_epi64::<52>(d1));
    let b = _mm512_or_si512(_mm512_srli_epi64::<12>(d1), _mm512_slli_epi64::<40>(d2));
    let c = _mm512_or_si512(_mm512_srli_epi64::<24>(d2), _mm512_slli_epi64::<28>(d3));
    let d = _mm512_or_si512(_mm512_srli_epi64::<36>(d3), _mm512_slli_epi64::<16>(d4));
    // Interleaving a with c and b with d, then the two results, gives a b c d for each lane.
    let low = |x, y| _mm512_permutex2var_epi64(x, _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11), y);
    let high =
        |x, y| _mm512_permutex2var_epi64(x, _mm512_setr_epi64(4, 12, 5, 13, 6, 14, 7, 15), y);
    let (ac, bd) = ([low(a, c), high(a, c)], [low(b, d), high(b, d)]);
    [low(ac[0], bd[0]), high(ac[0], bd[0]), low(ac[1], bd[1]), high(ac[1], bd[1])]
}

#[inline]
#[target_feature(enable = "avx512f")]
fn add(a: &Vector, b: &Vector) -> Vector {
    let mut sum = *a;
    for (sum, &digit) in sum.iter_mut().zip(b) {
        *sum = _mm512_add_epi64(*sum, digit);
    }
    normalise(sum)
}

/// The product is below p · 16p, so it reduces to less than (0.46 + 1) p.
#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn mul(a: &Vector, b: &Vector) -> Vector {
    // The multiplier ignores the bits that this leaves above each digit.
    let (mut scaled, mut carry) = (*b, _mm512_setzero_si512());
    for digit in &mut scaled {
        let shifted = _mm512_or_si512(_mm512_slli_epi64::<4>(*digit), carry);
        (*digit, carry) = (shifted, _mm512_srli_epi64::<48>(*digit));
    }
    let mut columns = [_mm512_setzero_si512(); 10];
    accumulate(&mut columns, a, &scaled);
    reduce(columns)
}

/// The sum is below 12p², so it reduces to less than (0.34 + 1) p.
#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn dot(vectors: &[Vector], factors: &[Factor]) -> Vector {
    let mut columns = [_mm512_setzero_si512(); 10];
    for (vector, factor) in vectors.iter().zip(factors) {
        accumulate(&mut columns, vector, &broadcast(&factor.digits));
    }
    reduce(columns)
}

#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn accumulate(columns: &mut Columns, a: &Vector, b: &Vector) {
    for (at, &digit) in a.iter().enumerate() {
        add_row(columns, at, digit, b);
    }
}

/// Adds `digit · b · 2^(52 at)`.
#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn add_row(columns: &mut Columns, at: usize, digit: __m512i, b: &Vector) {
    for (offset, &other) in b.iter().enumerate() {
        columns[at + offset] = _mm512_madd52lo_epu64(columns[at + offset], digit, other);
        columns[at + offset + 1] = _mm512_madd52hi_epu64(columns[at + offset + 1], digit, other);
    }
}

/// Montgomery's reduction: adds the multiple of p that clears five digits, and drops them. For a
/// sum s that leaves less than s / 2²⁶⁰ + p, which must be below 2p.
#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn reduce(mut columns: Columns) -> Vector {
    let (modulus, inverse) = (broadcast(&MODULUS), _mm512_set1_epi64(NEGATED_INVERSE as i64));
    for at in 0..5 {
        let multiple = _mm512_madd52lo_epu64(_mm512_setzero_si512(), columns[at], inverse);
        add_row(&mut columns, at, multiple, &modulus);
        columns[at + 1] = _mm512_add_epi64(columns[at + 1], _mm512_srli_epi64::<52>(columns[at]));
    }
    let [_, _, _, _, _, high @ ..] = columns;
    normalise(high)
}

/// Takes a value below 2p, with carries not yet moved, to its digits below p.
#[inline]
#[target_feature(enable = "avx512f")]
fn normalise(value: Vector) -> Vector {
    let mut less = broadcast(&MODULUS);
    for (less, &digit) in less.iter_mut().zip(&value) {
        *less = _mm512_sub_epi64(digit, *less);
    }
    let (mut value, less) = (carry(value), carry(less));
    let is_large = _mm512_cmpge_epi64_mask(less[4], _mm512_setzero_si512());
    for (digit, &less) in value.iter_mut().zip(&less) {
        *digit = _mm512_mask_mov_epi64(*digit, is_large, less);
    }
    value
}

/// Moves carries and borrows up. The top digit keeps the sign.
#[inline]
#[target_feature(enable = "avx512f")]
fn carry(mut value: Vector) -> Vector {
    for at in 0..4 {
        value[at + 1] = _mm512_add_epi64(value[at + 1], _mm512_srai_epi64::<52>(value[at]));
        value[at] = _mm512_and_si512(value[at], _mm512_set1_epi64(MASK as i64));
    }
    value
}
