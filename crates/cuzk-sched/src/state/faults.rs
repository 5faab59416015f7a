//! Resetting devices, and setting them aside.

use std::time::{Duration, Instant};

use super::State;
use super::device::{Device, Duty};
use super::task::{Call, Failure, Task, WorkerId};
use crate::error::Error;
use crate::rank::Rank;
use crate::status::{Health, PartitionState};

/// How long a fault counts against a device.
const FAULT_WINDOW: Duration = Duration::from_secs(3600);

impl State {
    /// Resets a device, or sets it aside, if `failure` calls for that.
    pub(super) fn mind_device(&mut self, index: usize, failure: &Failure) {
        match failure {
            Failure::Fault(cause) => self.order_reset(index, cause),
            Failure::Fatal(cause) => {
                // A device that fails in its first self-test would do so in a new process too.
                if self.devices[index].health != Health::Starting {
                    let name = &self.devices[index].name;
                    self.restart_needed.raise(format!("{name} needs a new process: {cause}"));
                }
                self.set_aside(index, cause.clone());
            }
            _ => {}
        }
    }

    /// Counts a fault, once for each job, so that one odd job cannot have a device set aside.
    pub(super) fn blame(&mut self, index: usize, rank: Rank, cause: &str) {
        let mut job = None;
        if let Some(entry) = self.jobs.get_mut(&rank) {
            if !entry.blamed.insert(index) {
                return;
            }
            job = Some(entry.job.options.label.clone());
        }
        let device = &mut self.devices[index];
        device.faults += 1;
        device.recent_faults.retain(|fault| fault.elapsed() < FAULT_WINDOW);
        device.recent_faults.push_back(Instant::now());
        let (count, device) = (device.recent_faults.len(), device.name.clone());
        if count >= self.config.max_faults {
            self.set_aside(index, format!("it failed {count} jobs within an hour; last, {cause}"));
        }
        let cause = cause.to_owned();
        self.later(move || tracing::warn!(device, job, cause, "device at fault"));
    }

    /// Cancels the device's calls. It is reset when the last of them has returned.
    pub(super) fn order_reset(&mut self, index: usize, cause: &str) {
        let device = &mut self.devices[index];
        if device.health == Health::Ready {
            device.health = Health::Recovering;
            device.resets += 1;
            device.interlock.set_closed(true);
            let (device, cause) = (device.name.clone(), cause.to_owned());
            self.later(move || tracing::warn!(device, cause, "resetting"));
        }
    }

    pub(super) fn start_recoveries(&mut self) {
        for index in 0..self.devices.len() {
            let device = &self.devices[index];
            let reset = device.health == Health::Recovering;
            let is_due = (reset || device.health == Health::Starting) && device.is_idle();
            let Some(worker) = device.free_workers(None).find(|_| is_due) else { continue };
            device.interlock.set_closed(false);
            for key in self.ledger.keys.values_mut() {
                key.sent_to.remove(&index);
            }
            let id = WorkerId { device: index, worker };
            self.assign(id, Duty::Recover);
            self.tasks.push(Task::Device(id, Call::Recover { reset }));
        }
    }

    /// A device has been reset and tested, or has failed on the way.
    pub fn recovered(&mut self, id: WorkerId, result: Result<(), Failure>) {
        self.relieve(id);
        match result {
            Err(Failure::Fault(reason)) => self.set_aside(id.device, reason),
            Err(fatal @ Failure::Fatal(_)) => self.mind_device(id.device, &fatal),
            // Another process may have all its memory, which says nothing against the device.
            _ if self.devices[id.device].is_alive() => {
                self.devices[id.device].health = Health::Ready;
                self.restore_reservations(id.device);
            }
            _ => {}
        }
    }

    /// Whether a call is inside this GPU, so that its silence would mean a hang.
    pub fn is_watched(&self, device: usize) -> bool {
        self.devices[device].is_gpu && self.devices[device].is_working()
    }

    /// A hung call cannot be stopped, so the device is left to it and its work goes elsewhere.
    pub fn hung(&mut self, device: usize, silence: Duration) {
        let cause = format!("it gave no sign of life for {silence:?}");
        self.devices[device].faults += 1;
        let mut groups = Vec::new();
        for worker in 0..self.devices[device].workers.len() {
            let id = WorkerId { device, worker };
            let bytes = match self.relieve(id) {
                None => continue,
                Some(Duty::Prove(job, partitions)) => {
                    let bytes = partitions.iter().map(|p| p.witness.columns().bytes() as u64).sum();
                    groups.push((job, partitions));
                    bytes
                }
                Some(Duty::Load(mut preload, lease)) => {
                    preload.answer(Err(self.devices[device].error(1, &cause)));
                    self.ledger.release(lease);
                    0
                }
                Some(Duty::Evict(_) | Duty::Shrink | Duty::Recover) => 0,
                Some(Duty::Hung(bytes)) => bytes,
            };
            self.ledger.held_by_hung_calls += bytes;
            self.assign(id, Duty::Hung(bytes));
        }
        self.set_aside(device, cause.clone());
        for (job, partitions) in groups {
            self.retry_after_fault(&cause, job.rank, partitions, device);
            self.discard(job);
        }
    }

    fn set_aside(&mut self, index: usize, reason: String) {
        let device = &mut self.devices[index];
        if !device.is_alive() {
            return;
        }
        device.health = Health::SetAside(reason.clone());
        device.interlock.set_closed(true);
        let device = device.name.clone();
        self.later(move || tracing::error!(device, reason, "device set aside"));
        let needing_a_device: Vec<_> = (self.jobs.iter())
            .filter(|(_, entry)| entry.status.iter().any(|p| p.state < PartitionState::Finishing))
            .map(|(rank, _)| *rank)
            .collect();
        needing_a_device.into_iter().for_each(|rank| self.fail_if_no_device(rank));
        if let Some(reason) = self.why_no_device() {
            self.devices_lost.raise(reason.clone());
            self.restart_needed.raise(reason);
        }
    }

    pub(super) fn fail_if_no_device(&mut self, rank: Rank) {
        let Some(entry) = self.jobs.get(&rank) else { return };
        if let Err(error) = self.devices_for(&entry.job.needs, &entry.job.options.kind) {
            self.answer(rank, Some(error));
        }
    }

    /// What became of each device, if none remains.
    pub(super) fn why_no_device(&self) -> Option<String> {
        let reasons: Option<Vec<_>> = self.devices.iter().map(Device::why_set_aside).collect();
        Some(reasons?.join("; "))
    }

    /// The state machine itself has panicked, so its books cannot be trusted. Every job fails at
    /// once, rather than wait for an event that may never come.
    pub fn abandon(&mut self, panic: &Error) {
        self.stop(panic);
        (0..self.devices.len()).for_each(|index| self.set_aside(index, panic.to_string()));
        self.sound_alarms();
    }

    pub(super) fn sound_alarms(&mut self) {
        self.tasks.extend(self.restart_needed.due());
        self.tasks.extend(self.devices_lost.due());
    }
}
