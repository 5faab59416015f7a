//! Who holds how much host memory.
//!
//! A partition takes, before its witness is made, all that it will need until it has verified, and
//! its key is charged with it. Work that has started therefore never waits for memory, and a key
//! that no partition holds can be evicted: waiting for memory cannot deadlock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use cuzk_gpu::backend::{Footprint, Keep};
use cuzk_gpu::{Backend, ProvingKey};

use crate::{Class, Config, Error, MemoryStatus, Result};

/// A [`ProvingKey::id`].
pub(crate) type KeyId = u64;

/// A key, with what it needs on each device.
#[derive(Clone)]
pub(crate) struct Fit {
    pub key: Arc<ProvingKey>,
    pub devices: Vec<Result<Footprint>>,
}

impl Fit {
    pub fn new<'a>(key: Arc<ProvingKey>, backends: impl Iterator<Item = &'a dyn Backend>) -> Self {
        let ask = |backend: &dyn Backend| backend.footprint(&key).map_err(|e| Error::Key(e.into()));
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

    /// What a partition takes on the device where it takes most.
    pub fn partition_bytes(&self, witness: u64) -> u64 {
        let extra = |f: &Footprint| f.call.saturating_add(witness * u64::from(f.copies_witnesses));
        witness.saturating_add(self.devices.iter().flatten().map(extra).max().unwrap_or(0))
    }
}

/// Memory that has been granted, and a hold on a key. It must be handed back.
#[must_use]
pub(crate) struct Lease {
    key: KeyId,
    class: Class,
    bytes: u64,
}

pub(super) struct Key {
    pub key: Arc<ProvingKey>,
    pub kind: String,
    pub bytes: u64,
    pub leases: usize,
    pub last_used: Instant,
    /// It is being evicted, and gives no leases.
    pub leaving: bool,
    /// It has given only invalid proofs on freshly tested devices, so more resets would not help.
    pub suspect: bool,
    pub on: Vec<Presence>,
}

/// What is known of one key on one device.
#[derive(Clone, Copy, Default)]
pub(super) struct Presence {
    /// How the device was last asked to keep it. It may hold some of it from then on.
    pub asked: Option<Keep>,
    /// How it keeps it, once loading has ended.
    pub loaded: Option<Keep>,
    /// All of it was in the device's own memory when it was last used.
    pub resident: bool,
    /// The device's seconds for one partition.
    pub pace: Option<f64>,
}

impl Key {
    pub fn is_reserved(&self) -> bool {
        self.on.iter().any(|presence| presence.asked == Some(Keep::Reserved))
    }
}

pub(super) struct Ledger {
    total: u64,
    pinned: u64,
    urgent_share: u64,
    /// Kept by calls on hung devices.
    pub stranded: u64,
    /// By class.
    leased: [u64; 3],
    pub keys: BTreeMap<KeyId, Key>,
}

impl Ledger {
    pub fn new(total: u64, config: &Config) -> Self {
        let (pinned, urgent_share) = (config.pinned, config.urgent_ram.min(total / 8));
        Self { total, pinned, urgent_share, stranded: 0, leased: [0; 3], keys: BTreeMap::new() }
    }

    pub fn status(&self) -> MemoryStatus {
        let keys = self.keys.values().map(|key| key.bytes).sum();
        let partitions = self.leased.iter().sum::<u64>() + self.stranded;
        let Self { total, pinned, .. } = *self;
        MemoryStatus { total, used: pinned + keys + partitions, pinned, keys, partitions }
    }

    pub fn has_leases(&self) -> bool {
        self.keys.values().any(|key| key.leases > 0)
    }

    fn kept_from(&self, class: Class) -> u64 {
        if class == Class::Urgent { 0 } else { self.urgent_share }
    }

    /// Refuses what would not fit even if all other work ended and all other keys left that can.
    pub fn could_ever_fit(&self, fit: &Fit, class: Class, bytes: u64) -> Result<()> {
        let staying = self.keys.iter().filter(|(id, key)| **id != fit.id() && key.is_reserved());
        let fixed = self.pinned + self.stranded + staying.map(|(_, key)| key.bytes).sum::<u64>();
        let budget = self.total.saturating_sub(fixed + self.kept_from(class));
        let needed = fit.key_bytes().saturating_add(bytes);
        if needed > budget { Err(Error::TooLarge { needed, budget }) } else { Ok(()) }
    }

    /// Grants `bytes` and a hold on the key, or else starts to evict the idle keys that are in the
    /// way. The caller has seen that it [could fit](Self::could_ever_fit).
    pub fn lease(&mut self, fit: &Fit, kind: &str, class: Class, bytes: u64) -> Option<Lease> {
        let key_bytes = match self.keys.get(&fit.id()) {
            Some(key) if key.leaving => return None,
            Some(_) => 0,
            None => fit.key_bytes(),
        };
        let kept = self.kept_from(class).saturating_sub(self.leased[Class::Urgent as usize]);
        let wanted = self.status().used + kept + key_bytes + bytes;
        if wanted > self.total {
            self.evict_idle(wanted - self.total, fit.id());
            return None;
        }
        let key = self.keys.entry(fit.id()).or_insert_with(|| Key {
            key: fit.key.clone(),
            kind: kind.into(),
            bytes: key_bytes,
            leases: 0,
            last_used: Instant::now(),
            leaving: false,
            suspect: false,
            on: vec![Presence::default(); fit.devices.len()],
        });
        key.leases += 1;
        self.leased[class as usize] += bytes;
        Some(Lease { key: fit.id(), class, bytes })
    }

    /// Replaces a lease's estimate with the true size.
    pub fn resize(&mut self, lease: &mut Lease, bytes: u64) {
        let leased = &mut self.leased[lease.class as usize];
        *leased = *leased - lease.bytes + bytes;
        lease.bytes = bytes;
    }

    pub fn release(&mut self, lease: Lease) {
        self.leased[lease.class as usize] -= lease.bytes;
        let key = self.key(lease.key);
        key.leases -= 1;
        key.last_used = Instant::now();
    }

    /// A key that is leased or on a device, and so cannot have left.
    pub fn key(&mut self, id: KeyId) -> &mut Key {
        self.keys.get_mut(&id).expect("a key stays while work holds it")
    }

    /// Marks idle keys to leave, least recently used first, until `bytes` are on their way out.
    fn evict_idle(&mut self, bytes: u64, spared: KeyId) {
        let mut leaving: u64 = self.keys.values().filter(|k| k.leaving).map(|k| k.bytes).sum();
        let mut idle: Vec<_> = (self.keys.iter_mut())
            .filter(|(id, k)| **id != spared && k.leases == 0 && !k.leaving && !k.is_reserved())
            .map(|(_, key)| key)
            .collect();
        idle.sort_by_key(|key| key.last_used);
        for key in idle {
            if leaving < bytes {
                key.leaving = true;
                leaving += key.bytes;
            }
        }
    }
}
