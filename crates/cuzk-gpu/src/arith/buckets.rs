//! Many sums of points at once, by batched affine additions that share one inversion.

use super::point::{Coordinate, Point};

/// The additions that share one inversion.
const BATCH: usize = 1024;

/// Sums points into numbered buckets.
///
/// A bucket holds one point at most. When a second arrives, both leave for a queue of pairs, and the
/// bucket is empty again. A full queue is added up with one inversion, and each sum is put into its
/// bucket like any other point. No two pairs share an operand, so the speed does not depend on how
/// the points are spread: one bucket is as fast as many.
pub struct Buckets<P: Point> {
    occupants: Vec<P>,
    is_filled: Vec<bool>,
    /// The pairs, one after another.
    pairs: Vec<P>,
    /// The bucket of each pair.
    pair_buckets: Vec<u32>,
    sums: Vec<P>,
}

impl<P: Point> Buckets<P> {
    pub fn new(count: usize) -> Self {
        Self {
            occupants: vec![P::identity(); count],
            is_filled: vec![false; count],
            pairs: Vec::new(),
            pair_buckets: Vec::new(),
            sums: Vec::new(),
        }
    }

    /// The most memory that `count` buckets take.
    pub fn bytes(count: usize) -> usize {
        (count + 4 * BATCH) * (size_of::<P>() + 1)
    }

    #[inline]
    pub fn add(&mut self, bucket: usize, point: &P) {
        self.place(bucket, point);
        self.flush_if_full();
    }

    /// Adds `point`, or subtracts it if `is_negative`.
    #[inline]
    pub fn add_signed(&mut self, bucket: usize, point: &P, is_negative: bool) {
        if let Some(copy) = self.place(bucket, point) {
            copy.negate_if(is_negative);
        }
        self.flush_if_full();
    }

    /// Starts to bring `bucket` into the cache, for an addition that comes soon.
    #[inline]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn prefetch(&self, bucket: usize) {
        #[cfg(target_arch = "x86_64")]
        for offset in (0..size_of::<P>()).step_by(64).chain([size_of::<P>() - 1]) {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            let address = self.occupants.as_ptr().wrapping_add(bucket).wrapping_byte_add(offset);
            // SAFETY: every x86-64 processor has this instruction, and it is valid on any address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
        }
    }

    /// The sum in each bucket.
    pub fn finish(mut self) -> Vec<P> {
        while !self.pair_buckets.is_empty() {
            self.flush();
        }
        for (occupant, _) in self.occupants.iter_mut().zip(self.is_filled).filter(|(_, is)| !is) {
            *occupant = P::identity();
        }
        self.occupants
    }

    /// Returns the stored copy of `point`, unless that is the identity.
    #[inline(always)]
    fn place(&mut self, bucket: usize, point: &P) -> Option<&mut P> {
        if point.is_zero() {
            return None;
        }
        let occupant = &mut self.occupants[bucket];
        self.is_filled[bucket] ^= true;
        if self.is_filled[bucket] {
            *occupant = *point;
            return Some(occupant);
        }
        self.pair_buckets.push(bucket as u32);
        self.pairs.extend_from_slice(std::slice::from_ref(occupant));
        self.pairs.extend_from_slice(std::slice::from_ref(point));
        self.pairs.last_mut()
    }

    #[inline]
    fn flush_if_full(&mut self) {
        while self.pair_buckets.len() >= BATCH {
            self.flush();
        }
    }

    #[inline(never)]
    fn flush(&mut self) {
        let mut sums = std::mem::take(&mut self.sums);
        sums.resize(self.pair_buckets.len(), P::identity());
        add_pairs(self.pairs.as_chunks().0, &mut sums);
        self.pairs.clear();
        let pair_buckets =
            std::mem::replace(&mut self.pair_buckets, Vec::with_capacity(sums.len()));
        for (sum, bucket) in sums.iter().zip(pair_buckets) {
            self.place(bucket as usize, sum);
        }
        self.sums = sums;
    }
}

/// Writes the sum of each pair, none of whose points is the identity.
fn add_pairs<P: Point>(pairs: &[[P; 2]], sums: &mut [P]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(skipped) = super::ifma::add_pairs(pairs, sums) {
        let pairs: Vec<_> = skipped.iter().map(|&index| pairs[index]).collect();
        let mut rest = vec![P::identity(); pairs.len()];
        add_pairs_portably(&pairs, &mut rest);
        return skipped.into_iter().zip(rest).for_each(|(index, sum)| sums[index] = sum);
    }
    add_pairs_portably(pairs, sums);
}

