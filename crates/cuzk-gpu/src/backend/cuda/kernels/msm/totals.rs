//! The host's part of an MSM: a few hundred additions that join the windows' sums.

use group::Group;
use rayon::prelude::*;

use super::shape::{Windows, window_bits};
use crate::arith::msm::shift;
use crate::backend::cuda::kernels::gpu::DevicePoint;
use crate::backend::cuda::kernels::results::{Receipt, Results};

/// The sums of an MSM's windows, which will be among its queue's results.
pub struct Totals<P: DevicePoint> {
    windows: Windows,
    /// One for each batch of windows; none if there were no bases.
    receipts: Vec<Receipt<P::Curve>>,
}

impl<P: DevicePoint> Totals<P> {
    pub(super) fn new(windows: Windows) -> Self {
        Self { windows, receipts: Vec::new() }
    }

    pub(super) fn push(&mut self, batch: Receipt<P::Curve>) {
        self.receipts.push(batch);
    }

    /// The sum for each vector of scalars, or for each witness of a pattern.
    pub fn read(&self, results: &Results) -> Vec<P::Curve> {
        // A window is its total, then for each bit the sum of the buckets whose number has it set.
        let window_len = self.windows.bucket_bits() + 1;
        let mut sums = vec![P::Curve::identity(); self.windows.count() * window_len];
        let mut next = 0;
        for receipt in &self.receipts {
            results.read(receipt, &mut sums[next..next + receipt.len()]);
            next += receipt.len();
        }
        match self.windows {
            Windows::Patterns { stripe_bits, .. } => sums.split_off(1 + stripe_bits),
            Windows::Signed { windows, .. } => {
                sums.par_chunks(windows * window_len).map(|sums| horner(sums, window_len)).collect()
            }
        }
    }
}

/// Weighs the sums by Horner's rule: first each window's, side by side. Bucket `k` holds the bases
/// whose digit is `k + 1`.
fn horner<P: Group>(sums: &[P], window_len: usize) -> P {
    let weigh = |sums: &[P]| {
        sums[1..].iter().rfold(P::identity(), |total, sum| total.double() + sum) + sums[0]
    };
    let windows: Vec<_> = sums.par_chunks(window_len).map(weigh).collect();
    windows.iter().enumerate().rfold(P::identity(), |higher, (window, sum)| {
        shift(higher, window_bits(window, windows.len()).len()) + sum
    })
}
