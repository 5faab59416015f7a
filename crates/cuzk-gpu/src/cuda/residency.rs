//! Where each chunk of each key is: on the device, in pinned memory, or only in its file.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::circuit::DeviceCircuit;
use super::context::{Buffer, Pinned};
use crate::backend::{Keep, Residency};
use crate::key::{ProvingKey, Query};

/// Pinning is slower than streaming from the page cache, so keys that take turns keep what they
/// have pinned. A key gives it up only after this long unused.
const PINNED_GRACE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub enum Chunk {
    File,
    /// Encoded as in the file.
    Pinned(Arc<Pinned>),
    /// Decoded.
    Device(Arc<Buffer>),
}

/// A chunk of a key, and the points of its query that it holds.
#[derive(Clone)]
pub struct Place {
    pub query: Query,
    pub points: Range<usize>,
    pub chunk: Chunk,
}

impl Place {
    /// The chunks of a query that is not loaded.
    pub fn in_file(key: &ProvingKey, query: Query, chunk_len: usize) -> impl Iterator<Item = Self> {
        let len = key.len(query);
        (0..len).step_by(chunk_len).map(move |first| Self {
            query,
            points: first..len.min(first + chunk_len),
            chunk: Chunk::File,
        })
    }

    pub fn bytes(&self) -> usize {
        self.points.len() * self.query.curve().point_bytes()
    }

    pub fn is_on_device(&self) -> bool {
        matches!(self.chunk, Chunk::Device(_))
    }
}

/// Who asks for device memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// The chunks of this cached key, which displace only those of other cached keys.
    Key(u64),
    /// Anything that proving needs, or a reserved key. It displaces any cached key.
    Work(Keep),
}

/// The device memory that a key wants beside its points.
#[derive(Clone, Copy)]
pub struct Needs {
    pub workspace: usize,
    pub circuit: usize,
}

struct Entry {
    keep: Keep,
    needs: Needs,
    last_used: Instant,
    circuit: Option<Arc<DeviceCircuit>>,
    /// H first: it is read for every partition, and the others once for a group.
    places: Vec<Place>,
    /// Buffers that held this key's witnesses, for the next ones.
    spare_staging: Vec<Buffer>,
}

impl Entry {
    /// Takes out one thing that holds device memory and is not in use.
    fn shed(&mut self) -> Option<Box<dyn Send>> {
        let is_idle = |place: &&mut Place| matches!(&place.chunk, Chunk::Device(buffer) if Arc::strong_count(buffer) == 1);
        if let Some(buffer) = self.spare_staging.pop() {
            Some(Box::new(buffer))
        } else if let Some(place) = self.places.iter_mut().rev().find(is_idle) {
            Some(Box::new(std::mem::replace(&mut place.chunk, Chunk::File)))
        } else {
            Some(Box::new(self.circuit.take_if(|circuit| Arc::strong_count(circuit) == 1)?))
        }
    }

    fn residency(&self) -> Residency {
        let reserved = self.keep == Keep::Reserved;
        let mut residency = Residency { reserved, ..Residency::default() };
        for place in &self.places {
            match place.chunk {
                Chunk::File => {}
                Chunk::Pinned(_) => residency.host += place.bytes() as u64,
                Chunk::Device(_) => residency.device += place.bytes() as u64,
            }
        }
        residency
    }
}

/// The keys that a device knows. Its lock is never held over a driver call: freeing waits for the
/// whole device, so whatever is taken out is dropped afterwards.
pub struct Store {
    entries: Mutex<HashMap<u64, Entry>>,
    pinned_limit: u64,
    staged_bytes: Mutex<usize>,
}

impl Store {
    pub fn new(pinned_limit: u64) -> Self {
        Self { entries: Mutex::default(), pinned_limit, staged_bytes: Mutex::default() }
    }

    /// Notes that `key` is in use, and how it is to be kept.
    pub fn touch(&self, key: &ProvingKey, keep: Keep, needs: Needs, chunk_len: usize) {
        let last_used = Instant::now();
        let mut entries = self.entries.lock();
        let entry = entries.entry(key.id()).or_insert_with(|| Entry {
            keep,
            needs,
            last_used,
            circuit: None,
            places: Query::SUMMED
                .into_iter()
                .flat_map(|query| Place::in_file(key, query, chunk_len))
                .collect(),
            spare_staging: Vec::new(),
        });
        entry.last_used = last_used;
        if keep == Keep::Reserved || entry.keep == keep {
            (entry.keep, entry.needs) = (keep, needs);
        }
    }

    pub fn remove(&self, key: &ProvingKey) {
        let entry = self.entries.lock().remove(&key.id());
        drop(entry);
    }

    pub fn keep(&self, key: &ProvingKey) -> Keep {
        self.with(key, |entry| entry.keep).unwrap_or(Keep::Cached)
    }

