//! Many multiples of a group's generator, by the fixed-base windowed method: a table holds every
//! digit's multiple for every window, so a product takes only additions.

use blstrs::Scalar;
use group::Curve;
use rayon::prelude::*;

use super::buckets::Buckets;
use super::digits::{Signed, best_width, window_count};
use super::msm::shift;
use super::point::Point;

/// The scalars of one task.
const TASK: usize = 1024;

/// Writes each scalar times the generator to `out`, which has room for just that.
pub fn multiply_generator<P: Point>(scalars: &[Scalar], out: &mut [u8]) {
    let size = P::CURVE.point_bytes();
    let width = best_width(scalars.len(), |entries| 2 * entries + 20 * entries.ilog2() as usize);
    let bases = std::iter::successors(Some(P::generator().to_curve()), |&b| Some(shift(b, width)));
    let bases: Vec<_> = bases.take(window_count(width)).collect();
    let table: Vec<Vec<P>> =
        bases.par_iter().map(|base| multiples(base.to_affine(), 1 << (width - 1))).collect();

    scalars.par_chunks(TASK).zip(out.par_chunks_mut(TASK * size)).for_each(|(scalars, out)| {
        let scalars: Vec<_> = scalars.iter().map(Signed::new).collect();
        let mut sums = Buckets::new(scalars.len());
        let mut entries = Vec::with_capacity(scalars.len());
        for (window, multiples) in table.iter().enumerate() {
            entries.clear();
            // A loop that only fetches lets the cache misses overlap.
            entries.extend(scalars.iter().map(|scalar| {
                let (magnitude, is_negative) = scalar.digit(window, width);
                (multiples[magnitude], is_negative)
            }));
            for (index, (entry, is_negative)) in entries.iter().enumerate() {
                sums.add_signed(index, entry, *is_negative);
            }
        }
        sums.finish().iter().zip(out.chunks_exact_mut(size)).for_each(|(sum, out)| sum.encode(out));
    });
}

/// The multiples of `base` from 0 to `last`, which is a power of two.
fn multiples<P: Point>(base: P, last: usize) -> Vec<P> {
    let mut multiples = vec![P::identity(), base];
    while multiples.len() <= last {
        let known = &multiples[1..];
        let mut next = Buckets::new(known.len());
        for (index, multiple) in known.iter().enumerate() {
            next.add(index, multiple);
            next.add(index, &known[known.len() - 1]);
        }
        multiples.extend(next.finish());
    }
    multiples
}
