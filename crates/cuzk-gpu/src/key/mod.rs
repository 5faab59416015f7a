//! Proving keys, read in pieces from bellperson's `.params` files.

pub(crate) mod draft;
pub(crate) mod file;
pub(crate) mod layout;
pub(crate) mod params;
pub(crate) mod prepared;
pub(crate) mod verifying;

use std::borrow::Cow;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bellperson::groth16::{Parameters, VerifyingKey};
use blstrs::{Bls12, G1Affine, Scalar};
use cuzk_pce::{Bitmap, CompiledCircuit, Matrix, Witness};
use ff::Field;

use self::file::{Extent, KeyFile};
use self::layout::Layout;
use self::params::Params;
use self::prepared::Prepared;
pub use self::prepared::Shift;
use self::verifying::Verifier;
pub use self::verifying::parse_verifying_key;
pub use crate::arith::Curve;
use crate::arith::point::Point;
use crate::error::expect_size;
pub use crate::query::Query;
use crate::{Error, Result};

impl Query {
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
            Self::Unprepared => write!(f, "usual quotient: no prepared key is in use"),
            Self::Rejected(fault) => write!(f, "usual quotient: {fault}"),
        }
    }
}

/// Where [`ProvingKey::open`] looks for the prepared key of the `.params` file at `path`.
pub fn prepared_path(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().with_extension("prepared")
}

/// The sizes of a circuit's key files, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileSizes {
    /// The `.params` file, without the transcript that a ceremony may append.
    pub params: u64,
    /// The `.vk` file.
    pub verifying_key: u64,
    /// The prepared key. A baseline adds a quarter of a byte a variable, and 32 for each wide value.
    pub prepared: u64,
    /// The most that the prepared key and its work file take together while it is made.
    pub while_preparing: u64,
}

impl FileSizes {
    /// Those of `circuit`.
    pub fn of(circuit: &CompiledCircuit) -> Self {
        let (layout, prepared) = (Layout::of(circuit), prepared::least_bytes(circuit));
        let (rows, columns) = (circuit.domain_len(), circuit.column_len());
        let more_points = 3 * rows.max(columns) - columns;
        Self {
            params: layout.file_bytes(),
            verifying_key: layout.verifying_key_bytes(),
            prepared,
            while_preparing: prepared + (more_points * Curve::G1.point_bytes()) as u64 + 32,
        }
    }
}

