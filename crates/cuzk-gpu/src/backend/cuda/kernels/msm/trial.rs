//! Times each variant of the MSM's kernels on the card itself, for about a tenth of a second.

use blstrs::{G1Affine, G2Affine};

use super::bases::Bases;
use super::buckets::Batch;
use super::digits::Digits;
use super::layout::Layout;
use super::shape::{Load, Plan, Tiling, Windows};
use crate::backend::cuda::card::{CurveVariants, Reduction, Variants};
use crate::backend::cuda::kernels::args::{MAX_CHUNKS, NoiseArgs};
use crate::backend::cuda::kernels::gpu::{DevicePoint, Gpu};
use crate::backend::cuda::kernels::queue::Queue;
use crate::backend::cuda::memory::{Arena, Buffer, Idle, SliceMut};
use crate::backend::{Keep, OpenGate};
use crate::error::{Error, Result};

/// The working memory that the trial takes.
const BYTES: usize = 1 << 30;
/// The bases of one curve. They are too many for any card's cache, as those of a real key are.
const BASE_BYTES: usize = 192 << 20;
/// A few of these windows have enough buckets to fill any card.
const WINDOWS: Windows = Windows::Signed { windows: 15, vectors: 1 };
const TIMED_WINDOWS: usize = 4;
/// The planes of digits that those windows read.
const PLANES: usize = 3;
const ROUNDS: usize = 2;
/// The shortest of this many runs counts, since other programs may be using the card.
const RUNS: usize = 3;

/// `None` if the card has no room for the trial, with `limit` bytes allocated in all, or if chunks are
/// overridden to be too short for its bases.
pub fn trial(gpu: &Gpu, limit: usize) -> Result<Option<Variants>> {
    if MAX_CHUNKS * gpu.overrides.chunk_len() * size_of::<G1Affine>() < BASE_BYTES {
        return Ok(None);
    }
    let variants = gpu.context.allocate(BYTES, limit, "the trial").and_then(|memory| {
        let mut memory = Buffer::from(Idle::from(memory));
        Ok(Variants {
            g1: on::<G1Affine>(gpu, memory.arena())?,
            g2: on::<G2Affine>(gpu, memory.arena())?,
        })
    });
    match variants {
        Err(Error::OutOfMemory { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn on<P: DevicePoint>(gpu: &Gpu, mut arena: Arena) -> Result<CurveVariants> {
    let (len, mut gate) = (BASE_BYTES / size_of::<P>(), OpenGate::default());
    let mut queue = Queue::begin(gpu, &mut gate, Keep::Cached, true)?;
    let points = noise(&mut queue, &mut arena, BASE_BYTES / 4)?.into_slice().cast();
    let bases = Bases::<P>::of_array(&mut queue, &mut arena, points)?;
    // SAFETY: any bits are a valid signed digit, and only the timed windows are read.
    let digits = unsafe { Digits::new(noise(&mut queue, &mut arena, PLANES * len)?, len, WINDOWS) };
    queue.finish()?;

    let load = Load { curve: P::CURVE, len, used: len, ranges: 1 };
    let mut seconds_for_an_addition = |reduction, rounds| -> Result<f64> {
        let plan = Plan {
            load,
            windows: WINDOWS,
            rounds,
            batch_windows: TIMED_WINDOWS,
            keeps_buckets: false,
            tiling: Tiling::new(&gpu.card, load, WINDOWS),
            variants: Variants::new(reduction, [1.0; 2]).on(P::CURVE),
        };
        let (mut gate, layout) =
            (OpenGate::default(), &mut Layout::take(&plan, &mut arena.reborrow())?);
        let mut queue = Queue::begin(gpu, &mut gate, Keep::Cached, true)?;
        let batch =
            Batch { plan: &plan, layout, bases, digits, windows: 0..TIMED_WINDOWS, resumes: false };
        // SAFETY: the layout, the digits and the bases are all made for this plan.
        unsafe { batch.queue(&mut queue, |queue, step| queue.end_slice(step)) }?;
        queue.finish()?;
        // The sort comes first, and after any rounds the accumulation.
        let steps = gate.events.iter().skip(1).take(rounds.max(1));
        let additions = match rounds {
            0 => len as f64 - WINDOWS.buckets(),
            _ => (1..=rounds).map(|round| plan.level_len(round)).sum(),
        };
        Ok(steps.map(|step| step.duration.as_secs_f64()).sum::<f64>() / additions)
    };

    let mut times = [0, ROUNDS].map(|rounds| {
        (rounds, [Reduction::Integer, Reduction::Tensor].map(|reduction| (reduction, f64::MAX)))
    });
    for _ in 0..RUNS {
        for (rounds, variants) in &mut times {
            for (reduction, shortest) in variants {
                *shortest = shortest.min(seconds_for_an_addition(*reduction, *rounds)?);
            }
        }
    }
    tracing::debug!(curve = ?P::CURVE, ?times, "timed the kernels' variants");
    let [(xyzz, mixed_time), (affine, affine_time)] =
        times.map(|(_, [first, second])| if second.1 < first.1 { second } else { first });
    Ok(CurveVariants { affine, xyzz, affine_cost: affine_time / mixed_time })
}

fn noise<'m>(queue: &mut Queue, arena: &mut Arena<'m>, len: usize) -> Result<SliceMut<'m, u32>> {
    let words = arena.take(len)?;
    let args = NoiseArgs { words: words.ptr_mut(), len: len as u32 };
    // SAFETY: the array has `len` words.
    unsafe { queue.launch(&queue.gpu.scalars.fill_noise, len, args) }?;
    Ok(words)
}
