//! The arrays that one batch of windows needs. `msm/schedule.cuh` explains the terms.

use super::shape::{Plan, Sizes};
use crate::backend::cuda::kernels::args::{MAX_ROUNDS, Task, Xyzz};
use crate::backend::cuda::memory::{Arena, PtrMut, SliceMut};
use crate::error::Result;

pub struct Layout<'a, P> {
    /// The length of each round's level, then the number of long tasks. They start at zero.
    pub counters: SliceMut<'a, u32>,
    /// The sorted tiles and their tables; once the sort is done, the levels.
    shared: SliceMut<'a, u8>,
    pub entries: SliceMut<'a, u32>,
    /// For the second round and later.
    pub pairs: Vec<SliceMut<'a, u32>>,
    pub tasks: SliceMut<'a, Task>,
    pub long_tasks: SliceMut<'a, u32>,
    pub buckets: SliceMut<'a, Xyzz<P>>,
    sizes: Sizes,
}

impl<'a, P> Layout<'a, P> {
    /// Takes [`Plan::bytes`] from the arena.
    pub fn take(plan: &Plan, arena: &mut Arena<'a>) -> Result<Self> {
        let sizes = plan.sizes();
        Ok(Self {
            counters: arena.take(MAX_ROUNDS + 1)?,
            shared: arena.take(sizes.shared_bytes)?,
            entries: arena.take(sizes.entries)?,
            pairs: sizes.levels[1..].iter().map(|&len| arena.take(len)).collect::<Result<_>>()?,
            tasks: arena.take(sizes.tasks)?,
            long_tasks: arena.take(sizes.tasks)?,
            buckets: arena.take(sizes.buckets)?,
            sizes,
        })
    }

    /// The sorted tiles, and their tables of bins.
    pub fn tiles(&self) -> (PtrMut<'_, u32>, PtrMut<'_, u16>) {
        let points = self.shared.ptr_mut().cast::<u32>();
        (points, points.after(self.sizes.tile_words).cast())
    }

    /// The level that `round` writes. Rounds alternate between two.
    pub fn level(&self, round: usize) -> PtrMut<'_, P> {
        self.shared.ptr_mut().cast::<P>().after(round % 2 * self.sizes.levels[0])
    }
}
