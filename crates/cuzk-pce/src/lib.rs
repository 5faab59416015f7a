//! Compiled R1CS circuits and packed witnesses on BLS12-381.

pub mod circuit;
mod error;
pub mod packed;
mod record;
mod witness;

pub use blstrs::Scalar;
pub use circuit::{CompiledCircuit, Matrix};
pub use error::{Error, Result};
pub use packed::{Bitmap, Packed, Packer, Value};
pub use witness::Witness;