/// A circuit with its key. The long queries stay in the open file, to be [`read`](Self::read).
pub struct ProvingKey {
    id: u64,
    params: Arc<Params>,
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
        match KeyFile::open(path).and_then(|file| Prepared::open(file, &key.params)) {
            Ok(prepared) => {
                key.quotient = Quotient::Sparse(path.into());
                key.prepared = Some(prepared);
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
        Self::from_file(KeyFile::new(file, "(parameters in memory)".into()), circuit)
    }

    fn from_file(file: KeyFile, circuit: Arc<CompiledCircuit>) -> Result<Self> {
        let params = Params::open(file, circuit)?.into();
        Ok(Self { id: rand::random(), params, prepared: None, quotient: Quotient::Unprepared })
    }

    /// The same key with the usual quotient, for when the prepared key has this `fault`. It reads
    /// nothing, and has an [`id`](Self::id) of its own.
    pub fn without_prepared(&self, fault: impl ToString) -> Self {
        let (params, quotient) = (self.params.clone(), Quotient::Rejected(fault.to_string()));
        Self { id: rand::random(), params, prepared: None, quotient }
    }

    /// Reads the prepared key again, and the H and L queries that it came from. Fails with
    /// [`Error::BadPrepared`] if it is damaged, or was made from other points.
    pub fn check_prepared(&self) -> Result<()> {
        let Some(prepared) = &self.prepared else { return Ok(()) };
        prepared.check_sections().and_then(|()| prepared.check_source(&self.params))
    }

    /// A random number that tells this opened key from every other.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The circuit that the key is for.
    pub fn circuit(&self) -> &Arc<CompiledCircuit> {
        &self.params.circuit
    }

    /// The `.params` file.
    pub fn path(&self) -> &Path {
        &self.params.file.path
    }

    /// The verifying key at the head of the file.
    pub fn verifying_key(&self) -> &VerifyingKey<Bls12> {
        &self.params.verifying_key
    }

    /// The verifying key, ready for [`verify`](crate::groth16::verify).
    pub fn verifier(&self) -> &Verifier {
        &self.params.verifier
    }

    /// Whether H and L come from a prepared key, so that the quotient is the sparse one.
    pub fn is_prepared(&self) -> bool {
        self.prepared.is_some()
    }

    /// Which quotient is used, and why.
    pub fn quotient(&self) -> &Quotient {
        &self.quotient
    }

    /// Estimates the share of the circuit's rows whose scalar in the quotient's MSM is not zero, for
    /// a witness that fits the circuit. A sample of 1024 rows puts it within about 0.03.
    pub(crate) fn quotient_density(&self, witness: &Witness) -> f64 {
        const SAMPLES: usize = 1024;
        let (Some(shift), circuit) = (self.shift(), self.circuit()) else { return 1.0 };
        let value = |witness: &Witness, column| Scalar::from(witness.columns().get(column));
        let shifted = |matrix, row| {
            circuit.row_value(matrix, row, |column| match &shift.baseline {
                Some(baseline) => value(witness, column) - value(baseline, column),
                None if matrix == Matrix::A && column == circuit.aux_len() => Scalar::ZERO,
                None => value(witness, column),
            })
        };
        // Steps of the golden ratio fall in with no period of the circuit.
        let rows = (0..SAMPLES as u32).map(|step| step.wrapping_mul(0x9e37_79b9) as usize);
        let rows = rows.map(|fraction| (fraction * circuit.rows()) >> 32);
        let has_term =
            |&row: &usize| [Matrix::B, Matrix::A].iter().any(|&m| shifted(m, row) != Scalar::ZERO);
        rows.filter(has_term).count() as f64 / SAMPLES as f64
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
        // Each input has up to three points in G1 and one in G2.
        let inputs = self.circuit().input_len();
        let prepared = self.prepared.as_ref().map_or(0, Prepared::host_bytes);
        (inputs * 5 * Curve::G1.point_bytes() + Verifier::bytes(inputs) + prepared) as u64
    }

    /// Fills `out` with the file's bytes for a `range` of `query`: uncompressed, big-endian and
    /// unchecked. Any number of threads may read at once.
    pub fn read(&self, query: Query, range: Range<usize>, out: &mut [u8]) -> Result<()> {
        let (file, extent) = self.locate(query);
        let extent = extent.part(range)?;
        expect_size("bytes for the points", extent.bytes() as usize, out.len())?;
        file.read(extent.offset, out)
    }

    /// A `range` of `query`, checked to be on the curve.
    pub(crate) fn points<P: Point>(&self, query: Query, range: Range<usize>) -> Result<Vec<P>> {
        let (file, extent) = self.locate(query);
        file.all_points(extent.part(range)?)
    }

    /// The error for a damaged point in `query`.
    pub(crate) fn bad_point(&self, query: Query) -> Error {
        self.locate(query).0.bad_point(query)
    }

    pub(crate) fn params(&self) -> &Params {
        &self.params
    }

    /// How to shift the rows, if the key is prepared.
    pub fn shift(&self) -> Option<&Shift> {
        self.prepared.as_ref().map(|prepared| &prepared.shift)
    }

    pub(crate) fn baseline(&self) -> Option<&Witness> {
        self.shift()?.baseline.as_ref()
    }

    /// F's input part, if the key is prepared.
    pub(crate) fn f_inputs(&self) -> &[G1Affine] {
        self.prepared.as_ref().map_or(&[], |prepared| &prepared.f_inputs)
    }

    fn locate(&self, query: Query) -> (&KeyFile, Extent) {
        let usual = self.params.layout.aux(query);
        match (&self.prepared, query) {
            (Some(Prepared { file, sections: [lagrange, _], .. }), Query::H) => (file, *lagrange),
            (Some(Prepared { file, sections: [_, sum], .. }), Query::L) => {
                (file, Extent { len: usual.len, ..*sum })
            }
            _ => (&self.params.file, usual),
        }
    }
}

impl std::fmt::Debug for ProvingKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ProvingKey")
            .field("path", &self.path())
            .field("circuit", self.circuit())
            .field("quotient", &self.quotient)
            .finish()
    }
}
