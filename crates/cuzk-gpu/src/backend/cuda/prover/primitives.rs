//! MSMs and transforms over the caller's own slices.

use std::time::{Duration, Instant};

use blstrs::Scalar;
use ff::Field;
use group::Group;
use parking_lot::MappedMutexGuard;

use super::device::Device;
use crate::arith::Direction;
use crate::arith::domain::reciprocal;
use crate::backend::cuda::kernels::msm::{Bases, Load, Msm, Planner, Scalars, Windows};
use crate::backend::cuda::kernels::ntt::{self, Output, Scale};
use crate::backend::cuda::kernels::{DevicePoint, Queue};
use crate::backend::cuda::memory::{Buffer, padded};
use crate::backend::{Gate, Keep};
use crate::error::Result;

/// Room for the smallest MSM's buckets, and for padding.
pub(super) const SLACK_BYTES: usize = 4 << 20;

/// Takes the gate, and a workspace of `least` bytes or, as far as memory allows, `most`.
pub(super) fn begin<'a>(
    device: &'a Device,
    gate: &'a mut dyn Gate,
    keep: Keep,
    least: usize,
    most: usize,
) -> Result<(Queue<'a>, MappedMutexGuard<'a, Buffer>)> {
    let queue = Queue::begin(&device.gpu, gate, keep, true)?;
    // Two callers at once each get half.
    let share = if keep == Keep::Reserved { 2 } else { 1 };
    let wanted = || Ok(most.min(device.budget()?.without(device.set_aside()).soft / share));
    Ok((queue, device.workspace(keep, least, wanted)?))
}

/// Also returns the time taken, transfers aside.
pub fn msm<P: DevicePoint>(
    device: &Device,
    gate: &mut dyn Gate,
    bases: &[P],
    scalars: &[Scalar],
) -> Result<(P::Curve, Duration)> {
    let (planner, overrides) = (device.gpu.planner(), &device.gpu.overrides);
    // A base, its scalar and its digits.
    let (inputs, working) =
        (size_of::<P>() + 2 * size_of::<Scalar>(), planner.bytes_per_base(P::CURVE));
    let most =
        bases.len() * inputs + Planner::batch_entries(bases.len()).max(bases.len()) * working;
    let (mut queue, mut workspace) =
        begin(device, gate, Keep::Cached, 2 * SLACK_BYTES, most + SLACK_BYTES)?;
    let range = ((workspace.bytes() - SLACK_BYTES) / (inputs + working))
        .min(overrides.range_chunks * overrides.chunk_len());

    let (queue, mut total, mut time) = (&mut queue, P::Curve::identity(), Duration::ZERO);
    for (bases, scalars) in bases.chunks(range).zip(scalars.chunks(range)) {
        let (mut arena, len) = (workspace.arena(), bases.len());
        let points = queue.upload(&mut arena, bases)?;
        let bases = Bases::arrange(queue, &mut arena, points)?;
        let values = queue.upload(&mut arena, scalars)?.into_slice();
        let start = Instant::now();
        let memory = arena.take(len)?;
        let plan = planner.choose(
            Load { curve: P::CURVE, len, used: len, ranges: 1 },
            Windows::signed(1),
            arena.bytes(),
        )?;
        tracing::debug!(?plan, "MSM");
        let scalars = Scalars { values, is_reversed: false, factor: Scalar::ONE };
        let digits = scalars.recode(queue, plan.windows().count(), memory)?;
        let mut msm = Msm::begin("msm", plan, arena)?;
        msm.add(queue, bases, digits)?;
        total += msm.finish(queue)?.read(queue.results()?)[0];
        time += start.elapsed();
    }
    Ok((total, time))
}

/// Returns the time taken, transfers aside.
pub fn ntt(
    device: &Device,
    gate: &mut dyn Gate,
    values: &mut [Scalar],
    direction: Direction,
) -> Result<Duration> {
    let scale = match direction {
        Direction::Forward => Scale::None,
        Direction::Inverse => Scale::Constant(reciprocal(values.len())),
    };
    let (mut queue, mut workspace) =
        begin(device, gate, Keep::Cached, 2 * padded(size_of_val(values)), 0)?;
    let mut arena = workspace.arena();
    let (input, mut output) = (queue.upload(&mut arena, values)?, arena.take(values.len())?);
    let start = Instant::now();
    ntt::to_reversed(&mut queue, input, direction, scale, Output::Natural(output.reborrow()))?;
    queue.drain()?;
    let time = start.elapsed();
    queue.download(output.as_slice(), values)?;
    Ok(time)
}
