//! Linear maps on vectors of points that live in host memory. The device does every scalar
//! multiplication, a batch at a time, and the host adds and reorders.

use blstrs::{G1Affine, G1Projective, Scalar};
use cuzk_pce::circuit::{Entry, Term};
use cuzk_pce::{CompiledCircuit, Matrix};
use ff::Field;
use rayon::prelude::*;

use crate::arith::buckets::Buckets;
use crate::arith::domain::{Powers, root};
use crate::arith::point::{Point, identities};
use crate::backend::Direction;
use crate::progress::Meter;
use crate::threads::on_threads;
use crate::{Backend, Result};

/// One batch is on the device while the next is made ready.
const THREADS: usize = 2;
/// The most points, or matrix entries, in a batch.
const MAX_BATCH: usize = 1 << 23;
/// The additions of one task.
const TASK: usize = 1 << 13;
/// The rows that a transposition fills side by side.
const BAND: usize = 16;

pub(super) struct Vectors<'a> {
    backend: &'a dyn Backend,
    meter: &'a Meter<'a>,
    /// A power of two, and at least the longer side of a transform's grid.
    batch: usize,
    /// As long as the domain.
    scratch: Vec<G1Affine>,
}

impl<'a> Vectors<'a> {
    pub fn new(backend: &'a dyn Backend, meter: &'a Meter, domain_len: usize) -> Self {
        let batch = (domain_len / 8).clamp(16, MAX_BATCH);
        Self { backend, meter, batch, scratch: identities(domain_len) }
    }

    /// Calls `work` on each batch of `points`, with the index of its first point.
    pub fn in_batches(
        &self,
        points: &mut [G1Affine],
        work: impl Fn(usize, &mut [G1Affine]) -> Result<()> + Sync,
    ) -> Result<()> {
        let batches = (0..).step_by(self.batch).zip(points.chunks_mut(self.batch));
        on_threads(THREADS, batches, |(), (start, points)| work(start, points))
    }

    /// Multiplies each point by the scalar for its index.
    pub fn scale(
        &self,
        points: &mut [G1Affine],
        scalar: impl Fn(usize) -> Scalar + Sync,
    ) -> Result<()> {
        self.in_batches(points, |start, points| self.scale_batch(points, |i| scalar(start + i)))
    }

    /// Multiplies one batch. If many scalars are 0 or ±1, only the others go to the device.
    pub fn scale_batch(
        &self,
        points: &mut [G1Affine],
        scalar: impl Fn(usize) -> Scalar + Sync,
    ) -> Result<()> {
        let scalars: Vec<_> = (0..points.len()).into_par_iter().map(&scalar).collect();
        let easy = [Scalar::ZERO, Scalar::ONE, -Scalar::ONE];
        let is_hard = |scalar: &Scalar| !easy.contains(scalar);
        if scalars.par_iter().filter(|scalar| is_hard(scalar)).count() > points.len() / 2 {
            return self.backend.scale_points(points, &scalars);
        }
        let terms = points.par_iter().zip(&scalars).filter(|(_, scalar)| is_hard(scalar));
        let (mut products, factors): (Vec<_>, Vec<_>) = terms.map(|(&p, &k)| (p, k)).unzip();
        if !products.is_empty() {
            self.backend.scale_points(&mut products, &factors)?;
        }
        let mut products = products.into_iter();
        for (point, scalar) in points.iter_mut().zip(&scalars) {
            match easy.iter().position(|easy| easy == scalar) {
                Some(0) => *point = G1Affine::default(),
                Some(sign) => point.negate_if(sign == 2),
                None => *point = products.next().expect("each hard scalar has a product"),
            }
        }
        Ok(())
    }

    /// Transforms a whole domain of points in natural order, and multiplies them by `factor`.
    ///
    /// The points form a grid. Its columns are transformed, then come twiddles, then its rows are.
    /// The twiddles take the factor for free. The meter advances by two for each point.
    pub fn transform(
        &mut self,
        points: &mut Vec<G1Affine>,
        direction: Direction,
        factor: Scalar,
    ) -> Result<()> {
        let len = points.len();
        let height = 1 << (len.ilog2() / 2);
        let twiddles = Powers::new(factor, root(len, direction), len);
        let mut scratch = std::mem::take(&mut self.scratch);
        let transform_columns = |grid: &[G1Affine], height, start, out: &mut [G1Affine]| {
            transpose(grid, height, start, out);
            if height > 1 {
                self.backend.transform_points(out, height, direction)?;
            }
            self.meter.advance(out.len() as u64);
            Ok(())
        };
        self.in_batches(&mut scratch, |start, out| {
            transform_columns(points, height, start, out)?;
            self.scale_batch(out, |i| twiddles.get((start + i) / height * (i % height)))
        })?;
        self.in_batches(points, |start, out| {
            transform_columns(&scratch, len / height, start, out)
        })?;
        transpose(points, height, 0, &mut scratch);
        self.scratch = std::mem::replace(points, scratch);
        Ok(())
    }

