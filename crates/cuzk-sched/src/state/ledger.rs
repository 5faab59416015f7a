//! Who holds how much of the RAM budget.
//!
//! A partition takes, before its witness is made, all that it will need until it has verified, and
//! its key is charged with it. Work that has started therefore never waits for memory, and a key
//! that no partition holds can be evicted: waiting for memory cannot deadlock.
//!
//! Where a key's points are, and whether it is reserved yet, only the back ends know.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use cuzk_gpu::backend::Footprint;
use cuzk_gpu::{Backend, ProvingKey};

use crate::config::Config;
use crate::error::{Error, Result};
use crate::job::Class;
use crate::status::MemoryStatus;

/// A [`ProvingKey::id`].
pub(crate) type KeyId = u64;

/// A key, with the RAM that proving with it takes on each device.
#[derive(Clone)]
pub(crate) struct KeyNeeds {
    pub key: Arc<ProvingKey>,
    /// An error for a device that is too small.
    pub devices: Vec<Result<Footprint>>,
}

impl KeyNeeds {
    pub fn new<'a>(key: Arc<ProvingKey>, backends: impl Iterator<Item = &'a dyn Backend>) -> Self {
        let ask = |backend: &dyn Backend| match backend.footprint(&key) {
            Err(small @ cuzk_gpu::Error::TooLarge { .. }) => Err(Error::Key(small.into())),
            // A device in the middle of a reset cannot say, and that is no reason to refuse a job.
            answer => Ok(answer.unwrap_or_default()),
        };
        Self { devices: backends.map(ask).collect(), key }
    }

    pub fn id(&self) -> KeyId {
        self.key.id()
    }

    fn key_bytes(&self) -> u64 {
        let on_devices = self.devices.iter().flatten().map(|footprint| footprint.key);
        on_devices
            .fold(self.key.circuit().bytes() as u64 + self.key.host_bytes(), u64::saturating_add)
    }

    /// What a partition with a witness of this size takes, on the device where it takes most.
    pub fn partition_bytes(&self, witness: u64) -> u64 {
        let extra = |f: &Footprint| f.call.saturating_add(witness * u64::from(f.copies_witnesses));
        witness.saturating_add(self.devices.iter().flatten().map(extra).max().unwrap_or(0))
    }
}

/// A request for a [`Lease`].
#[derive(Clone, Copy)]
pub(crate) struct Demand<'a> {
    pub class: Class,
    pub bytes: u64,
    /// The key that the work uses, and the work's kind.
    pub key: Option<(&'a KeyNeeds, &'a str)>,
}

impl Demand<'_> {
    fn key_id(&self) -> Option<KeyId> {
        self.key.map(|(needs, _)| needs.id())
    }
}

/// Memory that has been granted. Until it is released, its key cannot be evicted.
#[must_use]
pub(crate) struct Lease {
    key: Option<KeyId>,
    class: Class,
    bytes: u64,
}

/// A key that is charged to the budget.
pub(super) struct Key {
    pub needs: KeyNeeds,
    pub kind: String,
    pub bytes: u64,
    pub leases: usize,
    pub last_used: Instant,
    /// It is being evicted, and gives no new leases.
    pub evicting: bool,
    /// It gave only invalid proofs on freshly tested devices, so more resets would not help.
    pub suspect: bool,
    /// The devices that have been given work with it, and so must be told of its eviction.
    pub sent_to: BTreeSet<usize>,
    /// The devices that a caller asked to reserve it. They are asked again after each reset.
    pub reserve_on: BTreeSet<usize>,
    /// The seconds that a partition takes, for each device that has been timed.
    pub pace: BTreeMap<usize, f64>,
}

impl Key {
    /// Whether only a caller may evict it.
    pub fn is_permanent(&self) -> bool {
        !self.reserve_on.is_empty()
    }

    pub fn is_evictable(&self) -> bool {
        self.leases == 0 && !self.evicting && !self.is_permanent()
    }
}

pub(super) struct Ledger {
    total: u64,
    pinned: u64,
    urgent_share: u64,
    pub held_by_hung_calls: u64,
    /// By class.
    leased: [u64; 3],
    pub keys: BTreeMap<KeyId, Key>,
}

impl Ledger {
    pub fn new(total: u64, config: &Config) -> Self {
        Self {
            total,
            pinned: config.pinned,
            urgent_share: config.urgent_ram.min(total / 8),
            held_by_hung_calls: 0,
            leased: [0; 3],
            keys: BTreeMap::new(),
        }
    }

