//! Queues the two kernels of `msm/sort.cuh`.

use std::ops::Range;

use super::digits::Digits;
use super::layout::Layout;
use super::shape::{Plan, Tiling};
use crate::backend::cuda::kernels::args::{BinArgs, SORT_THREADS, TileArgs, Tiles};
use crate::backend::cuda::kernels::queue::Queue;
use crate::error::Result;

/// The entries of a segment that one thread should read.
const THREAD_ENTRIES: usize = 8;

/// Writes the entries, pairs and tasks of some windows.
///
/// # Safety
/// `layout` was taken for `plan` or a longer one, `digits` are of its windows and length, and
/// `windows` is one batch of them at most.
pub unsafe fn queue<P>(
    queue: &mut Queue,
    plan: &Plan,
    layout: &mut Layout<P>,
    digits: Digits,
    windows: Range<usize>,
) -> Result<()> {
    queue.zero(&mut layout.counters)?;
    let (kernels, Tiling { bin_bits, tile_len, capacity }) = (&queue.gpu.scalars, plan.tiling);
    let (per_window, (points, starts)) = (plan.tiles_per_window(), layout.tiles());
    let tiles = Tiles {
        len: tile_len as u32,
        per_window: per_window as u32,
        bin_bits: bin_bits as u32,
        points,
        starts,
    };
    let (blocks, shared_bytes) = (windows.len() * per_window, (tile_len + (1 << bin_bits)) * 4);
    let args = TileArgs { digits: digits.args(windows.start), tiles };
    // SAFETY: the caller's promise.
    unsafe { queue.launch_blocks(&kernels.sort_tiles, blocks, shared_bytes, args) }?;

    // Teams grow beyond a segment's need if threads would otherwise idle.
    let segment_len = (plan.load.used / per_window) >> bin_bits;
    let team = (segment_len / THREAD_ENTRIES).max(SORT_THREADS / per_window).clamp(1, SORT_THREADS);
    let args = BinArgs {
        tiles,
        bucket_bits: plan.windows.bucket_bits() as u32,
        rounds: plan.rounds as u32,
        team_bits: team.ilog2(),
        capacity: capacity as u32,
        level_lens: layout.counters.ptr_mut(),
        entries: layout.entries.ptr_mut(),
        tasks: layout.tasks.ptr_mut(),
        pairs: std::array::from_fn(|round| layout.pairs[round].ptr_mut()),
    };
    // SAFETY: the caller's promise.
    unsafe {
        queue.launch_blocks(&kernels.sort_bins, windows.len() << bin_bits, capacity * 4, args)
    }
}
