//! Radix-2 NTTs over scalars and over points. None of them divides by its length.
//!
//! [`to_reversed`] splits a polynomial modulo `x^m − w²` into its remainders modulo `x^(m/2) ∓ w`,
//! by Cooley-Tukey butterflies, so a whole block shares one twiddle. [`from_reversed`] is its
//! transpose, with Gentleman-Sande butterflies. A transform's matrix is symmetric, so both compute
//! the same map, and a pair of them needs no reordering.

use std::ops::{Add, Mul, Sub};
use std::ptr;

use blst::{blst_fr, blst_fr_ct_bfly, blst_fr_gs_bfly};
use blstrs::{G1Affine, G1Projective, Scalar};
use ff::Field;
use rayon::prelude::*;

use super::YieldPoint;
use super::domain::{Direction, Powers, reverse, root};
use crate::Result;

/// The most values that go through their last levels together, in the cache.
const MAX_LEAF: usize = 1 << 13;
/// The values that each thread takes through those levels between two pauses.
const SLICE: usize = 1 << 20;
/// The fewest scalars worth a task of their own.
pub const GRAIN: usize = 1 << 9;

/// What a transform can act on.
pub trait Element:
    Copy + Send + Sync + Add<Output = Self> + Sub<Output = Self> + Mul<Scalar, Output = Self>
{
    /// The fewest values worth a task of their own.
    const GRAIN: usize;

    /// The same values, if they are scalars.
    fn as_scalars(_: &mut [Self]) -> Option<&mut [Scalar]> {
        None
    }
}

impl Element for Scalar {
    const GRAIN: usize = GRAIN;

    fn as_scalars(values: &mut [Self]) -> Option<&mut [Scalar]> {
        Some(values)
    }
}

impl Element for G1Projective {
    const GRAIN: usize = 2;
}

/// Transforms from natural order to natural order.
pub fn transform<T: Element>(values: &mut [T], direction: Direction) -> Result<()> {
    let mut reversed: Vec<T> = values.par_iter().with_min_len(GRAIN).copied().collect();
    to_reversed(&mut reversed, direction, &mut || Ok(()))?;
    update(values, |index, _| reversed[reverse(index, reversed.len())]);
    Ok(())
}

/// Transforms each `len` points in turn, from natural order to natural order.
pub fn transform_points(points: &mut [G1Affine], len: usize, direction: Direction) -> Result<()> {
    points.par_chunks_mut(len).try_for_each(|points| {
        let mut values: Vec<G1Projective> = points.iter().map(Into::into).collect();
        transform(&mut values, direction)?;
        points.par_iter_mut().zip(values).for_each(|(point, value)| *point = value.into());
        Ok(())
    })
}

/// Replaces each value, in parallel, by a function of its index and itself.
pub fn update<T: Element>(values: &mut [T], new: impl Fn(usize, T) -> T + Sync) {
    let values = values.par_iter_mut().enumerate().with_min_len(T::GRAIN);
    values.for_each(|(index, value)| *value = new(index, *value));
}

/// Transforms from natural order to bit-reversed order.
pub fn to_reversed<T: Element>(
    values: &mut [T],
    direction: Direction,
    yield_point: YieldPoint,
) -> Result<()> {
    let plan = Plan::new(values, direction, Butterfly::CooleyTukey);
    plan.wide_levels(values, (plan.leaf_bits + 1..=plan.bits).rev(), yield_point)?;
    plan.leaf_levels(values, (1..=plan.leaf_bits).rev(), yield_point)
}

/// Transforms from bit-reversed order to natural order.
pub fn from_reversed<T: Element>(
    values: &mut [T],
    direction: Direction,
    yield_point: YieldPoint,
) -> Result<()> {
    let plan = Plan::new(values, direction, Butterfly::GentlemanSande);
    plan.leaf_levels(values, 1..=plan.leaf_bits, yield_point)?;
    plan.wide_levels(values, plan.leaf_bits + 1..=plan.bits, yield_point)
}

/// What a butterfly makes of `(x, y)` with the twiddle w.
#[derive(Clone, Copy)]
pub(super) enum Butterfly {
    /// `(x + w·y, x − w·y)`
    CooleyTukey,
    /// `(x + y, w·(x − y))`
    GentlemanSande,
}

