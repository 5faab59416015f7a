//! The state, as callers see it.

use std::time::Duration;

use cuzk_gpu::backend::DeviceInfo;

use super::State;
use super::device::{Device, Duty};
use super::job::Entry;
use crate::error::{Error, Result};
use crate::rank::Rank;
use crate::status::{DeviceStatus, Health, JobStatus, KeyStatus, Snapshot, WorkerStatus};

impl State {
    pub fn progress(&self, rank: Rank) -> Option<JobStatus> {
        self.jobs.get(&rank).map(job_status)
    }

    pub fn check_devices(&self) -> Result<()> {
        // A reset is brief, and jobs wait for it.
        let has_passed = |device: &Device| device.is_alive() && device.health != Health::Starting;
        match self.why_no_device() {
            None if self.devices.iter().any(has_passed) => Ok(()),
            None => Err(Error::NoDevice { reason: "none has passed its self-test yet".into() }),
            Some(reason) => Err(Error::NoDevice { reason }),
        }
    }

    /// The keys' residency is left empty, since only the back ends know it.
    pub fn snapshot(&self, uptime: Duration, infos: Vec<DeviceInfo>) -> Snapshot {
        let devices = self.devices.iter().zip(infos).map(|(device, info)| DeviceStatus {
            info,
            health: device.health.clone(),
            faults: device.faults,
            resets: device.resets,
            proofs: device.proofs,
            workers: (0..device.workers.len()).filter_map(|at| worker_status(device, at)).collect(),
        });
        let keys = self.ledger.keys.values().map(|key| KeyStatus {
            key: key.needs.key.clone(),
            kind: key.kind.clone(),
            reserved: key.is_permanent(),
            in_use: key.leases > 0,
            idle: if key.leases > 0 { Duration::ZERO } else { key.last_used.elapsed() },
            ram: key.bytes,
            residency: Vec::new(),
        });
        Snapshot {
            uptime,
            draining: self.draining,
            memory: self.ledger.status(),
            synthesis_active: self.synthesizing.iter().sum(),
            synthesis_limit: self.config.partition_workers,
            jobs: self.jobs.values().map(job_status).collect(),
            devices: devices.collect(),
            keys: keys.collect(),
            counters: self.counters.clone(),
        }
    }
}

fn job_status(entry: &Entry) -> JobStatus {
    JobStatus {
        id: entry.job.admitted.rank.id,
        options: entry.job.options.clone(),
        age: entry.job.submitted.elapsed(),
        partitions: entry.status.clone(),
    }
}

/// `None` for the maintenance worker.
fn worker_status(device: &Device, index: usize) -> Option<WorkerStatus> {
    let worker = &device.workers[index];
    let (job, group) = match &worker.duty {
        Some((_, Duty::Prove(job, group))) => (Some(job.rank.id), &group[..]),
        _ => (None, &[][..]),
    };
    Some(WorkerStatus {
        class: worker.class?,
        busy: worker.duty.as_ref().map(|(since, _)| since.elapsed()),
        waiting: device.interlock.is_awaited_by(index),
        job,
        partitions: group.iter().map(|partition| partition.index).collect(),
    })
}
