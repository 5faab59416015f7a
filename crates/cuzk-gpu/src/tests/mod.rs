//! Tests of the keys, the prover and the CPU back end.

mod cpu;
mod keys;
mod prepare;
mod proving;
mod release;

use blstrs::G1Affine;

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

/// The point of the curve with x = 4, which is not in the prime-order group.
fn outside_the_group() -> G1Affine {
    let mut compressed = [0; 48];
    (compressed[0], compressed[47]) = (0x80, 4);
    G1Affine::from_compressed_unchecked(&compressed).unwrap()
}
