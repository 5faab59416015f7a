//! Why a job got no proof.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The most partitions that one job may have.
pub const MAX_PARTITIONS: usize = 1 << 16;

/// Why a [`Job`](crate::Job) could not give a witness or its public inputs.
pub type InputError = Box<dyn std::error::Error + Send + Sync>;

/// A refusal or a failure. Each message includes its cause.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job could not give a witness or public inputs, or they do not satisfy the circuit.
    #[error("bad input in partition {partition}: {cause}")]
    Input {
        /// The partition's index.
        partition: usize,
        /// The job's own error, or what the engine found.
        cause: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// A job must have from 1 to [`MAX_PARTITIONS`] partitions.
    #[error("a job has from 1 to {MAX_PARTITIONS} partitions; this one has {found}")]
    Partitions {
        /// The count given.
        found: usize,
    },
    /// The key is damaged, unreadable, or too large for every device.
    #[error("{0}")]
    Key(Arc<cuzk_gpu::Error>),
    /// The witness is right, yet no attempt gave a proof that verifies.
    #[error(
        "partition {partition} satisfies the circuit, but {attempts} attempts gave no valid \
         proof: the key is probably damaged, or made for another circuit"
    )]
    Unverifiable {
        /// The partition's index.
        partition: usize,
        /// How often it was tried.
        attempts: u32,
    },
    /// Every attempt ended in a device's failure.
    #[error("gave up after {attempts} attempts; the last, on {device}: {cause}")]
    Device {
        /// The last device's name.
        device: String,
        /// How often the work was tried.
        attempts: u32,
        /// The last failure.
        cause: String,
    },
    /// No device can take the job.
    #[error("no device can take the job: {reason}")]
    NoDevice {
        /// Why not.
        reason: String,
    },
    /// The work can never fit in host memory.
    #[error("the work needs {needed} bytes of RAM at once, and the budget leaves it {budget}")]
    TooLarge {
        /// The least that would do.
        needed: u64,
        /// The most that it could ever be given.
        budget: u64,
    },
    /// A key cannot be evicted while jobs need it.
    #[error("the key is in use by {jobs} jobs")]
    KeyInUse {
        /// How many.
        jobs: usize,
    },
    /// Code on the host panicked.
    #[error("panic in {stage}: {message}")]
    Panic {
        /// What was being done.
        stage: &'static str,
        /// The panic's message.
        message: String,
    },
    /// The engine cannot start with these settings or on this machine.
    #[error("cannot start the engine: {reason}")]
    Start {
        /// Why not.
        reason: String,
    },
    /// The engine is draining, and takes no new work.
    #[error("the engine is shutting down")]
    Draining,
    /// The job was cancelled, or the engine dropped.
    #[error("cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) fn input(partition: usize, cause: impl Into<InputError>) -> Self {
        Self::Input { partition, cause: cause.into().into() }
    }
}

/// Runs `work`, and turns a panic into an error.
pub(crate) fn contain<T>(stage: &'static str, work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        Error::Panic { stage, message: text.unwrap_or("no message").to_owned() }
    })
}
