//! Rank-1 constraint systems: recording a circuit's matrices, multiplying by them, and their file.

pub mod circuit;
mod record;
mod spmv;
mod store;

pub use self::spmv::zeros;
