//! Derives the bases of the sparse quotient from an ordinary key, with no trapdoor.
//!
//! `docs/quotient.md` has the mathematics. There are four stages, each with one transform over the
//! curve, and each saves its result while the next one runs:
//!
//! 1. `Λ = iNTT(H) / n`
//! 2. `Y = NTT(u∘Λ)`
//! 3. `W = L + Bᵀ·(Du∘Λ + iNTT(k·Y))`
//! 4. `L + F = W − Cᵀ·iNTT(k·H) / n`

mod checkpoint;
mod vectors;

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, Scope, ScopedJoinHandle};

use blstrs::{G1Affine, Scalar};
use cuzk_pce::{Matrix, Throttle};
use ff::Field;
use rayon::prelude::*;

use self::checkpoint::Checkpoint;
use self::vectors::{Vectors, add};
use crate::arith::domain::reciprocal;
use crate::arith::point::identities;
use crate::arith::quotient::{constant_column, differentiate};
use crate::backend::Direction::{Forward, Inverse};
use crate::key::Query;
use crate::key::draft::lock_beside;
use crate::key::file::KeyFile;
use crate::key::prepared::{Content, Prepared, Section, is_prepared_file};
use crate::progress::Meter;
use crate::threads::{both, join};
use crate::{Backend, Error, OnProgress, ProvingKey, Result};

type Points = Vec<G1Affine>;

/// Writes the prepared key of `key` to `out`, unless a sound one is there already.
///
/// A stale or damaged prepared key at `out` is replaced; any other file there is an error. The
/// work resumes from `OUT.partial`, `OUT.spectrum` and `OUT.half` if an earlier call left them.
/// For each row of the domain it takes at most 288 bytes beside `out` and about 350 in memory.
/// Open the key again to use the result.
pub fn prepare(
    backend: &dyn Backend,
    key: &ProvingKey,
    out: &Path,
    progress: OnProgress,
) -> Result<()> {
    match KeyFile::open(out) {
        Ok(file) if !is_prepared_file(&file)? => return Err(Error::Exists { path: out.into() }),
        Ok(file) => {
            if Prepared::open(file, key).is_ok() {
                return Ok(());
            }
        }
        Err(Error::KeyMissing { .. }) => {}
        Err(error) => return Err(error),
    }
    let partial = lock_beside(out, "partial")?;
    let (spectrum, half) = (lock_beside(out, "spectrum")?, lock_beside(out, "half")?);
    let (circuit, digest) = (key.circuit(), key.digest()?);
    let at = |file, content| Checkpoint {
        file,
        section: Section::new(content, circuit, digest),
        digest,
    };
    let (lagrange, folded) = (at(&partial, Content::Lagrange), at(&partial, Content::Folded));
    if !(folded.exists()? && lagrange.exists()?) {
        let meter = Meter::new(progress, 8 * circuit.domain_len() as u64);
        let mut job = Job {
            key,
            meter: &meter,
            vectors: Vectors::new(backend, &meter, circuit.domain_len()),
            lagrange,
            spectrum: at(&spectrum, Content::Spectrum),
            half: at(&half, Content::HalfFolded),
        };
        let points = thread::scope(|scope| job.run(&mut Saver { scope, running: None }))?;
        meter.enter("writing the prepared key");
        folded.save(&points)?;
    }
    partial.file.set_len(folded.section.end()).map_err(|cause| partial.error(cause))?;
    for file in [&spectrum, &half] {
        std::fs::remove_file(&file.path).map_err(|cause| file.error(cause))?;
    }
    std::fs::rename(&partial.path, out).map_err(|cause| partial.error(cause))
}

/// Runs one write at a time in the background.
struct Saver<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    running: Option<ScopedJoinHandle<'scope, Result<()>>>,
}

impl<'scope> Saver<'scope, '_> {
    /// Saves `points`, and then discards the checkpoint that they supersede.
    fn save(
        &mut self,
        points: Points,
        checkpoint: Checkpoint<'scope>,
        superseded: Option<Checkpoint<'scope>>,
    ) -> Result<Arc<Points>> {
        self.wait()?;
        let points = Arc::new(points);
        let shared = points.clone();
        self.running = Some(self.scope.spawn(move || {
            checkpoint.save(&shared)?;
            superseded.map_or(Ok(()), |old| old.discard())
        }));
        Ok(points)
    }

    fn wait(&mut self) -> Result<()> {
        self.running.take().map_or(Ok(()), join)
    }
}

