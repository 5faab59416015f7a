//! One pinned copy of the chunks of keys that do not fit on their GPUs, shared by all of them.
//!
//! Background threads fill it. Proving never waits for them: it reads the file where a chunk is not
//! pinned yet.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::disk::{Disk, Hold, Pace};
use super::pinned::{Pages, Pinned};
use super::transfer::PIECE_BYTES;
use crate::backend::cuda::driver::Context;
use crate::error::Result;
use crate::key::{ProvingKey, Query};

/// Pinning is slower than streaming from the page cache, so keys that alternate keep what they have
/// pinned. A key gives it up to another only after this long unused.
const GRACE: Duration = Duration::from_secs(120);
/// The threads that pin one key for one GPU. One alone would be slower than a first proof.
const THREADS: usize = 4;

/// Consecutive points of a key's query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseRange {
    pub query: Query,
    pub points: Range<usize>,
}

impl BaseRange {
    pub fn bytes(&self) -> usize {
        self.points.len() * self.query.curve().point_bytes()
    }
}

/// A budget of pinned host memory, and the keys held in it. Give each GPU a clone of one pool, and
/// they share one copy of each key. The default has no bytes.
#[derive(Clone, Default)]
pub struct PinnedPool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    limit: u64,
    used: Arc<AtomicU64>,
    /// Never held over a driver call: what is taken out is dropped afterwards.
    slots: Mutex<BTreeMap<SlotId, Slot>>,
    pinners: AtomicUsize,
    pace: Pace,
}

/// The key's id, the query's number, and the range of points: the order in which proving reads.
type SlotId = (u64, usize, usize, usize);

fn slot_id(key: &ProvingKey, range: &BaseRange) -> SlotId {
    (key.id(), range.query as usize, range.points.start, range.points.end)
}

fn slots_of(key: &ProvingKey) -> Range<SlotId> {
    (key.id(), 0, 0, 0)..(key.id(), usize::MAX, 0, 0)
}

struct Slot {
    range: BaseRange,
    /// The pinners of the GPUs that stream this chunk.
    users: Vec<usize>,
    last_used: Instant,
    state: State,
}

enum State {
    Wanted,
    Pinning,
    Ready(Arc<PinnedChunk>),
}

/// Points as their file holds them.
pub struct PinnedChunk {
    pub memory: Pinned,
    /// The pinner whose context locked it.
    pinner: usize,
    _charge: Charge,
}

/// Bytes that count against a pool until this is dropped.
pub struct Charge {
    used: Arc<AtomicU64>,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Relaxed);
    }
}

impl PinnedPool {
    /// A pool that holds up to `bytes`.
    pub fn new(bytes: u64) -> Self {
        Self(Arc::new(Shared { limit: bytes, ..Shared::default() }))
    }

    /// The bytes in use, for all GPUs together.
    pub fn used(&self) -> u64 {
        self.0.used.load(Relaxed)
    }

    /// Charges `bytes`, after unpinning chunks that have been unused for `idle`, if need be.
    fn charge(&self, bytes: usize, idle: Duration) -> Option<Charge> {
        let (pool, bytes) = (&self.0, bytes as u64);
        let add = |used: u64| Some(used + bytes).filter(|&total| total <= pool.limit);
        while pool.used.fetch_update(Relaxed, Relaxed, add).is_err() {
            let mut slots = pool.slots.lock();
            let can_go = |slot: &&mut Slot| {
                matches!(&slot.state, State::Ready(chunk) if Arc::strong_count(chunk) == 1)
                    && slot.last_used.elapsed() >= idle
                    && bytes <= pool.limit
            };
            let oldest =
                slots.values_mut().rev().filter(can_go).min_by_key(|slot| slot.last_used)?;
            let unpinned = std::mem::replace(&mut oldest.state, State::Wanted);
            drop(slots);
            drop(unpinned);
        }
        Some(Charge { used: pool.used.clone(), bytes })
    }
}

impl std::fmt::Debug for PinnedPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PinnedPool({} of {} bytes)", self.used(), self.0.limit)
    }
}

/// One GPU's use of a pool.
pub struct Pinner(Arc<Worker>);

struct Worker {
    id: usize,
    pool: PinnedPool,
    disk: Arc<Disk>,
    /// `None` once the GPU is closed. A thread that is stuck on the disk does not keep it open.
    context: RwLock<Option<Arc<Context>>>,
    /// The id of each running thread's key.
    threads: Mutex<Vec<u64>>,
}

impl Pinner {
    pub fn new(pool: &PinnedPool, context: &Arc<Context>, disk: Arc<Disk>) -> Self {
        let (id, context) = (pool.0.pinners.fetch_add(1, Relaxed), Some(context.clone()).into());
        Self(Arc::new(Worker { id, pool: pool.clone(), disk, context, threads: Mutex::default() }))
    }

    pub fn pool(&self) -> &PinnedPool {
        &self.0.pool
    }

