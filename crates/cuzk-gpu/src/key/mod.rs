//! Proving keys, read in pieces from bellperson's `.params` files.

pub(crate) mod draft;
pub(crate) mod file;
pub(crate) mod layout;
pub(crate) mod prepared;
pub(crate) mod verifying;

use std::borrow::Cow;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bellperson::groth16::{Parameters, VerifyingKey};
use blstrs::{Bls12, G1Affine, G2Affine};
use cuzk_pce::{Bitmap, CompiledCircuit};

use self::file::{Extent, KeyFile};
use self::layout::Layout;
use self::prepared::{Digest, Prepared};
use self::verifying::Verifier;
pub use self::verifying::parse_verifying_key;
pub use crate::arith::Curve;
use crate::arith::point::Point;
use crate::error::expect_size;
pub use crate::query::Query;
use crate::{Error, Result};

impl Query {
    /// The group that its points are in.
    pub const fn curve(self) -> Curve {
        if matches!(self, Self::BG2) { Curve::G2 } else { Curve::G1 }
    }

    /// The aux variables that a query other than H has points for.
    pub(crate) fn variables(self, circuit: &CompiledCircuit) -> Cow<'_, Bitmap> {
        match self {
            Self::H | Self::L => Cow::Owned(Bitmap::full(circuit.aux_len())),
            Self::A => Cow::Borrowed(&circuit.a_density().aux),
            Self::BG1 | Self::BG2 => Cow::Borrowed(&circuit.b_density().aux),
        }
    }
}

/// Which quotient a key gives the prover, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Quotient {
    /// The sparse one, from the prepared key in this file.
    Sparse(PathBuf),
    /// The usual one: there is no prepared key.
    Unprepared,
    /// The usual one: there is a prepared key's file, with this fault.
    Rejected(String),
}

impl std::fmt::Display for Quotient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sparse(path) => write!(f, "sparse quotient, from {}", path.display()),
            Self::Unprepared => write!(f, "usual quotient: the key is not prepared"),
            Self::Rejected(fault) => write!(f, "usual quotient: {fault}"),
        }
    }
}

/// Where [`ProvingKey::open`] looks for the prepared key of the `.params` file at `path`.
pub fn prepared_path(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().with_extension("prepared")
}

/// The points of the inputs, which the host sums.
pub(crate) struct InputPoints {
    pub a: Vec<G1Affine>,
    pub b_g1: Vec<G1Affine>,
    pub b_g2: Vec<G2Affine>,
    /// F's input part, in a prepared key.
    pub f: Option<Vec<G1Affine>>,
}

/// A circuit with its key. The long queries stay in the open file, to be [`read`](Self::read).
pub struct ProvingKey {
    id: u64,
    circuit: Arc<CompiledCircuit>,
    file: KeyFile,
    layout: Layout,
    verifying_key: VerifyingKey<Bls12>,
    verifier: Verifier,
    inputs: InputPoints,
    prepared: Option<Prepared>,
    quotient: Quotient,
}

impl ProvingKey {
    /// Opens a `.params` file, with the prepared key at [`prepared_path`] if that is sound.
    pub fn open(path: impl AsRef<Path>, circuit: Arc<CompiledCircuit>) -> Result<Self> {
        Self::open_with(&path, circuit, Some(&prepared_path(&path)))
    }

    /// Opens a `.params` file, with the prepared key at `prepared` if that is given and sound.
    ///
    /// A prepared key is read once from end to end, to check its checksums.
    pub fn open_with(
        path: impl AsRef<Path>,
        circuit: Arc<CompiledCircuit>,
        prepared: Option<&Path>,
    ) -> Result<Self> {
        let mut key = Self::from_file(KeyFile::open(path.as_ref())?, circuit)?;
        let Some(path) = prepared else { return Ok(key) };
        match KeyFile::open(path).and_then(|file| Prepared::open(file, &key)) {
            Ok((prepared, f)) => {
                key.quotient = Quotient::Sparse(path.into());
                (key.prepared, key.inputs.f) = (Some(prepared), Some(f));
            }
            Err(Error::KeyMissing { .. }) => {}
            Err(fault) => key.quotient = Quotient::Rejected(fault.to_string()),
        }
        Ok(key)
    }

    /// Copies bellperson's parameters to an unnamed temporary file, and opens that.
    pub fn from_parameters(
        parameters: &Parameters<Bls12>,
        circuit: Arc<CompiledCircuit>,
    ) -> Result<Self> {
        let write = || {
            let file = tempfile::tempfile()?;
            let mut writer = BufWriter::new(&file);
            parameters.write(&mut writer)?;
            writer.flush()?;
            drop(writer);
            Ok(file)
        };
        let file = write().map_err(|cause| Error::Io { path: std::env::temp_dir(), cause })?;
        Self::from_file(KeyFile { file, path: "(parameters in memory)".into() }, circuit)
    }