    pub fn status(&self) -> MemoryStatus {
        let keys = self.keys.values().map(|key| key.bytes).sum();
        let partitions = self.leased.iter().sum::<u64>() + self.held_by_hung_calls;
        let Self { total, pinned, .. } = *self;
        MemoryStatus { total, used: pinned + keys + partitions, pinned, keys, partitions }
    }

    pub fn has_key_in_use(&self) -> bool {
        self.keys.values().any(|key| key.leases > 0)
    }

    /// The part of the budget that `class` must leave for urgent work.
    fn kept_from(&self, class: Class) -> u64 {
        if class == Class::Urgent { 0 } else { self.urgent_share }
    }

    /// Refuses what would not fit even if all other work ended and all evictable keys went.
    pub fn could_ever_fit(&self, demand: Demand) -> Result<()> {
        let stays =
            |(id, key): &(&KeyId, &Key)| Some(**id) != demand.key_id() && key.is_permanent();
        let staying: u64 = self.keys.iter().filter(stays).map(|(_, key)| key.bytes).sum();
        let fixed = self.pinned + self.held_by_hung_calls + staying + self.kept_from(demand.class);
        let budget = self.total.saturating_sub(fixed);
        let key_bytes = demand.key.map_or(0, |(needs, _)| needs.key_bytes());
        let needed = key_bytes.saturating_add(demand.bytes);
        if needed > budget { Err(Error::TooLarge { needed, budget }) } else { Ok(()) }
    }

    /// Grants the demand; or gives `None` if it must wait, and starts to evict the idle keys that
    /// are in its way; or fails if it [can never fit](Self::could_ever_fit).
    pub fn lease(&mut self, demand: Demand) -> Result<Option<Lease>> {
        self.could_ever_fit(demand)?;
        let Demand { class, bytes, key } = demand;
        let key_bytes = match key.map(|(needs, _)| (needs, self.keys.get(&needs.id()))) {
            Some((_, Some(key))) if key.evicting => return Ok(None),
            Some((needs, None)) => needs.key_bytes(),
            _ => 0,
        };
        let kept = self.kept_from(class).saturating_sub(self.leased[Class::Urgent as usize]);
        let wanted = self.status().used + kept + key_bytes + bytes;
        if wanted > self.total {
            self.evict_idle(wanted - self.total, demand.key_id());
            return Ok(None);
        }
        if let Some((needs, kind)) = key {
            let key = self.keys.entry(needs.id()).or_insert_with(|| Key {
                needs: needs.clone(),
                kind: kind.into(),
                bytes: key_bytes,
                leases: 0,
                last_used: Instant::now(),
                evicting: false,
                suspect: false,
                sent_to: BTreeSet::new(),
                reserve_on: BTreeSet::new(),
                pace: BTreeMap::new(),
            });
            key.leases += 1;
        }
        self.leased[class as usize] += bytes;
        Ok(Some(Lease { key: demand.key_id(), class, bytes }))
    }

    /// Replaces a lease's estimate with the true size.
    pub fn resize(&mut self, lease: &mut Lease, bytes: u64) {
        let leased = &mut self.leased[lease.class as usize];
        *leased = *leased - lease.bytes + bytes;
        lease.bytes = bytes;
    }

    pub fn release(&mut self, lease: Lease) {
        self.leased[lease.class as usize] -= lease.bytes;
        if let Some(id) = lease.key {
            let key = self.leased_key(id);
            key.leases -= 1;
            key.last_used = Instant::now();
        }
    }

    pub fn leased_key(&mut self, id: KeyId) -> &mut Key {
        self.keys.get_mut(&id).expect("a key stays while it is leased")
    }

    /// Marks idle keys for eviction, least recently used first, until that will free `bytes`.
    fn evict_idle(&mut self, bytes: u64, spared: Option<KeyId>) {
        let mut freed: u64 = self.keys.values().filter(|k| k.evicting).map(|k| k.bytes).sum();
        let mut idle: Vec<_> = (self.keys.values_mut())
            .filter(|key| Some(key.needs.id()) != spared && key.is_evictable())
            .collect();
        idle.sort_by_key(|key| key.last_used);
        for key in idle {
            if freed < bytes {
                key.evicting = true;
                freed += key.bytes;
            }
        }
    }
}
