//! Retries, resets, and setting devices aside.

use std::time::{Duration, Instant};

use cuzk_gpu::backend::Keep;

use super::ledger::Presence;
use super::{Duty, Entry, Failure, KeyId, Part, Rank, Slot, State};
use crate::work::{Call, Task};
use crate::{Error, Health, PartitionState};

/// How long a fault counts against a device.
const FAULT_WINDOW: Duration = Duration::from_secs(3600);

impl State {
    pub(super) fn group_failed(
        &mut self,
        rank: Rank,
        parts: Vec<Part>,
        device: usize,
        why: Failure,
    ) {
        match why {
            Failure::CalledOff => self.enqueue(rank, parts),
            Failure::Hopeless(error) => {
                self.answer(rank, Some(error));
                self.free(rank.class, parts);
            }
            // A fault fails every call on the device. Only the first to report it is counted.
            _ if self.devices[device].health != Health::Ready => self.enqueue(rank, parts),
            Failure::NoRoom(_) if parts.len() > 1 => {
                if let Some(entry) = self.jobs.get_mut(&rank) {
                    entry.max_group = entry.max_group.min(parts.len() / 2);
                }
                self.enqueue(rank, parts);
            }
            Failure::NoRoom(cause) => self.retry_after(&cause, rank, parts, device),
            Failure::Fault(cause) => {
                self.order_reset(device, &cause);
                self.blame(device, rank, &cause);
                self.retry_after(&cause, rank, parts, device);
            }
        }
    }

    /// Nobody is blamed yet: a key of valid but wrong points looks just the same.
    pub(super) fn proof_was_invalid(
        &mut self,
        rank: Rank,
        mut part: Part,
        device: usize,
        resets: u64,
    ) {
        part.wrong_on.push(device);
        let (partition, repeated) = (part.index, part.wrong_on.len() > 1);
        let Some(key) = self.jobs.get(&rank).map(|entry| entry.job.fit.id()) else {
            return self.free(rank.class, vec![part]);
        };
        let spent = part.attempts + 1 >= self.config.max_attempts;
        let suspect = &mut self.ledger.key(key).suspect;
        *suspect |= spent && repeated;
        // The device's copy of the key may have decayed; a reset has it read again.
        if repeated && !*suspect && self.devices[device].resets == resets {
            self.order_reset(device, "a retry gave an invalid proof again");
        }
        self.retry(rank, vec![part], device, |attempts| Error::Unverifiable {
            partition,
            attempts,
        });
    }

    fn retry_after(&mut self, cause: &str, rank: Rank, parts: Vec<Part>, device: usize) {
        let error = |attempts| Error::Device { device, attempts, cause: cause.into() };
        self.retry(rank, parts, device, error);
    }

    /// Queues `parts` again, or fails their job with `error` if one has had all its attempts.
    fn retry(
        &mut self,
        rank: Rank,
        mut parts: Vec<Part>,
        device: usize,
        error: impl Fn(u32) -> Error,
    ) {
        parts.iter_mut().for_each(|part| part.attempts += 1);
        let attempts = parts.iter().map(|part| part.attempts).max().unwrap_or(0);
        if attempts >= self.config.max_attempts {
            self.answer(rank, Some(error(attempts)));
        } else if let Some(entry) = self.jobs.get_mut(&rank) {
            tracing::warn!(job = rank.id, device, partitions = parts.len(), "trying again");
            entry.failed_on.insert(device);
            let counters = self.counters.entry(entry.job.options.kind.clone()).or_default();
            counters.retries += parts.len() as u64;
        }
        self.enqueue(rank, parts);
    }

    /// Counts a fault, once for each job, so that one odd job cannot have a device set aside.
    pub(super) fn blame(&mut self, index: usize, rank: Rank, cause: &str) {
        if self.jobs.get_mut(&rank).is_some_and(|entry| !entry.blamed.insert(index)) {
            return;
        }
        tracing::warn!(device = index, job = rank.id, cause, "device at fault");
        let device = &mut self.devices[index];
        device.faults += 1;
        device.strikes.retain(|strike| strike.elapsed() < FAULT_WINDOW);
        device.strikes.push_back(Instant::now());
        let strikes = device.strikes.len();
        if strikes >= self.config.max_faults {
            self.set_aside(
                index,
                format!("it failed {strikes} jobs within an hour; last, {cause}"),
            );
        }
    }

    /// Calls off the device's work. It is reset when the last call has left it.
    pub(super) fn order_reset(&mut self, index: usize, cause: &str) {
        let device = &mut self.devices[index];
        if device.health == Health::Ready {
            tracing::warn!(device = index, cause, "resetting");
            device.health = Health::Recovering;
            device.resets += 1;
            device.interlock.set_closed(true);
        }
    }