/// Butterflies between two runs that share a twiddle. They work in place, which spares the copies
/// of blstrs's operators.
#[inline]
fn scalar_butterflies(
    butterfly: Butterfly,
    low: &mut [Scalar],
    high: &mut [Scalar],
    twiddle: Scalar,
) {
    #[cfg(target_arch = "x86_64")]
    if super::ifma::runs(butterfly, low, high, twiddle).is_some() {
        return;
    }
    if twiddle == Scalar::ONE {
        return low.iter_mut().zip(high).for_each(|(x, y)| (*x, *y) = (*x + *y, *x - *y));
    }
    let apply = match butterfly {
        Butterfly::CooleyTukey => blst_fr_ct_bfly,
        Butterfly::GentlemanSande => blst_fr_gs_bfly,
    };
    let twiddle = blst_fr::from(twiddle);
    for (x, y) in low.iter_mut().zip(high) {
        // SAFETY: a `Scalar` is a transparent `blst_fr`, and the pointers come from references.
        unsafe { apply(ptr::from_mut(x).cast(), ptr::from_mut(y).cast(), &twiddle) };
    }
}

/// Runs levels of butterflies. Level `l` works on blocks of `2^l` values.
struct Plan {
    bits: u32,
    leaf_bits: u32,
    twiddles: Powers,
    butterfly: Butterfly,
}

impl Plan {
    fn new<T: Element>(values: &[T], direction: Direction, butterfly: Butterfly) -> Self {
        let len = values.len();
        let leaf = (len / 4 / rayon::current_num_threads()).clamp(T::GRAIN, MAX_LEAF).min(len);
        let twiddles = Powers::new(Scalar::ONE, root(len, direction), len / 2);
        Self { bits: len.ilog2(), leaf_bits: leaf.ilog2(), twiddles, butterfly }
    }

    #[inline]
    fn twiddle(&self, block: usize) -> Scalar {
        self.twiddles.get(reverse(block, 1 << (self.bits - 1)))
    }

    #[inline]
    fn butterflies<T: Element>(&self, block: usize, low: &mut [T], high: &mut [T]) {
        let twiddle = self.twiddle(block);
        if let Some((low, high)) = T::as_scalars(low).zip(T::as_scalars(high)) {
            return scalar_butterflies(self.butterfly, low, high, twiddle);
        }
        let twiddled = |value: T| if block == 0 { value } else { value * twiddle };
        for (x, y) in low.iter_mut().zip(high) {
            (*x, *y) = match self.butterfly {
                Butterfly::CooleyTukey => {
                    let product = twiddled(*y);
                    (*x + product, *x - product)
                }
                Butterfly::GentlemanSande => (*x + *y, twiddled(*x - *y)),
            };
        }
    }

    /// One level over whole blocks, numbered from `first_block`, on this thread.
    fn level<T: Element>(&self, values: &mut [T], level: u32, first_block: usize) {
        #[cfg(target_arch = "x86_64")]
        if let Some(values) = T::as_scalars(values)
            && super::ifma::short_blocks(self.butterfly, values, level, first_block, |block| {
                self.twiddle(block)
            })
            .is_some()
        {
            return;
        }
        for (block, values) in (first_block..).zip(values.chunks_mut(1 << level)) {
            let (low, high) = values.split_at_mut(1 << (level - 1));
            self.butterflies(block, low, high);
        }
    }

    fn wide_levels<T: Element>(
        &self,
        values: &mut [T],
        levels: impl Iterator<Item = u32>,
        yield_point: YieldPoint,
    ) -> Result<()> {
        let task = (1 << self.leaf_bits) / 2;
        for level in levels {
            values.par_chunks_mut(1 << level).enumerate().for_each(|(block, values)| {
                let (low, high) = values.split_at_mut(1 << (level - 1));
                (low.par_chunks_mut(task).zip(high.par_chunks_mut(task)))
                    .for_each(|(low, high)| self.butterflies(block, low, high));
            });
            yield_point()?;
        }
        Ok(())
    }

    fn leaf_levels<T: Element>(
        &self,
        values: &mut [T],
        levels: impl Iterator<Item = u32> + Clone + Sync,
        yield_point: YieldPoint,
    ) -> Result<()> {
        let slice_len = SLICE * rayon::current_num_threads();
        for (slice, values) in values.chunks_mut(slice_len).enumerate() {
            values.par_chunks_mut(1 << self.leaf_bits).enumerate().for_each(|(leaf, values)| {
                let start = slice * slice_len + (leaf << self.leaf_bits);
                levels.clone().for_each(|level| self.level(values, level, start >> level));
            });
            yield_point()?;
        }
        Ok(())
    }
}
