//! An opened GPU, and how its memory is divided.
//!
//! The budget goes first to reserved keys and their lane, then to the shared lane's working memory,
//! then to staged witnesses. Other keys fill what is left, and give way to all of those.

use std::sync::Arc;

use parking_lot::Mutex;

use super::context::{Buffer, Context};
use super::driver::{DriverKind, Properties};
use super::kernels::Kernels;
use super::ntt::Roots;
use super::residency::{Claim, Store};
use super::run::Lane;
use super::transfer::Transfers;
use super::{Limits, Tweaks};
use crate::backend::Keep;
use crate::{Error, Result};

/// The oldest cards that the kernels are written for: Turing.
const OLDEST_CAPABILITY: (u32, u32) = (7, 5);
/// What a context, the kernels' code and their stacks take, unseen by the count of allocations.
const CONTEXT_BYTES: u64 = 768 << 20;

/// What working memory and keys leave for witnesses and circuits: two groups of 32 GiB PoRep partitions.
const STAGING_BYTES: usize = 3 << 30;

pub struct Device {
    pub properties: Properties,
    pub tweaks: Tweaks,
    pub kernels: Kernels,
    pub roots: Roots,
    pub transfers: Transfers,
    pub store: Store,
    /// Held over the kernels that prepare a key, so that two callers take turns and each copies
    /// while the other computes.
    pub preparing: Mutex<()>,
    lanes: [Lane; 2],
    pub context: Arc<Context>,
}

impl Device {
    pub fn open(kind: DriverKind, ordinal: usize, limits: &Limits, tweaks: Tweaks) -> Result<Self> {
        let platform = kind.platform()?;
        let devices = platform.devices()?;
        let Some(properties) = devices.get(ordinal).cloned() else {
            return Err(kind
                .unavailable(format!("there is no GPU {ordinal}; {} were found", devices.len())));
        };
        let (name, (major, minor)) = (&properties.name, properties.capability);
        if properties.capability < OLDEST_CAPABILITY {
            return Err(kind.unavailable(format!(
                "{name} has compute capability {major}.{minor}; 7.5 or later is needed"
            )));
        }

        let driver = platform.open(ordinal)?;
        // The context is already out of the free memory, but the stacks are not yet.
        let free = driver.free_memory()?;
        let capped = limits.vram.map_or(u64::MAX, |cap| cap - CONTEXT_BYTES.min(cap / 8));
        let context = Context::new(driver, capped.min(free - (CONTEXT_BYTES / 2).min(free / 16)));
        let kernels = Kernels::load(&context, kind).map_err(|error| {
            let built = env!("CUZK_BUILT_ARCHS");
            kind.unavailable(format!(
                "the kernels, built for {built}, do not load on {name} (sm_{major}{minor}): {error}"
            ))
        })?;
        let transfers = Transfers::new(&context);
        Ok(Self {
            properties,
            tweaks,
            kernels,
            roots: Roots::upload(&context, &transfers)?,
            transfers,
            store: Store::new(limits.pinned),
            preparing: Mutex::default(),
            lanes: [Lane::new(&context)?, Lane::new(&context)?],
            context,
        })
    }

    pub fn lane(&self, keep: Keep) -> &Lane {
        &self.lanes[keep as usize]
    }

    /// The points in a chunk of a key.
    pub fn chunk_len(&self) -> usize {
        1 << self.tweaks.chunk_bits
    }

    /// What reserved keys leave of the budget.
    pub fn unreserved_bytes(&self) -> usize {
        (self.context.budget as usize)
            .saturating_sub(self.roots.bytes() + self.store.reserved_bytes())
    }

    /// How much of `wanted` working memory a lane may have.
    pub fn workspace_bytes(&self, keep: Keep, least: usize, wanted: usize) -> usize {
        let budget = self.context.budget as usize;
        let share = match keep {
            Keep::Reserved => budget / 32,
            Keep::Cached => self.unreserved_bytes().saturating_sub(self.staging_share()),
        };
        wanted.min(share).max(least)
    }

    /// Allocates, evicting what `claim` outranks until there is room.
    pub fn allocate(&self, bytes: usize, what: &'static str, claim: Claim) -> Result<Buffer> {
        loop {
            // A pass over a key holds its chunks, so they could not give way to the next witnesses.
            let spared = match claim {
                Claim::Key(_) => self.staging_share().saturating_sub(self.store.staging_bytes()),
                Claim::Work(_) => 0,
            };
            match self.context.allocate(bytes, spared, what) {
                Err(Error::OutOfMemory { .. }) if self.make_room(claim) => {}
                outcome => return outcome,
            }
        }
    }

    /// What is kept for witnesses.
    pub fn staging_share(&self) -> usize {
        STAGING_BYTES.min(self.context.budget as usize / 5)
    }

    fn make_room(&self, claim: Claim) -> bool {
        self.store.evict_one(claim)
            || claim == Claim::Work(Keep::Reserved) && self.lane(Keep::Cached).give_up_workspace()
    }
}
