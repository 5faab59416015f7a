//! What can go wrong with a key or a device.

use std::path::PathBuf;

use crate::query::Query;

/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read a key or to make a proof.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The circuit or its witness is at fault.
    #[error(transparent)]
    Circuit(#[from] cuzk_pce::Error),
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        cause: std::io::Error,
    },
    /// There is no key file.
    #[error("{}: the key is missing", path.display())]
    KeyMissing {
        /// Where it should be.
        path: PathBuf,
    },
    /// A key file ends early.
    #[error("{}: the key is truncated: it has {found} bytes, and the circuit's key has {expected}", path.display())]
    KeyTruncated {
        /// The file.
        path: PathBuf,
        /// The length of a whole key.
        expected: u64,
        /// The file's length.
        found: u64,
    },
    /// A key file's counts are not the circuit's.
    #[error("{}: the key is not for this circuit: it has {found} {what}, and the circuit needs {expected}", path.display())]
    WrongCircuit {
        /// The file.
        path: PathBuf,
        /// What was counted.
        what: &'static str,
        /// The circuit's count.
        expected: usize,
        /// The file's count.
        found: usize,
    },
    /// The verifying key at the head of a key file is not valid.
    #[error("{}: the key is damaged: its verifying key holds an invalid point", path.display())]
    BadVerifyingKey {
        /// The file.
        path: PathBuf,
    },
    /// A prepared key's file cannot be used. The `.params` file may still be sound, and
    /// [`without_prepared`](crate::ProvingKey::without_prepared) proves with that alone.
    #[error("{}: the prepared key cannot be used: {reason}", path.display())]
    BadPrepared {
        /// The file.
        path: PathBuf,
        /// The check that failed.
        reason: String,
    },
    /// A new key would replace a file.
    #[error("{}: the file exists, and keys are never overwritten", path.display())]
    Exists {
        /// The file.
        path: PathBuf,
    },
    /// Another process is writing the same file.
    #[error("{}: another process is writing this file", path.display())]
    Busy {
        /// The file.
        path: PathBuf,
    },
    /// A circuit has no key, because no constraint uses one of its variables.
    #[error("aux variable {variable} is in no constraint")]
    Unconstrained {
        /// The variable's index.
        variable: usize,
    },
    /// A proof fails verification.
    #[error("proof {index} does not verify against its public inputs")]
    Unverified {
        /// The first such proof's place in its list.
        index: usize,
    },
    /// One circuit of a batch could not be proved.
    #[error("circuit {index} of the batch: {cause}")]
    InBatch {
        /// Its place in the batch.
        index: usize,
        /// What proving it alone would have said.
        cause: Box<Error>,
    },
    /// A key file holds bytes that are no point of the curve.
    #[error("{}: the key is damaged: its {query:?} query holds a point that is not on the curve", path.display())]
    BadPoint {
        /// The file.
        path: PathBuf,
        /// The query that holds the point.
        query: Query,
    },
    /// An argument has the wrong size.
    #[error("{what}: expected {expected}, found {found}")]
    Size {
        /// What was counted.
        what: &'static str,
        /// The count that fits.
        expected: usize,
        /// The count given.
        found: usize,
    },
    /// The back end is not built in, or has no usable device.
    #[error("the {backend} back end is unavailable: {reason}")]
    Unavailable {
        /// The back end's name.
        backend: &'static str,
        /// Why, and what would help.
        reason: String,
    },
    /// The work can never fit on this device.
    #[error("the circuit needs {needed} bytes of device memory, and the device offers {budget}")]
    TooLarge {
        /// The least that would do.
        needed: u64,
        /// The device's budget.
        budget: u64,
    },
    /// An allocation failed. The device is still sound.
    #[error("out of memory: {what} needs {}", if *bytes == 0 { "more".into() } else { format!("{bytes} bytes") })]
    OutOfMemory {
        /// What the memory was for.
        what: &'static str,
        /// How much was asked for; 0 if the driver asked for it.
        bytes: u64,
    },
    /// The device failed, and stays failed until [`Backend::reset`](crate::Backend::reset).
    #[error("device fault in {call}: {reason}")]
    Device {
        /// The driver call or kernel that reported it.
        call: &'static str,
        /// What the driver said.
        reason: String,
    },
    /// The device failed in a way that CUDA says only a new process can recover from.
    #[error("fatal device fault in {call}: {reason}")]
    Fatal {
        /// The driver call or kernel that reported it.
        call: &'static str,
        /// What the driver said.
        reason: String,
    },
    /// The [`Gate`](crate::backend::Gate) called the work off.
    #[error("cancelled")]
    Cancelled,
}

/// Fails with [`Error::Size`] unless the two counts agree.
pub(crate) fn expect_size(what: &'static str, expected: usize, found: usize) -> Result<()> {
    if expected == found { Ok(()) } else { Err(Error::Size { what, expected, found }) }
}
