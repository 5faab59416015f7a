//! Pippenger's multi-scalar multiplication, with signed digits and affine buckets.
//!
//! Each window of the scalars sorts the points into buckets by digit, and the buckets are then
//! reduced to one weighted sum (Bernstein et al., ePrint 2012/549, section 4).

use blstrs::Scalar;
use group::Group;
use rayon::prelude::*;

use super::buckets::Buckets;
use super::digits::{Signed, best_width, window_count};
use super::point::Point;

/// From this many buckets on, bucket reduction is faster with batched affine additions.
const GRID_FROM: usize = 64;

/// How many terms ahead a bucket is fetched.
const PREFETCH_DISTANCE: usize = 12;

/// `Σ scalars[i] · points[i]`, over as many terms as both have.
pub fn msm<P: Point>(points: &[P], scalars: &[Scalar]) -> P::Curve {
    let mut sum = Msm::new(points.len());
    for (points, scalars) in points.chunks(1 << 20).zip(scalars.chunks(1 << 20)) {
        sum.add(points, scalars);
    }
    sum.finish()
}

/// A sum that takes its terms a slice at a time, and reduces its buckets once at the end.
pub struct Msm<P: Point> {
    width: usize,
    /// How many sets of buckets a window has, to give every thread one.
    parts: usize,
    /// By window, and then by part.
    bucket_sets: Vec<Buckets<P>>,
}

impl<P: Point> Msm<P> {
    /// An empty sum, tuned for about `terms` terms.
    pub fn new(terms: usize) -> Self {
        let (width, parts) = Self::shape(terms);
        let sets = (0..window_count(width) * parts).into_par_iter();
        Self { width, parts, bucket_sets: sets.map(|_| Buckets::new(1 << (width - 1))).collect() }
    }

    /// The memory of a sum of `terms` terms.
    pub fn bytes(terms: usize) -> usize {
        let (width, parts) = Self::shape(terms);
        window_count(width) * parts * Buckets::<P>::bytes(1 << (width - 1))
    }

    fn shape(terms: usize) -> (usize, usize) {
        // The cost of bucket reduction in affine additions, less the addition that each bucket's
        // first point does not need.
        let reduction = |buckets: usize| match buckets {
            ..GRID_FROM => 4 * buckets,
            _ => buckets + 10 * buckets.isqrt() + 100,
        };
        let parts =
            rayon::current_num_threads().div_ceil(window_count(best_width(terms, reduction)));
        (best_width(terms / parts, reduction), parts)
    }

    pub fn add(&mut self, points: &[P], scalars: &[Scalar]) {
        let scalars: Vec<_> = scalars.par_iter().with_min_len(1 << 9).map(Signed::new).collect();
        let (width, parts, part_len) = (self.width, self.parts, points.len().div_ceil(self.parts));
        self.bucket_sets.par_iter_mut().enumerate().with_max_len(1).for_each(|(set, buckets)| {
            let (window, part) = (set / parts, set % parts);
            let terms = points.iter().zip(&scalars).enumerate().skip(part * part_len);
            for (at, (point, scalar)) in terms.take(part_len) {
                if let Some(later) = scalars.get(at + PREFETCH_DISTANCE) {
                    buckets.prefetch(later.digit(window, width).0.saturating_sub(1));
                }
                if let (magnitude @ 1.., is_negative) = scalar.digit(window, width) {
                    buckets.add_signed(magnitude - 1, point, is_negative);
                }
            }
        });
    }

    pub fn finish(self) -> P::Curve {
        let sums: Vec<_> =
            self.bucket_sets.into_par_iter().map(|set| reduce_buckets(&set.finish())).collect();
        sums.chunks(self.parts).rev().fold(P::Curve::identity(), |higher, window| {
            shift(higher, self.width) + window.iter().sum::<P::Curve>()
        })
    }
}

/// `2^bits · point`.
pub fn shift<G: Group>(point: G, bits: usize) -> G {
    if point.is_identity().into() { point } else { (0..bits).fold(point, |p, _| p.double()) }
}

/// `Σ (i + 1) · buckets[i]`, for a power of two of buckets.
fn reduce_buckets<P: Point>(buckets: &[P]) -> P::Curve {
    if buckets.len() < GRID_FROM {
        return running_sums(buckets);
    }
    // Lay the buckets out as a grid, with i = y · columns + x. The weight splits, and only the sums
    // along x and along y remain to be given weights.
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
