//! What can go wrong with a key or a device.

use std::path::PathBuf;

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
    /// A key file holds bytes that are no point of the curve.
    #[error("{}: the key is damaged: its {query:?} query holds a point that is not on the curve", path.display())]
    BadPoint {
        /// The file.
        path: PathBuf,
        /// The query that holds the point.
        query: crate::key::Query,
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
    #[error("out of memory: could not allocate {bytes} bytes for {what}")]
    OutOfMemory {
        /// What the memory was for.
        what: &'static str,
        /// How much was asked for.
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
    /// The [`Gate`](crate::backend::Gate) called the work off.
    #[error("cancelled")]
    Cancelled,
}
