//! Many sums of points at once, by affine additions that share an inversion.

use crate::point::{Coordinate, Point};

/// The additions that share one inversion.
const BATCH: usize = 1024;

/// Sums points into numbered buckets.
///
/// A point that finds its bucket filled leaves with the occupant as a pair, and their sum comes
/// back later like any other point. No two pairs ever share an operand, so the speed does not
/// depend on how the points are spread: one bucket is as fast as many.
pub(crate) struct Buckets<P: Point> {
    occupants: Vec<P>,
    is_filled: Vec<bool>,
    pairs: Vec<[P; 2]>,
    /// The bucket of each pair.
    homes: Vec<u32>,
    sums: Vec<P>,
}

impl<P: Point> Buckets<P> {
    pub fn new(count: usize) -> Self {
        Self {
            occupants: vec![P::identity(); count],
            is_filled: vec![false; count],
            pairs: Vec::new(),
            homes: Vec::new(),
            sums: Vec::new(),
        }
    }

    /// The most memory that `count` buckets take.
    pub fn bytes(count: usize) -> usize {
        (count + 4 * BATCH) * (size_of::<P>() + 1)
    }

    #[inline]
    pub fn add(&mut self, bucket: usize, point: P) {
        self.place(bucket, point);
        while self.pairs.len() >= BATCH {
            self.flush();
        }
    }

    /// The sum in each bucket.
    pub fn finish(mut self) -> Vec<P> {
        while !self.pairs.is_empty() {
            self.flush();
        }
        for (occupant, _) in self.occupants.iter_mut().zip(self.is_filled).filter(|(_, is)| !is) {
            *occupant = P::identity();
        }
        self.occupants
    }

    #[inline]
    fn place(&mut self, bucket: usize, point: P) {
        if point.is_zero() {
            return;
        }
        self.is_filled[bucket] ^= true;
        if self.is_filled[bucket] {
            self.occupants[bucket] = point;
        } else {
            self.pairs.push([self.occupants[bucket], point]);
            self.homes.push(bucket as u32);
        }
    }

    fn flush(&mut self) {
        let mut sums = std::mem::take(&mut self.sums);
        sums.resize(self.pairs.len(), P::identity());
        add_pairs(&self.pairs, &mut sums);
        self.pairs.clear();
        let homes = std::mem::replace(&mut self.homes, Vec::with_capacity(sums.len()));
        for (&sum, home) in sums.iter().zip(homes) {
            self.place(home as usize, sum);
        }
        self.sums = sums;
    }
}

/// Writes the sum of each pair, none of whose points is the identity. An addition costs five
/// products and a square; three of the products stand in for its inversion (Montgomery's trick).
fn add_pairs<P: Point>(pairs: &[[P; 2]], sums: &mut [P]) {
    // Until it is overwritten, each sum holds its slope's denominator and, times the product of
    // all earlier denominators, its numerator.
    let mut product: Option<P::Coordinate> = None;
    for ([p, q], sum) in pairs.iter().zip(&mut *sums) {
        let ((x1, y1), (x2, y2)) = (p.xy(), q.xy());
        let (mut numerator, mut denominator) = (y2.minus(y1), x2.minus(x1));
        if denominator.is_zero() {
            if !numerator.is_zero() {
                *sum = P::identity();
                continue;
            }
            let square = x1.square();
            (numerator, denominator) = (square.plus(&square).plus(&square), y1.plus(y1));
        }
        *sum = P::from_xy(product.map_or(numerator, |p| p.times(&numerator)), denominator);
        product = Some(product.map_or(denominator, |p| p.times(&denominator)));
    }
    let Some(mut inverse) = product.map(|product| product.inverse()) else { return };
    for ([p, q], sum) in pairs.iter().zip(sums).rev().filter(|(_, sum)| !sum.is_zero()) {
        let ((x1, y1), (x2, _), (numerator, denominator)) = (p.xy(), q.xy(), sum.xy());
        let slope = numerator.times(&inverse);
        inverse = inverse.times(denominator);
        let x = slope.square().minus(x1).minus(x2);
        *sum = P::from_xy(x, slope.times(&x1.minus(&x)).minus(y1));
    }
}
