//! Where things are in a circuit's `.params` file.
//!
//! Six fixed points come first. Six lists follow, each after its length as a big-endian `u32`:
//! the verifier's points for the inputs, then the five queries. Inputs precede aux variables.

use cuzk_pce::CompiledCircuit;

use super::file::{Extent, KeyFile};
use crate::error::{Error, Result};
use crate::query::Query;

/// α, β and δ in G1, and β, γ and δ in G2.
pub(super) const FIXED_BYTES: u64 = 3 * 96 + 3 * 192;
pub(super) const COUNT_BYTES: u64 = 4;

/// A stored length.
pub(crate) struct Count {
    pub what: &'static str,
    pub offset: u64,
    pub value: usize,
}

pub(crate) struct Layout {
    input_len: usize,
    /// The input part and the aux part of each query.
    extents: [[Extent; 2]; 5],
}

impl Layout {
    pub fn of(circuit: &CompiledCircuit) -> Self {
        let (a, b) = (circuit.a_density(), circuit.b_density());
        let mut end = FIXED_BYTES + COUNT_BYTES + 96 * circuit.input_len() as u64;
        let extents = Query::ALL.map(|query| {
            let lens = match query {
                Query::H => [0, circuit.domain_len() - 1],
                Query::L => [0, circuit.aux_len()],
                Query::A => [a.inputs.len(), a.aux.count()],
                Query::BG1 | Query::BG2 => [b.inputs.len(), b.aux.count()],
            };
            end += COUNT_BYTES;
            lens.map(|len| {
                let extent = Extent { query, offset: end, len };
                end = extent.end();
                extent
            })
        });
        Self { input_len: circuit.input_len(), extents }
    }

    pub fn inputs(&self, query: Query) -> Extent {
        self.extents[query as usize][0]
    }

    pub fn aux(&self, query: Query) -> Extent {
        self.extents[query as usize][1]
    }

    /// The head of `file`, which is all that a `.vk` file holds.
    pub fn read_verifying_key(&self, file: &KeyFile) -> Result<Vec<u8>> {
        let mut head = vec![0; self.verifying_key_bytes() as usize];
        file.read(0, &mut head)?;
        Ok(head)
    }

    pub fn verifying_key_bytes(&self) -> u64 {
        self.aux(Query::H).offset - COUNT_BYTES
    }

    pub fn file_bytes(&self) -> u64 {
        self.aux(Query::BG2).end()
    }

    /// The six stored lengths.
    pub fn counts(&self) -> impl Iterator<Item = Count> {
        let names = ["H points", "L points", "A points", "B points in G1", "B points in G2"];
        let queries = names.into_iter().zip(self.extents).map(|(what, [inputs, aux])| Count {
            what,
            offset: inputs.offset - COUNT_BYTES,
            value: inputs.len + aux.len,
        });
        [Count { what: "inputs", offset: FIXED_BYTES, value: self.input_len }]
            .into_iter()
            .chain(queries)
    }

    /// Fails unless `file` has this layout. Bytes may follow the key, as they may for bellperson:
    /// a ceremony appends its transcript.
    pub fn check(&self, file: &KeyFile) -> Result<()> {
        let (path, length) = (file.path.clone(), file.len()?);
        for Count { what, offset, value } in self.counts() {
            if offset + COUNT_BYTES > length {
                break;
            }
            let found = u32::from_be_bytes(file.read_array(offset)?) as usize;
            if found != value {
                return Err(Error::WrongCircuit { path, what, expected: value, found });
            }
        }
        if length < self.file_bytes() {
            return Err(Error::KeyTruncated { path, expected: self.file_bytes(), found: length });
        }
        Ok(())
    }
}
