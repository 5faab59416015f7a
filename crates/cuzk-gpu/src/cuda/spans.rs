//! A pass over one query, in *spans* of as many chunks as working memory can sum at once.
//!
//! Chunks that are not resident stream through two slots: one is filled while kernels read the other.

use std::ops::Range;

use super::context::{Event, Region};
use super::load::{Check, decode, source};
use super::msm::{self, Bases, MAX_CHUNKS};
use super::residency::{Chunk, Place};
use super::run::Run;
use crate::key::{ProvingKey, Query};
use crate::overlap::join;
use crate::{Error, Result};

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
    slots: [Region; 2],
    room: Region,
}

impl<'a> Pass<'a> {
    /// Divides `room`, so that each point of a span has `extra` bytes beside the MSM's own.
    pub fn new(
        run: &mut Run,
        key: &'a ProvingKey,
        query: Query,
        extra: usize,
        mut room: Region,
    ) -> Result<Self> {
        let device = run.device;
        // A key evicted meanwhile is still in its file.
        let places = device
            .store
            .places(key, |place| place.query == query)
            .unwrap_or_else(|| Place::in_file(key, query, device.chunk_len()).collect());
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
            2 * slot_bytes(chunks) + key.len(query).min(chunks * device.chunk_len()) * per_point
                <= room.len()
        };
        let fewest_spans = places.len().div_ceil(device.tweaks.span_chunks.min(MAX_CHUNKS)).max(1);
        let span_chunks = (fewest_spans..=places.len())
            .map(|spans| places.len().div_ceil(spans))
            .find(fits)
            .unwrap_or(1);
        let slot = slot_bytes(span_chunks);
        let slots =
            [room.take(slot)?, room.take(if places.len() > span_chunks { slot } else { 0 })?];
        Ok(Self { key, places, span_chunks, slots, room })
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
        let transfers = &run.device.transfers;
        let spans = (self.places.chunks(self.span_chunks).zip(self.slots.iter().cycle()))
            .map(|(places, &slot)| arrange(places, slot))
            .collect::<Result<Vec<_>>>()?;
        // Fills a span's slot, once the kernels that used it have passed `free`.
        let fetch = |span: Option<&Vec<(&Place, Region)>>, free: Event| {
            let streamed = span.into_iter().flatten().filter(|(place, _)| !place.is_on_device());
            let copies: Vec<_> =
                streamed.map(|(place, to)| (*to, source(self.key, place))).collect();
            if copies.is_empty() {
                Ok(())
            } else {
                free.wait().and_then(|()| transfers.upload(&copies))
            }
        };

        if spans.first().is_some_and(|span| span.iter().any(|(place, _)| !place.is_on_device())) {
            let free = run.mark()?;
            run.transfer("stream key", || fetch(spans.first(), free))?;
        }
        for (index, span) in spans.iter().enumerate() {
            let (free, next) = (run.mark()?, spans.get(index + 1));
            std::thread::scope(|scope| {
                let fetching = next.map(|next| scope.spawn(move || fetch(Some(next), free)));
                let mut room = self.room;
                for (place, region) in span.iter().filter(|(place, _)| !place.is_on_device()) {
                    checks.push(decode(run, place.query, *region)?);
                }
                let bases =
                    Bases::of_chunks(run, &mut room, span.iter().map(|(_, region)| *region))?;
                let points = span[0].0.points.start..span[span.len() - 1].0.points.end;
                visit(run, Span { points, bases, room })?;
                run.end_slice("decode")?;
                fetching.map_or(Ok::<(), Error>(()), join)
            })?;
        }
        // A pause on the way drops what was held, and kernels queued since then still read these.
        run.hold(self.places.clone());
        Ok(())
    }
}

/// Where each chunk of a span will be on the device.
fn arrange(places: &[Place], mut slot: Region) -> Result<Vec<(&Place, Region)>> {
    let locate = |place| match place {
        &Place { chunk: Chunk::Device(ref buffer), .. } => Ok((place, buffer.region())),
        _ => Ok((place, slot.take(place.bytes())?)),
    };
    places.iter().map(locate).collect()
}
