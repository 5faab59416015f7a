//! Number-theoretic transforms over Fr, as passes of `ntt/scalars.cuh`.

use blstrs::Scalar;
use ff::Field;

use super::args::{self, NTT_LOG_TILE, NttArgs};
use super::queue::Queue;
use crate::arith::Direction;
use crate::backend::check_domain;
use crate::backend::cuda::memory::{PtrMut, SliceMut};
use crate::error::{Result, expect_size};

/// Vectors up to 2 to this power elements stay in the device's second-level cache.
const LOG_CACHED: usize = 20;

/// What multiplies output `k` of [`to_reversed`].
#[derive(Clone, Copy)]
pub enum Scale {
    None,
    Constant(Scalar),
    /// `k / 2^32`.
    Index,
    /// `g^k`, for `g` of twice the domain's order.
    Coset,
    /// `g^-k`.
    CosetInverse,
}

/// Where a transform's output goes. Except in place, it leaves the input as garbage.
pub enum Output<'a> {
    InPlace,
    Multiplies(SliceMut<'a, Scalar>),
    SubtractsFrom(SliceMut<'a, Scalar>),
    /// For [`to_reversed`]: to another vector, in natural order after all.
    Natural(SliceMut<'a, Scalar>),
}

/// Transforms from natural to bit-reversed order (Gentleman-Sande). The inverse does not divide by
/// the length.
pub fn to_reversed(
    queue: &mut Queue,
    vector: SliceMut<Scalar>,
    direction: Direction,
    scale: Scale,
    output: Output,
) -> Result<()> {
    transform(queue, vector, direction, false, scale, output)
}

/// Evaluates coefficients that are in bit-reversed order, into natural order (Cooley-Tukey).
pub fn from_reversed(queue: &mut Queue, vector: SliceMut<Scalar>, output: Output) -> Result<()> {
    transform(queue, vector, Direction::Forward, true, Scale::None, output)
}

fn transform(
    queue: &mut Queue,
    vector: SliceMut<Scalar>,
    direction: Direction,
    from_reversed: bool,
    scale: Scale,
    output: Output,
) -> Result<()> {
    let (scale, constant) = match scale {
        Scale::None => (args::Scale::None, Scalar::ZERO),
        Scale::Constant(constant) => (args::Scale::Constant, constant),
        Scale::Index => (args::Scale::Index, Scalar::ZERO),
        Scale::Coset => (args::Scale::Coset, Scalar::ZERO),
        Scale::CosetInverse => (args::Scale::CosetInverse, Scalar::ZERO),
    };
    let (output, other) = match output {
        Output::InPlace => (args::Output::InPlace, None),
        Output::Multiplies(other) => (args::Output::MultipliesOther, Some(other)),
        Output::SubtractsFrom(other) => (args::Output::SubtractsFromOther, Some(other)),
        Output::Natural(other) => (args::Output::NaturalInOther, Some(other)),
    };
    check_domain(vector.len())?;
    let other_len = other.as_ref().map_or(vector.len(), SliceMut::len);
    expect_size("values in a transform's output", vector.len(), other_len)?;

    let (gpu, log_len) = (queue.gpu, vector.len().ilog2() as usize);
    // Past the cache's size, a tile needs two columns so that it reads whole bursts of memory.
    let pass_bits = if log_len > LOG_CACHED { NTT_LOG_TILE - 1 } else { NTT_LOG_TILE };
    let passes = log_len.div_ceil(pass_bits).max(1);
    for done in 0..passes {
        let pass = if from_reversed { done } else { passes - 1 - done };
        let (shift, end) = (pass * log_len / passes, (pass + 1) * log_len / passes);
        let is_last = done + 1 == passes;
        let args = NttArgs {
            data: vector.ptr_mut(),
            roots: gpu.roots(),
            log_len: log_len as u32,
            shift: shift as u32,
            bits: (end - shift) as u32,
            from_reversed,
            sign: if direction == Direction::Forward { 1 } else { u32::MAX },
            scale: if is_last { scale } else { args::Scale::None },
            constant: constant.into(),
            output: if is_last { output } else { args::Output::InPlace },
            other: other.as_ref().map_or(PtrMut::NULL, SliceMut::ptr_mut),
        };
        let blocks = 1 << log_len.saturating_sub(NTT_LOG_TILE);
        // SAFETY: the kernel touches only indices below 2^log_len, the length of both vectors.
        unsafe { queue.launch_blocks(&gpu.scalars.ntt_pass, blocks, 0, args) }?;
    }
    queue.end_slice("ntt")
}
