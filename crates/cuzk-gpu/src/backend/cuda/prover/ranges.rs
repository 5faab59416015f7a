//! A pass over one query, in ranges of as many chunks as the workspace can sum at once.
//!
//! Chunks that are not resident stream through two *slots*: one is filled while kernels read the
//! other.

use std::marker::PhantomData;
use std::ops::Range;

use super::device::Device;
use super::load::{Checks, fetch};
use super::plan::Cut;
use super::residency::Chunk;
use crate::backend::cuda::kernels::msm::{Bases, Load, Plan, Windows};
use crate::backend::cuda::kernels::{DevicePoint, Queue, ec};
use crate::backend::cuda::memory::{Arena, Pace, SliceMut};
use crate::error::{Error, Result};
use crate::key::{ProvingKey, Query};

/// The numbers of ranges that are tried for an MSM that is not done in one.
const SPLITS: [usize; 3] = [2, 4, 16];
/// Waiting for one byte to cross the bus, in the planner's unit of cost.
const BUS_BYTE: f64 = 0.6;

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
        query: Query,
        len: usize,
        extra: usize,
        bytes: usize,
    ) -> Self {
        let is_wanted =
            |chunk: &&Chunk| chunk.range.query == query && chunk.range.points.start < len;
        let chunks: Vec<_> = device
            .store
            .update(key, |entry| entry.chunks.iter().filter(is_wanted).cloned().collect());
        let cut = Self::cut(device, &chunks, len, extra, bytes, 1);
        Self { device, key, chunks, len, cut, is_prefetched: false, points: PhantomData }
    }

    /// At least about `ranges` of them.
    fn cut(
        device: &Device,
        chunks: &[Chunk],
        len: usize,
        extra: usize,
        bytes: usize,
        ranges: usize,
    ) -> Cut {
        let streamed =
            |chunk: &Chunk| if chunk.resident.is_none() { chunk.range.bytes() } else { 0 };
        let streamed: Vec<_> = chunks.iter().map(streamed).collect();
        let (gpu, overrides) = (&device.gpu, &device.gpu.overrides);
        let working =
            len.min(overrides.chunk_len()) * (extra + gpu.planner().bytes_per_base(P::CURVE));
        let most_chunks = chunks.len().div_ceil(ranges).clamp(1, overrides.range_chunks);
        Cut::new(&streamed, working, most_chunks, bytes)
    }

    /// Plans one MSM over the whole pass, where about `density` of the scalars are not zero, and cuts
    /// the pass to suit it. Several ranges must leave room for the buckets that are kept. The first
    /// should be short enough to [stream in](Self::prefetch_during) beside work that takes `busy_bytes`.
    pub fn plan_msm(&mut self, density: f64, busy_bytes: usize, arena: &mut Arena) -> Result<Plan> {
        let (planner, bytes) = (self.device.gpu.planner(), arena.bytes());
        let whole = Some(self.cut).filter(|cut| cut.range_chunks >= self.chunks.len());
        let mut plans = Vec::new();
        for windows in Windows::signed(1) {
            let left = bytes.saturating_sub(windows.bucket_bytes(P::CURVE));
            let split = |ranges| Self::cut(self.device, &self.chunks, self.len, 0, left, ranges);
            let cuts = match whole {
                Some(cut) if cut.can_prefetch(busy_bytes, bytes) => vec![cut],
                _ => whole.into_iter().chain(SPLITS.map(split)).collect(),
            };
            for cut in cuts {
                self.cut = cut;
                let len = self.len.min(cut.range_chunks * planner.overrides.chunk_len());
                let ranges = self.chunks.len().div_ceil(cut.range_chunks);
                let load =
                    Load { curve: P::CURVE, len, used: (len as f64 * density) as usize, ranges };
                let mut rest = arena.reborrow();
                self.slots(&mut rest)?;
                let awaited = if cut.can_prefetch(busy_bytes, bytes) { 0 } else { cut.slots[0] };
                if let Ok(plan) = planner.choose(load, [windows].into_iter(), rest.bytes()) {
                    plans.push((planner.cost(&plan) + awaited as f64 * BUS_BYTE, plan, cut));
                }
            }
        }
        let cheapest = plans.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
        let no_room = Error::OutOfMemory { what: "the buckets of an MSM", bytes: bytes as u64 };
        let (_, plan, cut) = cheapest.ok_or(no_room)?;
        self.cut = cut;
        Ok(plan)
    }

    /// Takes the slots from the back of the arena, and so always the same memory.
    pub fn slots<'m>(&self, arena: &mut Arena<'m>) -> Result<Slots<'m>> {
        let slots = [arena.take_last(self.cut.slots[0])?, arena.take_last(self.cut.slots[1])?];
        Ok(Slots { slots, table: arena.take_last(Bases::<P>::TABLE_BYTES)?.into() })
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
