//! Tests of everything but the Filecoin circuits.

mod circuit;
mod packed;
mod store;
