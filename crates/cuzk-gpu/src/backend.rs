//! What a device must do to make proofs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_pce::{CompiledCircuit, Witness};

use crate::Result;
use crate::error::expect_size;
use crate::key::{Curve, ProvingKey};

/// One device: a GPU, or the CPU.
///
/// Any number of threads may call it at once. Their [`Gate`]s decide who computes.
pub trait Backend: Send + Sync {
    /// What the device is, and how full. Never waits for running work.
    fn info(&self) -> DeviceInfo;

    /// The host memory that proving with `key` takes here, or why it can never fit.
    fn footprint(&self, key: &ProvingKey) -> Result<Footprint>;

    /// Brings `key` as close to the device as memory allows. Proving does this too, when needed.
    fn load(&self, key: &Arc<ProvingKey>, keep: Keep, gate: &mut dyn Gate) -> Result<()>;

    /// Frees what the device holds of `key`, once running work is done with it.
    fn evict(&self, key: &ProvingKey);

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

    /// Starts afresh after a [device fault](crate::Error::Device), with no key loaded.
    fn reset(&self) -> Result<()>;

    /// `Σ scalars[i] · bases[i]` on G1.
    fn msm_g1(&self, bases: &[G1Affine], scalars: &[Scalar]) -> Result<G1Projective>;

    /// `Σ scalars[i] · bases[i]` on G2.
    fn msm_g2(&self, bases: &[G2Affine], scalars: &[Scalar]) -> Result<G2Projective>;

    /// Transforms `values` in place, in natural order. Their number is a power of two.
    fn ntt(&self, values: &mut [Scalar], direction: Direction) -> Result<()>;

    /// Writes each scalar times the generator to `out`, encoded as in a key file.
    fn multiply_generator(&self, curve: Curve, scalars: &[Scalar], out: &mut [u8]) -> Result<()>;

    /// Multiplies each point by its scalar. The points are in the prime-order group.
    fn scale_points(&self, points: &mut [G1Affine], scalars: &[Scalar]) -> Result<()>;

    /// Transforms each run of `len` points in place, in natural order. `len` is a power of two up
    /// to 2^16. The inverse transform does not divide by `len`.
    fn transform_points(
        &self,
        points: &mut [G1Affine],
        len: usize,
        direction: Direction,
    ) -> Result<()>;
}

/// The most witnesses that can share one pass over a key.
pub const MAX_GROUP: usize = 16;

/// Which way a transform goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From coefficients to evaluations.
    Forward,
    /// From evaluations to coefficients.
    Inverse,
}

/// A description of a device.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// `cpu`, `cudarc` or `cuda-ffi`.
    pub backend: &'static str,
    /// The CUDA ordinal; 0 for the CPU.
    pub ordinal: usize,
    /// The maker's name for it.
    pub name: String,
    /// All of its own memory, in bytes; 0 for the CPU.
    pub memory_total: u64,
    /// How much of that the back end may use.
    pub memory_budget: u64,
    /// How much of that it uses now.
    pub memory_used: u64,
    /// The host memory that it has pinned now.
    pub pinned_used: u64,
}

/// Host memory that proving takes, in bytes, the witnesses aside.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// Held for as long as the key is loaded.
    pub key: u64,
    /// Held during each call of [`Backend::sums`].
    pub call: u64,
    /// Whether each witness may be copied once more into host memory during that call.
    pub copies_witnesses: bool,
}

/// How firmly a device holds a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// It gives way to other keys, least recently used first.
    Cached,
    /// It stays until evicted and has working memory of its own, so it can run in any [`Pause`].
    Reserved,
}

/// The bytes of a key's points in each place. The rest are read from the file when needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Residency {
    /// In the device's own memory.
    pub device: u64,
    /// In host memory, pinned or not.
    pub host: u64,
}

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

/// One witness summed over the key's queries. Inputs are left out: `l`, `a` and `b_*` cover the
/// aux variables alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sums {
    /// The quotient over the H query; with a prepared key, `⟨â∘Db + b∘Dâ, Λ⟩`.
    pub h: G1Projective,
    /// Over the L query.
    pub l: G1Projective,
    /// Over the A query.
    pub a: G1Projective,
    /// Over the B query in G1.
    pub b_g1: G1Projective,
    /// Over the B query in G2, unless [`Tuning::g2_on_cpu`] is set.
    pub b_g2: Option<G2Projective>,
}

/// A point at which a back end can let other work use its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Between slices of kernels. The shared working memory is in use, so until the holder is back
    /// only work on [reserved](Keep::Reserved) keys may run.
    Slice,
    /// Between stages. Nothing shared is in use, so any work may run.
    Stage,
}

/// A stretch of work on a device, timed by that device.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The stage, such as `ntt` or `h msm`.
    pub name: &'static str,
    /// Whether it kept the processors busy, as kernels do and copies do not.
    pub computes: bool,
    /// When it began.
    pub start: Instant,
    /// How long it took.
    pub duration: Duration,
}

/// A caller's turn at a device. A scheduler implements this over the device's interlock.
pub trait Gate {
    /// Waits for the turn. Fails with [`Cancelled`](crate::Error::Cancelled), not holding it.
    fn acquire(&mut self) -> Result<()>;

    /// Ends the turn.
    fn release(&mut self);

    /// Whether [`pause`](Self::pause) has anything to do. The holder asks at every pause, so a
    /// long silence means a hung device.
    fn should_pause(&mut self, pause: Pause) -> bool;

    /// Lets more urgent work run and returns with the turn, or fails with
    /// [`Cancelled`](crate::Error::Cancelled). The holder calls it with no work in flight, and
    /// still calls [`release`](Self::release) after a failure.
    fn pause(&mut self, pause: Pause) -> Result<()>;

    /// Reports finished work.
    fn record(&mut self, span: Span);
}

/// The gate of a caller that has the device to itself. It keeps the spans.
#[derive(Debug, Default)]
pub struct OpenGate {
    /// What the device did, in order.
    pub spans: Vec<Span>,
}

impl Gate for OpenGate {
    fn acquire(&mut self) -> Result<()> {
        Ok(())
    }

    fn release(&mut self) {}

    fn should_pause(&mut self, _: Pause) -> bool {
        false
    }

    fn pause(&mut self, _: Pause) -> Result<()> {
        Ok(())
    }

    fn record(&mut self, span: Span) {
        self.spans.push(span);
    }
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
