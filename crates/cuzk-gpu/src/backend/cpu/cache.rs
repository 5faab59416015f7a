//! The decoded points of keys that are small enough to keep.

use std::sync::{Arc, OnceLock};

use blstrs::{G1Affine, G2Affine};
use parking_lot::Mutex;

use crate::Result;
use crate::backend::{Keep, Residency};
use crate::key::{ProvingKey, Query};

/// The queries that a back end sums.
pub(super) struct Points {
    /// H, L and A, indexed by [`Query`].
    pub g1: [Vec<G1Affine>; 3],
    pub g2: Vec<G2Affine>,
}

/// The place for one key's points. The first caller fills it while the others wait.
#[derive(Default)]
struct Slot {
    filling: Mutex<()>,
    points: OnceLock<Arc<Points>>,
}

struct Entry {
    key_id: u64,
    /// Zero for a reserved key whose points did not fit.
    bytes: u64,
    keep: Keep,
    slot: Arc<Slot>,
}

pub(super) struct Cache {
    pub limit: u64,
    /// Least recently used first.
    entries: Mutex<Vec<Entry>>,
}

impl Cache {
    pub fn new(limit: u64) -> Self {
        Self { limit, entries: Mutex::default() }
    }

    /// The points of `key`, read now if need be, unless there is no room for them.
    pub fn load(&self, key: &ProvingKey, keep: Keep) -> Result<Option<Arc<Points>>> {
        let Some(slot) = self.reserve(key, keep) else { return Ok(None) };
        // A thread of the pool must not wait: it may be the filler itself, running stolen work.
        let _filling = match slot.filling.try_lock() {
            Some(guard) => guard,
            None if rayon::current_thread_index().is_some() => {
                return Ok(slot.points.get().cloned());
            }
            None => slot.filling.lock(),
        };
        if slot.points.get().is_none() {
            let points = read(key).inspect_err(|_| self.evict(key))?;
            slot.points.get_or_init(|| Arc::new(points));
        }
        Ok(slot.points.get().cloned())
    }

    pub fn residency(&self, key: &ProvingKey) -> Residency {
        let entries = self.entries.lock();
        let entry = entries.iter().find(|entry| entry.key_id == key.id());
        entry.map_or_else(Residency::default, |entry| Residency {
            device: 0,
            host: entry.slot.points.get().map_or(0, |_| entry.bytes),
            reserved: entry.keep == Keep::Reserved,
        })
    }

    pub fn evict(&self, key: &ProvingKey) {
        self.entries.lock().retain(|entry| entry.key_id != key.id());
    }

    pub fn clear(&self) {
        self.entries.lock().clear();
    }

    fn reserve(&self, key: &ProvingKey, keep: Keep) -> Option<Arc<Slot>> {
        let mut entries = self.entries.lock();
        let mut entry = match entries.iter().position(|entry| entry.key_id == key.id()) {
            Some(index) => entries.remove(index),
            None => Entry { key_id: key.id(), bytes: 0, keep, slot: Arc::default() },
        };
        if keep == Keep::Reserved {
            entry.keep = keep;
        }
        let reserved = entries.iter().filter(|entry| entry.keep == Keep::Reserved);
        entry.bytes = key.bytes();
        if reserved.map(|entry| entry.bytes).sum::<u64>() + entry.bytes > self.limit {
            entries.extend((entry.keep == Keep::Reserved).then_some(Entry { bytes: 0, ..entry }));
            return None;
        }
        while entries.iter().map(|entry| entry.bytes).sum::<u64>() + entry.bytes > self.limit {
            let oldest = entries.iter().position(|entry| entry.keep == Keep::Cached)?;
            entries.remove(oldest);
        }
        let slot = entry.slot.clone();
        entries.push(entry);
        Some(slot)
    }
}

fn read(key: &ProvingKey) -> Result<Points> {
    let g1 = |query| key.points(query, 0..key.len(query));
    Ok(Points {
        g1: [g1(Query::H)?, g1(Query::L)?, g1(Query::A)?],
        g2: key.points(Query::BG2, 0..key.len(Query::BG2))?,
    })
}
