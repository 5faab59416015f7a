//! Transforms over points that do not fit in memory, by the four-step method (Bailey, "FFTs in
//! external or hierarchical memory", 1990).
//!
//! The n points form a grid of R rows and C columns. With `i = r·C + c` and `k = k₁ + R·k₂`, a
//! transform is one of length R from r to k₁, a twiddle `ω^(c·k₁)`, and one of length C from c to
//! k₂. A *pass* reads a batch of a grid's columns, works on each, and writes them to another file
//! region. The twiddles take any constant factor for free.

use std::ops::Range;

use blstrs::{G1Affine, Scalar};
use ff::Field;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::points::{THREADS, Vector, Worker};
use crate::arith::Direction::{self, Forward, Inverse};
use crate::arith::domain::{Powers, root};
use crate::arith::point::identities;
use crate::error::Result;

/// The columns that a transposition fills side by side.
const BAND: usize = 16;

/// What happens to the coefficients before an inverse transform.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Coefficients {
    /// The source holds them, in natural order.
    Given,
    /// The same, and coefficient k is multiplied by k.
    GivenTimesIndex,
    /// They come from finishing a forward transform, and are multiplied by k.
    ComputedTimesIndex,
}

pub(super) struct Grid<'a> {
    worker: &'a Worker<'a>,
    len: usize,
    /// R.
    height: usize,
}

impl<'a> Grid<'a> {
    pub fn new(worker: &'a Worker<'a>, len: usize) -> Self {
        Self { worker, len, height: 1 << (len.ilog2() / 2) }
    }

    /// The first half of the transform of `weights∘from`. It leaves `to` indexed by c, then k₁.
    pub fn begin_forward(&self, from: Vector, weights: &[Scalar], to: Vector) -> Result<()> {
        let (height, width) = (self.height, self.len / self.height);
        let twiddles = Powers::new(Scalar::ONE, root(self.len, Forward), self.len);
        let work = |start, points: &mut [G1Affine]| {
            let place = |i: usize| (i % height, (start + i) / height);
            self.worker.scale(points, |i| weights[place(i).0 * width + place(i).1])?;
            self.transform(points, height, Forward)?;
            self.worker.scale(points, |i| twiddles.get(place(i).0 * place(i).1))
        };
        self.pass(from, height, work, |start, points| to.write(start, points))
    }

    /// The first half of an inverse transform, times `factor`. It leaves `to` indexed by k₁, then c.
    pub fn begin_inverse(
        &self,
        from: Vector,
        coefficients: Coefficients,
        factor: Scalar,
        to: Vector,
    ) -> Result<()> {
        let width = self.len / self.height;
        let twiddles = Powers::new(factor, root(self.len, Inverse), self.len);
        let work = |start, points: &mut [G1Affine]| {
            let k1 = |i: usize| (start + i) / width;
            if coefficients == Coefficients::ComputedTimesIndex {
                self.transform(points, width, Forward)?;
            }
            if coefficients != Coefficients::Given {
                let k = |i: usize| k1(i) + self.height * (i % width);
                self.worker.scale(points, |i| Scalar::from(k(i) as u64))?;
            }
            self.transform(points, width, Inverse)?;
            self.worker.scale(points, |i| twiddles.get(k1(i) * (i % width)))
        };
        self.pass(from, width, work, |start, points| to.write(start, points))
    }

    /// The second half of an inverse transform. It leaves `to` in natural order.
    pub fn end_inverse(&self, from: Vector, to: Vector) -> Result<()> {
        let (height, width) = (self.height, self.len / self.height);
        let work = |_, points: &mut [G1Affine]| self.transform(points, height, Inverse);
        self.pass(from, height, work, |start, points| {
            let columns = points.len() / height;
            let rows = transpose(points, columns);
            let rows = rows.par_chunks(columns).enumerate();
            rows.try_for_each(|(row, points)| to.write(row * width + start / height, points))
        })
    }

    /// Takes `from` as a grid of `height` rows, and gives `work` and then `write` its transpose a
    /// batch at a time, with the batch's place in that transpose.
    fn pass(
        &self,
        from: Vector,
        height: usize,
        work: impl Fn(usize, &mut [G1Affine]) -> Result<()> + Sync,
        write: impl Fn(usize, &[G1Affine]) -> Result<()> + Sync,
    ) -> Result<()> {
        // If all threads could use the device, they would fall into step, and all go to the disk at once.
        let turns = [(); THREADS - 1].map(Mutex::new);
        self.worker.in_batches(self.len, |Range { start, end }| {
            let mut rows = identities(end - start);
            rows.par_chunks_mut((end - start) / height).enumerate().try_for_each(
                |(row, out)| from.read_into(row * (self.len / height) + start / height, out),
            )?;
            let mut points = transpose(&rows, height);
            drop(rows);
            let turn = turns[start / self.worker.batch % turns.len()].lock();
            work(start, &mut points)?;
            drop(turn);
            write(start, &points)?;
            self.worker.meter.advance(points.len() as u64);
            Ok(())
        })
    }

    fn transform(&self, points: &mut [G1Affine], len: usize, direction: Direction) -> Result<()> {
        if len > 1 { self.worker.device.transform_points(points, len, direction) } else { Ok(()) }
    }
}

/// The transpose of a grid of `height` rows.
fn transpose(grid: &[G1Affine], height: usize) -> Vec<G1Affine> {
    let mut out = identities(grid.len());
    out.par_chunks_mut(BAND * height).enumerate().for_each(|(band, out)| {
        let columns = band * BAND..band * BAND + out.len() / height;
        for (row, points) in grid.chunks(grid.len() / height).enumerate() {
            for (column, &point) in points[columns.clone()].iter().enumerate() {
                out[column * height + row] = point;
            }
        }
    });
    out
}
