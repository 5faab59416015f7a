//! What a device must do to make proofs and keys.

use std::sync::Arc;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_pce::{CompiledCircuit, Witness};

use super::gate::{Gate, Keep};
use super::info::{DeviceInfo, Footprint, Residency};
use crate::arith::{Curve, Direction, fixed_base, ntt, point};
use crate::error::{Result, expect_size};
use crate::key::ProvingKey;

/// One device: a GPU, or the CPU. A `&dyn Backend` has the methods of all four traits.
///
/// Any number of threads may call it at once. Their [`Gate`]s decide who computes.
pub trait Backend: Proving + Primitives + KeyWork + Send + Sync {
    /// What the device is, and how full. Never waits for running work.
    fn info(&self) -> DeviceInfo;

    /// Starts afresh after a [device fault](crate::Error::Device), with no key loaded.
    fn reset(&self) -> Result<()>;
}

/// Holds keys, and sums witnesses over them.
pub trait Proving {
    /// The host memory that proving with `key` takes here, or why it can never fit.
    fn footprint(&self, key: &ProvingKey) -> Result<Footprint>;

    /// Brings `key` as close to the device as memory allows. Proving does this too, when needed.
    fn load(&self, key: &Arc<ProvingKey>, keep: Keep, gate: &mut dyn Gate) -> Result<()>;

    /// Frees what the device holds of `key`, once running work is done with it.
    fn evict(&self, key: &ProvingKey);

    /// Gives back device memory that an idle back end does not need. Reserved keys stay.
    fn shrink(&self) {}

    /// Where the points of `key` are now. Never waits for running work.
    fn residency(&self, key: &ProvingKey) -> Residency;

    /// The heavy part of [`groth16::start`](crate::groth16::start): one [`Sums`] for each witness.
    ///
    /// The witnesses fit the key's circuit, and are at most [`MAX_GROUP`]. The gate is held only
    /// over the computation, and is not held on return, whatever the result.
    fn sums(
        &self,
        key: &Arc<ProvingKey>,
        group: &[Arc<Witness>],
        tuning: &Tuning,
        gate: &mut dyn Gate,
    ) -> Result<Vec<Sums>>;
}

/// The MSM and the NTT, over the caller's own data.
pub trait Primitives {
    /// `Σ scalars[i] · bases[i]` on G1.
    fn msm_g1(&self, bases: &[G1Affine], scalars: &[Scalar]) -> Result<G1Projective>;

    /// `Σ scalars[i] · bases[i]` on G2.
    fn msm_g2(&self, bases: &[G2Affine], scalars: &[Scalar]) -> Result<G2Projective>;

    /// Transforms `values` in place, in natural order. Their number is a power of two.
    fn ntt(&self, values: &mut [Scalar], direction: Direction) -> Result<()>;
}

/// The scalar multiplications that make and prepare keys. Each method defaults to the CPU.
pub trait KeyWork: Primitives + Sync {
    /// Writes each scalar times the generator to `out`, encoded as in a key file.
    fn multiply_generator(&self, curve: Curve, scalars: &[Scalar], out: &mut [u8]) -> Result<()> {
        check_output(curve, scalars.len(), out.len())?;
        match curve {
            Curve::G1 => fixed_base::multiply_generator::<G1Affine>(scalars, out),
            Curve::G2 => fixed_base::multiply_generator::<G2Affine>(scalars, out),
        }
        Ok(())
    }

    /// Multiplies each point by its scalar. The points are in the prime-order group.
    fn scale_points(&self, points: &mut [G1Affine], scalars: &[Scalar]) -> Result<()> {
        check_pairs(points.len(), scalars.len()).map(|()| point::scale(points, scalars))
    }

    /// Transforms each run of `len` points in place, in natural order. `len` is a power of two up
    /// to 2^16. The inverse transform does not divide by `len`.
    fn transform_points(
        &self,
        points: &mut [G1Affine],
        len: usize,
        direction: Direction,
    ) -> Result<()> {
        check_runs(points.len(), len)?;
        ntt::transform_points(points, len, direction)
    }
}

/// The most witnesses that can share one pass over a key.
pub const MAX_GROUP: usize = 16;

/// Switches for the pipeline's mechanisms. The defaults are the fast settings.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// Upload witnesses before taking the gate.
    pub early_upload: bool,
    /// Queue the next slice of kernels before the last one has ended.
    pub deferred_sync: bool,
    /// Leave the G2 sum to [`Pending::finish`](crate::groth16::Pending::finish), on the CPU.
    pub g2_on_cpu: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { early_upload: true, deferred_sync: true, g2_on_cpu: false }
    }
}

/// One witness summed over the key's queries. Inputs are left out: `l`, `a` and `b_g2` cover the
/// aux variables alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sums {
    /// The quotient over the H query; with a prepared key, the sparse quotient's scalars over Λ.
    pub h: G1Projective,
    /// Over the L query.
    pub l: G1Projective,
    /// Over the A query.
    pub a: G1Projective,
    /// Over the B query in G2, unless [`Tuning::g2_on_cpu`] is set.
    pub b_g2: Option<G2Projective>,
}

pub(crate) fn check_pairs(points: usize, scalars: usize) -> Result<()> {
    expect_size("scalars", points, scalars)
}

pub(crate) fn check_domain(len: usize) -> Result<()> {
    expect_size("values in a transform", len.min(CompiledCircuit::MAX_LEN).next_power_of_two(), len)
}

pub(crate) fn check_output(curve: Curve, scalars: usize, bytes: usize) -> Result<()> {
    expect_size("bytes for the points", scalars * curve.point_bytes(), bytes)
}

pub(crate) fn check_runs(points: usize, len: usize) -> Result<()> {
    expect_size("points in a transform", len.min(1 << 16).next_power_of_two(), len)?;
    expect_size("points in whole transforms", points.next_multiple_of(len), points)
}

pub(crate) fn check_group(key: &ProvingKey, group: &[Arc<Witness>]) -> Result<()> {
    expect_size("witnesses in a group", group.len().min(MAX_GROUP), group.len())?;
    Ok(group.iter().try_for_each(|witness| key.circuit().check_shape(witness))?)
}