    /// Stops the whole pool's reading and pinning while the result lives.
    pub fn hold(&self) -> Hold<'_> {
        self.pool().0.pace.hold()
    }

    /// Charges witnesses to the pool. They displace any chunk that is not being copied.
    pub fn charge(&self, bytes: usize) -> Option<Charge> {
        self.pool().charge(bytes, Duration::ZERO)
    }

    /// Starts to pin these chunks, as far as the pool has room.
    pub fn want(&self, key: &Arc<ProvingKey>, chunks: impl Iterator<Item = BaseRange>) {
        let (worker, last_used) = (&self.0, Instant::now());
        if worker.pool.0.limit == 0 {
            return;
        }
        let mut slots = worker.pool.0.slots.lock();
        for range in chunks {
            let new = Slot { range, users: Vec::new(), last_used, state: State::Wanted };
            let slot = slots.entry(slot_id(key, &new.range)).or_insert(new);
            slot.users.retain(|&user| user != worker.id);
            slot.users.push(worker.id);
        }
        let mut wanted = 0;
        for (_, slot) in slots.range_mut(slots_of(key)) {
            slot.last_used = last_used;
            wanted += usize::from(matches!(slot.state, State::Wanted));
        }
        drop(slots);

        let mut threads = worker.threads.lock();
        for _ in threads.iter().filter(|&&id| id == key.id()).count()..THREADS.min(wanted) {
            threads.push(key.id());
            let (worker, key) = (worker.clone(), key.clone());
            std::thread::spawn(move || {
                while worker.pin_next(&key).is_some() {}
                let mut threads = worker.threads.lock();
                if let Some(place) = threads.iter().position(|&id| id == key.id()) {
                    threads.swap_remove(place);
                }
            });
        }
    }

    pub fn get(&self, key: &ProvingKey, range: &BaseRange) -> Option<Arc<PinnedChunk>> {
        match &self.pool().0.slots.lock().get(&slot_id(key, range))?.state {
            State::Ready(chunk) => Some(chunk.clone()),
            _ => None,
        }
    }

    /// The pinned bytes of `key` that this GPU streams.
    pub fn bytes(&self, key: &ProvingKey) -> u64 {
        let slots = self.pool().0.slots.lock();
        let is_ours =
            |slot: &&Slot| matches!(slot.state, State::Ready(_)) && slot.users.contains(&self.0.id);
        let slots = slots.range(slots_of(key)).map(|(_, slot)| slot);
        slots.filter(is_ours).map(|slot| slot.range.bytes() as u64).sum()
    }

    /// Says that this GPU no longer streams one chunk of `key`, or any. The last to say so frees it.
    pub fn forget(&self, key: &ProvingKey, chunk: Option<&BaseRange>) {
        self.forget_where(|id, slot| {
            id.0 == key.id() && chunk.is_none_or(|chunk| *chunk == slot.range)
        });
    }

    fn forget_where(&self, is_picked: impl Fn(&SlotId, &Slot) -> bool) {
        let mut slots = self.pool().0.slots.lock();
        let is_unused = |id: &SlotId, slot: &mut Slot| {
            if is_picked(id, slot) {
                slot.users.retain(|&user| user != self.0.id);
            }
            slot.users.is_empty()
        };
        let freed: Vec<_> = slots.extract_if(.., is_unused).collect();
        drop(slots);
        drop(freed);
    }
}

impl Drop for Pinner {
    /// Also unpins what this GPU's context pinned for others, so that the context can end. They pin
    /// it again.
    fn drop(&mut self) {
        *self.0.context.write() = None;
        self.forget_where(|_, _| true);
        let mut slots = self.pool().0.slots.lock();
        let is_ours = |slot: &&mut Slot| matches!(&slot.state, State::Ready(chunk) if chunk.pinner == self.0.id);
        let unpin = |slot: &mut Slot| std::mem::replace(&mut slot.state, State::Wanted);
        let unpinned: Vec<_> = slots.values_mut().filter(is_ours).map(unpin).collect();
        drop(slots);
        drop(unpinned);
    }
}

impl Worker {
    /// Pins the first chunk of `key` that this GPU wants. `None` if there is none, or no room, or if
    /// it fails: proving then meets the same error, and reports it.
    fn pin_next(&self, key: &ProvingKey) -> Option<()> {
        let mut slots = self.pool.0.slots.lock();
        // A key that is being pinned is in use. Otherwise it would go on displacing itself.
        slots.range_mut(slots_of(key)).for_each(|(_, slot)| slot.last_used = Instant::now());
        let is_next =
            |slot: &&mut Slot| matches!(slot.state, State::Wanted) && slot.users.contains(&self.id);
        let slot = slots.range_mut(slots_of(key)).map(|(_, slot)| slot).find(is_next)?;
        slot.state = State::Pinning;
        let range = slot.range.clone();
        drop(slots);

        let pages = self
            .pool
            .charge(range.bytes(), GRACE)
            .and_then(|charge| Some((self.read(key, &range).ok()?, charge)));
        // Held until the chunk is in its slot, where closing the GPU finds it.
        let context = self.context.read();
        let chunk = pages.zip(context.as_ref()).and_then(|((pages, _charge), context)| {
            let memory = pages.pin(context).ok()?;
            Some(Arc::new(PinnedChunk { memory, pinner: self.id, _charge }))
        });
        let outcome = chunk.is_some().then_some(());
        let mut state = chunk.map_or(State::Wanted, State::Ready);
        if let Some(slot) = self.pool.0.slots.lock().get_mut(&slot_id(key, &range)) {
            std::mem::swap(&mut slot.state, &mut state);
        }
        outcome
    }

    fn read(&self, key: &ProvingKey, range: &BaseRange) -> Result<Pages> {
        let (mut pages, pace) = (Pages::new(range.bytes(), "a key")?, &self.pool.0.pace);
        let firsts = range.points.clone().step_by(PIECE_BYTES / range.query.curve().point_bytes());
        for (piece, first) in pages.chunks_mut(PIECE_BYTES).zip(firsts) {
            self.disk.read(pace, key, range.query, first, piece)?;
        }
        // Pinning comes next, and waits for urgent work too.
        pace.step().map(|()| pages)
    }
}
