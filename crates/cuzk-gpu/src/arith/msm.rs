//! Pippenger's multi-scalar multiplication, with signed digits and affine buckets.

use blstrs::Scalar;
use group::Group;
use rayon::prelude::*;

use super::buckets::Buckets;
use super::digits::{Signed, best_width, window_count};
use super::point::Point;

/// From this many buckets on, weighing them pays for the inversions of a batch.
const GRID_FROM: usize = 64;

/// `Σ scalars[i] · points[i]`, over as many terms as both have.
pub fn msm<P: Point>(points: &[P], scalars: &[Scalar]) -> P::Curve {
    let mut sum = Msm::new(points.len());
    for (points, scalars) in points.chunks(1 << 20).zip(scalars.chunks(1 << 20)) {
        sum.add(points, scalars);
    }
    sum.finish()
}

/// A sum that takes its terms a slice at a time, and weighs its buckets once at the end.
pub struct Msm<P: Point> {
    width: usize,
    /// How many sets of buckets a window has, to give every thread one.
    parts: usize,
    lanes: Vec<Buckets<P>>,
}

impl<P: Point> Msm<P> {
    /// An empty sum, tuned for about `terms` terms.
    pub fn new(terms: usize) -> Self {
        let (width, parts) = Self::shape(terms);
        let lanes = (0..window_count(width) * parts).into_par_iter();
        Self { width, parts, lanes: lanes.map(|_| Buckets::new(1 << (width - 1))).collect() }
    }

    /// The memory of a sum of `terms` terms.
    pub fn bytes(terms: usize) -> usize {
        let (width, parts) = Self::shape(terms);
        window_count(width) * parts * Buckets::<P>::bytes(1 << (width - 1))
    }

    fn shape(terms: usize) -> (usize, usize) {
        // In affine additions, net of the one that a bucket's first point saves.
        let weighing = |buckets: usize| match buckets {
            ..GRID_FROM => 4 * buckets,
            _ => buckets + 10 * buckets.isqrt() + 100,
        };
        let parts =
            rayon::current_num_threads().div_ceil(window_count(best_width(terms, weighing)));
        (best_width(terms / parts, weighing), parts)
    }

    pub fn add(&mut self, points: &[P], scalars: &[Scalar]) {
        let scalars: Vec<_> = scalars.par_iter().with_min_len(1 << 9).map(Signed::new).collect();
        let (width, parts, part_len) = (self.width, self.parts, points.len().div_ceil(self.parts));
        self.lanes.par_iter_mut().enumerate().with_max_len(1).for_each(|(lane, buckets)| {
            let (window, part) = (lane / parts, lane % parts);
            for (point, scalar) in points.iter().zip(&scalars).skip(part * part_len).take(part_len)
            {
                if let (magnitude @ 1.., is_negative) = scalar.digit(window, width) {
                    buckets.add_signed(magnitude - 1, point, is_negative);
                }
            }
        });
    }

    pub fn finish(self) -> P::Curve {
        let lanes: Vec<_> = self.lanes.into_par_iter().map(|lane| weigh(&lane.finish())).collect();
        lanes.chunks(self.parts).rev().fold(P::Curve::identity(), |higher, window| {
            shift(higher, self.width) + window.iter().sum::<P::Curve>()
        })
    }
}

/// `2^bits · point`.
pub(super) fn shift<G: Group>(point: G, bits: usize) -> G {
    if point.is_identity().into() { point } else { (0..bits).fold(point, |p, _| p.double()) }
}

/// `Σ (i + 1) · buckets[i]`, for a power of two of buckets.
fn weigh<P: Point>(buckets: &[P]) -> P::Curve {
    if buckets.len() < GRID_FROM {
        return running_sums(buckets);
    }
    // With i = row · columns + column, the weight splits, and only the sums along the rows and
    // along the columns remain to be weighed.
    let bits = buckets.len().ilog2() as usize / 2;
    let columns = 1 << bits;
    let mut lines = Buckets::new(columns + (buckets.len() >> bits));
    for (i, bucket) in buckets.iter().enumerate() {
        lines.add(i % columns, bucket);
        lines.add(columns + (i >> bits), bucket);
    }
    let lines = lines.finish();
    running_sums(&lines[..columns]) + shift(running_sums(&lines[columns + 1..]), bits)
}

fn running_sums<P: Point>(buckets: &[P]) -> P::Curve {
    let (mut running, mut total) = (P::Curve::identity(), P::Curve::identity());
    for bucket in buckets.iter().rev().skip_while(|bucket| bucket.is_zero()) {
        running += bucket;
        total += running;
    }
    total
}
