//! Which device gets which partitions.

use cuzk_gpu::backend::Keep;

use super::ledger::Presence;
use super::{Duty, Entry, Fit, KeyId, Rank, Slot, State};
use crate::work::{Call, Task};
use crate::{Class, Error, Health, PartitionState, Result};

/// The seconds that work of a lower class adds to a backlog: enough to break a tie.
const YIELDING_WORK: f64 = 1e-6;

impl State {
    /// The live devices that may take this work. Reservations lapse for a kind whose own devices
    /// have all been set aside.
    pub(super) fn devices_for(&self, fit: &Fit, kind: &str) -> Result<Vec<usize>> {
        if let Some(reason) = self.devices_lost() {
            return Err(Error::NoDevice { reason });
        }
        let alive = || (0..self.devices.len()).filter(|&device| self.devices[device].is_alive());
        let fitting: Vec<_> = alive().filter(|&device| fit.devices[device].is_ok()).collect();
        if fitting.is_empty() {
            alive().try_for_each(|device| fit.devices[device].clone().map(drop))?;
        }
        let takes = |device: &usize| {
            let kinds = self.config.reserved_devices.get(device);
            fit.devices[*device].is_ok()
                && kinds.is_none_or(|kinds| kinds.iter().any(|k| k == kind))
        };
        if !(0..self.devices.len()).any(|device| takes(&device)) {
            let reason = format!("those that it fits are reserved for other kinds than {kind:?}");
            return Err(Error::NoDevice { reason });
        }
        Ok(prefer(fitting, takes))
    }

    /// Where a job's next group may go.
    pub(super) fn candidates(&self, entry: &Entry) -> Vec<usize> {
        let devices = self.devices_for(&entry.job.fit, &entry.job.options.kind).unwrap_or_default();
        prefer(devices, |device| !entry.failed_on.contains(device))
    }

    /// Plans the queue of `class` onto the devices, each partition where it would end soonest, and
    /// starts the part of the plan for which workers and witnesses are there.
    pub(super) fn place_groups(&mut self, class: Class) -> bool {
        let mut ranks = self.ranks(class);
        ranks.retain(|rank| self.jobs[rank].unplaced() > 0);
        let Some(last) = ranks.iter().rposition(|rank| !self.jobs[rank].ready.is_empty()) else {
            return false;
        };
        let mut backlog: Vec<f64> =
            (0..self.devices.len()).map(|d| self.backlog(d, class)).collect();
        let mut placed = false;
        // For each device, the free workers that are kept for better ranks still in synthesis.
        let mut kept = vec![0; self.devices.len()];
        for (position, &rank) in ranks[..=last].iter().enumerate() {
            let entry = &self.jobs[&rank];
            let mut devices = self.candidates(entry);
            devices.retain(|&device| self.devices[device].health == Health::Ready);
            // A device that is reserved for this kind wins a tie.
            devices.sort_by_key(|device| !self.config.reserved_devices.contains_key(device));
            let key = entry.job.fit.id();
            let paces: Vec<_> = devices.iter().map(|&d| (d, self.pace(key, d))).collect();
            // Splitting a job only adds passes over the key if the queue keeps the other devices
            // busy for as long as the slowest would take over the whole of it.
            let slowest = paces.iter().map(|&(_, pace)| pace).fold(0.0, f64::max);
            let jobs_meanwhile: f64 = paces.iter().map(|&(_, pace)| slowest / pace).sum();
            let timed = devices
                .iter()
                .all(|&d| self.presences(key).get(d).is_some_and(|p| p.pace.is_some()));
            let whole = timed && (ranks.len() - position) as f64 > jobs_meanwhile;
            let step = if whole { entry.max_group } else { 1 };
            let shares = share_out(entry.unplaced(), step, &paces, &mut backlog);
            for (device, share) in devices.into_iter().zip(shares) {
                let overtakes = self.devices[device].is_idle();
                let skipped = if overtakes { 0 } else { kept[device] };
                let worker = self.devices[device].free_workers(Some(class)).nth(skipped);
                let Some(worker) = worker.filter(|_| share > 0) else { continue };
                if self.place_group(rank, Slot { device, worker }, share) {
                    placed = true;
                } else if self.jobs[&rank].synthesizing > 0 {
                    kept[device] += 1;
                }
            }
        }
        placed
    }

