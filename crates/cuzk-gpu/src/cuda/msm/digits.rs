//! Scalars as the planes of signed digits that `digits.cuh` describes.

use std::ops::Range;

use blstrs::Scalar;
use ff::Field;

use super::plan::SCALAR_BITS;
use crate::Result;
use crate::cuda::context::Region;
use crate::cuda::kernels::args;
use crate::cuda::ntt::log_len;
use crate::cuda::run::Run;

/// The bytes that a scalar takes in the planes.
pub const DIGIT_BYTES: usize = 32;

/// The bits of a scalar that make up one window.
pub fn window_bits(window: usize, windows: usize) -> Range<usize> {
    window * SCALAR_BITS / windows..(window + 1) * SCALAR_BITS / windows
}

/// Words that say which bucket each point goes to.
#[derive(Clone, Copy)]
pub struct Planes {
    pub words: Region,
    /// The words from one plane to the next.
    pub stride: usize,
}

impl Planes {
    /// The same planes without their first `points`.
    pub fn skip(self, points: usize) -> Self {
        Self { words: self.words.after(points * 4), ..self }
    }

    /// The `Recoder` that writes `factor` times each scalar here.
    pub fn recoder(self, windows: usize, factor: Scalar) -> Vec<u64> {
        let mut halves = vec![0u64; 4];
        for top in (0..windows).map(|window| window_bits(window, windows).end - 1) {
            halves[top / 64] |= 1 << (top % 64);
        }
        args![
            self.words,
            self.stride,
            bytemuck::pod_collect_to_vec::<u8, u64>(&factor.to_bytes_le()),
            halves
        ]
    }
}

/// A dense vector on the device, which stands for `factor` times its values.
pub struct Scalars {
    pub values: Region,
    pub is_reversed: bool,
    pub factor: Scalar,
}

impl Scalars {
    pub fn plain(values: Region) -> Self {
        Self { values, is_reversed: false, factor: Scalar::ONE }
    }

    /// Writes the digits, in natural order, to `words`, which is as large as the values.
    pub fn recode(&self, run: &mut Run, windows: usize, words: Region) -> Result<Planes> {
        let len = self.values.len() / DIGIT_BYTES;
        let planes = Planes { words, stride: len };
        let reversed_bits = if self.is_reversed { log_len(self.values) } else { 0 };
        let args = args![self.values, len, reversed_bits, planes.recoder(windows, self.factor)];
        run.launch(&run.device.kernels.scalars.recode, len, &args)?;
        run.end_slice("digits")?;
        Ok(planes)
    }
}
