//! A pass over one query, in ranges of as many chunks as the workspace can sum at once.
//!
//! Chunks that are not resident stream through two *slots*: one is filled while kernels read the
//! other.

use std::marker::PhantomData;
use std::ops::Range;

use super::cut::{Chunks, Cut};
use super::device::Device;
use super::load::{Checks, fetch};
use super::residency::Chunk;
use crate::backend::cuda::kernels::msm::{Bases, Plan, TABLE_BYTES};
use crate::backend::cuda::kernels::{DevicePoint, Queue, ec};
use crate::backend::cuda::memory::{Arena, Pace, SliceMut};
use crate::error::Result;
use crate::key::{ProvingKey, Query};

pub struct Pass<'a, P> {
    device: &'a Device,
    key: &'a ProvingKey,
    chunks: Vec<Chunk>,
    len: usize,
    cut: Cut,
    is_prefetched: bool,
    points: PhantomData<P>,
}

/// The parts of the workspace that a pass keeps for itself.
pub struct Slots<'a> {
    slots: [SliceMut<'a, u8>; 2],
    table: Arena<'a>,
}

impl<'a, P: DevicePoint> Pass<'a, P> {
    /// A pass over the first `len` points of `query`, in `bytes` of workspace. Each base of a range
    /// gets `extra` bytes beside the MSM's own.
    pub fn new(
        device: &'a Device,
        key: &'a ProvingKey,
        (query, len): (Query, usize),
        extra: usize,
        bytes: usize,
    ) -> Self {
        let (chunks, sizes) = Self::chunks(device, key, query, len);
        Self::of(device, key, chunks, len, sizes.cut(extra, bytes, 1))
    }

    /// A pass that is one MSM, as [`Chunks::plan_msm`] plans it.
    pub fn for_msm(
        device: &'a Device,
        key: &'a ProvingKey,
        (query, len): (Query, usize),
        density: f64,
        (busy, bytes): (usize, usize),
    ) -> Result<(Self, Plan)> {
        let (chunks, sizes) = Self::chunks(device, key, query, len);
        let (plan, cut) = sizes.plan_msm(density, busy, bytes)?;
        Ok((Self::of(device, key, chunks, len, cut), plan))
    }

    fn of(
        device: &'a Device,
        key: &'a ProvingKey,
        chunks: Vec<Chunk>,
        len: usize,
        cut: Cut,
    ) -> Self {
        Self { device, key, chunks, len, cut, is_prefetched: false, points: PhantomData }
    }

    fn chunks(
        device: &'a Device,
        key: &ProvingKey,
        query: Query,
        len: usize,
    ) -> (Vec<Chunk>, Chunks<'a>) {
        let is_wanted =
            |chunk: &&Chunk| chunk.range.query == query && chunk.range.points.start < len;
        let chunks: Vec<_> = device
            .store
            .update(key, |entry| entry.chunks.iter().filter(is_wanted).cloned().collect());
        let streamed =
            |chunk: &Chunk| if chunk.resident.is_none() { chunk.range.bytes() } else { 0 };
        let streamed = chunks.iter().map(streamed).collect();
        (chunks, Chunks { planner: device.gpu.planner(), curve: P::CURVE, streamed, len })
    }

    /// Takes the slots from the back of the arena, and so always the same memory.
    pub fn slots<'m>(&self, arena: &mut Arena<'m>) -> Result<Slots<'m>> {
        let slots = [arena.take_last(self.cut.slots[0])?, arena.take_last(self.cut.slots[1])?];
        Ok(Slots { slots, table: arena.take_last(TABLE_BYTES)?.into() })
    }

    /// Does `work`, which takes the first `bytes` of the arena. If that leaves the first slot alone,
    /// the first range streams in meanwhile.
    pub fn prefetch_during<T>(
        &mut self,
        queue: &mut Queue,
        mut arena: Arena,
        bytes: usize,
        work: impl FnOnce(&mut Queue, Arena) -> Result<T>,
    ) -> Result<T> {
        if !self.cut.can_prefetch(bytes, arena.bytes()) {
            return work(queue, arena);
        }
        self.is_prefetched = true;
        let slot = arena.take_last(self.cut.slots[0])?;
        self.stream_during(queue, 0, slot, |queue| work(queue, arena))
    }

    /// Calls `visit` with each range's place in the query and its bases. Streamed points add to
    /// `checks`.
    pub fn for_each(
        self,
        queue: &mut Queue,
        Slots { mut slots, mut table }: Slots,
        checks: &mut Checks,
        mut visit: impl FnMut(&mut Queue, Range<usize>, Bases<P>) -> Result<()>,
    ) -> Result<()> {
        if !self.is_prefetched {
            self.stream_during(queue, 0, slots[0].reborrow(), |_| Ok(()))?;
        }
        for (index, chunks) in self.chunks.chunks(self.cut.range_chunks).enumerate() {
            let [filled, next] = &mut slots;
            self.stream_during(queue, index + 1, next.reborrow(), |queue| {
                let (mut slot, mut points) = (Arena::from(filled.reborrow()), Vec::new());
                for Chunk { range, resident } in chunks {
                    points.push(match resident {
                        Some(buffer) => buffer.slice(),
                        None => {
                            let mut streamed = slot.take::<P>(range.points.len())?;
                            checks.push(range.query, ec::decode(queue, streamed.reborrow())?);
                            streamed.into_slice()
                        }
                    });
                }
                let first = chunks[0].range.points.start;
                let bases = Bases::of_chunks(queue, &mut table.reborrow(), &points)?
                    .truncated(self.len - first);
                visit(queue, first..first + bases.len(), bases)?;
                queue.end_slice("decode")
            })?;
            slots.swap(0, 1);
        }
        Ok(())
    }

    /// Does `work` while the chunks of one range that are not resident stream into `slot`.
    fn stream_during<T>(
        &self,
        queue: &mut Queue,
        range: usize,
        slot: SliceMut<u8>,
        work: impl FnOnce(&mut Queue) -> Result<T>,
    ) -> Result<T> {
        let chunks = self.chunks.chunks(self.cut.range_chunks).nth(range).unwrap_or_default();
        if chunks.iter().all(|chunk| chunk.resident.is_some()) {
            return work(queue);
        }
        let (device, key, mut slot) = (self.device, self.key, slot.vacate(&queue.gpu.context)?);
        let streamed = chunks.iter().filter(|chunk| chunk.resident.is_none());
        let targets = streamed.map(|chunk| Ok((&chunk.range, slot.take(chunk.range.bytes())?)));
        let targets = targets.collect::<Result<_>>()?;
        Ok(queue.overlap("stream key", |pace: &Pace| fetch(device, key, targets, pace), work)?.1)
    }
}