    pub fn residency(&self, key: &ProvingKey) -> Residency {
        self.with(key, |entry| entry.residency()).unwrap_or_default()
    }

    /// The device memory promised to reserved keys and their lane.
    pub fn reserved_bytes(&self) -> usize {
        let own = |entry: &Entry| {
            entry.needs.circuit + entry.places.iter().map(Place::bytes).sum::<usize>()
        };
        let keys: usize = self
            .entries
            .lock()
            .values()
            .filter(|entry| entry.keep == Keep::Reserved)
            .map(own)
            .sum();
        keys + self.largest(Keep::Reserved, |needs| needs.workspace)
    }

    /// Books room for witnesses, if that leaves every cached key its working memory.
    pub fn book_staging(&self, bytes: usize, unreserved: usize) -> bool {
        let room = unreserved
            .saturating_sub(self.largest(Keep::Cached, |needs| needs.workspace + needs.circuit));
        let mut staged = self.staged_bytes.lock();
        let fits = *staged + bytes <= room;
        *staged += if fits { bytes } else { 0 };
        fits
    }

    /// The device memory that holds witnesses, or is kept for the next ones.
    pub fn staging_bytes(&self) -> usize {
        let booked = *self.staged_bytes.lock();
        let entries = self.entries.lock();
        let spares = entries.values().flat_map(|entry| &entry.spare_staging);
        booked + spares.map(|spare| spare.region().len()).sum::<usize>()
    }

    /// Ends a booking, and keeps its buffer for the next witnesses.
    pub fn return_staging(&self, key: &ProvingKey, bytes: usize, mut buffer: Option<Buffer>) {
        *self.staged_bytes.lock() -= bytes;
        self.with(key, |entry| entry.spare_staging.extend(buffer.take()));
    }

    /// Any spare buffer; one that is too small is the caller's to drop.
    pub fn spare_staging(&self, key: &ProvingKey) -> Option<Buffer> {
        self.with(key, |entry| entry.spare_staging.pop()).flatten()
    }

    pub fn circuit(&self, key: &ProvingKey) -> Option<Arc<DeviceCircuit>> {
        self.with(key, |entry| entry.circuit.clone()).flatten()
    }

    pub fn set_circuit(&self, key: &ProvingKey, circuit: Arc<DeviceCircuit>) {
        let _replaced = self.with(key, |entry| entry.circuit.replace(circuit));
    }

    /// The chunks that `filter` picks, safe from eviction while the result lives. `None` if the key
    /// was evicted.
    pub fn places(&self, key: &ProvingKey, filter: impl Fn(&Place) -> bool) -> Option<Vec<Place>> {
        self.with(key, |entry| entry.places.iter().filter(|place| filter(place)).cloned().collect())
    }

    pub fn set_place(&self, key: &ProvingKey, mut new: Place) {
        self.with(key, |entry| {
            let old = entry
                .places
                .iter_mut()
                .find(|old| old.query == new.query && old.points == new.points);
            old.map(|old| std::mem::swap(old, &mut new))
        });
    }

    /// Frees something that `claim` outranks, from the key least recently used.
    pub fn evict_one(&self, claim: Claim) -> bool {
        let shed = {
            let mut entries = self.entries.lock();
            let gives_way = |(id, entry): &(&u64, &mut Entry)| {
                entry.keep == Keep::Cached && claim != Claim::Key(**id)
            };
            let mut candidates: Vec<_> =
                entries.iter_mut().filter(gives_way).map(|(_, entry)| entry).collect();
            candidates.sort_by_key(|entry| entry.last_used);
            candidates.into_iter().find_map(Entry::shed)
        };
        shed.is_some()
    }

    /// Whether `bytes` more of keys may be pinned, after unpinning keys that have gone idle.
    pub fn make_pinned_room(&self, bytes: usize) -> bool {
        let mut unpinned = Vec::new();
        let mut entries = self.entries.lock();
        let mut wanted =
            bytes as u64 + entries.values().map(|entry| entry.residency().host).sum::<u64>();
        let idle = entries.values_mut().filter(|entry| entry.last_used.elapsed() > PINNED_GRACE);
        for place in idle.flat_map(|entry| entry.places.iter_mut().rev()) {
            if wanted > self.pinned_limit && matches!(place.chunk, Chunk::Pinned(_)) {
                wanted -= place.bytes() as u64;
                unpinned.push(std::mem::replace(&mut place.chunk, Chunk::File));
            }
        }
        drop(entries);
        wanted <= self.pinned_limit
    }

    fn largest(&self, keep: Keep, measure: impl Fn(Needs) -> usize) -> usize {
        let entries = self.entries.lock();
        entries
            .values()
            .filter(|entry| entry.keep == keep)
            .map(|entry| measure(entry.needs))
            .max()
            .unwrap_or(0)
    }

    fn with<T>(&self, key: &ProvingKey, visit: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.entries.lock().get_mut(&key.id()).map(visit)
    }
}
