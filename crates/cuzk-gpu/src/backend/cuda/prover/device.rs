//! An opened GPU, which hands out its memory as the [plan](super::plan) says.
//!
//! Other processes may take and free memory at any time, so every decision measures what is free.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::plan::{self, Budget, Demand, KeySizes, Shares};
use super::residency::{Priority, Store};
use crate::backend::cuda::card::Overrides;
use crate::backend::cuda::driver::{Context, Platform, Properties};
use crate::backend::cuda::kernels::Gpu;
use crate::backend::cuda::kernels::r1cs::DeviceCircuit;
use crate::backend::cuda::memory::{Buffer, Disk, Idle, PinnedPool, Pinner};
use crate::backend::{Footprint, Keep, Residency};
use crate::error::{Error, Result};
use crate::key::{ProvingKey, Query};

/// The oldest cards that the kernels are written for: Volta.
const OLDEST_CAPABILITY: (u32, u32) = (7, 0);

/// How much memory a GPU's back end may take.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// On the device, in bytes, the CUDA context included. `None` allows all that is free.
    pub vram: Option<u64>,
    /// On the host, for the parts of keys that do not fit on the device.
    pub pinned: PinnedPool,
}

/// The memory that one stage of work computes in. Reserved keys share one, and all other work the
/// other.
#[derive(Default)]
struct Workspace {
    buffer: Mutex<Option<Buffer>>,
    /// The buffer's size, which can be read while it is in use.
    bytes: AtomicUsize,
}

impl Workspace {
    /// Frees the memory if nobody is using it, and says whether there was any.
    fn free(&self) -> bool {
        let Some(mut buffer) = self.buffer.try_lock() else { return false };
        self.bytes.store(0, Relaxed);
        buffer.take().is_some()
    }
}

pub struct Device {
    pub gpu: Gpu,
    pub(super) store: Store,
    pub(super) pinner: Pinner,
    /// The device memory that holds the witnesses of cached keys now.
    pub(super) staged_bytes: AtomicUsize,
    /// Held over the kernels that prepare a key, so that of two callers one copies while the other
    /// computes.
    pub(super) preparing: Mutex<()>,
    limit: Option<u64>,
    /// By [`Keep`].
    workspaces: [Workspace; 2],
}

impl Device {
    pub fn open(
        platform: &dyn Platform,
        properties: &Properties,
        limits: &Limits,
        overrides: &Overrides,
    ) -> Result<Self> {
        let (card, (major, minor)) = (&properties.card, properties.capability);
        let refuse =
            |why: String| platform.unavailable(format!("{} (sm_{major}{minor}) {why}", card.name));
        if properties.capability < OLDEST_CAPABILITY {
            return Err(refuse("is too old: compute capability 7.0 or later is needed".into()));
        }
        if !properties.shares_addresses {
            return Err(refuse("cannot use host addresses with this driver".into()));
        }
        let card = overrides.card.as_ref().map_or(card.clone(), |other| card.posing_as(other));
        let context = Context::new(platform.open(properties.ordinal)?)?;
        let disk = Arc::new(Disk::new(overrides.read_rate));
        let pinner = Pinner::new(&limits.pinned, &context, disk.clone());
        let gpu = Gpu::load(context, card, overrides.clone(), disk).map_err(|error| match error {
            Error::Device { .. } => {
                let [built, driver] = [env!("CUZK_BUILT_VERSION").parse().ok(), platform.version().ok()]
                    .map(|version| version.map_or(0, |version: u32| version / 1000));
                let archs = env!("CUZK_BUILT_ARCHS");
                refuse(format!(
                    "does not load the kernels, which CUDA {built} built for {archs}; its driver runs up to CUDA {driver}: {error}"
                ))
            }
            error => error,
        })?;
        Ok(Self {
            gpu,
            store: Store::new(overrides.chunk_len()),
            pinner,
            staged_bytes: 0.into(),
            preparing: Mutex::default(),
            limit: limits.vram,
            workspaces: Default::default(),
        })
    }

    /// The most that this back end can allocate, with no other process on the card.
    pub fn capacity(&self) -> usize {
        plan::capacity(&self.gpu.card, self.limit)
    }

    /// What it can allocate as things stand.
    pub(super) fn budget(&self) -> Result<Budget> {
        let context = &self.gpu.context;
        Ok(Budget::new(
            &self.gpu.card,
            self.limit,
            context.allocated_bytes(),
            context.free_bytes()?,
        ))
    }

    /// What cached keys can never have.
    pub(super) fn set_aside(&self) -> usize {
        let keys = self.store.reserved_bytes();
        self.gpu.bytes() + if keys == 0 { 0 } else { keys + self.workspace_bytes(Keep::Reserved) }
    }

    pub(super) fn workspace_bytes(&self, keep: Keep) -> usize {
        self.workspaces[keep as usize].bytes.load(Relaxed)
    }

    pub(super) fn demand(&self, key: &ProvingKey) -> Demand {
        let circuit = key.circuit();
        let sizes = KeySizes {
            domain_len: circuit.domain_len(),
            aux_len: circuit.aux_len(),
            g2_len: key.len(Query::BG2),
            point_bytes: key.bytes() as usize,
            circuit_bytes: DeviceCircuit::bytes(key),
            group_bytes: self.store.visit(key, |entry| entry.group_bytes).unwrap_or(0),
        };
        Demand::new(self.gpu.planner(), sizes)
    }

    /// How a cached key would divide the memory now.
    pub(super) fn shares(&self, demand: &Demand) -> Result<Shares> {
        Ok(demand
            .shares(self.budget()?.without(self.set_aside()).soft, self.staged_bytes.load(Relaxed)))
    }

