//! Work that gets RAM and devices only while no job wants them.

use std::time::Instant;

use super::ledger::Demand;
use super::task::{BackgroundWork, Failure};
use super::{Ram, State};
use crate::error::{Error, Result};
use crate::job::Class;

impl State {
    pub fn begin_background(&mut self, id: u64, bytes: u64) {
        self.background.insert(id, BackgroundWork { bytes, lease: None, stopped: None });
    }

    pub fn end_background(&mut self, id: u64) {
        if let Some(lease) = self.background.remove(&id).and_then(|work| work.lease) {
            self.ledger.release(lease);
        }
    }

    /// Grants RAM to background work if nothing else is queued, and takes it back from all of it
    /// if something else waits for RAM.
    pub(super) fn steer_background(&mut self, ram: Ram) {
        if self.draining {
            return self.stop_background(&Error::Draining);
        }
        if let Some(reason) = self.why_no_device() {
            return self.stop_background(&Error::NoDevice { reason });
        }
        let may_start = ram == Ram::Free && self.jobs.is_empty();
        for work in self.background.values_mut().filter(|work| work.stopped.is_none()) {
            if work.lease.is_some() && ram == Ram::Awaited {
                work.stopped = Some(Error::Cancelled);
            } else if work.lease.is_none() && may_start {
                let demand = Demand { class: Class::Bulk, bytes: work.bytes, key: None };
                match self.ledger.lease(demand) {
                    Ok(lease) => work.lease = lease,
                    Err(error) => work.stopped = Some(error),
                }
            }
        }
    }

    pub(super) fn stop_background(&mut self, why: &Error) {
        for work in self.background.values_mut() {
            work.stopped.get_or_insert_with(|| why.clone());
        }
    }

    /// Whether the work has its RAM, or why it must stop.
    pub fn background_has_ram(&self, id: u64) -> Result<bool> {
        let work = self.background.get(&id).ok_or(Error::Cancelled)?;
        work.stopped.clone().map_or(Ok(work.lease.is_some()), Err)
    }

    /// Lets a background call into a device, and says which; `None` if it must wait.
    pub fn enter_background(&mut self, id: u64) -> Result<Option<usize>> {
        if !self.background_has_ram(id)? || !self.jobs.is_empty() {
            return Ok(None);
        }
        let is_free = |&index: &usize| {
            let device = &self.devices[index];
            device.takes(Class::Urgent) && device.duties().next().is_none()
        };
        let free = (0..self.devices.len()).filter(is_free);
        let chosen = free.min_by_key(|index| self.config.reserved_devices.contains_key(index));
        if let Some(index) = chosen {
            self.devices[index].background_calls += 1;
            self.devices[index].interlock.beat();
        }
        Ok(chosen)
    }

    pub fn leave_background(&mut self, index: usize, failure: Option<Failure>) {
        self.devices[index].background_calls -= 1;
        self.devices[index].last_used = Instant::now();
        if let Some(failure) = failure {
            self.mind_device(index, &failure);
        }
    }
}
