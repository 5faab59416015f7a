//! Vectors of points that live in files, and the device that multiplies them a batch at a time.

use std::ops::Range;

use blstrs::{G1Affine, Scalar};
use ff::Field;
use rayon::prelude::*;

use crate::arith::point::{Point, identities};
use crate::backend::KeyWork;
use crate::error::Result;
use crate::key::file::{Extent, KeyFile};
use crate::progress::Meter;
use crate::threads::on_threads;

/// One batch is in the device's kernels, one is copied to or from it, and one is written or read.
pub(super) const THREADS: usize = 3;

/// Points in a file. Past its end it reads as the identity.
#[derive(Clone, Copy)]
pub(super) struct Vector<'a> {
    pub file: &'a KeyFile,
    pub extent: Extent,
}

impl Vector<'_> {
    pub fn read(self, range: Range<usize>) -> Result<Vec<G1Affine>> {
        let mut points = identities(range.len());
        self.read_into(range.start, &mut points).map(|()| points)
    }

    /// Leaves what lies past the end as it is.
    pub fn read_into(self, start: usize, out: &mut [G1Affine]) -> Result<()> {
        let len = self.extent.len;
        self.file.read_points(self.extent.part(start.min(len)..len.min(start + out.len()))?, out)
    }

    pub fn write(self, start: usize, points: &[G1Affine]) -> Result<()> {
        self.file.write_points(self.extent.part(start..start + points.len())?, points)
    }
}

/// What every step works with.
pub(super) struct Worker<'a> {
    pub device: &'a dyn KeyWork,
    pub meter: Meter<'a>,
    pub pause: &'a (dyn Fn() -> Result<()> + Sync),
    /// The points, or matrix entries, in a batch: a power of two, and at least the longer side of
    /// a transform's grid.
    pub batch: usize,
}

impl Worker<'_> {
    /// Calls `work` for each batch of `len` points, pausing before each.
    pub fn in_batches(
        &self,
        len: usize,
        work: impl Fn(Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        let batches = (0..len).step_by(self.batch).map(|start| start..len.min(start + self.batch));
        on_threads(THREADS, batches, |(), batch| (self.pause)().and_then(|()| work(batch)))
    }

    /// Multiplies each point by the scalar for its index. If most scalars are 0 or ±1, only the
    /// others go to the device.
    pub fn scale(
        &self,
        points: &mut [G1Affine],
        scalar: impl Fn(usize) -> Scalar + Sync,
    ) -> Result<()> {
        let scalars: Vec<_> = (0..points.len()).into_par_iter().map(&scalar).collect();
        let easy = [Scalar::ZERO, Scalar::ONE, -Scalar::ONE];
        let is_hard = |scalar: &Scalar| !easy.contains(scalar);
        if scalars.par_iter().filter(|scalar| is_hard(scalar)).count() > points.len() / 2 {
            return self.device.scale_points(points, &scalars);
        }
        let terms = points.par_iter().zip(&scalars).filter(|(_, scalar)| is_hard(scalar));
        let (mut products, factors): (Vec<_>, Vec<_>) = terms.map(|(&p, &k)| (p, k)).unzip();
        if !products.is_empty() {
            self.device.scale_points(&mut products, &factors)?;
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
}
