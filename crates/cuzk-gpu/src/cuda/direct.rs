//! MSMs and transforms over the caller's own slices.

use std::time::{Duration, Instant};

use blstrs::Scalar;
use group::Group;

use super::context::Region;
use super::msm::{self, Bases, DIGIT_BYTES, Load, MAX_CHUNKS, Plan, Rows, Scalars};
use super::ntt::{self, Output, Scale};
use super::run::Run;
use crate::Result;
use crate::arith::domain::reciprocal;
use crate::arith::plain::{Plain, bytes_of, bytes_of_mut};
use crate::backend::Direction;
use crate::key::Curve;

/// Room for the smallest MSM's buckets, and for small arrays.
pub const SLACK: usize = 4 << 20;

/// Also returns the time taken, transfers aside.
pub fn msm<P: Group + Plain>(
    run: &mut Run,
    curve: Curve,
    bases: &[impl Plain],
    scalars: &[Scalar],
) -> Result<(P, Duration)> {
    let device = run.device;
    let (inputs, working) =
        (curve.point_bytes() + 2 * DIGIT_BYTES, msm::bytes_per_point(device, curve));
    let wanted =
        bases.len() * inputs + (bases.len() * 24).min(1 << 27).max(bases.len()) * working + SLACK;
    let workspace = run.workspace(2 * SLACK, wanted)?;
    let span =
        ((workspace.len() - SLACK) / (inputs + working)).min(MAX_CHUNKS * device.chunk_len());

    let (mut total, mut time) = (P::identity(), Duration::ZERO);
    for (bases, scalars) in bases.chunks(span).zip(scalars.chunks(span)) {
        let mut room = workspace;
        let [points, values] =
            device.transfers.upload_arrays(&mut room, [bytes_of(bases), bytes_of(scalars)])?;
        let start = Instant::now();
        let words = room.take(values.len())?;
        let table = Bases::of_array(run, &mut room, curve, points)?;
        let plan = Plan::choose(
            device,
            Load { curve, len: bases.len(), used: bases.len() },
            Rows::digits(1),
            room.len(),
        )?;
        tracing::debug!(?plan, "MSM");
        let planes = Scalars::plain(values).recode(run, plan.rows.windows(), words)?;
        let queued = msm::queue(run, "msm", &plan, table, planes, room)?;
        total += queued.totals::<P>(run.results()?)[0];
        time += start.elapsed();
    }
    Ok((total, time))
}

/// Returns the time taken, transfers aside.
pub fn ntt(run: &mut Run, values: &mut [Scalar], direction: Direction) -> Result<Duration> {
    let transfers = &run.device.transfers;
    let scale = match direction {
        Direction::Forward => Scale::None,
        Direction::Inverse => Scale::Constant(reciprocal(values.len())),
    };
    let mut room = run.workspace(2 * Region::room(size_of_val(values)), 0)?;
    let [vector] = transfers.upload_arrays(&mut room, [bytes_of(values)])?;
    let start = Instant::now();
    ntt::to_reversed(run, vector, direction, scale, Output::Natural(room))?;
    run.drain()?;
    let time = start.elapsed();
    transfers.download(room, bytes_of_mut(values))?;
    Ok(time)
}
