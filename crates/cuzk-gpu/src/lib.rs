//! Groth16 proving on BLS12-381, on NVIDIA GPUs and on the CPU.

pub mod backend;
mod error;
pub mod key;

pub use backend::Backend;
pub use error::{Error, Result};
pub use key::ProvingKey;
