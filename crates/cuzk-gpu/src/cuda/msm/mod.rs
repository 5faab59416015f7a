//! Sums of points by bucket, which serve both scalars and bits.
//!
//! A *row* sends each point to a bucket. For a batch of rows the device sorts the points by bucket,
//! halves each bucket in rounds of batch-affine additions, sums what is left in XYZZ coordinates and
//! folds the buckets. All counts stay on the device, so the host queues a whole MSM without waiting.

mod digits;
mod layout;
mod plan;
mod sort;
mod totals;

pub use digits::{DIGIT_BYTES, Planes, Scalars};
use layout::Layout;
pub use layout::MAX_ROUNDS;
pub use plan::{Load, Plan, Rows, bytes_per_point};
pub use totals::Queued;

use super::context::Region;
use super::kernels::{Arg, args, lanes, pointers};
use super::run::Run;
use crate::Result;
use crate::key::Curve;

/// The most chunks that one MSM runs over.
pub const MAX_CHUNKS: usize = 256;

/// The `Bases` of `bases.cuh`.
#[derive(Clone, Copy)]
pub struct Bases {
    table: Region,
    chunk_bits: usize,
}

impl Bases {
    /// Lists `chunks` in a table taken from `room`.
    pub fn of_chunks(
        run: &mut Run,
        room: &mut Region,
        chunks: impl IntoIterator<Item = Region>,
    ) -> Result<Self> {
        let table = room.take(MAX_CHUNKS * 8)?;
        run.launch_blocks(
            &run.device.kernels.scalars.write_chunk_table,
            1,
            &args![table, pointers(chunks, MAX_CHUNKS)],
        )?;
        Ok(Self { table, chunk_bits: run.device.tweaks.chunk_bits })
    }

    pub fn of_array(
        run: &mut Run,
        room: &mut Region,
        curve: Curve,
        points: Region,
    ) -> Result<Self> {
        let chunks = (0..points.len()).step_by(run.device.chunk_len() * curve.point_bytes());
        Self::of_chunks(run, room, chunks.map(|offset| points.after(offset)))
    }
}

impl Arg for Bases {
    fn write(&self, words: &mut Vec<u64>) {
        words.extend(args![self.table, self.chunk_bits]);
    }
}

/// Queues all rows of `plan`, each batch as a slice called `name`, with `room` as working memory.
pub fn queue(
    run: &mut Run,
    name: &'static str,
    plan: &Plan,
    bases: Bases,
    planes: Planes,
    mut room: Region,
) -> Result<Queued> {
    let layout = Layout::take(plan, &mut room)?;
    let mut results = Vec::new();
    for first_row in (0..plan.rows.count()).step_by(plan.batch_rows) {
        let rows = plan.batch_rows.min(plan.rows.count() - first_row);
        let batch = Batch { plan, layout: &layout, bases, rows };
        let step = |run: &mut Run, step| {
            if run.device.tweaks.times_steps { run.end_slice(step) } else { Ok(()) }
        };
        sort::queue(run, plan, &layout, planes, first_row, rows)?;
        step(run, "msm sort")?;
        let mut level = None;
        for round in 0..plan.rounds {
            level = Some(batch.add_pairs(run, round, level)?);
            step(run, if round == 0 { "msm first round" } else { "msm later rounds" })?;
        }
        batch.sum_tasks(run, level)?;
        step(run, "msm tasks")?;
        results.push(batch.fold(run)?);
        step(run, "msm fold")?;
        run.end_slice(name)?;
    }
    Ok(Queued { rows: plan.rows, results })
}

struct Batch<'a> {
    plan: &'a Plan,
    layout: &'a Layout,
    bases: Bases,
    rows: usize,
}

impl Batch<'_> {
    /// Returns the level that it writes.
    fn add_pairs(&self, run: &mut Run, round: usize, before: Option<Region>) -> Result<Region> {
        let (device, layout) = (run.device, self.layout);
        let kernels = device.kernels.curve(self.plan.load.curve);
        let (kernel, source) = match before {
            None => (&kernels.first_round, args![self.bases, layout.entries]),
            Some(level) => (&kernels.later_round, args![level, layout.pairs[round - 1]]),
        };
        let (level, blocks) =
            (layout.levels[round % 2], device.properties.processors * kernel.blocks_per_processor);
        run.launch_blocks(
            kernel,
            blocks,
            &args![source, layout.level_lens.after(round * 4), level, device.tweaks.affine_batch],
        )?;
        Ok(level)
    }

    fn sum_tasks(&self, run: &mut Run, level: Option<Region>) -> Result<()> {
        let (curve, layout, processors) =
            (self.plan.load.curve, self.layout, run.device.properties.processors);
        let kernels = run.device.kernels.curve(curve);
        let tasks = self.rows << self.plan.rows.bucket_bits();
        // One thread may take a task while that is no longer than its share of the whole batch.
        let waves = tasks * lanes(curve)
            / (processors * kernels.tasks.blocks_per_processor * kernels.tasks.threads);
        let longest = 32 + (self.plan.task_len() * (waves / 2).max(3) as f64) as usize;
        let args = args![
            self.bases,
            layout.entries,
            level,
            layout.tasks,
            tasks,
            longest,
            layout.long_count,
            layout.long_tasks,
            layout.buckets
        ];
        run.launch(&kernels.tasks, tasks * lanes(curve), &args)?;
        run.launch_blocks(
            &kernels.long_tasks,
            processors * kernels.long_tasks.blocks_per_processor,
            &args,
        )
    }

    fn fold(&self, run: &mut Run) -> Result<std::ops::Range<usize>> {
        let (curve, bits, buckets) =
            (self.plan.load.curve, self.plan.rows.bucket_bits(), self.layout.buckets);
        let kernels = run.device.kernels.curve(curve);
        for bit in (0..bits).rev() {
            run.launch(
                &kernels.fold,
                (self.rows * (bits - bit) * lanes(curve)) << bit,
                &args![buckets, self.rows, bits, bit],
            )?;
        }
        let points = self.rows * (bits + 1);
        let (out, result) = run.result(points * curve.point_bytes() / 2 * 3)?;
        run.launch(&kernels.emit, points * lanes(curve), &args![buckets, self.rows, bits, out])?;
        Ok(result)
    }
}
