//! The daemon's state at one moment, in the form that Curio's daemon gives at `/status`.
//!
//! It has some fields more, and none less.

use std::collections::BTreeMap;
use std::time::Duration;

use cuzk_pce::filecoin::Kind;
use cuzk_sched::{DeviceStatus, Health, JobStatus, PartitionState, Snapshot};
use serde::Serialize;

use super::Daemon;
use crate::prover::kind_name;

#[derive(Serialize)]
pub(super) struct Report {
    pub uptime_secs: u64,
    pub memory: Memory,
    synthesis: Synthesis,
    pub pipelines: Vec<Pipeline>,
    pub gpu_workers: Vec<Worker>,
    pub allocations: Allocations,
    pub counters: Counters,
    buffers: Buffers,
    pub draining: bool,
    pub queued_bytes: u64,
    pub queues: Vec<Queue>,
    pub devices: Vec<Device>,
    pub damaged_keys: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Memory {
    pub total_bytes: u64,
    pub used_bytes: u64,
    available_bytes: u64,
    pub pinned_bytes: u64,
    pub pinned_limit_bytes: u64,
}

#[derive(Serialize)]
pub(super) struct Synthesis {
    max_concurrent: usize,
    active: usize,
}

#[derive(Serialize)]
pub(super) struct Pipeline {
    pub job_id: String,
    pub proof_kind: String,
    pub started_secs_ago: f64,
    total_partitions: usize,
    partitions_done: usize,
    pub partitions: Vec<Partition>,
}

#[derive(Serialize)]
pub(super) struct Partition {
    index: usize,
    pub state: &'static str,
    synth_ms: Option<u128>,
    gpu_ms: Option<u128>,
}

#[derive(Serialize)]
pub(super) struct Worker {
    worker_id: usize,
    pub gpu_ordinal: usize,
    state: &'static str,
    pub current_job: Option<String>,
    pub current_proof_kind: Option<String>,
    current_partition: Option<usize>,
    busy_secs: Option<f64>,
}

#[derive(Default, Serialize)]
pub(super) struct Allocations {
    pub srs: Vec<Allocation>,
    pce: Vec<Allocation>,
}

#[derive(Clone, Serialize)]
pub(super) struct Allocation {
    pub circuit_id: String,
    pub bytes: u64,
    last_used_secs_ago: f64,
    evictable: bool,
    pub device_bytes: u64,
    pub host_bytes: u64,
    pub jobs: usize,
    pub prepared: bool,
}

#[derive(Default, Serialize)]
pub(super) struct Counters {
    pub total_completed: u64,
    pub total_failed: u64,
    completed_by_kind: BTreeMap<&'static str, u64>,
    failed_by_kind: BTreeMap<&'static str, u64>,
    pub queue_depth: usize,
}

/// Partitions by stage, under the names of the buffers that Curio's daemon has there.
#[derive(Serialize)]
pub(super) struct Buffers {
    synth_in_flight: usize,
    provers_in_flight: usize,
    aux_in_flight: usize,
    shells_in_flight: usize,
    pending_handles: usize,
}

#[derive(Serialize)]
pub(super) struct Queue {
    pub proof_kind: &'static str,
    pub pending: usize,
    pub in_progress: usize,
}

#[derive(Serialize)]
pub(super) struct Device {
    pub ordinal: usize,
    pub name: String,
    backend: &'static str,
    pub health: String,
    pub faults: u64,
    pub memory_total_bytes: u64,
    pub memory_used_bytes: u64,
}

impl Report {
    pub fn of(daemon: &Daemon) -> Self {
        let now = daemon.prover.engine().snapshot();
        let unfinished = daemon.jobs.unfinished();
        let queues: Vec<_> = Kind::ALL.iter().map(|&kind| queue(kind, &now, &unfinished)).collect();
        let mut counters = Counters::default();
        for (kind, queue) in Kind::ALL.into_iter().zip(&queues) {
            let (completed, failed) = daemon.metrics.ended(kind);
            counters.total_completed += completed;
            counters.total_failed += failed;
            counters.completed_by_kind.insert(queue.proof_kind, completed);
            counters.failed_by_kind.insert(queue.proof_kind, failed);
            counters.queue_depth += queue.pending;
        }
        let count = |state| now.jobs.iter().map(|job| job.count(state)).sum::<usize>();
        let held = count(PartitionState::Ready) + count(PartitionState::Proving);
        Self {
            uptime_secs: now.uptime.as_secs(),
            memory: Memory {
                total_bytes: now.memory.total,
                used_bytes: now.memory.used,
                available_bytes: now.memory.total.saturating_sub(now.memory.used),
                pinned_bytes: now
                    .devices
                    .iter()
                    .flat_map(|device| &device.info.gpu)
                    .map(|gpu| gpu.pinned_used)
                    .sum(),
                pinned_limit_bytes: now.memory.pinned,
            },
            synthesis: Synthesis {
                max_concurrent: now.synthesis_limit,
                active: now.synthesis_active,
            },
            pipelines: now.jobs.iter().map(pipeline).collect(),
            gpu_workers: workers(&now),
            allocations: allocations(daemon, &now),
            counters,
            buffers: Buffers {
                synth_in_flight: count(PartitionState::Synthesizing),
                provers_in_flight: held,
                aux_in_flight: held + count(PartitionState::Finishing),
                shells_in_flight: 0,
                pending_handles: count(PartitionState::Finishing),
            },
            draining: daemon.draining.is_cancelled(),
            queued_bytes: daemon.space.used(),
            queues,
            devices: now.devices.iter().map(device).collect(),
            damaged_keys: (daemon.prover.circuits().iter())
                .filter(|it| it.state == crate::prover::KeyState::Damaged)
                .map(|it| it.circuit.to_string())
                .collect(),
        }
    }
}

/// Jobs that are being decoded, or that wait for their key, are pending too.
fn queue(kind: Kind, now: &Snapshot, unfinished: &[Kind]) -> Queue {
    let proof_kind = kind_name(kind);
    let started = |job: &&JobStatus| {
        job.options.kind == proof_kind && job.count(PartitionState::Pending) < job.partitions.len()
    };
    let in_progress = now.jobs.iter().filter(started).count();
    let all = unfinished.iter().filter(|&&other| other == kind).count();
    Queue { proof_kind, pending: all.saturating_sub(in_progress), in_progress }
}

fn pipeline(job: &JobStatus) -> Pipeline {
    let millis = |time: Option<Duration>| time.map(|time| time.as_millis());
    let partitions = job.partitions.iter().enumerate().map(|(index, partition)| Partition {
        index,
        state: match partition.state {
            PartitionState::Pending => "pending",
            PartitionState::Synthesizing => "synthesizing",
            PartitionState::Ready => "synth_done",
            PartitionState::Proving | PartitionState::Finishing => "gpu",
            PartitionState::Done => "done",
        },
        synth_ms: millis(partition.synthesis),
        gpu_ms: millis(partition.device),
    });
    Pipeline {
        job_id: job.options.label.clone(),
        proof_kind: job.options.kind.clone(),
        started_secs_ago: job.age.as_secs_f64(),
        total_partitions: job.partitions.len(),
        partitions_done: job.count(PartitionState::Done),
        partitions: partitions.collect(),
    }
}

fn workers(now: &Snapshot) -> Vec<Worker> {
    (now.devices.iter())
        .flat_map(|device| {
            device
                .workers
                .iter()
                .map(|worker| (device.info.gpu.as_ref().map_or(0, |gpu| gpu.ordinal), worker))
        })
        .enumerate()
        .map(|(worker_id, (gpu_ordinal, worker))| {
            let job = now.jobs.iter().find(|job| Some(job.id) == worker.job);
            Worker {
                worker_id,
                gpu_ordinal,
                state: if worker.busy.is_some() { "proving" } else { "idle" },
                current_job: job.map(|job| job.options.label.clone()),
                current_proof_kind: job.map(|job| job.options.kind.clone()),
                current_partition: worker.partitions.first().copied(),
                busy_secs: worker.busy.map(|busy| busy.as_secs_f64()),
            }
        })
        .collect()
}

fn allocations(daemon: &Daemon, now: &Snapshot) -> Allocations {
    let mut all = Allocations::default();
    for key in daemon.prover.circuits() {
        let Some(proving) = &key.key else { continue };
        let held = now.keys.iter().find(|held| std::sync::Arc::ptr_eq(&held.key, proving));
        let places = || held.into_iter().flat_map(|held| &held.residency);
        let entry = Allocation {
            circuit_id: key.circuit.to_string(),
            bytes: proving.bytes(),
            last_used_secs_ago: held.map_or(0.0, |held| held.idle.as_secs_f64()),
            evictable: held.is_none_or(|held| !held.reserved && !held.in_use),
            device_bytes: places().map(|place| place.device).sum(),
            host_bytes: places().map(|place| place.host).sum(),
            jobs: key.jobs,
            prepared: proving.is_prepared(),
        };
        let bytes = proving.circuit().bytes() as u64;
        all.pce.push(Allocation { bytes, device_bytes: 0, host_bytes: bytes, ..entry.clone() });
        all.srs.push(entry);
    }
    all
}

fn device(device: &DeviceStatus) -> Device {
    let gpu = device.info.gpu.clone().unwrap_or_default();
    Device {
        ordinal: gpu.ordinal,
        name: device.info.name.clone(),
        backend: device.info.kind.name(),
        health: match &device.health {
            Health::Starting => "starting".into(),
            Health::Ready => "ready".into(),
            Health::Recovering => "recovering".into(),
            Health::SetAside(reason) => format!("set aside: {reason}"),
        },
        faults: device.faults,
        memory_total_bytes: gpu.memory_total,
        memory_used_bytes: gpu.memory_used,
    }
}