/// An addition costs five products and a square. Three of the products stand in for its inversion
/// (Montgomery's trick).
fn add_pairs_portably<P: Point>(pairs: &[[P; 2]], sums: &mut [P]) {
    // Until it is overwritten, each sum holds its slope's denominator as y and, times the product of
    // all earlier denominators, its numerator as x. The product starts at any value but zero, such
    // as a y: that cancels out of every slope.
    let Some(mut product) = pairs.first().map(|[p, _]| *p.xy().1) else { return };
    for ([p, q], sum) in pairs.iter().zip(&mut *sums) {
        let ((x1, y1), (x2, y2), (numerator, denominator)) = (p.xy(), q.xy(), sum.xy_mut());
        denominator.set_difference(x2, x1);
        numerator.set_difference(y2, y1);
        if denominator.is_zero() {
            if !numerator.is_zero() {
                *sum = P::identity();
                continue;
            }
            let square = x1.square();
            (*numerator, *denominator) = (square.plus(&square).plus(&square), y1.plus(y1));
        }
        numerator.multiply(&product);
        product.multiply(denominator);
    }
    let (mut inverse, mut slope) = (product.inverse(), product);
    for ([p, q], sum) in pairs.iter().zip(sums).rev().filter(|(_, sum)| !sum.is_zero()) {
        let ((x1, y1), (x2, _), (x, y)) = (p.xy(), q.xy(), sum.xy_mut());
        slope.set_product(x, &inverse);
        inverse.multiply(y);
        x.set_product(&slope, &slope);
        x.subtract(x1);
        x.subtract(x2);
        y.set_difference(x1, x);
        y.multiply(&slope);
        y.subtract(y1);
    }
}

#[cfg(test)]
mod tests {
    use blst::{blst_fp, blst_fp2};
    use blstrs::{G1Affine, G2Affine};

    use super::*;

    fn minus<C: Coordinate>(mut a: C, b: &C) -> C {
        a.subtract(b);
        a
    }

    /// Words that carry and borrow as far as they can. The last is the modulus less one.
    fn extremes() -> [blst_fp; 8] {
        let words = [
            [1, 0, 0, 0, 0, 0],
            [1 << 52, 0, 0, 0, 0, 0],
            [(1 << 52) - 1, 0, 0, 0, 0, 0],
            [0, 0, 0, 0, 0, 1 << 44],
            [!0, !0, !0, !0, !0, (1 << 44) - 1],
            [!0, !0, !0, !0, !0, (1 << 60) - 1],
            [0, 0, 0, 0, 0, 1 << 60],
        ];
        let words = words.map(|l| blst_fp { l });
        std::array::from_fn(|i| {
            words.get(i).copied().unwrap_or(minus(blst_fp::default(), &words[0]))
        })
    }

    /// The chord and tangent rule, with an inversion of its own.
    fn add_plainly<P: Point>([p, q]: &[P; 2]) -> P {
        let ((x1, y1), (x2, y2)) = (p.xy(), q.xy());
        let slope = match (x1 == x2, y1 == y2) {
            (true, false) => return P::identity(),
            (true, true) => x1.plus(x1).plus(x1).times(x1).times(&y1.plus(y1).inverse()),
            _ => minus(*y2, y1).times(&minus(*x2, x1).inverse()),
        };
        let x = minus(slope.square(), &x1.plus(x2));
        P::from_xy(x, minus(slope.times(&minus(*x1, &x)), y1))
    }

    /// The formulas are plain field arithmetic, so the points need not be on the curve.
    fn assert_adds_plainly<P: Point>(coordinates: [P::Coordinate; 8]) {
        let point = |i: usize| P::from_xy(coordinates[i % 8], coordinates[i / 8 % 8]);
        let pairs: Vec<_> = (0..4099).map(|i| [point(i), point(i / 64)]).collect();
        let expected: Vec<_> = pairs.iter().map(add_plainly).collect();
        // The first uses IFMA, where the processor has it.
        for add in [add_pairs, add_pairs_portably] {
            let mut found = vec![P::identity(); pairs.len()];
            add(&pairs, &mut found);
            assert!(found == expected);
        }
    }

    #[test]
    fn batched_additions_equal_plain_ones() {
        let fp = extremes();
        assert_adds_plainly::<G1Affine>(fp);
        assert_adds_plainly::<G2Affine>(std::array::from_fn(|i| blst_fp2 {
            fp: [fp[i / 2 * 2], fp[7 - i]],
        }));
    }
}
