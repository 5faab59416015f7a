//! Multi-scalar multiplication (MSM) by Pippenger's bucket method, for both scalars and bits.
//!
//! A *window* sends each base to a bucket. For a batch of windows the device sorts the bases by
//! bucket, halves each bucket in rounds of batch-affine additions, accumulates what is left in XYZZ
//! coordinates, and reduces the buckets. All counts stay on the device, so the host queues a whole
//! MSM without waiting.
//!
//! A caller chooses a [`Plan`], [begins](Msm::begin) an MSM, [adds](Msm::add) one range of bases
//! after another, and [finishes](Msm::finish). With several ranges the buckets are kept between them.

mod bases;
mod buckets;
mod digits;
mod layout;
mod plan;
mod shape;
mod sort;
mod totals;
mod trial;

pub use bases::{Bases, TABLE_BYTES};
use buckets::Batch;
pub use digits::{Digits, Scalars};
use layout::Layout;
pub use plan::Planner;
pub use shape::{Load, Plan, Windows};
pub use totals::Totals;
pub use trial::trial;

use super::gpu::DevicePoint;
use super::queue::Queue;
use crate::backend::cuda::memory::Arena;
use crate::error::Result;

/// From this many additions in Fp on, each step of a batch is a slice of its own, so that urgent
/// work waits less. For smaller batches the host would not keep ahead of the device.
const LONG_BATCH: usize = 1 << 25;

/// An MSM under way. It holds its working memory from beginning to finish.
pub struct Msm<'a, P: DevicePoint> {
    /// What the trace calls its slices.
    name: &'static str,
    plan: Plan,
    layout: Layout<'a, P>,
    totals: Totals<P>,
    /// Those added so far, empty ones aside.
    ranges: usize,
}

impl<'a, P: DevicePoint> Msm<'a, P> {
    pub fn begin(name: &'static str, plan: Plan, mut arena: Arena<'a>) -> Result<Self> {
        assert_eq!(plan.load().curve, P::CURVE, "the plan is for the other curve");
        let layout = Layout::take(&plan, &mut arena)?;
        Ok(Self { name, plan, layout, totals: Totals::new(plan.windows()), ranges: 0 })
    }

    /// Adds each base times its digits. The plan's load bounds the number of bases and of calls.
    pub fn add(&mut self, queue: &mut Queue, bases: Bases<P>, digits: Digits) -> Result<()> {
        let windows = self.plan.windows();
        assert!(
            digits.windows() == windows && digits.len() == bases.len(),
            "the digits do not fit"
        );
        if bases.len() == 0 {
            return Ok(());
        }
        assert!(self.ranges < self.plan.load.ranges, "more ranges than were planned");
        let plan = self.plan.for_len(bases.len());
        for first in (0..windows.count()).step_by(plan.batch_windows) {
            let windows = first..windows.count().min(first + plan.batch_windows);
            let is_long = windows.len() * plan.load.used * P::THREADS.pow(2) >= LONG_BATCH;
            let (name, times_steps) = (self.name, queue.gpu.overrides.times_steps);
            let end_step = |queue: &mut Queue, step| match (times_steps, is_long) {
                (true, _) => queue.end_slice(step),
                (false, true) => queue.end_slice(name),
                (false, false) => Ok(()),
            };
            let (count, resumes) = (windows.len(), self.ranges > 0);
            let batch =
                Batch { plan: &plan, layout: &mut self.layout, bases, digits, windows, resumes };
            // SAFETY: the layout is for the plan, and the digits and the bases were checked against it.
            unsafe { batch.queue(queue, end_step) }?;
            if !plan.keeps_buckets {
                // SAFETY: that batch fills the buckets of this many windows.
                unsafe { self.reduce(queue, count) }?;
            }
            queue.end_slice(name)?;
        }
        self.ranges += 1;
        Ok(())
    }

    /// The sums, which the host can read once the queue has finished.
    pub fn finish(mut self, queue: &mut Queue) -> Result<Totals<P>> {
        if self.plan.keeps_buckets && self.ranges > 0 {
            // SAFETY: the first range filled the buckets of every window.
            unsafe { self.reduce(queue, self.plan.windows.count()) }?;
        }
        Ok(self.totals)
    }

    /// # Safety
    /// As for [`buckets::reduce`].
    unsafe fn reduce(&mut self, queue: &mut Queue, windows: usize) -> Result<()> {
        let name = if queue.gpu.overrides.times_steps { "msm reduction" } else { self.name };
        // SAFETY: the caller's promise.
        let sums = unsafe { buckets::reduce(queue, &self.plan, &mut self.layout, windows, name) }?;
        self.totals.push(sums);
        queue.end_slice(name)
    }
}
