//! The daemon's state at one moment, in the form that Curio's daemon gives at `/status`.
//!
//! It has all of that daemon's fields, and some of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use cuzk_pce::filecoin::Kind;
use cuzk_sched::{DeviceStatus, Health, JobStatus, PartitionState, Snapshot};
use serde::{Serialize, Serializer};

use crate::daemon::state::{Daemon, Phase};
use crate::prover::{CircuitStatus, KeyState, kind_name};

#[derive(Serialize)]
pub(crate) struct Report {
    pub(super) uptime_secs: u64,
    pub(super) memory: Memory,
    synthesis: Synthesis,
    pub(super) pipelines: Vec<Pipeline>,
    pub(super) gpu_workers: Vec<Worker>,
    pub(super) allocations: Allocations,
    pub(super) counters: Counters,
    buffers: Buffers,
    draining: bool,
    pub(super) queued_bytes: u64,
    pub(super) queues: Vec<Queue>,
    pub(super) devices: Vec<Device>,
    pub(super) damaged_keys: Vec<String>,
    /// Why the health checks fail.
    pub(super) not_ready: Option<String>,
    pub(super) circuits: Vec<Circuit>,
    pub(super) dropped_log_lines: u64,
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
    #[serde(skip)]
    pub kind: Kind,
    pub proof_kind: &'static str,
    /// Requests that are not read yet, and so are no jobs.
    pub awaiting_admission: usize,
    pub pending: usize,
    pub in_progress: usize,
    pub oldest_secs: u64,
}

#[derive(Serialize)]
pub(super) struct Circuit {
    pub circuit_id: String,
    #[serde(serialize_with = "state_name")]
    pub state: KeyState,
    pub fault: Option<String>,
}

fn state_name<S: Serializer>(state: &KeyState, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(state.name())
}

#[derive(Serialize)]
pub(super) struct Device {
    pub ordinal: usize,
    pub name: String,
    backend: &'static str,
    #[serde(serialize_with = "health_text")]
    pub health: Health,
    pub faults: u64,
    pub memory_total_bytes: u64,
    pub memory_used_bytes: u64,
}

fn health_text<S: Serializer>(health: &Health, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&describe(health))
}

pub(super) fn describe(health: &Health) -> String {
    match health {
        Health::Starting => "starting".into(),
        Health::Ready => "ready".into(),
        Health::Recovering => "recovering".into(),
        Health::SetAside(reason) => format!("set aside: {reason}"),
    }
}

impl Report {
    pub fn of(daemon: &Daemon) -> Self {
        let (now, keys) = (daemon.prover.engine().snapshot(), daemon.prover.circuits());
        let queues: Vec<_> = Kind::ALL.iter().map(|&kind| queue(kind, &now, daemon)).collect();
        let mut counters = Counters::default();
        for (kind, queue) in Kind::ALL.into_iter().zip(&queues) {
            let (completed, failed) = daemon.jobs.counters.ended(kind);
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
                // All GPUs share one pool, and each reports the whole of it.
                pinned_bytes: now
                    .devices
                    .iter()
                    .flat_map(|device| &device.info.gpu)
                    .map(|gpu| gpu.pinned_used)
                    .max()
                    .unwrap_or(0),
                pinned_limit_bytes: now.memory.pinned,
            },
            synthesis: Synthesis {
                max_concurrent: now.synthesis_limit,
                active: now.synthesis_active,
            },
            pipelines: now.jobs.iter().map(pipeline).collect(),
            gpu_workers: workers(&now),
            allocations: allocations(&keys, &now),
            counters,
            buffers: Buffers {
                synth_in_flight: count(PartitionState::Synthesizing),
                provers_in_flight: held,
                aux_in_flight: held + count(PartitionState::Finishing),
                shells_in_flight: 0,
                pending_handles: count(PartitionState::Finishing),
            },
            draining: daemon.phase() != Phase::Serving,
            queued_bytes: daemon.admission.admitted_bytes(),
            queues,
            devices: now.devices.iter().map(device).collect(),
            damaged_keys: (keys.iter().filter(|key| key.state == KeyState::Damaged))
                .map(|key| key.circuit.to_string())
                .collect(),
            not_ready: daemon.health().err(),
            circuits: circuits(&keys),
            dropped_log_lines: daemon.log.dropped_lines(),
        }
    }
}

/// Jobs that are being decoded, or that wait for their key, are pending too.
fn queue(kind: Kind, now: &Snapshot, daemon: &Daemon) -> Queue {
    let proof_kind = kind_name(kind);
    let started = |job: &&JobStatus| {
        job.options.kind == proof_kind && job.count(PartitionState::Pending) < job.partitions.len()
    };
    let in_progress = now.jobs.iter().filter(started).count();
    let (jobs, load) =
        (daemon.jobs.history.count_unfinished(proof_kind), daemon.admission.load(kind));
    Queue {
        kind,
        proof_kind,
        awaiting_admission: load.waiting,
        pending: jobs.saturating_sub(in_progress),
        in_progress,
        oldest_secs: load.oldest.as_secs(),
    }
}

/// All four circuits of each sector size that has any key, so that a missing one shows.
fn circuits(keys: &[CircuitStatus]) -> Vec<Circuit> {
    let in_use =
        |size| keys.iter().any(|key| key.circuit.size == size && key.state != KeyState::Missing);
    let circuit = |key: &CircuitStatus| Circuit {
        circuit_id: key.circuit.to_string(),
        state: key.state,
        fault: key.fault.clone(),
    };
    keys.iter().filter(|key| in_use(key.circuit.size)).map(circuit).collect()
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

fn allocations(keys: &[CircuitStatus], now: &Snapshot) -> Allocations {
    let mut all = Allocations::default();
    for (key, proving) in keys.iter().filter_map(|key| Some((key, key.key.as_ref()?))) {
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
        health: device.health.clone(),
        faults: device.faults,
        memory_total_bytes: gpu.memory_total,
        memory_used_bytes: gpu.memory_used,
    }
}
