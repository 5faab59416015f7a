//! The state, as callers see it.

use std::time::Duration;

use cuzk_gpu::backend::DeviceInfo;

use super::{Duty, Entry, Rank, State, Worker};
use crate::{DeviceStatus, JobStatus, KeyStatus, Snapshot, WorkerStatus};

impl State {
    pub fn progress(&self, rank: Rank) -> Option<JobStatus> {
        self.jobs.get(&rank).map(job_status)
    }

    /// The keys' residency is left empty, since only the back ends know it.
    pub fn snapshot(&self, uptime: Duration, infos: Vec<DeviceInfo>) -> Snapshot {
        let devices = self.devices.iter().zip(infos).map(|(device, info)| DeviceStatus {
            info,
            health: device.health.clone(),
            faults: device.faults,
            resets: device.resets,
            proofs: device.proofs,
            workers: device.workers.iter().filter_map(worker_status).collect(),
        });
        let keys = self.ledger.keys.values().map(|key| KeyStatus {
            key: key.key.clone(),
            kind: key.kind.clone(),
            reserved: key.is_reserved(),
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

fn worker_status(worker: &Worker) -> Option<WorkerStatus> {
    let (job, parts) = match &worker.duty {
        Some((_, Duty::Prove(job, parts))) => (Some(job.rank.id), &parts[..]),
        _ => (None, &[][..]),
    };
    Some(WorkerStatus {
        class: worker.class?,
        busy: worker.duty.as_ref().map(|(since, _)| since.elapsed()),
        job,
        partitions: parts.iter().map(|part| part.index).collect(),
    })
}
