//! Loading keys ahead of their jobs, and evicting them.

use std::sync::mpsc::Sender;

use cuzk_gpu::backend::Keep;

use super::dispatch::Memory;
use super::ledger::Presence;
use super::{Duty, Failure, Fit, KeyId, Slot, State};
use crate::work::{Call, Task};
use crate::{Class, Error, Health, Result};

/// A request to load one key on one device.
#[derive(Clone)]
pub(crate) struct Preload {
    pub fit: Fit,
    pub kind: String,
    pub keep: Keep,
    pub device: usize,
    pub reply: Sender<Result<()>>,
}

impl Preload {
    fn class(&self) -> Class {
        if self.keep == Keep::Reserved { Class::Urgent } else { Class::Bulk }
    }

    pub(super) fn answer(self, result: Result<()>) {
        // The caller waits for every reply, so this cannot fail unless its thread has died.
        self.reply.send(result).ok();
    }
}

impl State {
    /// Queues a copy of `preload` for each device that takes its kind.
    pub fn preload(&mut self, preload: Preload) -> Result<()> {
        self.may_enter(&preload.fit, &preload.kind, preload.class(), 0)?;
        for device in self.devices_for(&preload.fit, &preload.kind)? {
            self.preloads.push(Preload { device, ..preload.clone() });
        }
        Ok(())
    }

    pub(super) fn start_preloads(&mut self, class: Class, mut memory: Memory) -> Memory {
        for preload in self.preloads.extract_if(.., |p| p.class() == class).collect::<Vec<_>>() {
            let device = &self.devices[preload.device];
            if let Health::SetAside(reason) = &device.health {
                preload.answer(Err(Error::NoDevice { reason: reason.clone() }));
                continue;
            }
            if let Err(error) = self.ledger.could_ever_fit(&preload.fit, class, 0) {
                preload.answer(Err(error));
                continue;
            }
            let open = device.health == Health::Ready && memory == Memory::Open;
            let Some(worker) = device.free_workers(Some(class)).next().filter(|_| open) else {
                self.preloads.push(preload);
                continue;
            };
            let Some(lease) = self.ledger.lease(&preload.fit, &preload.kind, class, 0) else {
                memory = Memory::Awaited;
                self.preloads.push(preload);
                continue;
            };
            let slot = Slot { device: preload.device, worker };
            let asked = &mut self.ledger.key(preload.fit.id()).on[slot.device].asked;
            let keep =
                *asked.insert(asked.filter(|k| *k == Keep::Reserved).unwrap_or(preload.keep));
            let key = preload.fit.key.clone();
            self.tasks.push(Task::Device(slot, Call::Load { key, keep, class }));
            self.assign(slot, Duty::Load(preload, lease));
        }
        memory
    }

    /// A preload has ended, and says whether the whole key is in the device's own memory.
    pub fn preloaded(&mut self, slot: Slot, result: Result<bool, Failure>) {
        let Some(Duty::Load(preload, lease)) = self.relieve(slot) else { return };
        self.ledger.release(lease);
        let device = slot.device;
        let presence = &mut self.ledger.key(preload.fit.id()).on[device];
        let failed = |cause| Error::Device { device, attempts: 1, cause };
        let error = match result {
            Ok(resident) => {
                (presence.loaded, presence.resident) = (presence.asked, resident);
                return preload.answer(Ok(()));
            }
            Err(Failure::CalledOff) if !self.draining => return self.preloads.push(preload),
            Err(failure) => {
                presence.asked = presence.loaded.or(Some(Keep::Cached));
                match failure {
                    Failure::CalledOff => Error::Cancelled,
                    Failure::Hopeless(error) => error,
                    Failure::NoRoom(cause) => failed(cause),
                    Failure::Fault(cause) => {
                        self.order_reset(device, &cause);
                        failed(cause)
                    }
                }
            }
        };
        preload.answer(Err(error));
    }

    /// Has a key leave, reserved or not, unless a job needs it.
    pub fn evict(&mut self, id: KeyId) -> Result<()> {
        let jobs = self.jobs.values().filter(|entry| entry.job.fit.id() == id).count();
        if jobs > 0 {
            return Err(Error::KeyInUse { jobs });
        }
        self.ledger.keys.entry(id).and_modify(|key| key.leaving = true);
        Ok(())
    }

    pub fn is_leaving(&self, id: KeyId) -> bool {
        self.ledger.keys.get(&id).is_some_and(|key| key.leaving)
    }

    /// Takes leaving keys off their devices. Returns whether one has now left.
    pub(super) fn advance_evictions(&mut self) -> bool {
        let leaving = self.ledger.keys.iter().filter(|(_, key)| key.leaving && key.leases == 0);
        let mut left = false;
        for id in leaving.map(|(id, _)| *id).collect::<Vec<_>>() {
            let key = &self.ledger.keys[&id];
            let holds = |&d: &usize| key.on[d].asked.is_some() && self.devices[d].is_alive();
            let (holders, key): (Vec<_>, _) =
                ((0..key.on.len()).filter(holds).collect(), key.key.clone());
            if holders.is_empty() {
                self.ledger.keys.remove(&id);
                left = true;
            }
            for device in holders {
                let ready = self.devices[device].health == Health::Ready;
                let Some(worker) = self.devices[device].free_workers(None).find(|_| ready) else {
                    continue;
                };
                let slot = Slot { device, worker };
                self.assign(slot, Duty::Evict(id));
                self.tasks.push(Task::Device(slot, Call::Evict(key.clone())));
            }
            if left {
                self.discard(key);
            }
        }
        left
    }

    pub fn evicted(&mut self, slot: Slot, result: Result<(), String>) {
        let Some(Duty::Evict(id)) = self.relieve(slot) else { return };
        self.ledger.keys.entry(id).and_modify(|key| key.on[slot.device] = Presence::default());
        if let Err(cause) = result {
            self.order_reset(slot.device, &cause);
        }
    }
}
