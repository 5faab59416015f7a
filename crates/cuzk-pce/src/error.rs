//! What can go wrong with a circuit or a witness.

use bellperson::SynthesisError;

/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to record a circuit or to make or use a witness.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The circuit's own `synthesize` failed.
    #[error("synthesis failed: {0}")]
    Synthesis(#[from] SynthesisError),
    /// The circuit is past the size that compiled circuits can index.
    #[error("the circuit has {found} {what}; the limit is {limit}")]
    TooLarge {
        /// What was counted.
        what: &'static str,
        /// The count.
        found: usize,
        /// The largest count allowed.
        limit: usize,
    },
    /// A constraint names a variable that this circuit had not allocated.
    #[error("constraint {row} uses a variable that the circuit has not allocated")]
    UnknownVariable {
        /// The constraint's index.
        row: usize,
    },
    /// A circuit was to be lengthened, but does not end in two equal sections.
    #[error("the circuit does not end in two equal top-level namespaces, so it cannot be repeated")]
    NotRepeating,
    /// A witness belongs to another circuit.
    #[error("the witness has {found} {what}, and the circuit has {expected}")]
    Shape {
        /// What was counted.
        what: &'static str,
        /// The circuit's count.
        expected: usize,
        /// The witness's count.
        found: usize,
    },
    /// A witness breaks a constraint.
    #[error("the circuit is not satisfied: constraint {row} is the first that fails")]
    Unsatisfied {
        /// The constraint's index.
        row: usize,
    },
    /// A compiled circuit's file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: std::path::PathBuf,
        /// What the operating system said.
        cause: std::io::Error,
    },
    /// A compiled circuit's file is in another version of the format.
    #[error("the compiled circuit is in format {found}, and this program reads format {expected}")]
    Version {
        /// The version that this program reads.
        expected: u32,
        /// The file's version.
        found: u32,
    },
    /// A compiled circuit's file fails a check.
    #[error("the compiled circuit is damaged: {reason}")]
    Damaged {
        /// The check that failed.
        reason: &'static str,
    },
}
