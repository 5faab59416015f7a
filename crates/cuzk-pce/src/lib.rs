//! Compiled R1CS circuits and packed witnesses on BLS12-381.

pub mod circuit;
mod error;
pub mod packed;
mod record;
mod spmv;
mod store;
mod throttle;
mod witness;

pub use blstrs::Scalar;
pub use circuit::{CompiledCircuit, Matrix};
pub use error::{Error, Result};
pub use packed::{Bitmap, Packed, Packer, Value};
pub use spmv::zeros;
pub use store::temporary_beside;
pub use throttle::{Throttle, ThrottleGuard};
pub use witness::Witness;
