//! The host's part of an MSM: a few hundred additions that join the rows' sums.

use std::ops::Range;

use group::Group;
use rayon::prelude::*;

use super::digits::window_bits;
use super::plan::Rows;
use crate::arith::plain::{Plain, bytes_of_mut};

/// Rows whose sums will be among a run's results.
pub struct Queued {
    pub rows: Rows,
    /// One for each batch.
    pub results: Vec<Range<usize>>,
}

impl Queued {
    /// The sum for each vector of scalars, or for each witness of a pattern.
    pub fn totals<P: Group + Plain>(&self, results: &[u8]) -> Vec<P> {
        let bytes: Vec<_> = self.results.iter().map(|batch| &results[batch.clone()]).collect();
        let bytes = bytes.concat();
        let mut points = vec![P::identity(); bytes.len() / size_of::<P>()];
        bytes_of_mut(&mut points).copy_from_slice(&bytes);
        // A row is its total, then for each bit the sum of the buckets whose number has it set.
        let row_len = self.rows.bucket_bits() + 1;
        match self.rows {
            Rows::Patterns { stripe_bits, .. } => points[1 + stripe_bits..].to_vec(),
            Rows::Digits { windows, .. } => {
                points.par_chunks(windows * row_len).map(|vector| horner(vector, row_len)).collect()
            }
        }
    }
}

/// Bucket `k` holds the points whose digit is `k + 1`.
fn horner<P: Group>(rows: &[P], row_len: usize) -> P {
    let (mut sum, windows) = (P::identity(), rows.len() / row_len);
    for (window, row) in rows.chunks(row_len).enumerate().rev() {
        for bit in (0..window_bits(window, windows).len()).rev() {
            sum = sum.double() + row.get(1 + bit).copied().unwrap_or_else(P::identity);
        }
        sum += row[0];
    }
    sum
}
