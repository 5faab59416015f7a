//! What a device holds of each key, and whether the key is reserved. Nothing else records either.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::backend::Keep;
use crate::backend::cuda::kernels::r1cs::DeviceCircuit;
use crate::backend::cuda::memory::{BaseRange, Buffer, Idle};
use crate::key::{ProvingKey, Query};

/// The unit in which a key's points are placed.
#[derive(Clone)]
pub struct Chunk {
    pub range: BaseRange,
    /// The decoded points, if they are on the device. They stay there while this clone lives.
    pub resident: Option<Arc<Buffer>>,
}

/// What an allocation may displace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// For the points of the cached key with this id: other cached keys. It must leave `spared`
    /// bytes of the budget.
    Points { key: u64, spared: usize },
    /// For what proving needs, and for reserved keys: any cached key, then an unused workspace.
    Needed,
}

/// All that is known of one key.
pub struct Entry {
    pub keep: Keep,
    last_used: Instant,
    pub circuit: Option<Arc<DeviceCircuit>>,
    /// H first: it is read for every witness, and the other queries once for a group.
    pub chunks: Vec<Chunk>,
    /// The largest group of witnesses so far.
    pub group_bytes: usize,
    /// Memory that held this key's witnesses, for the next ones.
    pub spare_staging: Vec<Idle>,
    /// The circuit's and the points' bytes, once all are resident.
    bytes: usize,
}

impl Entry {
    /// Takes out one thing that holds device memory and is not in use.
    fn shed(&mut self) -> Option<Box<dyn Send>> {
        let unused =
            |chunk: &mut Chunk| chunk.resident.take_if(|points| Arc::strong_count(points) == 1);
        if let Some(spare) = self.spare_staging.pop() {
            Some(Box::new(spare))
        } else if let Some(points) = self.chunks.iter_mut().rev().find_map(unused) {
            Some(Box::new(points))
        } else {
            Some(Box::new(self.circuit.take_if(|circuit| Arc::strong_count(circuit) == 1)?))
        }
    }

    pub fn resident_bytes(&self) -> usize {
        let resident = self.chunks.iter().filter(|chunk| chunk.resident.is_some());
        resident.map(|chunk| chunk.range.bytes()).sum()
    }
}

/// The keys that a device knows. Freeing waits for the device, so whatever is taken out from under
/// the lock must be dropped after it.
pub struct Store {
    entries: Mutex<HashMap<u64, Entry>>,
    chunk_len: usize,
}

impl Store {
    pub fn new(chunk_len: usize) -> Self {
        Self { entries: Mutex::default(), chunk_len }
    }

    /// Visits the entry of `key`, which it makes if need be, and notes that the key is in use.
    pub fn update<T>(&self, key: &ProvingKey, visit: impl FnOnce(&mut Entry) -> T) -> T {
        let chunks = |query| {
            let (len, step) = (key.len(query), self.chunk_len);
            let range =
                move |first: usize| BaseRange { query, points: first..len.min(first + step) };
            (0..len).step_by(step).map(move |first| Chunk { range: range(first), resident: None })
        };
        let mut entries = self.entries.lock();
        let entry = entries.entry(key.id()).or_insert_with(|| Entry {
            keep: Keep::Cached,
            last_used: Instant::now(),
            circuit: None,
            chunks: Query::SUMMED.into_iter().flat_map(chunks).collect(),
            group_bytes: 0,
            spare_staging: Vec::new(),
            bytes: DeviceCircuit::bytes(key) + key.bytes() as usize,
        });
        entry.last_used = Instant::now();
        visit(entry)
    }

    /// Visits the entry of `key`, if there is one.
    pub fn visit<T>(&self, key: &ProvingKey, visit: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.entries.lock().get_mut(&key.id()).map(visit)
    }

    pub fn keep(&self, key: &ProvingKey) -> Keep {
        self.visit(key, |entry| entry.keep).unwrap_or(Keep::Cached)
    }

    pub fn remove(&self, key: &ProvingKey) {
        let entry = self.entries.lock().remove(&key.id());
        drop(entry);
    }

    /// The device memory promised to reserved keys, their workspace aside. It is 0 if there are none.
    pub fn reserved_bytes(&self) -> usize {
        let entries = self.entries.lock();
        let reserved = entries.values().filter(|entry| entry.keep == Keep::Reserved);
        reserved.map(|entry| entry.bytes + entry.group_bytes).sum()
    }

    /// Frees one thing of the cached key least recently used, sparing the key with this id. Says
    /// whether there was any.
    pub fn evict_one(&self, spared: Option<u64>) -> bool {
        let mut entries = self.entries.lock();
        let gives_way =
            |(id, entry): &(&u64, &mut Entry)| entry.keep == Keep::Cached && spared != Some(**id);
        let mut candidates: Vec<_> =
            entries.iter_mut().filter(gives_way).map(|(_, entry)| entry).collect();
        candidates.sort_by_key(|entry| entry.last_used);
        let shed = candidates.into_iter().find_map(Entry::shed);
        drop(entries);
        shed.is_some()
    }
}
