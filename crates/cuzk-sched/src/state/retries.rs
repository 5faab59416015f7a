//! What becomes of partitions whose attempt has failed.

use std::time::{Duration, Instant};

use super::State;
use super::job::{Partition, Shortage};
use super::task::Failure;
use crate::error::Error;
use crate::rank::Rank;
use crate::status::Health;

/// The shortest and the longest pause before a device that was out of memory is tried again.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));

impl State {
    pub(super) fn group_failed(
        &mut self,
        rank: Rank,
        partitions: Vec<Partition>,
        device: usize,
        failure: Failure,
    ) {
        // A fault fails every call on the device. Only the first to report it is counted.
        let is_first = self.devices[device].health == Health::Ready;
        self.mind_device(device, &failure);
        match failure {
            Failure::BadKey(error) => self.answer(rank, Some(error)),
            Failure::Cancelled => {}
            _ if !is_first => {}
            Failure::TooSmall(error) if partitions.len() == 1 => {
                if let Some(entry) = self.jobs.get_mut(&rank) {
                    entry.job.needs.devices[device] = Err(error);
                }
            }
            Failure::TooSmall(error) => {
                self.ran_out_of_memory(rank, partitions.len(), device, error.to_string());
            }
            Failure::OutOfMemory(cause) => {
                self.ran_out_of_memory(rank, partitions.len(), device, cause);
            }
            Failure::Fault(cause) | Failure::Fatal(cause) => {
                self.blame(device, rank, &cause);
                return self.retry_after_fault(&cause, rank, partitions, device);
            }
        }
        self.enqueue(rank, partitions);
    }

    /// Halves the job's groups, or has a single partition wait. Neither counts as an attempt: the
    /// device is large enough, so another process has the memory and may free it.
    fn ran_out_of_memory(&mut self, rank: Rank, group: usize, device: usize, cause: String) {
        let Some(entry) = self.jobs.get_mut(&rank) else { return };
        entry.max_group = entry.max_group.min(group / 2).max(1);
        let last = entry.out_of_memory.get(&device).map_or(Duration::ZERO, |last| last.backoff);
        let backoff = if group > 1 { last } else { (2 * last).clamp(BACKOFF.0, BACKOFF.1) };
        entry.out_of_memory.insert(device, Shortage { at: Instant::now(), backoff });
        if last.is_zero() && group == 1 {
            let (job, device) =
                (entry.job.options.label.clone(), self.devices[device].name.clone());
            self.later(move || tracing::warn!(job, device, cause, "waiting for device memory"));
        }
    }

    /// Nobody is blamed yet: a key of valid but wrong points looks just the same.
    pub(super) fn proof_was_invalid(
        &mut self,
        rank: Rank,
        mut partition: Partition,
        device: usize,
        resets: u64,
    ) {
        partition.wrong_on.push(device);
        let (index, repeated) = (partition.index, partition.wrong_on.len() > 1);
        let Some(key) = self.jobs.get(&rank).map(|entry| entry.job.needs.id()) else {
            return self.free(rank.class, vec![partition]);
        };
        let was_last = partition.attempts + 1 >= self.config.max_attempts;
        let suspect = &mut self.ledger.leased_key(key).suspect;
        *suspect |= was_last && repeated;
        // The device's copy of the key may be corrupt; a reset has it read again.
        if repeated && !*suspect && self.devices[device].resets == resets {
            self.order_reset(device, "a retry gave an invalid proof again");
        }
        self.retry(rank, vec![partition], device, |_, attempts| Error::Unverifiable {
            partition: index,
            attempts,
        });
    }

    pub(super) fn retry_after_fault(
        &mut self,
        cause: &str,
        rank: Rank,
        partitions: Vec<Partition>,
        device: usize,
    ) {
        let error = |state: &Self, attempts| state.devices[device].error(attempts, cause);
        self.retry(rank, partitions, device, error);
    }

    /// Queues partitions again, or fails their job with `error` if one has had all its attempts.
    fn retry(
        &mut self,
        rank: Rank,
        mut partitions: Vec<Partition>,
        device: usize,
        error: impl Fn(&Self, u32) -> Error,
    ) {
        partitions.iter_mut().for_each(|partition| partition.attempts += 1);
        let attempts = partitions.iter().map(|partition| partition.attempts).max().unwrap_or(0);
        if attempts >= self.config.max_attempts {
            self.answer(rank, Some(error(self, attempts)));
        } else if let Some(entry) = self.jobs.get_mut(&rank) {
            entry.failed_on.insert(device);
            let counters = self.counters.entry(entry.job.options.kind.clone()).or_default();
            counters.retries += partitions.len() as u64;
            let (job, device) =
                (entry.job.options.label.clone(), self.devices[device].name.clone());
            self.later(move || tracing::warn!(job, device, attempts, "trying again"));
        }
        self.enqueue(rank, partitions);
    }
}
