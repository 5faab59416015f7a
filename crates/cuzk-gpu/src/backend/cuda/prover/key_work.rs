//! Scalar multiplications of many points, for making and preparing keys.

use blstrs::{G1Affine, Scalar};
use rayon::prelude::*;

use super::device::Device;
use super::primitives::{SLACK_BYTES, begin};
use crate::arith::Direction;
use crate::arith::domain::reverse;
use crate::backend::OpenGate;
use crate::backend::cuda::kernels::ec::GeneratorTable;
use crate::backend::cuda::kernels::point_ntt::{self, PointNtt};
use crate::backend::cuda::kernels::{DevicePoint, Queue};
use crate::backend::cuda::memory::Arena;
use crate::error::Result;

/// The most points on the device at once.
const BATCH: usize = 1 << 24;

/// Calls `work` with a workspace for `fixed` bytes and a batch of some of `len` items, and with the
/// batch's length, which is a multiple of `unit`.
fn in_batches(
    device: &Device,
    fixed: usize,
    (len, item_bytes, unit): (usize, usize, usize),
    work: impl FnOnce(&mut Queue, Arena, usize) -> Result<()>,
) -> Result<()> {
    let (fixed, mut gate) = (fixed + SLACK_BYTES, OpenGate::default());
    let (least, most) = (fixed + unit * item_bytes, fixed + len.min(BATCH) * item_bytes);
    let (mut queue, mut workspace) =
        begin(device, &mut gate, device.vacant_workspace(), least, most)?;
    let batch = ((workspace.bytes() - fixed) / item_bytes).min(BATCH) / unit * unit;
    work(&mut queue, workspace.arena(), batch)
}

pub fn multiply_generator<P: DevicePoint>(
    device: &Device,
    scalars: &[Scalar],
    out: &mut [u8],
) -> Result<()> {
    let items = (scalars.len(), size_of::<(Scalar, P)>(), 1);
    in_batches(
        device,
        GeneratorTable::<P>::bytes(scalars.len()),
        items,
        |queue, mut arena, batch| {
            let table = GeneratorTable::<P>::new(queue, &mut arena, scalars.len())?;
            for (scalars, out) in scalars.chunks(batch).zip(out.chunks_mut(batch * size_of::<P>()))
            {
                let mut arena = arena.reborrow();
                let (values, mut points) =
                    (queue.upload(&mut arena, scalars)?, arena.take(scalars.len())?);
                table.multiply(queue, values.as_slice(), points.reborrow())?;
                queue.download(points.as_slice().cast(), out)?;
            }
            Ok(())
        },
    )
}

pub fn scale(device: &Device, points: &mut [G1Affine], scalars: &[Scalar]) -> Result<()> {
    in_batches(
        device,
        0,
        (points.len(), size_of::<(G1Affine, Scalar)>(), 1),
        |queue, mut arena, batch| {
            for (points, scalars) in points.chunks_mut(batch).zip(scalars.chunks(batch)) {
                let mut arena = arena.reborrow();
                let (mut array, factors) =
                    (queue.upload(&mut arena, points)?, queue.upload(&mut arena, scalars)?);
                let computing = device.preparing.lock();
                point_ntt::scale(queue, array.reborrow(), factors.as_slice())?;
                queue.drain()?;
                drop(computing);
                device.gpu.transfers.download(array.as_slice(), points)?;
            }
            Ok(())
        },
    )
}

/// Transforms each `len` points in place.
pub fn transform(
    device: &Device,
    points: &mut [G1Affine],
    len: usize,
    direction: Direction,
) -> Result<()> {
    points.par_chunks_mut(len).for_each(|points| {
        for index in (0..len).filter(|&index| index < reverse(index, len)) {
            points.swap(index, reverse(index, len));
        }
    });
    let items = (points.len(), size_of::<G1Affine>(), len);
    in_batches(device, PointNtt::bytes(len), items, |queue, mut arena, batch| {
        let ntt = PointNtt::new(queue, &mut arena, len, direction)?;
        // With a multiple of 32 transforms, whole warps share a twiddle.
        let batch = if batch >= 32 * len { batch - batch % (32 * len) } else { batch };
        for points in points.chunks_mut(batch) {
            let mut arena = arena.reborrow();
            let mut array = queue.upload(&mut arena, points)?;
            let computing = device.preparing.lock();
            ntt.transform(queue, array.reborrow())?;
            queue.drain()?;
            drop(computing);
            device.gpu.transfers.download(array.as_slice(), points)?;
        }
        Ok(())
    })
}
