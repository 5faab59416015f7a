//! Tests of the keys, the prover and the CPU back end.

mod cpu;
mod keys;
mod layers;
mod prepare;
mod proving;
mod release;

use blstrs::G1Affine;

use crate::key::{ProvingKey, Query};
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

/// Swaps the first two points of `query` in the `.params` file at `path`, laid out as `key`.
fn swap_points(path: &std::path::Path, key: &ProvingKey, query: Query) {
    let mut bytes = std::fs::read(path).unwrap();
    bytes[key.params().layout.aux(query).offset as usize..][..2 * 96].rotate_left(96);
    std::fs::write(path, bytes).unwrap();
}

/// The point of the curve with x = 4, which is not in the prime-order group.
fn outside_the_group() -> G1Affine {
    let mut compressed = [0; 48];
    (compressed[0], compressed[47]) = (0x80, 4);
    G1Affine::from_compressed_unchecked(&compressed).unwrap()
}
