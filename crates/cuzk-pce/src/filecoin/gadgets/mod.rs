//! The values that the circuits' gadgets allocate, in their order, computed natively.

pub mod path;
pub mod poseidon;
pub mod sha256;
