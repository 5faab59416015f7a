//! Scalar multiplications of many points, for making and preparing keys.

use blst::blst_fp;
use blstrs::{G1Affine, G1Projective, G2Projective, Scalar};
use bytemuck::cast_slice;
use ff::{Field, PrimeField};
use group::Group;
use group::prime::{PrimeCurve, PrimeCurveAffine};
use rayon::prelude::*;

use super::context::Region;
use super::direct::SLACK;
use super::kernels::{args, lanes};
use super::run::Run;
use crate::Result;
use crate::arith::domain::{geometric, reverse, root};
use crate::arith::plain::{Plain, bytes_of, bytes_of_mut};
use crate::backend::Direction;
use crate::key::Curve;

/// The curve's parameter, without its sign.
const Z: u64 = 0xd201_0000_0001_0000;

/// The most points on the device at once. It keeps one launch to about a second.
const BATCH: usize = 1 << 24;

/// Working memory for `fixed` bytes and for some of `len` items, and how many of them it holds.
fn workspace(
    run: &mut Run,
    fixed: usize,
    len: usize,
    item_bytes: usize,
    fewest: usize,
) -> Result<(Region, usize)> {
    let fixed = fixed + SLACK;
    let room = run.workspace(fixed + fewest * item_bytes, fixed + len.min(BATCH) * item_bytes)?;
    Ok((room, ((room.len() - fixed) / item_bytes).min(BATCH) / fewest * fewest))
}

pub fn multiply_generator(
    run: &mut Run,
    curve: Curve,
    scalars: &[Scalar],
    out: &mut [u8],
) -> Result<()> {
    let (transfers, kernel, point) =
        (&run.device.transfers, &run.device.kernels.curve(curve).multiples, curve.point_bytes());
    let bits = (scalars.len().max(1).ilog2() as usize).saturating_sub(6).clamp(2, 16);
    let windows = (Scalar::NUM_BITS as usize).div_ceil(bits);
    let single_bits = match curve {
        Curve::G1 => bit_table::<G1Projective>(windows * bits),
        Curve::G2 => bit_table::<G2Projective>(windows * bits),
    };
    let table_len = windows << bits;
    let (mut room, batch) =
        workspace(run, table_len * point, scalars.len(), size_of::<Scalar>() + point, 1)?;
    let [single_bits] = transfers.upload_arrays(&mut room, [&single_bits])?;
    let table = room.take(table_len * point)?;
    run.launch(
        kernel,
        table_len * lanes(curve),
        &args![single_bits, bits, 1, None, bits, table_len, table],
    )?;

    for (scalars, out) in scalars.chunks(batch).zip(out.chunks_mut(batch * point)) {
        let mut room = room;
        let [values] = transfers.upload_arrays(&mut room, [bytes_of(scalars)])?;
        let points = room.take(out.len())?;
        run.launch(
            kernel,
            scalars.len() * lanes(curve),
            &args![table, windows, bits, values, 0, scalars.len(), points],
        )?;
        run.drain()?;
        transfers.download(points, out)?;
    }
    Ok(())
}

/// For each bit, the identity and then that power of two times the generator.
fn bit_table<P: PrimeCurve<Affine: Plain>>(bits: usize) -> Vec<u8> {
    let doublings = std::iter::successors(Some(P::generator()), |point| Some(point.double()));
    let table: Vec<_> =
        doublings.take(bits).flat_map(|point| [P::Affine::identity(), point.to_affine()]).collect();
    bytes_of(&table).to_vec()
}

pub fn scale(run: &mut Run, points: &mut [G1Affine], scalars: &[Scalar]) -> Result<()> {
    let transfers = &run.device.transfers;
    let (room, batch) = workspace(run, 0, points.len(), size_of::<(G1Affine, Scalar)>(), 1)?;
    for (points, scalars) in points.chunks_mut(batch).zip(scalars.chunks(batch)) {
        let [array, factors] =
            transfers.upload_arrays(&mut room.clone(), [bytes_of(points), bytes_of(scalars)])?;
        let turn = run.device.preparing.lock();
        run.launch(
            &run.device.kernels.prepare.scale_points,
            points.len(),
            &args![array, points.len(), factors, beta()],
        )?;
        run.drain()?;
        drop(turn);
        transfers.download(array, bytes_of_mut(points))?;
    }
    Ok(())
}

/// Puts each run in bit-reversed order, as [`transform`] takes it.
pub fn reverse_runs(points: &mut [G1Affine], len: usize) {
    let reversed = |index| reverse(index, len);
    points.par_chunks_mut(len).for_each(|points| {
        for index in (0..len).filter(|&index| index < reversed(index)) {
            points.swap(index, reversed(index));
        }
    });
}

pub fn transform(
    run: &mut Run,
    points: &mut [G1Affine],
    len: usize,
    direction: Direction,
) -> Result<()> {
    let (transfers, kernel) = (&run.device.transfers, &run.device.kernels.prepare.transform_level);
    let turns_back = usize::from(root(4, direction) != Scalar::from(Z).cube());
    let (mut room, batch) = workspace(run, 0, points.len(), size_of::<G1Affine>(), len)?;
    let [twiddles] = transfers
        .upload_arrays(&mut room, [bytes_of(&geometric(Scalar::ONE, root(len, direction), len))])?;
    // Whole warps then share a twiddle.
    let batch = if batch >= 32 * len { batch - batch % (32 * len) } else { batch };

    let mut levels = Vec::new();
    for size in (1..=len.ilog2()).map(|level| 1 << level) {
        let starts = split_radix_blocks(0, len, size);
        levels.push((
            size,
            starts.len(),
            transfers.upload_arrays(&mut room, [cast_slice(&starts)])?[0],
        ));
    }
    for points in points.chunks_mut(batch) {
        let [array] = transfers.upload_arrays(&mut room.clone(), [bytes_of(points)])?;
        let (runs, turn) = (points.len() / len, run.device.preparing.lock());
        for &(size, count, starts) in &levels {
            let args = args![array, runs, len, size, starts, count, twiddles, beta(), turns_back];
            run.launch(kernel, runs * count * size.div_ceil(4), &args)?;
        }
        run.drain()?;
        drop(turn);
        transfers.download(array, bytes_of_mut(points))?;
    }
    Ok(())
}

/// Where the blocks of `size` points start, among the `len` points from `start`.
fn split_radix_blocks(start: usize, len: usize, size: usize) -> Vec<u32> {
    if len <= size {
        return if len == size { vec![start as u32] } else { Vec::new() };
    }
    let parts = [(0, len / 2), (len / 2, len / 4), (len / 4 * 3, len / 4)];
    parts
        .into_iter()
        .flat_map(|(offset, len)| split_radix_blocks(start + offset, len, size))
        .collect()
}

/// The cube root of unity by which multiplying with the square of the curve's parameter scales x.
fn beta() -> Vec<u64> {
    let turned = G1Affine::from(G1Projective::generator() * Scalar::from(Z).square());
    blst_fp::from(turned.x() * G1Affine::generator().x().invert().unwrap_or(turned.x())).l.to_vec()
}
