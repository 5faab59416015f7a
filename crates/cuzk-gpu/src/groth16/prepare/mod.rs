//! Derives the bases of the sparse quotient from an ordinary key, with no trapdoor.
//!
//! `docs/quotient.md` has the mathematics. With `Dᵀ = iNTT·K·NTT`, the result is
//!
//! ```text
//! Λ = iNTT(H) / n
//! L + F = L − Cᵀ·iNTT(K·H) / n + Bᵀ·Dᵀ(u∘Λ) + Aᵀ·Dᵀ(v∘Λ)
//! ```
//!
//! That is four transforms over points, and two more for a baseline, without which v is zero.

mod check;
mod checkpoint;
mod fold;
mod points;
mod transform;

use std::path::Path;

use blstrs::{G1Affine, Scalar};
use cuzk_pce::{CompiledCircuit, Matrix, Witness, zeros};
use ff::Field;

use self::check::check;
use self::checkpoint::Checkpoint;
use self::fold::{add_transposed, columns_at_once};
use self::points::{THREADS, Vector, Worker};
use self::transform::{Coefficients, Grid};
use crate::arith::domain::reciprocal;
use crate::arith::quotient::{shifted_matrices, update_with_shift};
use crate::backend::KeyWork;
use crate::error::{Error, Result};
use crate::key::file::KeyFile;
use crate::key::params::Params;
use crate::key::prepared::{Header, Prepared, is_prepared_file};
use crate::key::{ProvingKey, Query};
use crate::progress::{Meter, OnProgress};

/// How [`prepare_with`] works.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// An assignment that many witnesses agree with in part, and that is zero elsewhere. It need not
    /// satisfy the circuit. Rows in which a witness agrees with it drop out of the quotient's MSM.
    /// It is stored in the prepared key, so it must hold no secret.
    pub baseline: Option<&'a Witness>,
    /// Hears how far the work has come.
    pub progress: OnProgress<'a>,
    /// Called between batches, from any thread. It may block to pause the work, or fail to stop it.
    pub pause: Option<&'a (dyn Fn() -> Result<()> + Sync)>,
}

/// Writes the prepared key of `key` to `out`: [`prepare_with`] with no baseline.
pub fn prepare(
    device: &dyn KeyWork,
    key: &ProvingKey,
    out: &Path,
    progress: OnProgress,
) -> Result<()> {
    prepare_with(device, key, out, &Options { progress, ..Options::default() }).map(drop)
}

/// Writes the prepared key of `key` to `out`, unless a sound one is there, and says whether it did.
/// Open the key again to use the result.
///
/// A stale or damaged prepared key at `out` is replaced; any other file there is an error. After a
/// kill or a failure, the next call resumes from `OUT.partial` and `OUT.work`. The result is checked
/// against the usual quotient before it gets its name.
///
/// [`memory_bytes`] and [`FileSizes`](crate::key::FileSizes) say what it takes.
pub fn prepare_with(
    device: &dyn KeyWork,
    key: &ProvingKey,
    out: &Path,
    options: &Options,
) -> Result<bool> {
    let (params, circuit) = (key.params(), key.circuit());
    let (len, terms) = (circuit.domain_len(), shifted_matrices(options.baseline).count());
    // The passes, the products with a matrix, and the check.
    let total = (4 + 3 * terms) * len + (1 + terms) * circuit.column_len() + len;
    let worker = Worker {
        device,
        meter: Meter::new(options.progress, total as u64),
        pause: options.pause.unwrap_or(&|| Ok(())),
        batch: batch_len(circuit),
    };
    if let Some(file) = replaceable(out)? {
        match Prepared::open(file, params).and_then(|found| check_found(&worker, params, &found)) {
            Err(Error::BadPrepared { .. }) => {}
            Err(error) => return Err(error),
            Ok(()) => {
                // A kill just after the rename leaves the work file. The directory may be read-only.
                Checkpoint::lock(out).and_then(Checkpoint::discard).ok();
                return Ok(false);
            }
        }
    }

    let checkpoint = Checkpoint::lock(out)?;
    worker.meter.enter("reading the key");
    let header = match Header::new(&params.file, circuit, options.baseline) {
        Ok(header) => header,
        Err(error) if checkpoint.partial.len()? > 0 => return Err(error),
        Err(error) => return checkpoint.discard().and(Err(error)),
    };
    let job = Job { worker, params, baseline: options.baseline, checkpoint: &checkpoint, header };
    let resumed = checkpoint.steps_done(&job.header);
    let result = match job.run(resumed) {
        // What an earlier call left may have been damaged since.
        Err(Error::BadPrepared { .. }) if resumed > 0 => job.run(0),
        result => result,
    };
    match result {
        Ok(()) => checkpoint.publish(out).map(|()| true),
        Err(Error::BadPrepared { .. } | Error::BadPoint { .. }) => {
            checkpoint.discard().and(result.map(|()| false))
        }
        Err(error) => Err(error),
    }
}

