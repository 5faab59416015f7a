//! Queues one batch of windows: the sort, the affine rounds and bucket accumulation; and bucket
//! reduction.

use std::ops::Range;

use super::bases::Bases;
use super::digits::Digits;
use super::layout::Layout;
use super::shape::Plan;
use super::sort;
use crate::backend::cuda::card::Reduction::{Integer, Tensor};
use crate::backend::cuda::kernels::args::{
    AccumulateArgs, ExportArgs, MAX_ROUNDS, ReduceArgs, RoundArgs,
};
use crate::backend::cuda::kernels::gpu::DevicePoint;
use crate::backend::cuda::kernels::queue::Queue;
use crate::backend::cuda::kernels::results::Receipt;
use crate::backend::cuda::memory::Ptr;
use crate::error::Result;

/// A step of bucket reduction with this many threads ends a slice, so that urgent work waits less.
const LONG_STEP: usize = 1 << 22;

pub struct Batch<'a, 'm, P> {
    pub plan: &'a Plan,
    pub layout: &'a mut Layout<'m, P>,
    pub bases: Bases<'a, P>,
    pub digits: Digits<'a>,
    pub windows: Range<usize>,
    /// Whether the buckets hold the sums of earlier ranges.
    pub resumes: bool,
}

impl<P: DevicePoint> Batch<'_, '_, P> {
    /// Sums the bases into the layout's buckets.
    ///
    /// # Safety
    /// As for [`sort::queue`], and there is a base for each digit.
    pub unsafe fn queue(
        self,
        queue: &mut Queue,
        end_step: impl Fn(&mut Queue, &'static str) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller's promise. Each step reads only indices that the steps before it wrote.
        unsafe {
            sort::queue(queue, self.plan, self.layout, self.digits, self.windows.clone())?;
            end_step(queue, "msm sort")?;
            for round in 0..self.plan.rounds {
                self.affine_round(queue, round)?;
                end_step(queue, if round == 0 { "msm first round" } else { "msm later rounds" })?;
            }
            self.accumulate(queue)?;
            end_step(queue, "msm accumulation")
        }
    }

    /// The level after this many rounds; null after none.
    fn level_after(&self, rounds: usize) -> Ptr<'_, P> {
        rounds.checked_sub(1).map_or(Ptr::NULL, |round| self.layout.level(round).as_const())
    }

    /// # Safety
    /// The sort and the earlier rounds are queued.
    unsafe fn affine_round(&self, queue: &mut Queue, round: usize) -> Result<()> {
        let (gpu, layout, kernels) = (queue.gpu, &*self.layout, P::kernels(queue.gpu));
        let kernel = match (round, self.plan.variants.affine) {
            (0, Integer) => &kernels.first_affine_round_integer,
            (0, Tensor) => &kernels.first_affine_round_tensor,
            (_, Integer) => &kernels.later_affine_round_integer,
            (_, Tensor) => &kernels.later_affine_round_tensor,
        };
        let pairs = round.checked_sub(1).map_or(&layout.entries, |index| &layout.pairs[index]);
        let args = RoundArgs {
            bases: self.bases.args(),
            previous: self.level_after(round),
            pairs: pairs.as_slice().ptr(),
            len: layout.counters.as_slice().part(round, 1).ptr(),
            sums: layout.level(round),
            batch: gpu.overrides.affine_batch as u32,
        };
        let blocks = gpu.card.processors * kernel.function.blocks_per_processor();
        // SAFETY: the caller's promise.
        unsafe { queue.launch_blocks(kernel, blocks, 0, args) }
    }

    /// # Safety
    /// The sort and all rounds are queued.
    unsafe fn accumulate(&self, queue: &mut Queue) -> Result<()> {
        let (layout, kernels, processors) =
            (&*self.layout, P::kernels(queue.gpu), queue.gpu.card.processors);
        let (short, long) = match self.plan.variants.xyzz {
            Integer => (&kernels.accumulate_integer, &kernels.accumulate_long),
            Tensor => (&kernels.accumulate_tensor, &kernels.accumulate_long),
        };
        let bits = self.plan.windows.bucket_bits();
        let tasks = self.windows.len() << bits;
        let first_window = if self.plan.keeps_buckets { self.windows.start } else { 0 };
        // One thread may take a task while that is no longer than its share of the whole batch.
        let resident =
            processors * short.function.blocks_per_processor() * short.function.threads();
        let waves = tasks * P::THREADS / resident;
        let args = AccumulateArgs {
            bases: self.bases.args(),
            entries: layout.entries.as_slice().ptr(),
            level: self.level_after(self.plan.rounds),
            tasks: layout.tasks.as_slice().ptr(),
            task_count: tasks as u32,
            longest: 32 + (self.plan.task_len() * (waves / 2).max(3) as f64) as u32,
            long_count: layout.counters.ptr_mut().after(MAX_ROUNDS),
            long_tasks: layout.long_tasks.ptr_mut(),
            buckets: layout.buckets.ptr_mut().after(first_window << bits),
            resumes: self.resumes,
        };
        // SAFETY: the caller's promise.
        unsafe {
            queue.launch(short, tasks * P::THREADS, args)?;
            queue.launch_blocks(long, processors * long.function.blocks_per_processor(), 0, args)
        }
    }
}

/// Reduces the buckets of the layout's first `count` windows. Returns, for each, its total and then
/// its sum for each bit of a bucket's number.
///
/// # Safety
/// The layout is for the plan, and its queued batches fill the buckets of that many windows.
pub unsafe fn reduce<P: DevicePoint>(
    queue: &mut Queue,
    plan: &Plan,
    layout: &mut Layout<P>,
    count: usize,
    name: &'static str,
) -> Result<Receipt<P::Curve>> {
    let (kernels, bits) = (P::kernels(queue.gpu), plan.windows.bucket_bits());
    let kernel = match plan.variants.xyzz {
        Integer => &kernels.reduce_buckets_integer,
        Tensor => &kernels.reduce_buckets_tensor,
    };
    let (buckets, windows, bucket_bits) = (layout.buckets.ptr_mut(), count as u32, bits as u32);
    for bit in (0..bits).rev() {
        let threads = (count * (bits - bit) * P::THREADS) << bit;
        let args = ReduceArgs { buckets, windows, bucket_bits, bit: bit as u32 };
        // SAFETY: the caller's promise.
        unsafe { queue.launch(kernel, threads, args) }?;
        if threads >= LONG_STEP {
            queue.end_slice(name)?;
        }
    }
    let sums = count * (bits + 1);
    let args = |out| ExportArgs { buckets: buckets.as_const(), windows, bucket_bits, out };
    // SAFETY: the caller's promise, and the kernel writes that many projective points.
    unsafe { queue.launch_for_host(&kernels.export_sums, sums * P::THREADS, sums, args) }
}
