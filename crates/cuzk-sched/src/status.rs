//! A picture of the engine at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cuzk_gpu::ProvingKey;
use cuzk_gpu::backend::{DeviceInfo, Residency};
use serde::Serialize;

use crate::job::{Class, Options};

/// What [`Engine::snapshot`](crate::Engine::snapshot) returns.
#[derive(Clone)]
pub struct Snapshot {
    /// The time since the engine started.
    pub uptime: Duration,
    /// Whether new jobs are refused.
    pub draining: bool,
    /// Host memory.
    pub memory: MemoryStatus,
    /// The witnesses being made now.
    pub synthesis_active: usize,
    /// The most that one class makes at once.
    pub synthesis_limit: usize,
    /// Unanswered jobs, in the order in which they are served.
    pub jobs: Vec<JobStatus>,
    /// The devices, in the order given to the engine.
    pub devices: Vec<DeviceStatus>,
    /// The keys that are loaded or about to be.
    pub keys: Vec<KeyStatus>,
    /// Totals since the start, by [kind](Options::kind).
    pub counters: BTreeMap<String, Counters>,
}

/// Host memory, in bytes. The last three fields are parts of `used`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct MemoryStatus {
    /// The budget.
    pub total: u64,
    /// All that has been granted.
    pub used: u64,
    /// What the back ends may pin.
    pub pinned: u64,
    /// Circuits, and keys in pageable memory.
    pub keys: u64,
    /// Partitions under way, [charges](crate::Charge) and background work.
    pub partitions: u64,
}

/// An unanswered job.
#[derive(Clone, Debug)]
pub struct JobStatus {
    /// The engine's number for it.
    pub id: u64,
    /// As submitted.
    pub options: Options,
    /// The time since it was submitted.
    pub age: Duration,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionStatus>,
}

impl JobStatus {
    /// How many of its partitions are in `state`.
    pub fn count(&self, state: PartitionState) -> usize {
        self.partitions.iter().filter(|partition| partition.state == state).count()
    }
}

/// One partition of an unanswered job.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct PartitionStatus {
    /// Where it is.
    pub state: PartitionState,
    /// How long its witness took, once made.
    pub synthesis: Option<Duration>,
    /// Its share of its group's time on a device, once that has ended.
    pub device: Option<Duration>,
}

/// The steps of a partition, in order. A retry goes back to `Ready`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PartitionState {
    /// Waiting for threads, for RAM, or for the devices to catch up.
    #[default]
    Pending,
    /// Its witness is being made.
    Synthesizing,
    /// Waiting for a worker.
    Ready,
    /// With a device's worker.
    Proving,
    /// Being assembled and verified.
    Finishing,
    /// Verified.
    Done,
}

/// One device.
#[derive(Clone, Debug)]
pub struct DeviceStatus {
    /// What it is, and how full.
    pub info: DeviceInfo,
    /// Whether it takes work.
    pub health: Health,
    /// The jobs that it has failed since the start.
    pub faults: u64,
    /// How often it has been reset.
    pub resets: u64,
    /// The verified proofs that it has made.
    pub proofs: u64,
    /// Its workers, of all classes.
    pub workers: Vec<WorkerStatus>,
}

/// Whether a device takes work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// Its first self-test is running.
    Starting,
    /// It takes work.
    Ready,
    /// It is being reset and tested after a fault.
    Recovering,
    /// It gets no more work, for this reason.
    SetAside(String),
}

/// One of a device's workers.
#[derive(Clone, Debug, Serialize)]
pub struct WorkerStatus {
    /// The class that it serves.
    pub class: Class,
    /// How long it has had its present work; `None` when idle.
    pub busy: Option<Duration>,
    /// Whether it waits for the interlock.
    pub waiting: bool,
    /// The [id](JobStatus::id) of the job that it is proving.
    pub job: Option<u64>,
    /// The partitions of that job that it has.
    pub partitions: Vec<usize>,
}

/// One key.
#[derive(Clone)]
pub struct KeyStatus {
    /// The key itself.
    pub key: Arc<ProvingKey>,
    /// The kind of the work that brought it in.
    pub kind: String,
    /// Whether a caller asked to reserve it, so that only a caller can evict it.
    pub reserved: bool,
    /// Whether work holds it now.
    pub in_use: bool,
    /// The time since it was last used.
    pub idle: Duration,
    /// What it takes from the RAM budget.
    pub ram: u64,
    /// Where its points are, for each device.
    pub residency: Vec<Residency>,
}

/// Totals for one kind of job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counters {
    /// Jobs answered with proofs.
    pub completed: u64,
    /// Jobs answered with an error other than cancellation.
    pub failed: u64,
    /// Jobs cancelled.
    pub cancelled: u64,
    /// Partitions that were tried again.
    pub retries: u64,
}
