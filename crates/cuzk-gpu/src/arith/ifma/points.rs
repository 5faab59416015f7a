//! Affine additions, eight at a time.

use cuzk_pce::field::ifma::Fp;

use crate::arith::plain::{words, words_mut};
use crate::arith::point::{Coordinate, Point};

/// Eight coordinates: in Fp if `D` is 1, and in `Fp[i]/(i² + 1)` if it is 2.
#[derive(Clone, Copy)]
struct Coordinates<const D: usize>([Fp; D]);

impl<const D: usize> Coordinates<D> {
    /// Reads coordinate `index(lane)` into each lane, counting two for each point.
    #[inline]
    #[target_feature(enable = "avx512f")]
    fn load<P: Point>(points: &[P], index: impl Fn(usize) -> usize) -> Self {
        let mut parts = [Fp::load(words(points), |lane| 6 * D * index(lane)); D];
        if let [_, imaginary] = &mut parts[..] {
            *imaginary = Fp::load(words(points), |lane| 6 * D * index(lane) + 6);
        }
        Self(parts)
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    fn store<P: Point>(&self, points: &mut [P], index: impl Fn(usize) -> usize) {
        for (offset, part) in self.0.iter().enumerate() {
            part.store(words_mut(points), |lane| 6 * (D * index(lane) + offset));
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    fn minus(mut self, other: &Self) -> Self {
        for i in 0..D {
            self.0[i] = self.0[i].minus(&other.0[i]);
        }
        self
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    fn times(&self, other: &Self) -> Self {
        let mut parts = [self.0[0].times(&other.0[0]); D];
        if let ([a, b], [c, d], [real, imaginary]) = (&self.0[..], &other.0[..], &mut parts[..]) {
            let bd = b.times(d);
            *imaginary = a.plus(b).times(&c.plus(d)).minus(real).minus(&bd);
            *real = real.minus(&bd);
        }
        Self(parts)
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    fn square(mut self) -> Self {
        let [a, b] = &mut self.0[..] else { return self.times(&self) };
        (*a, *b) = (a.plus(b).times(&a.minus(b)), a.plus(a).times(b));
        self
    }
}

/// Writes the sum of each pair whose points differ in x, and returns the indexes of the others.
/// No point is the identity, and there are at least eight pairs.
#[target_feature(enable = "avx512f,avx512ifma")]
pub(super) fn add_pairs<P: Point, const D: usize>(pairs: &[[P; 2]], sums: &mut [P]) -> Vec<usize> {
    // The last group overlaps the one before it, if the pairs do not divide by eight.
    let starts = (0..pairs.len()).step_by(8).map(|start| start.min(pairs.len() - 8));
    let mut groups = Vec::with_capacity(starts.len());
    let mut skipped = Vec::new();
    // Any value but zero will do here, such as a y: it cancels out of every slope.
    let mut product = Coordinates::<D>::load(&pairs[0], |_| 1);
    for start in starts.clone() {
        let points = pairs[start..start + 8].as_flattened();
        let load = |coordinate| Coordinates::<D>::load(points, |lane| 4 * lane + coordinate);
        let (x1, y1) = (load(0), load(1));
        let mut denominator = load(2).minus(&x1);
        let zeros = denominator.0[0].zeros() & denominator.0[D - 1].zeros();
        if zeros != 0 {
            skipped.extend((0..8).filter(|lane| zeros >> lane & 1 == 1).map(|lane| start + lane));
            for (part, stand_in) in denominator.0.iter_mut().zip(&y1.0) {
                *part = part.blend(zeros, stand_in);
            }
        }
        groups.push([load(3).minus(&y1).times(&product), denominator]);
        product = product.times(&denominator);
    }

    let mut inverse = invert::<P, D>(&product);
    for (start, [numerator, denominator]) in starts.zip(&groups).rev() {
        let (points, sums) = (pairs[start..start + 8].as_flattened(), &mut sums[start..start + 8]);
        let load = |coordinate| Coordinates::<D>::load(points, |lane| 4 * lane + coordinate);
        let slope = numerator.times(&inverse);
        inverse = inverse.times(denominator);
        let x1 = load(0);
        let x = slope.square().minus(&x1).minus(&x1).minus(denominator);
        x.store(sums, |lane| 2 * lane);
        slope.times(&x1.minus(&x)).minus(&load(1)).store(sums, |lane| 2 * lane + 1);
    }
    skipped
}

/// Inverts eight values for the price of one.
#[target_feature(enable = "avx512f")]
fn invert<P: Point, const D: usize>(values: &Coordinates<D>) -> Coordinates<D> {
    // Each slot holds a value in place of x, and in place of y the product up to that value.
    let mut slots = [P::identity(); 8];
    values.store(&mut slots, |lane| 2 * lane);
    values.store(&mut slots, |lane| 2 * lane + 1);
    for i in 1..8 {
        let (value, before) = (slots[i].xy().0, slots[i - 1].xy().1);
        slots[i] = P::from_xy(*value, value.times(before));
    }
    let mut inverse = slots[7].xy().1.inverse();
    for i in (1..8).rev() {
        let (value, before) = (*slots[i].xy().0, slots[i - 1].xy().1);
        slots[i] = P::from_xy(inverse.times(before), value);
        inverse = inverse.times(&value);
    }
    slots[0] = P::from_xy(inverse, inverse);
    Coordinates::load(&slots, |lane| 2 * lane)
}
