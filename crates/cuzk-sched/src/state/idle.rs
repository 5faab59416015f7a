//! Giving memory back to other programs when there is no work.

use std::time::{Duration, Instant};

use super::State;
use super::device::Duty;
use super::task::{Call, Task, WorkerId};
use crate::status::Health;

/// An idle GPU is asked again this often, since another process may have taken memory meanwhile.
const SHRINK_EVERY: Duration = Duration::from_secs(2);

impl State {
    /// Shrinks the GPUs, and evicts the keys, that have been idle for long enough.
    pub fn release_idle(&mut self) {
        let has_passed = |limit: Option<Duration>, since: Instant| {
            limit.is_some_and(|limit| since.elapsed() >= limit)
        };
        for index in 0..self.devices.len() {
            let device = &mut self.devices[index];
            let is_due = has_passed(self.config.shrink_after, device.last_used)
                && has_passed(Some(SHRINK_EVERY), device.last_shrunk);
            let is_idle = device.is_gpu && device.health == Health::Ready && device.is_idle();
            let worker = device.free_workers(None).next();
            if let Some(worker) = worker.filter(|_| is_due && is_idle) {
                device.last_shrunk = Instant::now();
                let id = WorkerId { device: index, worker };
                self.assign(id, Duty::Shrink);
                self.tasks.push(Task::Device(id, Call::Shrink));
            }
        }
        for (id, key) in &mut self.ledger.keys {
            key.evicting |= key.is_evictable()
                && has_passed(self.config.evict_after, key.last_used)
                && !self.preloaded.contains(id)
                && self.jobs.values().all(|entry| entry.job.needs.id() != *id);
        }
    }
}
