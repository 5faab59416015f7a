//! Sums over a key's queries, a slice at a time.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_pce::{Value, Witness};
use group::Group;
use rayon::prelude::*;

use crate::Result;
use crate::arith::YieldPoint;
use crate::arith::buckets::Buckets;
use crate::arith::msm::Msm;
use crate::arith::point::Point;
use crate::key::{ProvingKey, Query};

/// The points that one task sorts by their variables' values.
const TASK: usize = 1 << 14;

/// The points between two pauses: a fraction of a second's work for each thread.
pub(super) fn slice_len<P: Point>() -> usize {
    (12 << 20) / size_of::<P>() * rayon::current_num_threads().min(32)
}

/// A query's points: in memory if `cached`, and otherwise in the key's file.
pub(crate) struct Bases<'a, P> {
    pub key: &'a ProvingKey,
    pub query: Query,
    pub cached: Option<&'a [P]>,
}

impl<P: Point> Bases<'_, P> {
    /// The sum with one scalar for each point. Further scalars are ignored.
    pub(super) fn sum_scalars(
        &self,
        scalars: &[Scalar],
        yield_point: YieldPoint,
    ) -> Result<P::Curve> {
        let mut sum = Msm::new(self.key.len(self.query));
        for range in self.slices() {
            sum.add(&self.get(range.clone())?, &scalars[range]);
            yield_point()?;
        }
        Ok(sum.finish())
    }

    /// The sum with each witness's aux values, in one pass over the points.
    pub fn sum_witnesses(
        &self,
        group: &[Arc<Witness>],
        yield_point: YieldPoint,
    ) -> Result<Vec<P::Curve>> {
        let variables = self.query.variables(self.key.circuit());
        let empty = |witness: &Arc<Witness>| {
            let wide = witness.columns().wide().len().min(variables.count());
            (P::Curve::identity(), Msm::new(wide))
        };
        let mut sums: Vec<_> = group.iter().map(empty).collect();
        for range in self.slices() {
            let points = self.get(range.clone())?;
            for (witness, (ones, wide)) in group.iter().zip(&mut sums) {
                let tasks = points.par_chunks(TASK).enumerate().map(|(task, points)| {
                    split(points, variables.iter_from(range.start + task * TASK), witness)
                });
                let (bit_sums, terms): (Vec<P>, Vec<_>) = tasks.unzip();
                bit_sums.iter().for_each(|sum| *ones += sum);
                let (points, scalars): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
                wide.add(&points.concat(), &scalars.concat());
                yield_point()?;
            }
        }
        Ok(sums.into_iter().map(|(ones, wide)| ones + wide.finish()).collect())
    }

    fn slices(&self) -> impl Iterator<Item = Range<usize>> {
        let (len, step) = (self.key.len(self.query), slice_len::<P>());
        (0..len).step_by(step).map(move |start| start..len.min(start + step))
    }

    fn get(&self, range: Range<usize>) -> Result<Cow<'_, [P]>> {
        Ok(match self.cached {
            Some(points) => points[range].into(),
            None => self.key.points(self.query, range)?.into(),
        })
    }
}

/// The sum of the points whose variables are 1, and the terms whose variables are wide.
fn split<P: Point>(
    points: &[P],
    variables: impl Iterator<Item = usize>,
    witness: &Witness,
) -> (P, (Vec<P>, Vec<Scalar>)) {
    let (mut ones, mut wide) = (Buckets::new(1), (Vec::new(), Vec::new()));
    for (point, variable) in points.iter().zip(variables) {
        match witness.columns().get(variable) {
            Value::Bit(false) => {}
            Value::Bit(true) => ones.add(0, point),
            Value::Wide(value) => wide.extend([(*point, value)]),
        }
    }
    (ones.finish()[0], wide)
}