    /// Adds `matrixᵀ · by_row` to `by_column`.
    pub fn add_transposed(
        &self,
        circuit: &CompiledCircuit,
        matrix: Matrix,
        by_row: &[G1Affine],
        by_column: &mut [G1Affine],
    ) -> Result<()> {
        let mut blocks = circuit.blocks();
        while !blocks.is_empty() {
            let mut terms = 0;
            let is_full = |block| {
                terms += circuit.template(block).matrix(matrix).terms().len();
                terms >= self.batch
            };
            let count = blocks.iter().position(is_full).map_or(blocks.len(), |last| last + 1);
            let batch;
            (batch, blocks) = blocks.split_at(count);
            let (mut units, mut others): (Vec<Entry>, Vec<Entry>) = (batch.par_iter())
                .flat_map_iter(|block| circuit.entries(matrix, block))
                .partition(|entry| entry.coefficient <= Term::MINUS_ONE);

            units.par_sort_unstable_by_key(|entry| entry.column);
            scatter(&units, by_column, |i| {
                let mut term = by_row[units[i].row as usize];
                term.negate_if(units[i].coefficient == Term::MINUS_ONE);
                term
            });
            others.par_sort_unstable_by_key(|entry| entry.column);
            for entries in others.chunks(MAX_BATCH) {
                let mut products: Vec<_> =
                    entries.par_iter().map(|e| by_row[e.row as usize]).collect();
                let coefficient =
                    |i: usize| circuit.coefficients()[entries[i].coefficient as usize];
                self.scale_batch(&mut products, coefficient)?;
                scatter(entries, by_column, |i| products[i]);
            }
        }
        Ok(())
    }
}

/// Adds `terms` to `sums`, point by point.
pub(super) fn add(sums: &mut [G1Affine], terms: &[G1Affine]) {
    sums.par_chunks_mut(TASK).zip(terms.par_chunks(TASK)).for_each(|(sums, terms)| {
        let mut buckets = Buckets::new(sums.len());
        for (index, point) in sums.iter().enumerate().chain(terms.iter().enumerate()) {
            buckets.add(index, point);
        }
        sums.copy_from_slice(&buckets.finish());
    });
}

/// Fills `out` with the transpose of a grid of `height` rows, from that transpose's point `start`.
fn transpose(grid: &[G1Affine], height: usize, start: usize, out: &mut [G1Affine]) {
    out.par_chunks_mut(BAND * height).enumerate().for_each(|(band, out)| {
        let (first, count) = (start / height + band * BAND, out.len() / height);
        for (row, points) in grid.chunks(grid.len() / height).enumerate() {
            for (column, &point) in points[first..first + count].iter().enumerate() {
                out[column * height + row] = point;
            }
        }
    });
}

/// Adds `point(i)` to the column of `entries[i]`. The entries are sorted by column.
///
/// Tasks get equal shares of the entries, so that a long column is shared too. The task in which
/// a column starts owns it, and later ones hand their part over at the end.
fn scatter(
    entries: &[Entry],
    by_column: &mut [G1Affine],
    point: impl Fn(usize) -> G1Affine + Sync,
) {
    let (mut rest, mut first) = (&mut *by_column, 0);
    let mut tasks = Vec::new();
    for (task, entries) in entries.chunks(TASK).enumerate() {
        let (owned, end) = (first, entries[entries.len() - 1].column as usize + 1);
        let columns;
        (columns, rest) = rest.split_at_mut(end - owned);
        tasks.push((task * TASK, entries, owned, columns));
        first = end;
    }
    let sum = |(start, entries, owned, columns): (usize, &[Entry], usize, &mut [G1Affine])| {
        let runs: Vec<_> = entries.chunk_by(|a, b| a.column == b.column).collect();
        let (mut buckets, mut indexes) = (Buckets::new(runs.len()), start..);
        let place = |run: &[Entry]| (run[0].column as usize).checked_sub(owned);
        for (bucket, run) in runs.iter().enumerate() {
            let before = place(run).map(|place| columns[place]);
            let terms = indexes.by_ref().take(run.len()).map(&point);
            terms.chain(before).for_each(|term| buckets.add(bucket, &term));
        }
        let mut foreign = None;
        for (run, sum) in runs.iter().zip(buckets.finish()) {
            match place(run) {
                Some(place) => columns[place] = sum,
                None => foreign = Some((run[0].column as usize, sum)),
            }
        }
        foreign
    };
    for (column, part) in tasks.into_par_iter().filter_map(sum).collect::<Vec<_>>() {
        by_column[column] = (G1Projective::from(by_column[column]) + part).into();
    }
}
