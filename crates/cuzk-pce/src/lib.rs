//! Compiled R1CS circuits and packed witnesses on BLS12-381.
//!
//! A [`CompiledCircuit`] holds a bellperson circuit's three matrices, recorded once. After that a
//! proof needs only a [`Witness`], which keeps bits as bits.
//!
//! ```
//! use cuzk_pce::{CompiledCircuit, Matrix, Scalar, Throttle, Witness};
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
//! let circuit = CompiledCircuit::record(Root(Scalar::from(0)))?;
//! let witness = Witness::synthesize(Root(Scalar::from(7)))?;
//! circuit.check(&witness)?;
//! assert_eq!(circuit.evaluate(Matrix::C, &witness, &Throttle::default())?[0], Scalar::from(49));
//! # Ok::<(), cuzk_pce::Error>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `filecoin` | Filecoin's requests, circuits and witness generators |
//! | `testing` | Seeded random circuits |

mod bitmap;
pub mod circuit;
mod error;
#[cfg(feature = "filecoin")]
pub mod filecoin;
#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
pub mod ifma;
pub mod packed;
mod pages;
mod record;
mod spmv;
mod store;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod throttle;
mod witness;

pub use bitmap::{Bitmap, RankedWord};
pub use blstrs::Scalar;
pub use circuit::{CompiledCircuit, Matrix};
pub use error::{Error, Result};
pub use packed::{Packed, Packer, Value};
pub use spmv::zeros;
pub use throttle::{Throttle, ThrottleGuard};
pub use witness::Witness;