struct Job<'a> {
    key: &'a ProvingKey,
    meter: &'a Meter<'a>,
    vectors: Vectors<'a>,
    lagrange: Checkpoint<'a>,
    spectrum: Checkpoint<'a>,
    half: Checkpoint<'a>,
}

impl<'a> Job<'a> {
    /// Returns `L + F`, with Λ saved.
    fn run<'scope>(&mut self, saver: &mut Saver<'scope, '_>) -> Result<Points>
    where
        'a: 'scope,
    {
        let len = self.key.circuit().domain_len();
        let (meter, scale) = (self.meter, reciprocal(len).square());
        let skip = |stages: u64| meter.advance(stages * 2 * len as u64);
        meter.enter("reading checkpoints");
        let has_half = self.half.exists()?;
        let has_spectrum = !has_half && self.spectrum.exists()?;

        let lagrange = if self.lagrange.exists()? {
            skip(1);
            None
        } else {
            meter.enter("transform 1 of 4");
            let mut points = self.ordinary(Query::H, len)?;
            self.vectors.transform(&mut points, Inverse, scale)?;
            Some(saver.save(points, self.lagrange, None)?)
        };
        // Only a fresh run needs Λ whole.
        let lagrange = lagrange.filter(|_| !has_half && !has_spectrum);

        let half = if has_half {
            skip(2);
            Arc::new(self.half.load()?)
        } else {
            let shift = constant_column(self.key.circuit(), &Throttle::default())?;
            let spectrum = if has_spectrum {
                skip(1);
                self.spectrum.load()?
            } else {
                meter.enter("transform 2 of 4");
                let mut points = lagrange.map_or_else(|| self.lagrange.load(), |p| Ok(own(p)))?;
                self.vectors.scale(&mut points, |row| shift[row])?;
                self.vectors.transform(&mut points, Forward, Scalar::ONE)?;
                own(saver.save(points, self.spectrum, None)?)
            };
            meter.enter("transform 3 of 4");
            let half = self.fold_b(spectrum, shift, saver)?;
            saver.save(half, self.half, Some(self.spectrum))?
        };

        meter.enter("transform 4 of 4");
        let mut points = self.ordinary(Query::H, len)?;
        self.vectors.scale(&mut points, |k| Scalar::from(k as u64))?;
        self.vectors.transform(&mut points, Inverse, -scale)?;
        meter.enter("folding C");
        saver.wait()?;
        let mut folded = own(half);
        self.vectors.add_transposed(self.key.circuit(), Matrix::C, &points, &mut folded)?;
        Ok(folded)
    }

    /// `L + Bᵀ·Γ(u)`, from `NTT(u∘Λ)` and u.
    fn fold_b(
        &mut self,
        mut points: Points,
        mut shift: Vec<Scalar>,
        saver: &mut Saver,
    ) -> Result<Points> {
        let circuit = self.key.circuit();
        both(
            || differentiate(&mut shift, Inverse, &mut || Ok(())),
            || {
                self.vectors.scale(&mut points, |k| Scalar::from(k as u64))?;
                self.vectors.transform(&mut points, Inverse, reciprocal(circuit.domain_len()))
            },
        )?;
        self.meter.enter("folding B");
        // Λ is read back a batch at a time, and B has nothing in the rows that pad the domain.
        saver.wait()?;
        let Checkpoint { file, section, .. } = self.lagrange;
        self.vectors.in_batches(&mut points[..circuit.rows()], |start, sums| {
            let mut terms = file.all_points(section.extent.part(start..start + sums.len())?)?;
            self.vectors.scale_batch(&mut terms, |i| shift[start + i])?;
            add(sums, &terms);
            Ok(())
        })?;
        drop(shift);
        let mut half = self.ordinary(Query::L, circuit.aux_len() + circuit.input_len())?;
        self.vectors.add_transposed(circuit, Matrix::B, &points, &mut half)?;
        Ok(half)
    }

    /// A query of the `.params` file, padded with the identity to `len` points.
    fn ordinary(&self, query: Query, len: usize) -> Result<Points> {
        let (file, extent) = self.key.locate_ordinary(query);
        let mut points = identities(len);
        file.read_points(extent, &mut points)?;
        Ok(points)
    }
}

/// Takes the points over, or copies them if they are still being saved.
fn own(points: Arc<Points>) -> Points {
    Arc::try_unwrap(points).unwrap_or_else(|points| points.par_iter().copied().collect())
}
