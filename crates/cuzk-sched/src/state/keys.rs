//! Loading keys ahead of their jobs, and evicting them.

use std::time::{Duration, Instant};

use cuzk_gpu::backend::Keep;

use super::device::Duty;
use super::ledger::KeyId;
use super::task::{Call, Failure, Preload, Task, WorkerId};
use super::{Ram, State};
use crate::error::{Error, Result};
use crate::job::Class;
use crate::status::Health;

/// How soon a device that had no memory to reserve a key is asked again.
const RESERVE_AGAIN: Duration = Duration::from_secs(2);

impl State {
    /// Queues a copy of `preload` for each device that takes its kind.
    pub fn preload(&mut self, preload: Preload) -> Result<()> {
        for device in self.may_enter(&preload.needs, &preload.kind, preload.demand())? {
            self.preloads.push(Preload { device, ..preload.clone() });
        }
        self.preloaded.insert(preload.needs.id());
        Ok(())
    }

    /// Queues the loads that give a device its reserved keys back after a reset.
    pub(super) fn restore_reservations(&mut self, device: usize) {
        let reserved = self.ledger.keys.values().filter(|key| key.reserve_on.contains(&device));
        self.preloads.extend(reserved.map(|key| Preload {
            needs: key.needs.clone(),
            kind: key.kind.clone(),
            keep: Keep::Reserved,
            device,
            not_before: Instant::now(),
            reply: None,
        }));
    }

    pub(super) fn start_preloads(&mut self, class: Class, mut ram: Ram) -> Ram {
        let due = |preload: &mut Preload| {
            preload.demand().class == class && preload.not_before <= Instant::now()
        };
        for mut preload in self.preloads.extract_if(.., due).collect::<Vec<_>>() {
            let key = self.ledger.keys.get(&preload.needs.id());
            let is_wanted = key.is_some_and(|key| key.reserve_on.contains(&preload.device));
            if preload.reply.is_none() && (!is_wanted || self.draining) {
                continue;
            }
            let device = &self.devices[preload.device];
            if let Some(reason) = device.why_set_aside() {
                preload.answer(Err(Error::NoDevice { reason }));
                continue;
            }
            let may_start = device.takes(class) && ram == Ram::Free;
            let Some(worker) = device.free_workers(Some(class)).next().filter(|_| may_start) else {
                self.preloads.push(preload);
                continue;
            };
            match self.ledger.lease(preload.demand()) {
                Err(error) => preload.answer(Err(error)),
                Ok(None) => {
                    ram = Ram::Awaited;
                    self.preloads.push(preload);
                }
                Ok(Some(lease)) => {
                    let (id, keep) = (WorkerId { device: preload.device, worker }, preload.keep);
                    let key = self.ledger.leased_key(preload.needs.id());
                    key.sent_to.insert(id.device);
                    key.reserve_on.extend((keep == Keep::Reserved).then_some(id.device));
                    let call = Call::Load { key: preload.needs.key.clone(), keep, class };
                    self.tasks.push(Task::Device(id, call));
                    self.assign(id, Duty::Load(preload, lease));
                }
            }
        }
        ram
    }

    /// A worker's load has ended.
    pub fn loaded(&mut self, id: WorkerId, result: Result<(), Failure>) {
        let Some(Duty::Load(mut preload, lease)) = self.relieve(id) else { return };
        self.ledger.release(lease);
        let failure = match result {
            Ok(()) => return preload.answer(Ok(())),
            Err(Failure::Cancelled) if !self.draining => return self.preloads.push(preload),
            Err(failure) => failure,
        };
        self.mind_device(id.device, &failure);
        let is_passing = matches!(failure, Failure::OutOfMemory(_));
        preload.answer(Err(match failure {
            Failure::Cancelled => Error::Cancelled,
            Failure::TooSmall(error) | Failure::BadKey(error) => error,
            Failure::OutOfMemory(cause) | Failure::Fault(cause) | Failure::Fatal(cause) => {
                self.devices[id.device].error(1, &cause)
            }
        }));
        if preload.keep == Keep::Reserved && is_passing {
            let same = |other: &Preload| {
                (other.needs.id(), other.device) == (preload.needs.id(), id.device)
            };
            self.preloads.retain(|other| other.reply.is_some() || !same(other));
            self.preloads.push(Preload { not_before: Instant::now() + RESERVE_AGAIN, ..preload });
        } else if preload.keep == Keep::Reserved {
            self.ledger.leased_key(preload.needs.id()).reserve_on.remove(&id.device);
        }
    }

    /// Lets a key be evicted for other work, or when it is idle, as if it had never been preloaded.
    pub fn demote(&mut self, id: KeyId) {
        self.preloaded.remove(&id);
        self.ledger.keys.entry(id).and_modify(|key| key.reserve_on.clear());
        for mut preload in self.preloads.extract_if(.., |preload| preload.needs.id() == id) {
            preload.answer(Err(Error::Cancelled));
        }
    }

    /// Starts to evict a key, reserved or not, unless a job needs it.
    pub fn evict(&mut self, id: KeyId) -> Result<()> {
        let jobs = self.jobs.values().filter(|entry| entry.job.needs.id() == id).count();
        if jobs > 0 {
            return Err(Error::KeyInUse { jobs });
        }
        self.demote(id);
        self.ledger.keys.entry(id).and_modify(|key| key.evicting = true);
        Ok(())
    }

    pub fn is_evicting(&self, id: KeyId) -> bool {
        self.ledger.keys.get(&id).is_some_and(|key| key.evicting)
    }

    /// Takes the keys that are marked for eviction off their devices. Returns whether one of them
    /// has now left the ledger.
    pub(super) fn advance_evictions(&mut self) -> bool {
        let due = self.ledger.keys.iter().filter(|(_, key)| key.evicting && key.leases == 0);
        let mut any_left = false;
        for key_id in due.map(|(id, _)| *id).collect::<Vec<_>>() {
            let key = &self.ledger.keys[&key_id];
            let holders = key.sent_to.iter().copied().filter(|&d| self.devices[d].is_alive());
            let (holders, key): (Vec<_>, _) = (holders.collect(), key.needs.key.clone());
            for &device in &holders {
                let is_ready = self.devices[device].health == Health::Ready;
                let worker = self.devices[device].free_workers(None).find(|_| is_ready);
                if let Some(worker) = worker {
                    let id = WorkerId { device, worker };
                    self.assign(id, Duty::Evict(key_id));
                    self.tasks.push(Task::Device(id, Call::Evict(key.clone())));
                }
            }
            if holders.is_empty() {
                self.ledger.keys.remove(&key_id);
                self.discard(key);
                any_left = true;
            }
        }
        any_left
    }

    /// A maintenance worker has evicted a key, or shrunk its device.
    pub fn maintained(&mut self, id: WorkerId, result: Result<(), Failure>) {
        if let Some(Duty::Evict(key)) = self.relieve(id)
            && let Some(key) = self.ledger.keys.get_mut(&key)
        {
            key.sent_to.remove(&id.device);
        }
        if let Err(failure) = result {
            self.mind_device(id.device, &failure);
        }
    }
}
