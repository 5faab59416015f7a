//! The file of a prepared key, and of the checkpoints on the way to one.
//!
//! A header binds the file to its key. Each *section* after it is a run of G1 points followed by
//! a checksum, which is written last. A file cut off by a kill thus shows which sections it has.

use blstrs::G1Affine;
use cuzk_pce::CompiledCircuit;
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::file::{Extent, KeyFile};
use super::{ProvingKey, Query};
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"cuzkprep";
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = 8 + 4 + 32;
const CHECKSUM_BYTES: u64 = 16;

/// The points under one hash of a section's checksum.
pub(crate) const LEAF_POINTS: usize = 1 << 14;

/// What ties a prepared key to its verifying key, its `.params` file's length and its circuit.
///
/// It leaves out how the circuit is cut into blocks, which another release may do differently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Digest([u8; 32]);

impl Digest {
    pub fn new(verifying_key: &[u8], file_bytes: u64, circuit: &CompiledCircuit) -> Self {
        let mut state = blake2b_simd::Params::new().hash_length(32).to_state();
        state.update(verifying_key).update(&file_bytes.to_le_bytes());
        for count in [circuit.rows(), circuit.aux_len(), circuit.input_len()] {
            state.update(&(count as u64).to_le_bytes());
        }
        for density in [circuit.a_density(), circuit.b_density()] {
            let words = density.aux.words().iter().map(|word| word.bits.to_le_bytes());
            state.update(words.collect::<Vec<_>>().as_flattened());
        }
        Self(state.finalize().as_bytes().try_into().expect("the hash has 32 bytes"))
    }

    pub fn write_header(&self, file: &KeyFile) -> Result<()> {
        file.write(0, &[MAGIC.as_slice(), &VERSION.to_le_bytes(), &self.0].concat())
    }
}

/// What a section holds. The number goes into its checksum.
#[derive(Clone, Copy)]
pub(crate) enum Content {
    /// Λ, by row.
    Lagrange = 1,
    /// `L + F`, by column. L has no input part.
    Folded = 2,
    /// A checkpoint: `NTT(u∘Λ)`.
    Spectrum = 3,
    /// A checkpoint: `L + Bᵀ·Γ(u)`, by column.
    HalfFolded = 4,
}

/// A run of points with its checksum.
#[derive(Clone, Copy)]
pub(crate) struct Section {
    pub extent: Extent,
    content: Content,
    digest: Digest,
}

impl Section {
    /// `Folded` follows `Lagrange` in a prepared key; the others have a file each.
    pub fn new(content: Content, circuit: &CompiledCircuit, digest: Digest) -> Self {
        let rows = Extent { query: Query::H, offset: HEADER_BYTES, len: circuit.domain_len() };
        let columns =
            Extent { query: Query::L, len: circuit.aux_len() + circuit.input_len(), ..rows };
        let extent = match content {
            Content::Lagrange | Content::Spectrum => rows,
            Content::HalfFolded => columns,
            Content::Folded => Extent { offset: rows.end() + CHECKSUM_BYTES, ..columns },
        };
        Self { extent, content, digest }
    }

    pub fn end(&self) -> u64 {
        self.extent.end() + CHECKSUM_BYTES
    }

    /// The hashes of encoded points that start at a multiple of [`LEAF_POINTS`].
    pub fn hash_leaves(bytes: &[u8]) -> Vec<u128> {
        bytes.par_chunks(LEAF_POINTS * 96).map(xxh3_128).collect()
    }

    /// Completes a section whose points are written and have these hashes.
    pub fn seal(&self, file: &KeyFile, leaves: &[u128]) -> Result<()> {
        file.write(self.extent.end(), &self.checksum(leaves))
    }

    /// Whether `file` holds this section, whole and undamaged.
    pub fn is_in(&self, file: &KeyFile) -> Result<bool> {
        if file.len()? < self.end() {
            return Ok(false);
        }
        let starts = (0..self.extent.len).into_par_iter().step_by(LEAF_POINTS);
        let leaves = starts.map_init(Vec::new, |bytes, start| {
            let leaf = self.extent.part(start..self.extent.len.min(start + LEAF_POINTS))?;
            bytes.resize(leaf.bytes() as usize, 0);
            file.read(leaf.offset, bytes)?;
            Ok(xxh3_128(bytes))
        });
        Ok(self.checksum(&leaves.collect::<Result<Vec<_>>>()?)
            == file.read_array(self.extent.end())?)
    }

    fn checksum(&self, leaves: &[u128]) -> [u8; CHECKSUM_BYTES as usize] {
        let mut state = Xxh3::new();
        state.update(&VERSION.to_le_bytes());
        state.update(&self.digest.0);
        state.update(&[self.content as u8]);
        leaves.iter().for_each(|leaf| state.update(&leaf.to_le_bytes()));
        state.digest128().to_le_bytes()
    }
}

/// Whether `file` starts as a prepared key does, sound or not.
pub(crate) fn is_prepared_file(file: &KeyFile) -> Result<bool> {
    Ok(file.len()? >= HEADER_BYTES && file.read_array(0)? == *MAGIC)
}

/// A prepared key's file that has passed every check.
pub(crate) struct Prepared {
    file: KeyFile,
    lagrange: Extent,
    folded_aux: Extent,
}

impl Prepared {
    /// Checks that `file` is the prepared key of `key`, and reads F's input part.
    pub fn open(file: KeyFile, key: &ProvingKey) -> Result<(Self, Vec<G1Affine>)> {
        let require = |condition: bool, reason| match condition {
            true => Ok(()),
            false => Err(Error::BadPrepared { path: file.path.clone(), reason }),
        };
        require(is_prepared_file(&file)?, "it does not start as a prepared key does")?;
        require(file.read_array(8)? == VERSION.to_le_bytes(), "its format is of another version")?;
        let (circuit, digest) = (key.circuit(), key.digest()?);
        require(Digest(file.read_array(12)?) == digest, "it was made for another key or circuit")?;
        let [lagrange, folded] =
            [Content::Lagrange, Content::Folded].map(|part| Section::new(part, circuit, digest));
        require(file.len()? == folded.end(), "it has the wrong length")?;
        require(lagrange.is_in(&file)? && folded.is_in(&file)?, "a checksum is wrong")?;

        let inputs = file.all_points(folded.extent.part(circuit.aux_len()..folded.extent.len)?)?;
        let folded_aux = folded.extent.part(0..circuit.aux_len())?;
        Ok((Self { file, lagrange: lagrange.extent, folded_aux }, inputs))
    }

    /// Where the replacement for `query` is, if it has one.
    pub fn locate(&self, query: Query) -> Option<(&KeyFile, Extent)> {
        match query {
            Query::H => Some((&self.file, self.lagrange)),
            Query::L => Some((&self.file, self.folded_aux)),
            Query::A | Query::BG1 | Query::BG2 => None,
        }
    }
}
