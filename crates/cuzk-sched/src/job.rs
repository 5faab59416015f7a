//! What callers give the engine, and what they get back.

use std::sync::Arc;
use std::time::Duration;

use blstrs::Scalar;
use cuzk_gpu::ProvingKey;
use cuzk_gpu::groth16::Proof;
use cuzk_pce::Witness;
use serde::Serialize;

use crate::error::InputError;

/// One or more proofs under one key. Each is a *partition*.
///
/// The engine calls these methods from several threads at once, inside a rayon pool that they may
/// use. A panic in one fails this job alone.
pub trait Job: Send + Sync + 'static {
    /// The key of every partition. Jobs share a loaded key if they return clones of one `Arc`.
    fn key(&self) -> Arc<ProvingKey>;

    /// The number of proofs to make.
    fn partitions(&self) -> usize;

    /// Makes a partition's witness.
    fn witness(&self, partition: usize) -> Result<Witness, InputError>;

    /// The statement that a partition must prove, without the constant one. Derive it from the
    /// request and not from the witness: the proof is verified against it.
    fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>, InputError>;

    /// The most memory that making and holding one witness takes. The default is that of a witness
    /// with no bits in it.
    fn witness_bytes(&self) -> u64 {
        let key = self.key();
        (key.circuit().aux_len() + key.circuit().input_len()) as u64 * 33
    }

    /// Whether the key's files have changed since it was opened. The engine asks when a retry has
    /// verified after an invalid proof, and blames no device if they have.
    fn key_changed(&self) -> bool {
        false
    }
}

/// How soon a job is needed. Each class has its own threads, and overtakes those after it at every
/// queue, for memory and on a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Small work that is needed within seconds. It has a share of memory to itself and, on a
    /// [reserved](cuzk_gpu::backend::Keep::Reserved) key, waits for one slice of kernels at most.
    Urgent,
    /// Work that is needed within minutes. It waits for one stage of other work at most.
    Deadline,
    /// Work whose throughput matters.
    #[default]
    Bulk,
}

impl Class {
    /// All three, the most urgent first.
    pub const ALL: [Self; 3] = [Self::Urgent, Self::Deadline, Self::Bulk];
}

/// How to schedule a job, and what to call it.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Its name in snapshots and logs. It need not be unique.
    pub label: String,
    /// What [`Config::reserved_devices`](crate::Config::reserved_devices) and the counters go by.
    /// Keep to a few fixed names.
    pub kind: String,
    /// Its class.
    pub class: Class,
    /// Within a class, higher goes first. Equal jobs go in order of arrival.
    pub priority: i32,
}

/// A finished job.
#[derive(Clone, Debug)]
pub struct Proved {
    /// One verified proof for each partition, in order.
    pub proofs: Vec<Proof>,
    /// Where the time went.
    pub timings: Timings,
}

/// A job's time, divided among stages that add up to `total`.
///
/// While its partitions are in different stages, the time goes to the first of `key_load`,
/// `device`, `finish` and `synthesis` that applies.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Timings {
    /// From submission to the start of the first witness.
    pub queue: Duration,
    /// Loading the key on a device that did not have it.
    pub key_load: Duration,
    /// Making witnesses.
    pub synthesis: Duration,
    /// Waiting for a device after that, or for its memory.
    pub wait: Duration,
    /// Uploading to a device, and computing on it.
    pub device: Duration,
    /// Assembling and verifying proofs.
    pub finish: Duration,
    /// From submission to the answer.
    pub total: Duration,
}
