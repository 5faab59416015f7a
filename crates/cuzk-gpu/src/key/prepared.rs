//! The file of a prepared key. `docs/formats.md` describes both of its versions.
//!
//! A header binds the file to its key. Two *sections* follow, Λ and `L + F`, each a list of G1
//! points and then a checksum that covers the header too.

use std::os::unix::fs::MetadataExt;

use blstrs::G1Affine;
use cuzk_pce::{CompiledCircuit, Packed, Witness};
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::file::{Extent, Holds, KeyFile};
use super::layout::Layout;
use super::params::Params;
use crate::error::{Error, Result};
use crate::query::Query;

const MAGIC: &[u8; 8] = b"cuzkprep";
const VERSION: u32 = 2;
/// Where the header's fields start. Version 1's header ends at the source hash.
const VERSION_AT: usize = 8;
const DIGEST_AT: usize = VERSION_AT + 4;
const SOURCE_AT: usize = DIGEST_AT + 32;
const BASELINE_LEN_AT: usize = SOURCE_AT + 16;
const BASELINE_AT: usize = BASELINE_LEN_AT + 8;
const CHECKSUM_BYTES: u64 = 16;

/// The points under one hash of a checksum.
const LEAF_POINTS: usize = 1 << 14;

/// Up to this size a `.params` file is compared with the source hash at every opening. For a larger
/// one that would add half to the first proof's reading, so it is done only if the file changed
/// after the prepared key was written.
const ALWAYS_COMPARED: u64 = 1 << 30;

/// How a back end shifts its rows for a prepared key: see `docs/quotient.md`.
#[derive(Debug)]
pub struct Shift {
    /// The assignment whose rows are subtracted from a and b. With none, only a is shifted, by A's
    /// column for the constant one.
    pub baseline: Option<Witness>,
    /// Whether â is differentiated in place of a, as format 1 needs.
    pub differentiates_shifted: bool,
}

/// The bytes before a prepared key's sections.
pub(crate) struct Header(Vec<u8>);