    fn from_file(file: KeyFile, circuit: Arc<CompiledCircuit>) -> Result<Self> {
        let layout = Layout::of(&circuit);
        layout.check(&file)?;
        let head = layout.read_verifying_key(&file)?;
        // With δ the identity, r and s would not hide the witness.
        let verifying_key = parse_verifying_key(&head)
            .filter(|key| !key.delta_g1.is_zero() && !key.delta_g2.is_zero())
            .ok_or_else(|| Error::BadVerifyingKey { path: file.path.clone() })?;
        let inputs = InputPoints {
            a: file.all_points(layout.inputs(Query::A))?,
            b_g1: file.all_points(layout.inputs(Query::BG1))?,
            b_g2: file.all_points(layout.inputs(Query::BG2))?,
            f: None,
        };
        Ok(Self {
            id: rand::random(),
            verifier: Verifier::new(&verifying_key),
            prepared: None,
            quotient: Quotient::Unprepared,
            circuit,
            file,
            layout,
            verifying_key,
            inputs,
        })
    }

    /// A random number that tells this opened key from every other.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The circuit that the key is for.
    pub fn circuit(&self) -> &Arc<CompiledCircuit> {
        &self.circuit
    }

    /// The `.params` file.
    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// The verifying key at the head of the file.
    pub fn verifying_key(&self) -> &VerifyingKey<Bls12> {
        &self.verifying_key
    }

    /// The verifying key, ready for [`verify`](crate::groth16::verify).
    pub fn verifier(&self) -> &Verifier {
        &self.verifier
    }

    /// Whether H and L come from a prepared key, so that the quotient is the sparse one.
    pub fn is_prepared(&self) -> bool {
        self.prepared.is_some()
    }

    /// Which quotient is used, and why.
    pub fn quotient(&self) -> &Quotient {
        &self.quotient
    }

    /// The number of points in `query`.
    pub fn len(&self, query: Query) -> usize {
        self.locate(query).1.len
    }

    /// The bytes of the queries that a back end [sums](Query::SUMMED).
    pub fn bytes(&self) -> u64 {
        Query::SUMMED.iter().map(|&query| self.locate(query).1.bytes()).sum()
    }

    /// The host memory that this value holds, its circuit aside.
    pub fn host_bytes(&self) -> u64 {
        // Each input has up to four points in G1 and one in G2.
        let inputs = self.circuit.input_len();
        (inputs * 6 * Curve::G1.point_bytes() + Verifier::bytes(inputs)) as u64
    }

    /// Fills `out` with the file's bytes for a `range` of `query`: uncompressed, big-endian and
    /// unchecked. Any number of threads may read at once.
    pub fn read(&self, query: Query, range: Range<usize>, out: &mut [u8]) -> Result<()> {
        let (file, extent) = self.locate(query);
        let extent = extent.part(range)?;
        expect_size("bytes for a run of points", extent.bytes() as usize, out.len())?;
        file.read(extent.offset, out)
    }

    /// A `range` of `query`, checked to be on the curve.
    pub(crate) fn points<P: Point>(&self, query: Query, range: Range<usize>) -> Result<Vec<P>> {
        let (file, extent) = self.locate(query);
        file.all_points(extent.part(range)?)
    }

    /// The error for a damaged point in `query`.
    pub(crate) fn bad_point(&self, query: Query) -> Error {
        Error::BadPoint { path: self.locate(query).0.path.clone(), query }
    }

    pub(crate) fn input_points(&self) -> &InputPoints {
        &self.inputs
    }

    /// Where `query` is in the `.params` file, even if the key is prepared.
    pub(crate) fn locate_ordinary(&self, query: Query) -> (&KeyFile, Extent) {
        (&self.file, self.layout.aux(query))
    }

    pub(crate) fn digest(&self) -> Result<Digest> {
        let head = self.layout.read_verifying_key(&self.file)?;
        Ok(Digest::new(&head, self.file.len()?, &self.circuit))
    }

    fn locate(&self, query: Query) -> (&KeyFile, Extent) {
        let prepared = self.prepared.as_ref().and_then(|prepared| prepared.locate(query));
        prepared.unwrap_or_else(|| self.locate_ordinary(query))
    }
}

impl std::fmt::Debug for ProvingKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ProvingKey")
            .field("path", &self.path())
            .field("circuit", &self.circuit)
            .field("quotient", &self.quotient)
            .finish()
    }
}
