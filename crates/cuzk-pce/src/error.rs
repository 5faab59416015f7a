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
}