    /// Depends on the card and on reserved keys, and not on what other processes hold.
    pub fn footprint(&self, key: &ProvingKey) -> Result<Footprint> {
        let (demand, is_reserved) = (self.demand(key), self.store.keep(key) == Keep::Reserved);
        let set_aside = if is_reserved { self.gpu.bytes() } else { self.set_aside() };
        let bytes = self.capacity().saturating_sub(set_aside);
        if demand.needed() > bytes {
            return Err(Error::TooLarge { needed: demand.needed() as u64, budget: bytes as u64 });
        }
        // Staging makes three sets with ranks and two without, and copies the circuit's three.
        let set_bytes = demand.sizes.aux_len / 4;
        Ok(Footprint {
            key: 3 * set_bytes as u64,
            call: (5 * set_bytes + demand.sizes.circuit_bytes) as u64,
            // The caller pays for spills that can be foreseen; the pinned pool pays for the others.
            copies_witnesses: is_reserved
                || demand.needed() + 2 * demand.dense_witness_bytes() > bytes,
        })
    }

    pub fn residency(&self, key: &ProvingKey) -> Residency {
        let held = self.store.visit(key, |entry| (entry.resident_bytes() as u64, entry.keep));
        let (device, keep) = held.unwrap_or((0, Keep::Cached));
        Residency { device, host: self.pinner.bytes(key), reserved: keep == Keep::Reserved }
    }

    pub fn evict(&self, key: &ProvingKey) {
        self.store.remove(key);
        self.pinner.forget(key, None);
        self.free_spare_workspace();
    }

    /// Frees all but reserved keys, until the card has room for other programs.
    pub fn shrink(&self) -> Result<()> {
        let (context, memory) = (&self.gpu.context, self.gpu.card.memory as usize);
        // A card that poses as a smaller one has no more free than that one would.
        let free = || {
            Ok::<_, Error>(
                context.free_bytes()?.min(memory.saturating_sub(context.allocated_bytes())),
            )
        };
        while free()? < plan::IDLE_FREE_BYTES
            && (self.free_workspace() || self.store.evict_one(None))
        {}
        self.gpu.transfers.shrink();
        Ok(())
    }

    /// Allocates, displacing what `priority` allows until there is room.
    pub(super) fn allocate(
        &self,
        bytes: usize,
        what: &'static str,
        priority: Priority,
    ) -> Result<Idle> {
        loop {
            let Budget { hard, soft } = self.budget()?;
            let within = |limit| self.gpu.context.allocate(bytes, limit, what).map(Idle::from);
            let (spared_key, limit) = match priority {
                Priority::Points { key, spared } => (Some(key), soft.saturating_sub(spared)),
                Priority::Needed => (None, soft),
            };
            match within(limit) {
                Err(Error::OutOfMemory { .. }) if self.store.evict_one(spared_key) => {}
                Err(Error::OutOfMemory { .. }) if priority == Priority::Needed => {
                    match within(hard) {
                        Err(Error::OutOfMemory { .. }) if self.free_workspace() => {}
                        outcome => return outcome,
                    }
                }
                outcome => return outcome,
            }
        }
    }

    /// Locks a workspace, with `least` bytes or more. It grows towards what `wanted` returns, which
    /// is asked again if another process takes the memory first.
    pub(super) fn workspace(
        &self,
        keep: Keep,
        least: usize,
        wanted: impl Fn() -> Result<usize>,
    ) -> Result<MappedMutexGuard<'_, Buffer>> {
        self.grow(keep, self.workspaces[keep as usize].buffer.lock(), least, wanted)
    }

    /// Makes the workspace of reserved keys large enough for one more, unless it is in use.
    pub(super) fn reserve_workspace(&self, demand: &Demand) -> Result<()> {
        let Some(buffer) = self.workspaces[Keep::Reserved as usize].buffer.try_lock() else {
            return Ok(());
        };
        let wanted = || Ok(demand.reserved_workspace(self.budget()?));
        self.grow(Keep::Reserved, buffer, demand.least, wanted).map(drop)
    }

    /// The workspace for work without a key: the shared one, unless that is in use and no reserved
    /// key needs the other.
    pub fn vacant_workspace(&self) -> Keep {
        let is_busy = self.workspaces[Keep::Cached as usize].buffer.is_locked();
        if is_busy && self.store.reserved_bytes() == 0 { Keep::Reserved } else { Keep::Cached }
    }

    fn grow<'a>(
        &self,
        keep: Keep,
        mut buffer: MutexGuard<'a, Option<Buffer>>,
        least: usize,
        wanted: impl Fn() -> Result<usize>,
    ) -> Result<MappedMutexGuard<'a, Buffer>> {
        let (size, mut bytes) = (&self.workspaces[keep as usize].bytes, wanted()?.max(least));
        // Growing by less than an eighth is not worth a new allocation.
        buffer.take_if(|buffer| buffer.bytes() < least.max(bytes - bytes / 8));
        while buffer.is_none() {
            size.store(0, Relaxed);
            match self.allocate(bytes, "the workspace", Priority::Needed) {
                Err(Error::OutOfMemory { .. }) if bytes > least => {
                    bytes = wanted()?.min(bytes - bytes / 8).max(least)
                }
                outcome => size.store(buffer.insert(outcome?.into()).bytes(), Relaxed),
            }
        }
        Ok(MutexGuard::map(buffer, |buffer| buffer.as_mut().expect("it was just filled")))
    }

    /// Frees a workspace that is neither in use nor reserved, and says whether there was one.
    fn free_workspace(&self) -> bool {
        self.free_spare_workspace() || self.workspaces[Keep::Cached as usize].free()
    }

    fn free_spare_workspace(&self) -> bool {
        self.store.reserved_bytes() == 0 && self.workspaces[Keep::Reserved as usize].free()
    }
}
