//! Products of a transposed matrix with a vector of points, in bounded memory.

use std::ops::Range;

use blstrs::{G1Affine, G1Projective};
use cuzk_pce::circuit::{Entry, Term};
use cuzk_pce::{CompiledCircuit, Matrix};
use rayon::prelude::*;

use super::points::{Vector, Worker};
use crate::arith::buckets::Buckets;
use crate::arith::point::Point;
use crate::error::Result;

/// The additions of one task.
const TASK: usize = 1 << 13;

/// The columns that are summed in memory at once.
pub(super) fn columns_at_once(circuit: &CompiledCircuit) -> usize {
    (circuit.domain_len() / 2).clamp(8, 1 << 26)
}

/// Writes `sum + matrixᵀ · by_row` to `to`.
pub(super) fn add_transposed(
    worker: &Worker,
    (circuit, matrix): (&CompiledCircuit, Matrix),
    by_row: Vector,
    sum: Vector,
    to: Vector,
) -> Result<()> {
    let (len, step) = (circuit.column_len(), columns_at_once(circuit));
    for columns in (0..len).step_by(step).map(|start| start..len.min(start + step)) {
        let mut sums = sum.read(columns.clone())?;
        for blocks in batches(circuit, matrix, worker.batch) {
            (worker.pause)()?;
            let entries = entries_in(circuit, matrix, blocks, &columns);
            add_entries(worker, circuit, entries, by_row, &mut sums)?;
        }
        to.write(columns.start, &sums)?;
        worker.meter.advance(sums.len() as u64);
    }
    Ok(())
}

/// Cuts the blocks into ranges of about `batch` rows or entries, whichever are more.
fn batches(circuit: &CompiledCircuit, matrix: Matrix, batch: usize) -> Vec<Range<usize>> {
    let (mut batches, mut start, mut size) = (Vec::new(), 0, 0);
    for (index, block) in circuit.blocks().iter().enumerate() {
        let template = circuit.template(block);
        size += template.rows().max(template.matrix(matrix).terms().len());
        if size >= batch || index + 1 == circuit.blocks().len() {
            batches.push(start..index + 1);
            (start, size) = (index + 1, 0);
        }
    }
    batches
}

/// The entries of `blocks` that lie in `columns`, in row order, with columns counted from the first.
fn entries_in(
    circuit: &CompiledCircuit,
    matrix: Matrix,
    blocks: Range<usize>,
    columns: &Range<usize>,
) -> Vec<Entry> {
    let may_have_some = |&index: &usize| {
        let (own, ports) = circuit.columns_of(index);
        own.start < columns.end && columns.start < own.end
            || ports.iter().any(|&port| columns.contains(&(port as usize)))
    };
    (blocks.into_par_iter().filter(may_have_some))
        .flat_map_iter(|index| circuit.entries(matrix, &circuit.blocks()[index]))
        .filter(|entry| columns.contains(&(entry.column as usize)))
        .map(|entry| Entry { column: entry.column - columns.start as u32, ..entry })
        .collect()
}

/// Only coefficients other than ±1 cost a scalar multiplication.
fn add_entries(
    worker: &Worker,
    circuit: &CompiledCircuit,
    entries: Vec<Entry>,
    by_row: Vector,
    sums: &mut [G1Affine],
) -> Result<()> {
    let (Some(&first), Some(&last)) = (entries.first(), entries.last()) else { return Ok(()) };
    let rows = by_row.read(first.row as usize..last.row as usize + 1)?;
    let point = |entry: &Entry| rows[(entry.row - first.row) as usize];
    let (mut units, mut others): (Vec<Entry>, Vec<Entry>) =
        entries.into_par_iter().partition(|entry| entry.coefficient <= Term::MINUS_ONE);

    units.par_sort_unstable_by_key(|entry| entry.column);
    scatter(&units, sums, |i| {
        let mut term = point(&units[i]);
        term.negate_if(units[i].coefficient == Term::MINUS_ONE);
        term
    });
    others.par_sort_unstable_by_key(|entry| entry.column);
    for entries in others.chunks(worker.batch.max(TASK)) {
        let mut products: Vec<_> = entries.par_iter().map(point).collect();
        worker.scale(&mut products, |i| circuit.coefficients()[entries[i].coefficient as usize])?;
        scatter(entries, sums, |i| products[i]);
    }
    Ok(())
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
