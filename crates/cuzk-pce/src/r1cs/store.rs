//! Compiled circuits on disk: a magic, a version, the parts in bincode, and a checksum.

use std::borrow::Cow;
use std::fs;
use std::io::Write;
use std::path::Path;

use bincode::Options;
use blstrs::Scalar;
use ff::Field;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::lockfile::{self, IfBusy};
use crate::r1cs::circuit::{Block, Template, Term};
use crate::{CompiledCircuit, Error, Result};

const MAGIC: &[u8; 8] = b"cuzkr1cs";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Parts<'a> {
    aux_len: u32,
    input_len: u32,
    coefficients: Vec<[u8; 32]>,
    templates: Cow<'a, [Template]>,
    blocks: Cow<'a, [Block]>,
    ports: Cow<'a, [u32]>,
}

fn encoding() -> impl Options {
    bincode::options().with_fixint_encoding()
}

fn require(condition: bool, reason: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Damaged { reason }) }
}

impl CompiledCircuit {
    /// Writes the circuit to `path`, which holds either the old file or the new one at all times.
    ///
    /// The bytes go to `PATH.partial` first. If a kill leaves that file, the next call reuses it.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, bytes) = (path.as_ref(), self.to_bytes());
        let write = || {
            let partial = path.with_added_extension("partial");
            let mut file = lockfile::open(&partial, IfBusy::Wait)?;
            let written = file.set_len(0).and_then(|()| file.write_all(&bytes));
            let renamed = written.and_then(|()| fs::rename(&partial, path));
            renamed.inspect_err(|_| drop(fs::remove_file(&partial)))
        };
        write().map_err(|cause| Error::Io { path: path.into(), cause })
    }

    /// Reads what [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = fs::read(path).map_err(|cause| Error::Io { path: path.into(), cause })?;
        Self::from_bytes(&bytes)
    }

    /// The contents of the circuit's file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let parts = Parts {
            aux_len: self.aux_len as u32,
            input_len: self.input_len as u32,
            coefficients: self.coefficients.iter().map(Scalar::to_bytes_le).collect(),
            templates: self.templates().into(),
            blocks: self.blocks().into(),
            ports: self.ports().into(),
        };
        let mut bytes = [MAGIC.as_slice(), &VERSION.to_le_bytes()].concat();
        encoding().serialize_into(&mut bytes, &parts).expect("a vector accepts every write");
        let checksum = xxh3_128(&bytes);
        bytes.extend(checksum.to_le_bytes());
        bytes
    }

    /// Parses a circuit's file. Every index of the result is in range, whatever the bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let too_short = || Error::Damaged { reason: "it is too short" };
        let (covered, checksum) = bytes.split_last_chunk().ok_or_else(too_short)?;
        let (magic, rest) = covered.split_first_chunk().ok_or_else(too_short)?;
        let (&version, body) = rest.split_first_chunk().ok_or_else(too_short)?;
        require(magic == MAGIC, "it does not start as a compiled circuit does")?;
        let found = u32::from_le_bytes(version);
        if found != VERSION {
            return Err(Error::Version { expected: VERSION, found });
        }
        require(xxh3_128(covered).to_le_bytes() == *checksum, "its checksum is wrong")?;

        let parts: Parts = (encoding().deserialize(body))
            .map_err(|_| Error::Damaged { reason: "its lengths do not add up" })?;
        parts.check_indexes()?;
        let coefficients = (parts.coefficients.iter())
            .map(|bytes| Option::from(Scalar::from_bytes_le(bytes)).filter(|c| *c != Scalar::ZERO))
            .collect::<Option<Vec<Scalar>>>()
            .filter(|all| all.starts_with(&[Scalar::ONE, -Scalar::ONE]))
            .ok_or(Error::Damaged { reason: "a coefficient is out of range" })?;
        let circuit = Self::from_parts(
            (parts.aux_len as usize, parts.input_len as usize),
            coefficients,
            parts.templates.into(),
            parts.blocks.into(),
            parts.ports.into(),
        );
        require(circuit.a_density().inputs.len() == circuit.input_len, "an input has no row")?;
        Ok(circuit)
    }
}

impl Parts<'_> {
    /// Checks what [`CompiledCircuit::blocks`] promises, in time linear in the file's size.
    fn check_indexes(&self) -> Result<()> {
        let limit = CompiledCircuit::MAX_LEN as u64;
        let columns = u64::from(self.aux_len) + u64::from(self.input_len);
        require(columns <= limit && self.ports.len() as u64 <= limit, "it is too large")?;
        require((1..=self.ports.len()).contains(&(self.input_len as usize)), "inputs are missing")?;
        require(self.ports.iter().all(|&port| u64::from(port) < columns), "a port is no column")?;
        let widths =
            self.templates.iter().map(|t| self.check_template(t)).collect::<Result<Vec<_>>>()?;

        let (mut row, mut aux, mut port) = (0u64, 0u64, 0u64);
        for block in self.blocks.iter() {
            let index = block.template as usize;
            require(index < self.templates.len(), "a block has no template")?;
            let follows = u64::from(block.first_row) == row
                && u64::from(block.first_aux) >= aux
                && u64::from(block.first_port) == port;
            require(follows, "its blocks are out of order")?;
            row += self.templates[index].rows() as u64;
            aux = u64::from(block.first_aux) + widths[index];
            port += u64::from(self.templates[index].port_count);
        }
        require(
            row <= limit && aux <= u64::from(self.aux_len) && port == self.ports.len() as u64,
            "its blocks do not fit its sizes",
        )
    }

    /// Returns how many columns the template's own slots span.
    fn check_template(&self, template: &Template) -> Result<u64> {
        let mut width = 0;
        for rows in &template.matrices {
            let is_whole = rows.offsets.len() == template.matrices[0].offsets.len()
                && matches!(rows.offsets[..], [0, .., end] if end as usize == rows.terms.len())
                && rows.offsets.is_sorted();
            require(is_whole, "a template's rows do not cover its terms")?;
            for term in &rows.terms {
                let is_known = (term.coefficient as usize) < self.coefficients.len();
                require(is_known, "a term has no coefficient")?;
                match term.slot.checked_sub(Term::PORT) {
                    Some(port) => require(port < template.port_count, "a term has no port")?,
                    None => width = width.max(u64::from(term.slot) + 1),
                }
            }
        }
        Ok(width)
    }
}