/// A bound on the host memory that preparing a key for `circuit` takes, the circuit aside.
pub fn memory_bytes(circuit: &CompiledCircuit) -> u64 {
    let (point, scalars) = (size_of::<G1Affine>(), circuit.domain_len() * size_of::<Scalar>());
    // A batch is held as read and as transposed, or with its scalars and the device's share of both.
    let batch = batch_len(circuit) * 3 * point;
    // A pass has a vector of weights, a product with a matrix its sums, and the check two vectors.
    let held = (scalars + THREADS * batch)
        .max(columns_at_once(circuit) * point + 2 * batch)
        .max(2 * scalars);
    (held + circuit.column_len() + (64 << 20)) as u64
}

fn batch_len(circuit: &CompiledCircuit) -> usize {
    (circuit.domain_len() / 8).clamp(16, 1 << 22)
}

/// The prepared key at `path`, sound or not, which a new one may replace. Any other file there is
/// an error.
fn replaceable(path: &Path) -> Result<Option<KeyFile>> {
    match KeyFile::open(path) {
        Ok(file) if is_prepared_file(&file)? => Ok(Some(file)),
        Ok(_) => Err(Error::Exists { path: path.into() }),
        Err(Error::KeyMissing { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Format 1 does not say which points it came from, so only the algebra can tell.
fn check_found(worker: &Worker, params: &Params, found: &Prepared) -> Result<()> {
    if found.is_bound() {
        return found.check_source(params);
    }
    worker.meter.enter("checking the prepared key");
    let vectors = found.sections.map(|extent| Vector { file: &found.file, extent });
    check(worker, params, (None, found.shift.differentiates_shifted), vectors)
}

struct Job<'a> {
    worker: Worker<'a>,
    params: &'a Params,
    baseline: Option<&'a Witness>,
    checkpoint: &'a Checkpoint,
    header: Header,
}

impl Job<'_> {
    /// Does the steps after the first `done`, checks the result, and seals it.
    fn run(&self, done: u8) -> Result<()> {
        let Self { worker, params, baseline, checkpoint, header } = self;
        let circuit = &*params.circuit;
        let (len, columns) = (circuit.domain_len(), circuit.column_len());
        let (grid, over_n) = (Grid::new(worker, len), reciprocal(len));
        if done == 0 {
            checkpoint.restart(header)?;
        }
        let mut number = 0;
        let mut step = |stage, units: usize, work: &dyn Fn() -> Result<()>| {
            number += 1;
            if number <= done {
                worker.meter.advance(units as u64);
                return Ok(());
            }
            worker.meter.enter(stage);
            work().and_then(|()| checkpoint.record(header, number))
        };

        let [h, l] = [Query::H, Query::L]
            .map(|query| Vector { file: &params.file, extent: params.layout.aux(query) });
        let [lagrange, result, x, y] = checkpoint.vectors(header, circuit);
        let stage = "transforming H";
        step(stage, len, &|| grid.begin_inverse(h, Coefficients::Given, over_n.square(), x))?;
        step(stage, len, &|| grid.end_inverse(x, lagrange))?;

        // The sum moves between two places with each matrix, and must end in the result's.
        let (mut sum, mut free) = if baseline.is_some() { (result, y) } else { (y, result) };
        let (stage, factor) = ("folding C", -over_n.square());
        step(stage, len, &|| grid.begin_inverse(h, Coefficients::GivenTimesIndex, factor, sum))?;
        step(stage, len, &|| grid.end_inverse(sum, x))?;
        step(stage, columns, &|| add_transposed(worker, (circuit, Matrix::C), x, l, sum))?;

        for (shifted, other) in shifted_matrices(*baseline) {
            let stage = if other == Matrix::A { "folding A" } else { "folding B" };
            step(stage, len, &|| {
                let mut shift = zeros(len);
                update_with_shift(circuit, shifted, *baseline, &mut shift, |_, _, value| value)?;
                grid.begin_forward(lagrange, &shift, x)
            })?;
            let coefficients = Coefficients::ComputedTimesIndex;
            step(stage, len, &|| grid.begin_inverse(x, coefficients, over_n, free))?;
            step(stage, len, &|| grid.end_inverse(free, x))?;
            step(stage, columns, &|| add_transposed(worker, (circuit, other), x, sum, free))?;
            (sum, free) = (free, sum);
        }

        worker.meter.enter("checking the prepared key");
        check(worker, params, (*baseline, false), [lagrange, result])?;
        worker.meter.advance(len as u64);
        header.seal(&checkpoint.partial, circuit)
    }
}
