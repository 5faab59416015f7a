//! The arrays that one batch of rows needs. `schedule.cuh` explains the terms.

use super::plan::Plan;
use crate::Result;
use crate::cuda::context::Region;

pub const MAX_BUCKET_BITS: usize = 21;
pub const MAX_ROUNDS: usize = 6;

pub struct Layout {
    /// The two arrays below, which start at zero.
    pub counters: Region,
    pub level_lens: Region,
    pub long_count: Region,

    /// The sorted tiles and their tables, which share their memory with the levels.
    pub tiles: [Region; 2],
    pub entries: Region,
    /// For the second round and later.
    pub pairs: Vec<Region>,
    /// Rounds write to these in turn.
    pub levels: [Region; 2],
    pub tasks: Region,
    pub long_tasks: Region,
    pub buckets: Region,
}

impl Layout {
    pub fn bytes(plan: &Plan) -> usize {
        let mut room = Region::ENDLESS;
        Self::take(plan, &mut room).map_or(usize::MAX, |_| Region::ENDLESS.len() - room.len())
    }

    pub fn take(plan: &Plan, room: &mut Region) -> Result<Self> {
        let (entries, buckets) =
            (plan.batch_rows * plan.load.len, plan.batch_rows << plan.rows.bucket_bits());
        let point = plan.load.curve.point_bytes();
        // Each bucket's length is halved and rounded up. Levels are interleaved by 32.
        let level = |round: usize| match round <= plan.rounds {
            true => entries.min((entries >> round) + buckets).next_multiple_of(32),
            false => 0,
        };

        let counters = room.take((MAX_ROUNDS + 1) * 4)?;
        let [points, starts] = plan.tiling.row_bytes().map(|bytes| bytes * plan.batch_rows);
        let shared = room.take((points + starts).max((level(1) + level(2)) * point))?;
        Ok(Self {
            counters,
            level_lens: counters.part(0, MAX_ROUNDS * 4),
            long_count: counters.part(MAX_ROUNDS * 4, 4),
            tiles: [shared, shared.after(points)],
            entries: room.take(entries.max(2 * level(1)) * 4)?,
            pairs: (2..=plan.rounds)
                .map(|round| room.take(level(round) * 4))
                .collect::<Result<_>>()?,
            levels: [shared, shared.after(level(1) * point)],
            tasks: room.take(buckets * 12)?,
            long_tasks: room.take(buckets * 4)?,
            buckets: room.take(buckets * 2 * point)?,
        })
    }
}
