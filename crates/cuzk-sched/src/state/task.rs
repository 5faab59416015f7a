//! What the state asks the engine's threads to do, and what they report back.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use blstrs::Scalar;
use cuzk_gpu::ProvingKey;
use cuzk_gpu::backend::{Keep, Residency};
use cuzk_gpu::groth16::{Pending, Proof};
use cuzk_pce::Witness;

use super::job::{Admitted, Partition};
use super::ledger::{Demand, KeyNeeds, Lease};
use crate::error::{Error, Result, contain};
use crate::job::Class;

/// Something to do outside the lock.
pub(crate) enum Task {
    Synthesize {
        job: Arc<Admitted>,
        index: usize,
        lease: Lease,
    },
    Device(WorkerId, Call),
    Finish(Computed, Unfinished),
    Free(Class, Vec<Partition>),
    /// Gives a job its answer.
    Deliver(Box<dyn FnOnce() + Send>),
    /// Logs, or runs other code of the caller's.
    Later(Box<dyn FnOnce() + Send>),
}

/// One worker of one device.
#[derive(Clone, Copy)]
pub(crate) struct WorkerId {
    pub device: usize,
    pub worker: usize,
}

/// What a worker asks of its back end.
pub(crate) enum Call {
    Prove { job: Arc<Admitted>, witnesses: Vec<Arc<Witness>> },
    Load { key: Arc<ProvingKey>, keep: Keep, class: Class },
    Evict(Arc<ProvingKey>),
    Shrink,
    Recover { reset: bool },
}

/// A witness that has been made.
pub(crate) struct Synthesized {
    pub witness: Witness,
    pub public_inputs: Vec<Scalar>,
    /// Where each back end has the job's key now.
    pub residency: Vec<Residency>,
}

/// What a worker brings back from a device.
pub(crate) struct Attempt {
    /// When the call was not waiting for the interlock.
    pub active: Vec<Range<Instant>>,
    /// The parts of that in which the key was being loaded.
    pub key_load: Vec<Range<Instant>>,
    /// How long it held the interlock.
    pub held: Duration,
    pub result: Result<Unfinished, Failure>,
}

/// A group's proofs as they leave a worker.
pub(crate) enum Unfinished {
    Pending(Pending),
    /// Without the split API, the worker has assembled them.
    Assembled(Vec<Proof>),
}

/// A group that has left its device, on its way to being verified.
pub(crate) struct Computed {
    pub job: Arc<Admitted>,
    pub partitions: Vec<Partition>,
    pub device: usize,
    /// The device's count of resets at the time.
    pub resets: u64,
}

/// A group that has been verified.
pub(crate) struct Verified {
    /// `None` for a proof that was invalid though its witness is right.
    pub proofs: Vec<Option<Proof>>,
    /// Whether the key's files have changed, which would explain earlier invalid proofs.
    pub key_changed: bool,
}

/// Why a call of a back end failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The job was answered, or the interlock closed.
    #[error("cancelled")]
    Cancelled,
    /// The device is sound, but has too little memory free at present.
    #[error("{0}")]
    OutOfMemory(String),
    /// The device is sound, but will never have enough memory.
    #[error("{0}")]
    TooSmall(Error),
    /// The device needs a reset.
    #[error("{0}")]
    Fault(String),
    /// This process cannot use the device again.
    #[error("{0}")]
    Fatal(String),
    /// The key is unreadable or damaged, so no device could have done it.
    #[error("{0}")]
    BadKey(Error),
}

impl Failure {
    /// Calls a back end, and says whose fault a failure is. After a panic its state is unknown.
    pub fn catch<T>(call: impl FnOnce() -> cuzk_gpu::Result<T>) -> Result<T, Self> {
        let result =
            contain("the back end", call).map_err(|panic| Self::Fault(panic.to_string()))?;
        result.map_err(|error| match error {
            cuzk_gpu::Error::Cancelled => Self::Cancelled,
            cuzk_gpu::Error::OutOfMemory { .. } => Self::OutOfMemory(error.to_string()),
            cuzk_gpu::Error::TooLarge { .. } => Self::TooSmall(Error::Key(error.into())),
            _ => Self::of_device(&error).unwrap_or_else(|| Self::BadKey(Error::Key(error.into()))),
        })
    }

    /// The failure, if `error` means that the device itself is unsound.
    pub fn of_device(error: &cuzk_gpu::Error) -> Option<Self> {
        use cuzk_gpu::Error::{Device, Fatal, Unavailable};
        match error {
            Device { .. } | Unavailable { .. } => Some(Self::Fault(error.to_string())),
            Fatal { .. } => Some(Self::Fatal(error.to_string())),
            _ => None,
        }
    }
}

/// A request to load one key on one device.
#[derive(Clone)]
pub(crate) struct Preload {
    pub needs: KeyNeeds,
    pub kind: String,
    pub keep: Keep,
    pub device: usize,
    pub not_before: Instant,
    /// `None` if the engine itself asks, to restore a reservation.
    pub reply: Option<Sender<Result<()>>>,
}

impl Preload {
    pub(super) fn demand(&self) -> Demand<'_> {
        let class = if self.keep == Keep::Reserved { Class::Urgent } else { Class::Bulk };
        Demand { class, bytes: 0, key: Some((&self.needs, &self.kind)) }
    }

    pub(super) fn answer(&mut self, result: Result<()>) {
        // The caller may have left after another device's answer.
        self.reply.take().map(|reply| reply.send(result));
    }
}

/// A caller's request for RAM.
pub(crate) struct ChargeRequest {
    pub bytes: u64,
    pub granted: Box<dyn FnOnce(Result<()>) + Send>,
}

/// One call of [`Engine::background`](crate::Engine::background).
pub(crate) struct BackgroundWork {
    pub bytes: u64,
    /// `None` until the RAM is granted.
    pub lease: Option<Lease>,
    /// Why the work must stop, once it must.
    pub stopped: Option<Error>,
}

/// Something that happens at most once, with the callbacks that wait for it.
#[derive(Default)]
pub(crate) struct Alarm {
    reason: Option<String>,
    listeners: Vec<Box<dyn FnOnce(String) + Send>>,
}

impl Alarm {
    pub fn listen(&mut self, listener: impl FnOnce(String) + Send + 'static) {
        self.listeners.push(Box::new(listener));
    }

    pub(super) fn raise(&mut self, reason: String) {
        self.reason.get_or_insert(reason);
    }

    /// The callbacks that are due.
    pub(super) fn due(&mut self) -> Vec<Task> {
        let Some(reason) = &self.reason else { return Vec::new() };
        let call = |listener: Box<dyn FnOnce(String) + Send>| {
            let reason = reason.clone();
            Task::Later(Box::new(move || listener(reason)))
        };
        self.listeners.drain(..).map(call).collect()
    }
}
