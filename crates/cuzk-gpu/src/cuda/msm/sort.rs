//! Sizes and queues the two kernels of `sort.cuh`.

use super::digits::Planes;
use super::layout::{Layout, MAX_ROUNDS};
use super::plan::{Load, Plan, Rows};
use crate::Result;
use crate::cuda::device::Device;
use crate::cuda::driver::Function;
use crate::cuda::kernels::{args, pointers};
use crate::cuda::run::Run;

/// A bin has at most 2 to this power buckets, one for each thread of a block.
pub const BIN_BUCKET_BITS: usize = 10;
const MAX_TILE_LEN: usize = 1 << 15;
const MAX_BIN_BITS: usize = 13;

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    bin_bits: usize,
    tile_len: usize,
    tiles_per_row: usize,
    /// The entries of a bin that shared memory holds.
    capacity: usize,
}

impl Tiling {
    /// As few bins as fit in shared memory, and tiles as long as fit there: both lengthen the runs.
    pub fn new(device: &Device, load: Load, rows: Rows) -> Self {
        let (kernels, bits) = (&device.kernels.scalars, rows.bucket_bits());
        let capacity = kernels.sort_bins.spare_shared_bytes / 4;
        let needed =
            (load.used + load.used / 8).div_ceil(capacity).next_power_of_two().ilog2() as usize;
        // A bin has at least a warp's worth of buckets.
        let bin_bits = needed.clamp(bits - BIN_BUCKET_BITS, MAX_BIN_BITS.min(bits - 5));
        let threads = kernels.sort_tiles.threads;
        let room =
            (kernels.sort_tiles.spare_shared_bytes / 4 - (1 << bin_bits)) / threads * threads;
        let tile_len = room.min(MAX_TILE_LEN).min(load.len.max(1).next_multiple_of(threads));
        Self { bin_bits, tile_len, tiles_per_row: load.len.div_ceil(tile_len), capacity }
    }

    /// The bytes of one row's sorted tiles, and of their tables of bins.
    pub fn row_bytes(&self) -> [usize; 2] {
        [self.tile_len * 4, ((1 << self.bin_bits) + 1) * 2].map(|bytes| bytes * self.tiles_per_row)
    }
}

/// Sorts `rows` rows of `plan`, from `first_row` on.
pub fn queue(
    run: &mut Run,
    plan: &Plan,
    layout: &Layout,
    planes: Planes,
    first_row: usize,
    rows: usize,
) -> Result<()> {
    let (kernels, Tiling { bin_bits, tile_len, tiles_per_row, capacity }) =
        (&run.device.kernels.scalars, plan.tiling);
    let tiles = args![tile_len, tiles_per_row, bin_bits, layout.tiles[0], layout.tiles[1]];
    run.zero(layout.counters)?;

    let kernel = Function { shared_bytes: (tile_len + (1 << bin_bits)) * 4, ..kernels.sort_tiles };
    let args =
        args![planes.words, planes.stride, plan.load.len, plan.rows.windows(), first_row, tiles];
    run.launch_blocks(&kernel, rows * tiles_per_row, &args)?;

    // A thread takes about eight entries of a run, and fewer if threads would otherwise idle.
    let run_len = (plan.load.used / tiles_per_row) >> bin_bits;
    let kernel = Function { shared_bytes: capacity * 4, ..kernels.sort_bins };
    let lanes = (run_len / 8).max(kernel.threads / tiles_per_row).clamp(1, kernel.threads);
    let pairs = pointers(layout.pairs.iter().copied(), MAX_ROUNDS - 1);
    let shape = args![plan.rows.bucket_bits(), plan.rounds, lanes.ilog2() as usize, capacity];
    run.launch_blocks(
        &kernel,
        rows << bin_bits,
        &args![tiles, shape, layout.level_lens, layout.entries, layout.tasks, pairs],
    )
}