    pub(super) fn start_recoveries(&mut self) {
        for device in 0..self.devices.len() {
            let reset = self.devices[device].health == Health::Recovering;
            let due = reset || self.devices[device].health == Health::Starting;
            if !due || !self.devices[device].is_idle() {
                continue;
            }
            let mut reserved = Vec::new();
            for key in self.ledger.keys.values_mut() {
                let Presence { asked, pace, .. } = key.on[device];
                let asked = asked.filter(|keep| *keep == Keep::Reserved);
                key.on[device] = Presence { asked, pace, ..Presence::default() };
                reserved.extend(asked.map(|_| key.key.clone()));
            }
            let Some(worker) = self.devices[device].free_workers(None).next() else { continue };
            let slot = Slot { device, worker };
            self.devices[device].interlock.set_closed(false);
            self.assign(slot, Duty::Recover);
            self.tasks.push(Task::Device(slot, Call::Recover { reset, reserved }));
        }
    }

    /// A device has been tested and has these reserved keys back, or failed on the way. A key that
    /// did not load is tried again by its next job.
    pub fn recovered(&mut self, slot: Slot, result: Result<Vec<KeyId>, String>) {
        self.relieve(slot);
        match result {
            Err(reason) => self.set_aside(slot.device, reason),
            Ok(reloaded) if self.devices[slot.device].is_alive() => {
                self.devices[slot.device].health = Health::Ready;
                for (_, key) in self.ledger.keys.iter_mut().filter(|(id, _)| reloaded.contains(id))
                {
                    key.on[slot.device].loaded = Some(Keep::Reserved);
                }
            }
            Ok(_) => {}
        }
    }

    /// Whether a call is inside this device, and the watchdog should mind it.
    pub fn is_working(&self, device: usize) -> bool {
        self.devices[device].duties().any(|duty| !matches!(duty, Duty::Abandoned(_)))
    }

    /// A hung call cannot be stopped, so the device is left to it and its work goes elsewhere.
    pub fn hung(&mut self, device: usize, silence: Duration) {
        let cause = format!("it gave no sign of life for {silence:?}");
        self.devices[device].faults += 1;
        let mut groups = Vec::new();
        for worker in 0..self.devices[device].workers.len() {
            let slot = Slot { device, worker };
            let stranded = match self.relieve(slot) {
                None => continue,
                Some(Duty::Prove(job, parts)) => {
                    let bytes =
                        parts.iter().map(|part| part.witness.columns().bytes() as u64).sum();
                    groups.push((job, parts));
                    bytes
                }
                Some(Duty::Load(preload, lease)) => {
                    preload.answer(Err(Error::Device {
                        device,
                        attempts: 1,
                        cause: cause.clone(),
                    }));
                    self.ledger.release(lease);
                    0
                }
                Some(Duty::Evict(_) | Duty::Recover) => 0,
                Some(Duty::Abandoned(bytes)) => bytes,
            };
            self.ledger.stranded += stranded;
            self.assign(slot, Duty::Abandoned(stranded));
        }
        self.set_aside(device, cause.clone());
        for (job, parts) in groups {
            self.retry_after(&cause, job.rank, parts, device);
            self.discard(job);
        }
    }

    fn set_aside(&mut self, index: usize, reason: String) {
        let device = &mut self.devices[index];
        if !device.is_alive() {
            return;
        }
        tracing::error!(device = index, reason, "device set aside");
        device.health = Health::SetAside(reason);
        device.interlock.set_closed(true);
        let stranded: Vec<_> = (self.jobs.iter())
            .filter(|(_, entry)| entry.status.iter().any(|p| p.state < PartitionState::Finishing))
            .filter_map(|(rank, entry)| Some((*rank, self.homeless(entry)?)))
            .collect();
        stranded.into_iter().for_each(|(rank, error)| self.answer(rank, Some(error)));
        self.report_loss();
    }

    /// Why a job has no device left, if it has none.
    pub(super) fn homeless(&self, entry: &Entry) -> Option<Error> {
        self.devices_for(&entry.job.fit, &entry.job.options.kind).err()
    }

    /// What became of each device, if none remains.
    pub(super) fn devices_lost(&self) -> Option<String> {
        let reasons = self.devices.iter().enumerate().map(|(index, device)| match &device.health {
            Health::SetAside(reason) => Some(format!("device {index} was set aside: {reason}")),
            _ => None,
        });
        Some(reasons.collect::<Option<Vec<_>>>()?.join("; "))
    }

    pub fn on_devices_lost(&mut self, report: Box<dyn FnOnce(String) + Send>) {
        self.on_devices_lost.push(report);
        self.report_loss();
    }

    fn report_loss(&mut self) {
        let Some(reason) = self.devices_lost() else { return };
        for report in std::mem::take(&mut self.on_devices_lost) {
            let reason = reason.clone();
            self.tasks.push(Task::Call(Box::new(move || report(reason))));
        }
    }
}
