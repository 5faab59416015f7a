//! The numbers that describe an MSM, and the array sizes that follow from them.
//! `msm/schedule.cuh` and `msm/sort.cuh` explain the terms.

use std::ops::Range;

use crate::arith::Curve;
use crate::backend::cuda::card::{Card, CurveVariants};
use crate::backend::cuda::kernels::args::{MAX_ROUNDS, SCALAR_BITS, SORT_THREADS, TILE_BITS, Task};
use crate::backend::cuda::memory::padded;

pub const MAX_BUCKET_BITS: usize = 21;
/// A bin has at most 2 to this power buckets, one for each thread of a block.
pub const BIN_BUCKET_BITS: usize = SORT_THREADS.ilog2() as usize;
const MAX_BIN_BITS: usize = 13;
const WARP: usize = 32;
/// Bounds on the static shared memory of the two sort kernels.
const TILE_SORT_SHARED: usize = 256;
const BIN_SORT_SHARED: usize = 3 * 4 * SORT_THREADS + 256;

/// The bits of a scalar that make up one window.
pub fn window_bits(window: usize, windows: usize) -> Range<usize> {
    window * SCALAR_BITS / windows..(window + 1) * SCALAR_BITS / windows
}

/// How bases are assigned to buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windows {
    /// By signed digits: this many windows of each of some vectors of scalars.
    Signed { windows: usize, vectors: usize },
    /// One window, of bit patterns across some witnesses. Below them are `stripe_bits` of the base's
    /// position, which spread a common pattern over many buckets.
    Patterns { witnesses: usize, stripe_bits: usize },
}

impl Windows {
    /// Every way to cut scalars that the kernels can sort.
    pub fn signed(vectors: usize) -> impl Iterator<Item = Self> {
        (SCALAR_BITS.div_ceil(MAX_BUCKET_BITS + 1)..=SCALAR_BITS.div_ceil(BIN_BUCKET_BITS + 1))
            .map(move |windows| Self::Signed { windows, vectors })
    }

    /// Likewise for bit patterns.
    pub fn patterns(witnesses: usize) -> impl Iterator<Item = Self> {
        (witnesses.max(BIN_BUCKET_BITS)..=MAX_BUCKET_BITS)
            .map(move |bits| Self::Patterns { witnesses, stripe_bits: bits - witnesses })
    }

    pub fn count(self) -> usize {
        match self {
            Self::Signed { windows, vectors } => windows * vectors,
            Self::Patterns { .. } => 1,
        }
    }

    pub fn per_scalar(self) -> Option<usize> {
        if let Self::Signed { windows, .. } = self { Some(windows) } else { None }
    }

    /// Each window has room for 2 to this power buckets.
    pub fn bucket_bits(self) -> usize {
        match self {
            Self::Signed { windows, .. } => SCALAR_BITS.div_ceil(windows) - 1,
            Self::Patterns { witnesses, stripe_bits } => witnesses + stripe_bits,
        }
    }

    /// The memory that the buckets of all windows take.
    pub fn bucket_bytes(self, curve: Curve) -> usize {
        (self.count() << self.bucket_bits()) * 2 * curve.point_bytes()
    }

    /// The buckets that an average window uses. One that is a bit narrower uses half of its room.
    pub(super) fn buckets(self) -> f64 {
        match self {
            Self::Signed { windows, .. } => {
                let wider = (SCALAR_BITS % windows) as f64 / windows as f64;
                (1 << (SCALAR_BITS / windows - 1)) as f64 * (1.0 + wider)
            }
            Self::Patterns { .. } => (1 << self.bucket_bits()) as f64,
        }
    }
}

/// The bases of an MSM, which is given them in one range or several.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub curve: Curve,
    /// The bases in the longest range.
    pub len: usize,
    /// How many of those a window is expected to use. It affects only speed.
    pub used: usize,
    pub ranges: usize,
}

/// How the sort divides a window.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    pub bin_bits: usize,
    pub tile_len: usize,
    /// The entries of a bin that shared memory holds.
    pub capacity: usize,
}

