//! Which device gets which partitions.

use super::State;
use super::device::Duty;
use super::job::Entry;
use super::ledger::{Key, KeyId, KeyNeeds};
use super::task::{Call, Task, WorkerId};
use crate::error::{Error, Result};
use crate::job::Class;
use crate::rank::Rank;
use crate::status::{Health, PartitionState};

/// The seconds that work which can be preempted adds to a backlog: just enough to break a tie.
const TIE_BREAKER: f64 = 1e-6;

impl State {
    /// The live devices that may take this work. Reservations lapse for a kind whose own devices
    /// have all been set aside.
    pub(super) fn devices_for(&self, needs: &KeyNeeds, kind: &str) -> Result<Vec<usize>> {
        if let Some(reason) = self.why_no_device() {
            return Err(Error::NoDevice { reason });
        }
        let alive = || (0..self.devices.len()).filter(|&device| self.devices[device].is_alive());
        let fitting: Vec<_> = alive().filter(|&device| needs.devices[device].is_ok()).collect();
        if fitting.is_empty() {
            alive().try_for_each(|device| needs.devices[device].clone().map(drop))?;
        }
        let takes = |device: &usize| {
            let kinds = self.config.reserved_devices.get(device);
            needs.devices[*device].is_ok()
                && kinds.is_none_or(|kinds| kinds.iter().any(|k| k == kind))
        };
        if !(0..self.devices.len()).any(|device| takes(&device)) {
            let reason = format!("those that it fits are reserved for other kinds than {kind:?}");
            return Err(Error::NoDevice { reason });
        }
        Ok(prefer(fitting, takes))
    }

    /// Where a job's next group may go. A retry avoids the devices that have failed it, if another
    /// is ready.
    pub(super) fn candidates(&self, entry: &Entry) -> Vec<usize> {
        let job = &entry.job;
        let devices = self.devices_for(&job.needs, &job.options.kind).unwrap_or_default();
        let devices = prefer(devices, |&device| self.devices[device].health == Health::Ready);
        prefer(devices, |device| !entry.failed_on.contains(device))
    }

    /// Those candidates that can start on the job now, the first winning a tie.
    fn available(&self, entry: &Entry) -> Vec<usize> {
        let class = entry.job.options.class;
        let mut devices = self.candidates(entry);
        devices.retain(|device| {
            let shortage = entry.out_of_memory.get(device);
            self.devices[*device].takes(class)
                && shortage.is_none_or(|last| last.at.elapsed() >= last.backoff)
        });
        if class == Class::Urgent {
            devices = prefer(devices, |&device| entry.residency[device].reserved);
        }
        devices.sort_by_key(|device| !self.config.reserved_devices.contains_key(device));
        devices
    }

    /// List scheduling by earliest finish time: plans the whole queue of `class` onto the devices,
    /// and starts the part of the plan for which workers and witnesses are there.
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
            let (devices, key) = (self.available(entry), entry.job.needs.id());
            let paces: Vec<_> = devices.iter().map(|&d| (d, self.pace(key, d))).collect();
            // A job that is split passes over the key once on each device. So it is dealt whole
            // if the jobs behind it keep the other devices busy until the slowest would end it.
            let slowest = paces.iter().map(|&(_, pace)| pace).fold(0.0, f64::max);
            let jobs_meanwhile: f64 = paces.iter().map(|&(_, pace)| slowest / pace).sum();
            let all_timed = (self.ledger.keys.get(&key))
                .is_some_and(|key| devices.iter().all(|device| key.pace.contains_key(device)));
            let whole = all_timed && (ranks.len() - position) as f64 > jobs_meanwhile;
            let step = if whole { entry.max_group } else { 1 };
            let shares = share_out(entry.unplaced(), step, &paces, &mut backlog);
            for (device, share) in devices.into_iter().zip(shares) {
                let skipped = if self.devices[device].is_idle() { 0 } else { kept[device] };
                let worker = self.devices[device].free_workers(Some(class)).nth(skipped);
                let Some(worker) = worker.filter(|_| share > 0) else { continue };
                if self.place_group(rank, WorkerId { device, worker }, share) {
                    placed = true;
                } else if self.jobs[&rank].synthesizing > 0 {
                    kept[device] += 1;
                }
            }
        }
        placed
    }

    /// Gives a worker up to `share` of a job's partitions, unless it should wait for more.
    fn place_group(&mut self, rank: Rank, id: WorkerId, share: usize) -> bool {
        let Some(entry) = self.jobs.get_mut(&rank).filter(|entry| !entry.ready.is_empty()) else {
            return false;
        };
        let (job, wanted) = (entry.job.admitted.clone(), share.min(entry.max_group));
        let head_start = self.config.head_start
            && entry.residency[id.device].device >= job.key.bytes()
            && self.devices[id.device].is_idle();
        if entry.ready.len() < wanted && entry.synthesizing > 0 && !head_start {
            return false;
        }
        let group: Vec<_> = entry.ready.drain(..wanted.min(entry.ready.len())).collect();
        group.iter().for_each(|member| entry.status[member.index].state = PartitionState::Proving);
        self.ledger.leased_key(job.key.id()).sent_to.insert(id.device);
        let witnesses = group.iter().map(|member| member.witness.clone()).collect();
        self.tasks.push(Task::Device(id, Call::Prove { job: job.clone(), witnesses }));
        self.assign(id, Duty::Prove(job, group));
        true
    }

    /// The seconds of work that a group of `class` would find ahead of it.
    fn backlog(&self, device: usize, class: Class) -> f64 {
        let seconds = |duty: &Duty| match duty {
            Duty::Prove(job, group) if job.rank.class <= class => {
                group.len() as f64 * self.pace(job.key.id(), device)
            }
            _ => TIE_BREAKER,
        };
        let device = &self.devices[device];
        // Urgent work takes any free worker over one that is busy, and may be stuck.
        let is_taken = class == Class::Urgent && device.free_workers(Some(class)).next().is_none();
        if is_taken { f64::INFINITY } else { device.duties().map(seconds).sum() }
    }

    /// A device that has not been timed is taken to be as fast as the best, so that it gets tried.
    fn pace(&self, key: KeyId, device: usize) -> f64 {
        let timed = |key: &Key| {
            key.pace.get(&device).copied().or(key.pace.values().copied().min_by(f64::total_cmp))
        };
        self.ledger.keys.get(&key).and_then(timed).unwrap_or(1.0)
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
