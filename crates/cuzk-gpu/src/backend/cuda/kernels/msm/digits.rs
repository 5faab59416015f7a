//! Scalars as the planes of signed digits that `msm/digits.cuh` describes.

use std::ops::Range;

use blstrs::Scalar;

use super::shape::{Windows, window_bits};
use crate::backend::check_domain;
use crate::backend::cuda::kernels::args::{self, FrConstant, RecodeArgs, Recoder};
use crate::backend::cuda::kernels::queue::Queue;
use crate::backend::cuda::memory::{Slice, SliceMut};
use crate::error::{Result, expect_size};

/// Words that say which bucket each base goes to, in each window.
#[derive(Clone, Copy)]
pub struct Digits<'a> {
    planes: Slice<'a, u32>,
    /// The words from one plane to the next.
    stride: usize,
    len: usize,
    windows: Windows,
}

impl<'a> Digits<'a> {
    /// # Safety
    /// A queued kernel writes `planes` for `len` bases, with every bucket within `windows`.
    pub(in crate::backend::cuda::kernels) unsafe fn new(
        planes: SliceMut<'a, u32>,
        len: usize,
        windows: Windows,
    ) -> Self {
        Self { planes: planes.into_slice(), stride: len, len, windows }
    }

    /// What a kernel needs to write `factor` times each scalar to `planes`.
    pub(in crate::backend::cuda::kernels) fn recoder<'m>(
        planes: &'m SliceMut<u32>,
        len: usize,
        windows: usize,
        factor: Scalar,
    ) -> Recoder<'m> {
        let mut halves = [0; 4];
        for top in (0..windows).map(|window| window_bits(window, windows).end - 1) {
            halves[top / 64] |= 1 << (top % 64);
        }
        Recoder {
            planes: planes.ptr_mut(),
            stride: len as u32,
            factor: FrConstant(bytemuck::cast(factor.to_bytes_le())),
            halves: FrConstant(halves),
        }
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn windows(self) -> Windows {
        self.windows
    }

    /// The digits of some of the bases.
    pub fn part(self, bases: Range<usize>) -> Self {
        assert!(bases.end <= self.len, "{bases:?} exceeds {} digits", self.len);
        let planes = self.planes.part(bases.start, self.planes.len() - bases.start);
        Self { planes, len: bases.len(), ..self }
    }

    pub(super) fn args(self, first_window: usize) -> args::Digits<'a> {
        args::Digits {
            planes: self.planes.ptr(),
            stride: self.stride as u32,
            len: self.len as u32,
            windows: self.windows.per_scalar().unwrap_or(0) as u32,
            first_window: first_window as u32,
        }
    }
}

/// A dense vector on the device, which stands for `factor` times its values.
pub struct Scalars<'a> {
    pub values: Slice<'a, Scalar>,
    /// Whether the values are in bit-reversed order.
    pub is_reversed: bool,
    pub factor: Scalar,
}

impl Scalars<'_> {
    /// Writes the digits, in natural order, over `memory`, which is as large as the values.
    pub fn recode<'m>(
        &self,
        queue: &mut Queue,
        windows: usize,
        memory: SliceMut<'m, Scalar>,
    ) -> Result<Digits<'m>> {
        expect_size("scalars for digits", self.values.len(), memory.len())?;
        let (len, planes) = (self.values.len(), memory.cast::<u32>());
        let reversed_bits =
            if self.is_reversed { check_domain(len).map(|()| len.ilog2())? } else { 0 };
        let recoder = Digits::recoder(&planes, len, windows, self.factor);
        let args =
            RecodeArgs { values: self.values.ptr(), len: len as u32, reversed_bits, recoder };
        // SAFETY: both arrays have `len` scalars, and any bits are a valid signed digit.
        let digits = unsafe {
            queue.launch(&queue.gpu.scalars.recode, len, args)?;
            Digits::new(planes, len, Windows::Signed { windows, vectors: 1 })
        };
        queue.end_slice("digits")?;
        Ok(digits)
    }
}
