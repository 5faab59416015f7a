//! Groth16 proving on BLS12-381, on NVIDIA GPUs and on the CPU.
//!
//! A [`ProvingKey`] joins a compiled circuit to bellperson's parameters, a [`Backend`] does the
//! heavy arithmetic, and [`groth16`] makes the proofs that bellperson would.
//!
//! ```
//! use std::sync::Arc;
//!
//! use bellperson::groth16::generate_random_parameters;
//! use cuzk_gpu::{ProvingKey, cpu::Cpu, groth16};
//! use cuzk_pce::{CompiledCircuit, Scalar};
//!
//! # use bellperson::{Circuit, ConstraintSystem, SynthesisError};
//! /// Knowledge of a square root of the public input.
//! struct Root(Scalar);
//!
//! impl Circuit<Scalar> for Root {
//!     fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
//!         let root = cs.alloc(|| "root", || Ok(self.0))?;
//!         let square = cs.alloc_input(|| "square", || Ok(self.0 * self.0))?;
//!         cs.enforce(|| "squaring", |lc| lc + root, |lc| lc + root, |lc| lc + square);
//!         Ok(())
//!     }
//! }
//!
//! let blank = || Root(Scalar::from(0));
//! let parameters = generate_random_parameters(blank(), &mut rand::rngs::OsRng)?;
//! let circuit = Arc::new(CompiledCircuit::record(blank())?);
//! let key = Arc::new(ProvingKey::from_parameters(&parameters, circuit)?);
//!
//! let proof = groth16::prove(&Cpu::new(), &key, Root(Scalar::from(7)))?;
//! groth16::verify(key.verifier(), &[proof], &[vec![Scalar::from(49)]])?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`setup`] makes test keys, and [`prepare`] derives a faster key from an ordinary one. Like
//! bellperson, no back end runs in constant time.

mod arith;
pub mod backend;
mod error;
pub mod groth16;
pub mod key;
mod progress;
mod query;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod threads;

/// The examples of the embedding guide, compiled as tests.
#[cfg(all(doctest, feature = "testing"))]
#[doc = include_str!("../../../docs/embedding.md")]
struct Embedding;

pub use backend::{Backend, cpu, cuda};
pub use error::{Error, Result};
pub use groth16::{prepare, setup};
pub use key::ProvingKey;
pub use progress::{OnProgress, Progress};
