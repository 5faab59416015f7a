//! Groth16 proving on BLS12-381, on NVIDIA GPUs and on the CPU.

pub mod backend;
pub mod cpu;
mod error;
pub mod groth16;
pub mod key;
mod point;

pub use backend::Backend;
pub use error::{Error, Result};
pub use key::ProvingKey;