    fn place_group(&mut self, rank: Rank, slot: Slot, share: usize) -> bool {
        let device = slot.device;
        let Some(entry) = self.jobs.get_mut(&rank).filter(|entry| !entry.ready.is_empty()) else {
            return false;
        };
        let presence = &mut self.ledger.key(entry.job.fit.id()).on[device];
        let wanted = share.min(entry.max_group);
        let head_start =
            self.config.head_start && presence.resident && self.devices[device].is_idle();
        if entry.ready.len() < wanted && entry.synthesizing > 0 && !head_start {
            return false;
        }
        let parts: Vec<_> = entry.ready.drain(..wanted.min(entry.ready.len())).collect();
        parts.iter().for_each(|part| entry.status[part.index].state = PartitionState::Proving);
        let asked = *presence.asked.get_or_insert(Keep::Cached);
        let job = entry.job.admitted.clone();
        let call = Call::Prove {
            job: job.clone(),
            witnesses: parts.iter().map(|part| part.witness.clone()).collect(),
            load: presence.loaded.is_none().then_some(asked),
            reserved: presence.loaded == Some(Keep::Reserved),
        };
        self.tasks.push(Task::Device(slot, call));
        self.assign(slot, Duty::Prove(job, parts));
        true
    }

    /// The seconds of work that a group of `class` would find ahead of it.
    fn backlog(&self, device: usize, class: Class) -> f64 {
        let seconds = |duty: &Duty| match duty {
            Duty::Prove(job, parts) if job.rank.class <= class => {
                parts.len() as f64 * self.pace(job.key.id(), device)
            }
            _ => YIELDING_WORK,
        };
        self.devices[device].duties().map(seconds).sum()
    }

    fn presences(&self, key: KeyId) -> &[Presence] {
        self.ledger.keys.get(&key).map_or(&[], |key| &key.on)
    }

    /// A device that has not been timed is taken to be as fast as the best, so that it gets tried.
    fn pace(&self, key: KeyId, device: usize) -> f64 {
        let on = self.presences(key);
        let best = || on.iter().filter_map(|presence| presence.pace).min_by(f64::total_cmp);
        on.get(device).and_then(|presence| presence.pace).or_else(best).unwrap_or(1.0)
    }
}

/// The devices that are `preferred`, or all of them if none is.
fn prefer(devices: Vec<usize>, preferred: impl Fn(&usize) -> bool) -> Vec<usize> {
    if devices.iter().any(&preferred) {
        devices.into_iter().filter(preferred).collect()
    } else {
        devices
    }
}

/// Deals `partitions`, `step` at a time, each to the device that would end it first. `paces` has
/// each device's index and seconds a partition.
fn share_out(
    mut partitions: usize,
    step: usize,
    paces: &[(usize, f64)],
    backlog: &mut [f64],
) -> Vec<usize> {
    let mut shares = vec![0; paces.len()];
    while partitions > 0 {
        let count = step.min(partitions);
        let ends = paces.iter().map(|&(device, pace)| backlog[device] + pace * count as f64);
        let Some((best, end)) = ends.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) else { break };
        backlog[paces[best].0] = end;
        shares[best] += count;
        partitions -= count;
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::share_out;

    #[test]
    fn shares_follow_pace_and_backlog() {
        assert_eq!(share_out(10, 1, &[(0, 1.0), (1, 1.0)], &mut [0.0; 2]), [5, 5]);
        assert_eq!(share_out(10, 1, &[(0, 1.0), (1, 4.0)], &mut [0.0; 2]), [8, 2]);
        assert_eq!(share_out(10, 1, &[(0, 1.0), (1, 1.0)], &mut [6.0, 0.0]), [2, 8]);
        assert_eq!(share_out(10, 1, &[(0, 1.0), (1, 50.0)], &mut [0.0; 2]), [10, 0]);
        assert_eq!(share_out(10, 16, &[(0, 1.0), (1, 1.0)], &mut [1.0, 0.0]), [0, 10]);
        assert!(share_out(10, 1, &[], &mut []).is_empty());
    }
}
