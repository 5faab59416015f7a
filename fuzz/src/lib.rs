//! What the fuzz targets share.

use arbitrary::Arbitrary;
use cuzk_gpu::testing::{RandomCircuit, Values};

/// One change to a valid input.
#[derive(Arbitrary, Debug)]
pub enum Edit {
    Overwrite { at: u32, bytes: Vec<u8> },
    Splice { at: u32, removed: u16, bytes: Vec<u8> },
    Truncate { at: u32 },
}

impl Edit {
    /// Positions wrap around, so that every edit lands.
    pub fn apply(&self, target: &mut Vec<u8>) {
        let (at, removed, bytes) = match self {
            Self::Overwrite { at, bytes } => (at, bytes.len(), &bytes[..]),
            Self::Splice { at, removed, bytes } => (at, usize::from(*removed), &bytes[..]),
            Self::Truncate { at } => (at, target.len(), &[][..]),
        };
        let start = *at as usize % (target.len() + 1);
        target.splice(start..target.len().min(start + removed), bytes.iter().copied());
    }
}

/// `valid` after all the edits.
pub fn edited(valid: &[u8], edits: &[Edit]) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    edits.iter().for_each(|edit| edit.apply(&mut bytes));
    bytes
}

/// A small circuit with blocks, ports, bits and wide values.
pub fn small_circuit() -> RandomCircuit {
    RandomCircuit { blocks: 3, inputs: 1, row_terms: 2, ..RandomCircuit::new(14, Values::Mixed) }
}
