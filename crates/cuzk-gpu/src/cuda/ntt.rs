//! Transforms over Fr on the device, as passes of `ntt.cuh`.

use std::sync::Arc;

use blstrs::Scalar;
use ff::{Field, PrimeField};

use super::context::{Buffer, Context, Region};
use super::kernels::args;
use super::run::Run;
use super::transfer::{Transfers, room_for};
use crate::Result;
use crate::arith::domain::geometric;
use crate::arith::plain::bytes_of;
use crate::backend::Direction;

const LOG_TILE: usize = 10;

/// The `Roots` of `ntt.cuh`. One set serves every size.
pub struct Roots {
    buffer: Buffer,
    tables: [Region; 3],
}

impl Roots {
    pub fn bytes(&self) -> usize {
        self.buffer.region().len()
    }

    pub fn upload(context: &Arc<Context>, transfers: &Transfers) -> Result<Self> {
        let table = |log_step: u32, log_len: u32| {
            geometric(Scalar::ONE, Scalar::ROOT_OF_UNITY.pow_vartime([1 << log_step]), 1 << log_len)
        };
        let tables = [table(22, 10), table(14, 18), table(0, 14)];
        let tables = tables.each_ref().map(|table| bytes_of(table));
        let buffer = context.allocate(room_for(&tables), 0, "roots of unity")?;
        Ok(Self { tables: transfers.upload_arrays(&mut buffer.region(), tables)?, buffer })
    }
}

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
#[derive(Clone, Copy)]
pub enum Output {
    InPlace,
    Multiplies(Region),
    SubtractsFrom(Region),
    /// For [`to_reversed`]: to another vector, in natural order after all.
    Natural(Region),
}

pub fn log_len(vector: Region) -> usize {
    (vector.len() / size_of::<Scalar>()).ilog2() as usize
}

/// Transforms from natural to bit-reversed order. The inverse does not divide by the length.
pub fn to_reversed(
    run: &mut Run,
    vector: Region,
    direction: Direction,
    scale: Scale,
    output: Output,
) -> Result<()> {
    transform(run, vector, direction, false, scale, output)
}

/// Evaluates coefficients that are in bit-reversed order, into natural order.
pub fn from_reversed(run: &mut Run, vector: Region, output: Output) -> Result<()> {
    transform(run, vector, Direction::Forward, true, Scale::None, output)
}

fn transform(
    run: &mut Run,
    vector: Region,
    direction: Direction,
    from_reversed: bool,
    scale: Scale,
    output: Output,
) -> Result<()> {
    let log_len = log_len(vector);
    // Past the cache's size, a tile needs two columns so that it reads whole bursts of memory.
    let passes = log_len.div_ceil(if log_len > 20 { LOG_TILE - 1 } else { LOG_TILE }).max(1);
    let sign = if direction == Direction::Forward { 1 } else { u32::MAX as usize };
    let [coarse, high, low] = run.device.roots.tables;
    for turn in 0..passes {
        let pass = if from_reversed { turn } else { passes - 1 - turn };
        let (shift, end) = (pass * log_len / passes, (pass + 1) * log_len / passes);
        let (scale, output) =
            if turn + 1 == passes { (scale, output) } else { (Scale::None, Output::InPlace) };
        let scale = match scale {
            Scale::None => args![0, Scalar::ZERO],
            Scale::Constant(constant) => args![1, constant],
            Scale::Index => args![2, Scalar::ZERO],
            Scale::Coset => args![3, Scalar::ZERO],
            Scale::CosetInverse => args![4, Scalar::ZERO],
        };
        let output = match output {
            Output::InPlace => args![0, None],
            Output::Multiplies(other) => args![1, other],
            Output::SubtractsFrom(other) => args![2, other],
            Output::Natural(other) => args![3, other],
        };
        let args = args![
            vector,
            coarse,
            high,
            low,
            log_len,
            shift,
            end - shift,
            usize::from(from_reversed),
            sign,
            scale,
            output
        ];
        run.launch_blocks(
            &run.device.kernels.scalars.ntt_pass,
            1 << log_len.saturating_sub(LOG_TILE),
            &args,
        )?;
    }
    run.end_slice("ntt")
}
