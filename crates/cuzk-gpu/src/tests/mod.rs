//! Tests of the keys, the prover and the CPU back end.

mod cpu;
mod keys;
mod prepare;
mod proving;

use crate::testing::{Fixture, RandomCircuit, Values};

fn fixture(rows: usize) -> Fixture {
    Fixture::new(RandomCircuit { blocks: 3, ..RandomCircuit::new(rows, Values::Mixed) }).unwrap()
}

/// The sorted names in the directory of `path`.
fn names_beside(path: &std::path::Path) -> Vec<String> {
    let entries = path.parent().unwrap().read_dir().unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
