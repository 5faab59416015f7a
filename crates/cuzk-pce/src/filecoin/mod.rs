//! Filecoin's four proof kinds: from a request's bytes to public inputs and witnesses.
//!
//! A [`Request`] holds vanilla proofs as Lotus and Curio write them. [`Statement::decode`] checks
//! it, and the statement then gives each partition's public inputs and [`Witness`](crate::Witness)
//! for the circuit that [`CircuitId::compile`] records.
//!
//! ```
//! use cuzk_pce::filecoin::{Data, Statement, sample};
//!
//! let request = sample("winning-32g".parse()?, 1, Data::Real);
//! let statement = Statement::decode(&request)?;
//! let witness = statement.witness(0)?;
//! assert_eq!(witness.aux_len(), statement.circuit_id().compile()?.aux_len());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The trusted setup froze the circuits, so the witness generators here write their values
//! directly, without a constraint system. [`ReferenceCircuit`] is the oracle for them.

mod aggregate;
mod compile;
mod error;
mod gadgets;
mod id;
mod manifest;
mod merkle;
mod porep;
mod post;
mod reference;
mod registry;
mod request;
mod sample;
mod seal;
mod snap;
mod statement;
#[cfg(test)]
mod tests;
mod wire;

pub use aggregate::Srs;
pub use error::{Error, Fault, Result};
pub use id::{CircuitId, Kind, SectorSize};
pub use manifest::ParamFile;
pub use reference::ReferenceCircuit;
pub use request::Request;
pub use sample::{Data, sample};
pub use seal::{Sealed, seal};
pub use statement::Statement;