impl Tiling {
    /// As few bins as fit in shared memory, and tiles as long as fit there: both lengthen the
    /// segments that the second kernel reads.
    pub fn new(card: &Card, load: Load, windows: Windows) -> Self {
        let (bits, capacity) = (windows.bucket_bits(), (card.shared_memory - BIN_SORT_SHARED) / 4);
        // An eighth more than the average leaves room for uneven bins.
        let needed = (load.used + load.used / 8).div_ceil(capacity).next_power_of_two().ilog2();
        // A bin has at least a warp's worth of buckets.
        let most = MAX_BIN_BITS.min(bits - WARP.ilog2() as usize);
        let bin_bits = (needed as usize).clamp(bits - BIN_BUCKET_BITS, most);
        let words = (card.shared_memory - TILE_SORT_SHARED) / 4 - (1 << bin_bits);
        let tile_len = (words / SORT_THREADS * SORT_THREADS)
            .min(1 << TILE_BITS)
            .min(load.len.max(1).next_multiple_of(SORT_THREADS));
        Self { bin_bits, tile_len, capacity }
    }
}

/// How one MSM is done. Only the [`Planner`](super::Planner) makes one.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(super) load: Load,
    pub(super) windows: Windows,
    /// Of batch-affine additions.
    pub(super) rounds: usize,
    /// The windows that are sorted and summed together.
    pub(super) batch_windows: usize,
    /// Whether the buckets of all windows are held at once, and reduced together. Several ranges
    /// need that.
    pub(super) keeps_buckets: bool,
    pub(super) tiling: Tiling,
    pub(super) variants: CurveVariants,
}

/// The lengths of the arrays for one batch of windows.
pub(super) struct Sizes {
    pub tile_words: usize,
    /// The sorted tiles and their tables, or later the two levels that the rounds write in turn.
    pub shared_bytes: usize,
    pub entries: usize,
    /// The points after each round; none for a round that is not done.
    pub levels: [usize; MAX_ROUNDS],
    /// One for each bucket of the batch.
    pub tasks: usize,
    /// Those of the batch, or all if they are kept.
    pub buckets: usize,
}

impl Plan {
    pub fn load(&self) -> Load {
        self.load
    }

    pub fn windows(&self) -> Windows {
        self.windows
    }

    /// The same plan for fewer bases, which needs no more memory.
    pub(super) fn for_len(&self, len: usize) -> Self {
        assert!(len <= self.load.len, "{len} bases exceed a plan for {}", self.load.len);
        let used = (self.load.used * len).div_ceil(self.load.len.max(1));
        Self { load: Load { len, used, ..self.load }, ..*self }
    }

    pub(super) fn tiles_per_window(&self) -> usize {
        self.load.len.div_ceil(self.tiling.tile_len).max(1)
    }

    pub(super) fn sizes(&self) -> Sizes {
        let entries = self.batch_windows * self.load.len;
        let tasks = self.batch_windows << self.windows.bucket_bits();
        let held_windows =
            if self.keeps_buckets { self.windows.count() } else { self.batch_windows };
        let buckets = held_windows << self.windows.bucket_bits();
        // Each bucket's length is halved and rounded up. Levels are interleaved by warps.
        let levels: [_; MAX_ROUNDS] = std::array::from_fn(|round| match round < self.rounds {
            true => entries.min((entries >> (round + 1)) + tasks).next_multiple_of(WARP),
            false => 0,
        });
        let tiles = self.batch_windows * self.tiles_per_window();
        let tile_words = tiles * self.tiling.tile_len;
        let sorted = tile_words * 4 + tiles * ((1 << self.tiling.bin_bits) + 1) * size_of::<u16>();
        let shared_bytes = sorted.max((levels[0] + levels[1]) * self.load.curve.point_bytes());
        Sizes {
            tile_words,
            shared_bytes,
            entries: entries.max(2 * levels[0]),
            levels,
            tasks,
            buckets,
        }
    }

    /// The working memory that it takes.
    pub fn bytes(&self) -> usize {
        let Sizes { shared_bytes, entries, levels, tasks, buckets, .. } = self.sizes();
        let for_buckets =
            [tasks * size_of::<Task>(), tasks * 4, buckets * 2 * self.load.curve.point_bytes()];
        let arrays = [(MAX_ROUNDS + 1) * 4, shared_bytes, entries * 4].into_iter();
        let arrays = arrays.chain(levels[1..].iter().map(|pairs| pairs * 4));
        arrays.chain(for_buckets).map(padded).sum()
    }

    /// The points that an average bucket has left for its task.
    pub(super) fn task_len(&self) -> f64 {
        self.level_len(self.rounds) / self.windows.buckets()
    }

    /// The expected points of a window after `rounds`. Half of the buckets have an odd one out
    /// each time.
    pub(super) fn level_len(&self, rounds: usize) -> f64 {
        let (used, buckets) = (self.load.used as f64, self.windows.buckets());
        let occupied = buckets * (1.0 - (-used / buckets).exp());
        (0..rounds).fold(used, |len, _| occupied.max(len / 2.0 + occupied / 4.0))
    }
}
