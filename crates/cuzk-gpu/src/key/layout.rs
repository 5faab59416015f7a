//! Where things are in a circuit's `.params` file.
//!
//! Six fixed points come first. Six lists follow, each after its length as a big-endian `u32`:
//! the verifier's points for the inputs, then the five queries. Inputs precede aux variables.

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, G1Affine};
use cuzk_pce::CompiledCircuit;
use rayon::prelude::*;

use super::Query;
use super::file::{KeyFile, Run};
use crate::point::Point;
use crate::{Error, Result};

/// α, β and δ in G1, and β, γ and δ in G2.
const FIXED_BYTES: u64 = 3 * 96 + 3 * 192;
const COUNT_BYTES: u64 = 4;

/// Parses a `.vk` file as bellperson does, but checks the inputs' points on all threads: a
/// WindowPoSt's take one thread a second or more. `None` if it is cut short or a point is invalid.
pub fn parse_verifying_key(bytes: &[u8]) -> Option<VerifyingKey<Bls12>> {
    let (fixed, rest) = bytes.split_at_checked(FIXED_BYTES as usize)?;
    let (&count, rest) = rest.split_first_chunk()?;
    let points = rest.as_chunks::<96>().0.get(..u32::from_be_bytes(count) as usize)?;
    let is_valid = |point: &G1Affine| !point.is_zero() && point.is_torsion_free().into();
    let ic = points.par_iter().map(|bytes| G1Affine::decode(bytes).filter(is_valid));
    let without_inputs = [fixed, &[0; COUNT_BYTES as usize]].concat();
    let fixed = VerifyingKey::read(without_inputs.as_slice()).ok()?;
    Some(VerifyingKey { ic: ic.collect::<Option<_>>()?, ..fixed })
}

/// A stored length.
pub(crate) struct Count {
    pub what: &'static str,
    pub offset: u64,
    pub value: usize,
}

pub(crate) struct Layout {
    input_len: usize,
    /// The input part and the aux part of each query.
    runs: [[Run; 2]; 5],
}

impl Layout {
    pub fn of(circuit: &CompiledCircuit) -> Self {
        let (a, b) = (circuit.a_density(), circuit.b_density());
        let mut end = FIXED_BYTES + COUNT_BYTES + 96 * circuit.input_len() as u64;
        let runs = Query::ALL.map(|query| {
            let lens = match query {
                Query::H => [0, circuit.domain_len() - 1],
                Query::L => [0, circuit.aux_len()],
                Query::A => [a.inputs.len(), a.aux.count()],
                Query::BG1 | Query::BG2 => [b.inputs.len(), b.aux.count()],
            };
            end += COUNT_BYTES;
            lens.map(|len| {
                let run = Run { query, offset: end, len };
                end = run.end();
                run
            })
        });
        Self { input_len: circuit.input_len(), runs }
    }

    pub fn inputs(&self, query: Query) -> Run {
        self.runs[query as usize][0]
    }

    pub fn aux(&self, query: Query) -> Run {
        self.runs[query as usize][1]
    }

    /// The head of `file`, which is all that a `.vk` file holds.
    pub fn read_verifying_key(&self, file: &KeyFile) -> Result<Vec<u8>> {
        let mut head = vec![0; (self.aux(Query::H).offset - COUNT_BYTES) as usize];
        file.read(0, &mut head)?;
        Ok(head)
    }

    pub fn file_bytes(&self) -> u64 {
        self.aux(Query::BG2).end()
    }

    /// The six stored lengths.
    pub fn counts(&self) -> impl Iterator<Item = Count> {
        let names = ["H points", "L points", "A points", "B points in G1", "B points in G2"];
        let queries = names.into_iter().zip(self.runs).map(|(what, [inputs, aux])| Count {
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
