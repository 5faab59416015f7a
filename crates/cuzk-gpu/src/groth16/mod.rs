//! Groth16 (ePrint 2016/260): the prover and the verifier, and the making of keys.
//!
//! [`prove`] proves one circuit. It is [`start`], which does the heavy sums on a device, then
//! [`Pending::finish`], which does the rest on the CPU, then [`verify`]. [`prove_batch`]
//! overlaps those steps for many circuits.

mod batch;
pub mod prepare;
mod prover;
pub mod setup;
mod verifier;

pub use self::batch::prove_batch;
pub use self::prover::{Blinding, Pending, prove, start};
pub use self::verifier::verify;
pub use crate::key::verifying::Verifier;

/// bellperson's proof, on BLS12-381.
pub type Proof = bellperson::groth16::Proof<blstrs::Bls12>;
