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

mod error;
#[doc(hidden)]
pub mod field;
#[cfg(feature = "filecoin")]
pub mod filecoin;
#[doc(hidden)]
pub mod lockfile;
mod r1cs;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod throttle;
mod witness;

pub use blstrs::Scalar;
pub use error::{Error, Result};
pub use r1cs::circuit::{self, CompiledCircuit, Matrix};
pub use r1cs::zeros;
pub use throttle::{Throttle, ThrottleGuard};
pub use witness::packed::{self, Packed, Packer, Value};
pub use witness::{Bitmap, RankedWord, Witness};
