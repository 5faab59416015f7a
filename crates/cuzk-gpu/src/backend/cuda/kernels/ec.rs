//! Kernels over single points: decoding, and fixed-base scalar multiplication.

use blstrs::Scalar;
use ff::PrimeField;
use group::{Curve, Group};

use super::args::{DecodeArgs, FixedBaseArgs};
use super::gpu::DevicePoint;
use super::queue::Queue;
use super::results::{Receipt, Results};
use crate::backend::cuda::memory::{Arena, Ptr, Slice, SliceMut, padded};
use crate::error::{Result, expect_size};

/// A queued test of whether decoded points are on the curve.
pub struct OnCurve(Receipt<u32>);

impl OnCurve {
    pub fn holds(&self, results: &Results) -> bool {
        let mut damaged = [0];
        results.read(&self.0, &mut damaged);
        damaged == [0]
    }
}

/// Converts points in place from a key file's encoding to what [`Bases::of_chunks`] takes.
///
/// [`Bases::of_chunks`]: super::msm::Bases::of_chunks
pub fn decode<P: DevicePoint>(queue: &mut Queue, points: SliceMut<P>) -> Result<OnCurve> {
    let (kernel, len) = (&P::kernels(queue.gpu).decode, points.len());
    let args = |damaged| DecodeArgs { points: points.ptr_mut(), len: len as u32, damaged };
    // SAFETY: the kernel touches `len` points, and one word of output.
    unsafe { queue.launch_for_host(kernel, len * P::THREADS, 1, args) }.map(OnCurve)
}

/// For each window of a scalar, every digit times the window's weight times the generator.
pub struct GeneratorTable<'a, P> {
    points: Slice<'a, P>,
    window_bits: usize,
}

impl<'a, P: DevicePoint> GeneratorTable<'a, P> {
    /// The windows of a scalar and their width, such that the table is a small part of the work.
    fn shape(products: usize) -> (usize, usize) {
        let bits = (products.max(1).ilog2() as usize).saturating_sub(6).clamp(2, 16);
        ((Scalar::NUM_BITS as usize).div_ceil(bits), bits)
    }

    pub fn bytes(products: usize) -> usize {
        let (windows, bits) = Self::shape(products);
        padded((windows << bits) * size_of::<P>()) + padded(2 * windows * bits * size_of::<P>())
    }

    /// Builds the table that suits this many products.
    pub fn new(queue: &mut Queue, arena: &mut Arena<'a>, products: usize) -> Result<Self> {
        let (windows, bits) = Self::shape(products);
        let doublings = std::iter::successors(Some(P::Curve::generator()), |p| Some(p.double()));
        let single_bits: Vec<_> =
            doublings.take(windows * bits).flat_map(|p| [P::identity(), p.to_affine()]).collect();
        let single_bits = queue.upload(arena, &single_bits)?;
        let points = arena.take::<P>(windows << bits)?;
        let args = FixedBaseArgs {
            table: single_bits.as_slice().ptr(),
            windows: bits as u32,
            window_bits: 1,
            scalars: Ptr::NULL,
            result_bits: bits as u32,
            len: points.len() as u32,
            out: points.ptr_mut(),
        };
        // SAFETY: each output reads the two points of each bit of its own window.
        unsafe {
            queue.launch(&P::kernels(queue.gpu).fixed_base, points.len() * P::THREADS, args)
        }?;
        Ok(Self { points: points.into_slice(), window_bits: bits })
    }

    /// Writes each scalar times the generator to `out`, encoded as in a key file.
    pub fn multiply(
        &self,
        queue: &mut Queue,
        scalars: Slice<Scalar>,
        out: SliceMut<P>,
    ) -> Result<()> {
        expect_size("products", scalars.len(), out.len())?;
        let (kernel, step) = (&P::kernels(queue.gpu).fixed_base, queue.long_threads() / P::THREADS);
        for first in (0..out.len()).step_by(step) {
            let len = step.min(out.len() - first);
            let args = FixedBaseArgs {
                table: self.points.ptr(),
                windows: (self.points.len() >> self.window_bits) as u32,
                window_bits: self.window_bits as u32,
                scalars: scalars.part(first, len).ptr(),
                result_bits: 0,
                len: len as u32,
                out: out.ptr_mut().after(first),
            };
            // SAFETY: the table has every digit of every window, and both arrays have `len` more.
            unsafe { queue.launch(kernel, len * P::THREADS, args) }?;
            queue.end_slice("fixed base")?;
        }
        Ok(())
    }
}
