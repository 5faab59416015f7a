//! A pass over one query, in *spans* of as many chunks as working memory can sum at once.
//!
//! Chunks that are not resident stream through two slots: one is filled while kernels read the other.

use std::ops::Range;

use super::context::{Event, Region};
use super::device::Device;
use super::load::{Check, decode, source};
use super::msm::{self, Bases, MAX_CHUNKS};
use super::residency::{Chunk, Place};
use super::run::Run;
use crate::Result;
use crate::key::{ProvingKey, Query};
use crate::threads::both;

/// Some consecutive points of a query, on the device.
pub struct Span {
    pub points: Range<usize>,
    pub bases: Bases,
    /// The working memory that is left.
    pub room: Region,
}

pub struct Pass<'a> {
    key: &'a ProvingKey,
    places: Vec<Place>,
    span_chunks: usize,
    /// At the back of the working memory, the first one last.
    slots: [Region; 2],
    room: Region,
    has_first_span: bool,
}

impl<'a> Pass<'a> {
    /// A pass over the chunks that hold the first `len` points of `query`. It divides `room`, so
    /// that each point of a span has `extra` bytes beside the MSM's own.
    pub fn new(
        run: &mut Run,
        key: &'a ProvingKey,
        (query, len): (Query, usize),
        extra: usize,
        mut room: Region,
    ) -> Result<Self> {
        let device = run.device;
        let is_wanted = |place: &Place| place.query == query && place.points.start < len;
        // A key evicted meanwhile is still in its file.
        let in_file = || Place::in_file(key, query, device.chunk_len()).filter(is_wanted).collect();
        let places = device.store.places(key, is_wanted).unwrap_or_else(in_file);
        let per_point = extra + msm::bytes_per_point(device, query.curve());
        let slot_bytes = |chunks: usize| {
            let streamed = |span: &[Place]| {
                span.iter()
                    .filter(|place| !place.is_on_device())
                    .map(|place| Region::room(place.bytes()))
                    .sum::<usize>()
            };
            places.chunks(chunks).map(streamed).max().unwrap_or(0)
        };
        let fits = |&chunks: &usize| {
            2 * slot_bytes(chunks) + len.min(chunks * device.chunk_len()) * per_point <= room.len()
        };
        let fewest_spans = places.len().div_ceil(device.tweaks.span_chunks.min(MAX_CHUNKS)).max(1);
        let span_chunks = (fewest_spans..=places.len())
            .map(|spans| places.len().div_ceil(spans))
            .find(fits)
            .unwrap_or(1);
        let slot = slot_bytes(span_chunks);
        let second = if places.len() > span_chunks { slot } else { 0 };
        let slots = [room.take_last(slot)?, room.take_last(second)?];
        Ok(Self { key, places, span_chunks, slots, room, has_first_span: false })
    }

    /// Does `work`, which uses the working memory up to the end of `used`. If that leaves the first
    /// slot alone, the first span streams in meanwhile.
    pub fn after<T>(
        &mut self,
        run: &mut Run,
        used: Region,
        work: impl FnOnce(&mut Run) -> Result<T>,
    ) -> Result<T> {
        let slot = self.slots[0];
        if slot.len() == 0 || slot.address() < used.after(used.len()).address() {
            return work(run);
        }
        let (device, free) = (run.device, run.mark()?);
        self.has_first_span = true;
        Ok(both(|| self.fetch(device, 0, free), || work(run))?.1)
    }

    /// The length of the longest span, and the least working memory that one is left.
    pub fn largest(&self) -> (usize, usize) {
        let len = self.places.iter().take(self.span_chunks).map(|place| place.points.len()).sum();
        (len, self.room.len().saturating_sub(MAX_CHUNKS * 8))
    }

    /// Calls `visit` on each span. Streamed points add to `checks`.
    pub fn run(
        self,
        run: &mut Run,
        checks: &mut Vec<Check>,
        mut visit: impl FnMut(&mut Run, Span) -> Result<()>,
    ) -> Result<()> {
        run.hold(self.places.clone());
        let device = run.device;
        if !self.has_first_span && !self.streamed(0)?.is_empty() {
            let free = run.mark()?;
            run.transfer("stream key", || self.fetch(device, 0, free))?;
        }
        for (index, places) in self.places.chunks(self.span_chunks).enumerate() {
            let mut sum = |run: &mut Run| {
                for (place, region) in self.streamed(index)? {
                    checks.push(decode(run, place.query, region)?);
                }
                let (mut room, chunks) = (self.room, self.arrange(index)?);
                let bases = Bases::of_chunks(run, &mut room, chunks.iter().map(|chunk| chunk.1))?;
                let points = places[0].points.start..places[places.len() - 1].points.end;
                visit(run, Span { points, bases, room })?;
                run.end_slice("decode")
            };
            if self.streamed(index + 1)?.is_empty() {
                sum(run)?;
            } else {
                let free = run.mark()?;
                both(|| self.fetch(device, index + 1, free), || sum(run))?;
            }
        }
        // A pause on the way drops what was held, and kernels queued since then still read these.
        run.hold(self.places.clone());
        Ok(())
    }

    /// Where each chunk of a span will be on the device.
    fn arrange(&self, span: usize) -> Result<Vec<(&Place, Region)>> {
        let mut slot = self.slots[span % 2];
        let locate = |place| match place {
            &Place { chunk: Chunk::Device(ref buffer), .. } => Ok((place, buffer.region())),
            _ => Ok((place, slot.take(place.bytes())?)),
        };
        self.places.chunks(self.span_chunks).nth(span).into_iter().flatten().map(locate).collect()
    }

    /// Those of them that are not resident.
    fn streamed(&self, span: usize) -> Result<Vec<(&Place, Region)>> {
        Ok(self.arrange(span)?.into_iter().filter(|(place, _)| !place.is_on_device()).collect())
    }

    /// Fills a span's slot, once the kernels that used it have passed `free`.
    fn fetch(&self, device: &Device, span: usize, free: Event) -> Result<()> {
        let copy = |(place, to)| (to, source(self.key, place));
        let copies: Vec<_> = self.streamed(span)?.into_iter().map(copy).collect();
        free.wait()?;
        device.transfers.upload(&copies)
    }
}
