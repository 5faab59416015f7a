//! Transforms over G1 points and their twiddle products, as in `ntt/points.cuh`.

use blst::blst_fp;
use blstrs::{G1Affine, G1Projective, Scalar};
use ff::Field;
use group::Group;
use group::prime::PrimeCurveAffine;

use super::args::{FpConstant, LevelArgs, ScaleArgs};
use super::queue::Queue;
use crate::arith::Direction;
use crate::arith::domain::{geometric, root};
use crate::backend::cuda::card::Reduction::{Integer, Tensor};
use crate::backend::cuda::memory::{Arena, Slice, SliceMut, padded};
use crate::error::{Result, expect_size};

/// The curve's parameter, without its sign.
const Z: u64 = 0xd201_0000_0001_0000;

/// Multiplies each point by its scalar, by the GLV method.
pub fn scale(queue: &mut Queue, points: SliceMut<G1Affine>, scalars: Slice<Scalar>) -> Result<()> {
    expect_size("scalars", points.len(), scalars.len())?;
    let (gpu, step, beta) = (queue.gpu, queue.long_threads(), beta());
    let kernel = match gpu.card.variants.g1.xyzz {
        Integer => &gpu.prepare.scale_points_integer,
        Tensor => &gpu.prepare.scale_points_tensor,
    };
    for first in (0..points.len()).step_by(step) {
        let len = step.min(points.len() - first);
        let (points, scalars) = (points.ptr_mut().after(first), scalars.part(first, len).ptr());
        // SAFETY: both arrays have `len` more elements.
        unsafe { queue.launch(kernel, len, ScaleArgs { points, len: len as u32, scalars, beta }) }?;
        queue.end_slice("scale points")?;
    }
    Ok(())
}

/// The tables of a split-radix Cooley-Tukey transform of one length and direction.
pub struct PointNtt<'a> {
    twiddles: Slice<'a, Scalar>,
    /// For blocks of 2, 4, 8 and so on points: where each starts.
    levels: Vec<Slice<'a, u32>>,
    is_fourth_root_negated: bool,
}

impl<'a> PointNtt<'a> {
    pub fn bytes(len: usize) -> usize {
        padded(len * size_of::<Scalar>()) + len.ilog2() as usize * padded(len * size_of::<u32>())
    }

    /// `len` is a power of two.
    pub fn new(
        queue: &mut Queue,
        arena: &mut Arena<'a>,
        len: usize,
        direction: Direction,
    ) -> Result<Self> {
        expect_size("points in a transform", len.next_power_of_two(), len)?;
        let twiddles = geometric(Scalar::ONE, root(len, direction), len);
        let twiddles = queue.upload(arena, &twiddles)?.into_slice();
        let level =
            |level: u32| Ok(queue.upload(arena, &blocks(0, len, 1usize << level))?.into_slice());
        Ok(Self {
            twiddles,
            levels: (1..=len.ilog2()).map(level).collect::<Result<_>>()?,
            is_fourth_root_negated: root(4, direction) != Scalar::from(Z).cube(),
        })
    }

    /// Does one transform after another over `points`, each from bit-reversed to natural order.
    pub fn transform(&self, queue: &mut Queue, points: SliceMut<G1Affine>) -> Result<()> {
        let (gpu, len, beta) = (queue.gpu, self.twiddles.len(), beta());
        let kernel = match gpu.card.variants.g1.xyzz {
            Integer => &gpu.prepare.transform_level_integer,
            Tensor => &gpu.prepare.transform_level_tensor,
        };
        let (transforms, step) = (points.len() / len, queue.long_threads());
        for (blocks, size) in self.levels.iter().zip((1..).map(|level| 1usize << level)) {
            let threads = transforms * blocks.len() * size.div_ceil(4);
            for first in (0..threads).step_by(step) {
                let args = LevelArgs {
                    points: points.ptr_mut(),
                    transforms: transforms as u32,
                    transform_len: len as u32,
                    size: size as u32,
                    blocks: blocks.ptr(),
                    block_count: blocks.len() as u32,
                    twiddles: self.twiddles.ptr(),
                    beta,
                    is_fourth_root_negated: self.is_fourth_root_negated,
                    first_thread: first as u32,
                };
                // SAFETY: each block lies within its transform. Launches are whole thread blocks, so
                // they do not overlap, and threads past the level's end write nothing.
                unsafe { queue.launch(kernel, step.min(threads - first), args) }?;
                queue.end_slice("transform points")?;
            }
        }
        Ok(())
    }
}

/// Where the split radix's blocks of `size` points start, among the `len` points from `start`.
fn blocks(start: usize, len: usize, size: usize) -> Vec<u32> {
    if len <= size {
        return if len == size { vec![start as u32] } else { Vec::new() };
    }
    let parts = [(0, len / 2), (len / 2, len / 4), (len / 4 * 3, len / 4)];
    parts.into_iter().flat_map(|(offset, len)| blocks(start + offset, len, size)).collect()
}

/// The cube root of unity β of the endomorphism `z²·(x, y) = (βx, −y)`.
fn beta() -> FpConstant {
    let image = G1Affine::from(G1Projective::generator() * Scalar::from(Z).square());
    FpConstant(blst_fp::from(image.x() * G1Affine::generator().x().invert().unwrap_or(image.x())).l)
}
