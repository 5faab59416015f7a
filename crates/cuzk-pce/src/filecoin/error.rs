//! What can be wrong with a request, and what else can fail.

use std::fmt::Display;
use std::path::PathBuf;

/// The result of this module's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to decode, prove or verify a Filecoin statement.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request cannot give a valid proof.
    #[error("{place}: {fault}")]
    BadRequest {
        /// The field, or the sector or partition and the challenge.
        place: String,
        /// What is wrong there.
        fault: Fault,
    },
    /// A name is not that of a kind, a sector size or a circuit.
    #[error("unknown {what} {found:?}; expected {expected}")]
    UnknownName {
        /// What was to be named.
        what: &'static str,
        /// The name given.
        found: String,
        /// The names that exist.
        expected: &'static str,
    },
    /// The SnarkPack reference string cannot be read.
    #[error("cannot read the aggregation SRS {}: {cause}", path.display())]
    Srs {
        /// The file.
        path: PathBuf,
        /// Why not.
        cause: std::io::Error,
    },
    /// A call into Filecoin's or bellperson's own code failed.
    #[error("cannot {action}: {cause}")]
    Upstream {
        /// What was being done.
        action: &'static str,
        /// The other crate's message.
        cause: String,
    },
    /// The reference circuit failed.
    #[error(transparent)]
    Circuit(#[from] crate::Error),
}

/// What is wrong with one part of a request.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// Something required is absent or empty.
    #[error("{0} is missing")]
    Missing(&'static str),
    /// The bytes are not in the format that this kind of proof uses.
    #[error("not valid {format}: {cause}")]
    Syntax {
        /// The format expected.
        format: &'static str,
        /// The parser's message.
        cause: String,
    },
    /// A list has the wrong length.
    #[error("expected {expected} {what}, found {found}")]
    Count {
        /// What was counted.
        what: &'static str,
        /// The right count.
        expected: usize,
        /// The count found.
        found: usize,
    },
    /// A number is too large.
    #[error("{what} is {found}; the limit is {limit}")]
    TooLarge {
        /// What the number is.
        what: &'static str,
        /// The number.
        found: u64,
        /// The largest allowed.
        limit: u64,
    },
    /// Thirty-two bytes are not below the field's modulus.
    #[error("{0} is out of range for a field element")]
    OutOfField(&'static str),
    /// A path's length gives no sector size.
    #[error("a Merkle path of {0} levels fits no sector size")]
    UnknownSize(usize),
    /// The registered proof number contradicts the kind, or the size of the vanilla proofs.
    #[error("{found} is not the number of a {circuit} proof")]
    RegisteredProof {
        /// The number given.
        found: u64,
        /// The circuit that the kind and the vanilla proofs call for.
        circuit: super::CircuitId,
    },
    /// A PoRep's replica id does not follow from the request.
    #[error(
        "replica_id does not follow from miner id {miner_id}, sector number {sector_number}, \
         the ticket, comm_d and the registered proof"
    )]
    ReplicaId {
        /// The miner id used.
        miner_id: u64,
        /// The sector number used.
        sector_number: u64,
    },
    /// A path opens another node than the challenged one.
    #[error("the Merkle path opens node {found}, but the challenge is {expected}; check {check}")]
    Challenge {
        /// The node that the request challenges.
        expected: u64,
        /// The node opened.
        found: u64,
        /// The fields from which the challenge is derived.
        check: &'static str,
    },
    /// Hashing along a path does not give the committed root.
    #[error("the Merkle path does not lead to {0}")]
    Path(&'static str),
    /// Two values that must agree do not.
    #[error("{0} does not match {1}")]
    Mismatch(&'static str, &'static str),
    /// A WindowPoSt lists a sector more than once.
    #[error("the sector is listed twice")]
    Duplicate,
}

impl Error {
    /// Wraps another crate's error, with its chain of causes.
    pub(super) fn upstream<E: Display>(action: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::Upstream { action, cause: format!("{cause:#}") }
    }
}

impl Fault {
    pub(super) fn at(self, place: impl Display) -> Error {
        Error::BadRequest { place: place.to_string(), fault: self }
    }

    pub(super) fn in_challenge(self, partition: usize, challenge: usize) -> Error {
        self.at(format_args!("partition {partition}, challenge {challenge}"))
    }

    pub(super) fn syntax<E: Display>(format: &'static str) -> impl Fn(E) -> Self {
        move |cause| {
            // A parser may quote the input, which can be megabytes long.
            Self::Syntax { format, cause: format!("{:.300}", cause.to_string()) }
        }
    }

    pub(super) fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }

    pub(super) fn count(what: &'static str, expected: usize, found: usize) -> Result<(), Self> {
        Self::Count { what, expected, found }.unless(found == expected)
    }

    pub(super) fn limit(what: &'static str, limit: usize, found: u64) -> Result<(), Self> {
        Self::TooLarge { what, found, limit: limit as u64 }.unless(found <= limit as u64)
    }
}