impl Header {
    /// For the key in `params`, whose H and L queries are read to hash them.
    pub fn new(
        params: &KeyFile,
        circuit: &CompiledCircuit,
        baseline: Option<&Witness>,
    ) -> Result<Self> {
        baseline.map(|baseline| circuit.check_shape(baseline)).transpose()?;
        let baseline = baseline.map(|baseline| baseline.columns().to_bytes()).unwrap_or_default();
        let (digest, source) = (digest(params, circuit)?, source_hash(params, circuit)?);
        let (version, len) = (VERSION.to_le_bytes(), (baseline.len() as u64).to_le_bytes());
        Ok(Self([&MAGIC[..], &version, &digest, &source, &len, &baseline].concat()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Λ, by row, and `L + F`, by column.
    pub fn sections(&self, circuit: &CompiledCircuit) -> [Extent; 2] {
        sections(self.0.len() as u64, circuit)
    }

    /// Completes a file whose sections are written.
    pub fn seal(&self, file: &KeyFile, circuit: &CompiledCircuit) -> Result<()> {
        file.write(0, &self.0)?;
        file.set_len(file_bytes(self.0.len() as u64, circuit))?;
        for (number, section) in (1..).zip(self.sections(circuit)) {
            file.write(section.end(), &self.checksum(file, number, section)?)?;
        }
        Ok(())
    }

    fn checksum(&self, file: &KeyFile, number: u8, section: Extent) -> Result<[u8; 16]> {
        let mut state = Xxh3::new();
        state.update(&self.0[VERSION_AT..]);
        state.update(&[number]);
        hash_points(&mut state, file, section)?;
        Ok(state.digest128().to_le_bytes())
    }
}

fn sections(header_bytes: u64, circuit: &CompiledCircuit) -> [Extent; 2] {
    let lagrange = Extent { query: Query::H, offset: header_bytes, len: circuit.domain_len() };
    let offset = lagrange.end() + CHECKSUM_BYTES;
    [lagrange, Extent { query: Query::L, offset, len: circuit.column_len() }]
}

fn file_bytes(header_bytes: u64, circuit: &CompiledCircuit) -> u64 {
    sections(header_bytes, circuit)[1].end() + CHECKSUM_BYTES
}

/// The size of a prepared key with no baseline.
pub(crate) fn least_bytes(circuit: &CompiledCircuit) -> u64 {
    file_bytes(BASELINE_AT as u64, circuit)
}

/// What ties a prepared key to its verifying key, its `.params` file's length and its circuit.
///
/// It leaves out how the circuit is cut into blocks, which another release may do differently.
fn digest(params: &KeyFile, circuit: &CompiledCircuit) -> Result<Vec<u8>> {
    let mut state = blake2b_simd::Params::new().hash_length(32).to_state();
    state.update(&Layout::of(circuit).read_verifying_key(params)?);
    state.update(&params.len()?.to_le_bytes());
    for count in [circuit.rows(), circuit.aux_len(), circuit.input_len()] {
        state.update(&(count as u64).to_le_bytes());
    }
    for density in [circuit.a_density(), circuit.b_density()] {
        let words = density.aux.words().iter().map(|word| word.bits.to_le_bytes());
        state.update(words.collect::<Vec<_>>().as_flattened());
    }
    Ok(state.finalize().as_bytes().to_vec())
}

/// What ties a prepared key to the points that it derives from.
fn source_hash(params: &KeyFile, circuit: &CompiledCircuit) -> Result<[u8; 16]> {
    let (mut state, layout) = (Xxh3::new(), Layout::of(circuit));
    hash_points(&mut state, params, layout.aux(Query::H))?;
    hash_points(&mut state, params, layout.aux(Query::L))?;
    Ok(state.digest128().to_le_bytes())
}

/// Hashes each [`LEAF_POINTS`] points on all threads, and adds those hashes to `state`.
fn hash_points(state: &mut Xxh3, file: &KeyFile, points: Extent) -> Result<()> {
    let starts = (0..points.len).into_par_iter().step_by(LEAF_POINTS);
    let leaves = starts.map_init(Vec::new, |bytes, start| {
        let leaf = points.part(start..points.len.min(start + LEAF_POINTS))?;
        bytes.resize(leaf.bytes() as usize, 0);
        file.read(leaf.offset, bytes)?;
        Ok(xxh3_128(bytes).to_le_bytes())
    });
    state.update(leaves.collect::<Result<Vec<_>>>()?.as_flattened());
    Ok(())
}

/// Whether `file` starts as a prepared key does, sound or not.
pub(crate) fn is_prepared_file(file: &KeyFile) -> Result<bool> {
    Ok(file.len()? >= SOURCE_AT as u64 && file.read_array(0)? == *MAGIC)
}

/// Whether the prepared key in `file` has the digest of this key and circuit.
pub(crate) fn is_for(file: &KeyFile, params: &KeyFile, circuit: &CompiledCircuit) -> Result<bool> {
    Ok(digest(params, circuit)? == file.read_array::<32>(DIGEST_AT as u64)?)
}

/// A prepared key's file whose header and checksums are right.
pub(crate) struct Prepared {
    pub file: KeyFile,
    pub sections: [Extent; 2],
    pub shift: Shift,
    /// F's input part.
    pub f_inputs: Vec<G1Affine>,
    header: Header,
}

impl Prepared {
    /// Checks that `file` is the prepared key of `params`.
    pub fn open(file: KeyFile, params: &Params) -> Result<Self> {
        let (file, circuit) = (file.holding(Holds::Prepared), &*params.circuit);
        require(&file, is_prepared_file(&file)?, "it does not start as a prepared key does")?;
        let version = u32::from_le_bytes(file.read_array(VERSION_AT as u64)?);
        require(&file, (1..=VERSION).contains(&version), "its format is of another version")?;
        let is_ours = is_for(&file, &params.file, circuit)?;
        require(&file, is_ours, "it was made for another key or circuit")?;

        let header_bytes = match version {
            1 => SOURCE_AT as u64,
            _ => u64::from_le_bytes(file.read_array(BASELINE_LEN_AT as u64)?)
                .saturating_add(BASELINE_AT as u64),
        };
        let is_whole = file.len()?.checked_sub(header_bytes) == Some(file_bytes(0, circuit));
        require(&file, is_whole, "it has the wrong length")?;
        let mut header = Header(vec![0; header_bytes as usize]);
        file.read(0, &mut header.0)?;

        let sections = header.sections(circuit);
        let shift = Shift { baseline: None, differentiates_shifted: version == 1 };
        let mut prepared = Self { file, sections, shift, f_inputs: Vec::new(), header };
        prepared.check_sections()?;
        if params.layout.file_bytes() <= ALWAYS_COMPARED || prepared.is_older_than(&params.file)? {
            prepared.check_source(params)?;
        }
        prepared.shift.baseline = prepared.parse_baseline(circuit)?;
        let inputs = sections[1].part(circuit.aux_len()..circuit.column_len())?;
        prepared.f_inputs = prepared.file.all_points(inputs)?;
        Ok(prepared)
    }

    /// The host memory that this value holds.
    pub fn host_bytes(&self) -> usize {
        let baseline = self.shift.baseline.as_ref().map_or(0, |it| it.columns().bytes());
        self.header.0.len() + baseline + size_of_val(self.f_inputs.as_slice())
    }

    /// Whether the header has a source hash, as version 1's has not.
    pub fn is_bound(&self) -> bool {
        self.header.0.len() > SOURCE_AT
    }

    pub fn check_sections(&self) -> Result<()> {
        (1..).zip(self.sections).try_for_each(|(number, section)| {
            let found = self.header.checksum(&self.file, number, section)?;
            require(
                &self.file,
                found == self.file.read_array(section.end())?,
                "a checksum is wrong",
            )
        })
    }

    pub fn check_source(&self, params: &Params) -> Result<()> {
        let Some(stored) = self.header.0.get(SOURCE_AT..BASELINE_LEN_AT) else { return Ok(()) };
        let is_same = source_hash(&params.file, &params.circuit)? == stored;
        require(&self.file, is_same, "it was made from other points than the .params file has now")
    }

    /// Compares with the other file's status change time, which a rename or `cp -p` moves too.
    fn is_older_than(&self, other: &KeyFile) -> Result<bool> {
        let (own, other) = (self.file.metadata()?, other.metadata()?);
        Ok((own.mtime(), own.mtime_nsec()) < (other.ctime(), other.ctime_nsec()))
    }

    fn parse_baseline(&self, circuit: &CompiledCircuit) -> Result<Option<Witness>> {
        let Some(bytes @ [_, ..]) = self.header.0.get(BASELINE_AT..) else { return Ok(None) };
        let baseline = Packed::from_bytes(circuit.column_len(), bytes)
            .and_then(|columns| Witness::from_columns(columns, circuit.aux_len()));
        require(&self.file, baseline.is_some(), "its baseline is malformed").map(|()| baseline)
    }
}

fn require(file: &KeyFile, condition: bool, reason: &str) -> Result<()> {
    match condition {
        true => Ok(()),
        false => Err(Error::BadPrepared { path: file.path.clone(), reason: reason.into() }),
    }
}
