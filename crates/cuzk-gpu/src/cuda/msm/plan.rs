//! Chooses how to sum rows of points: the windows, the affine rounds, and the rows at a time.
//!
//! Costs are in products of the curve's field, on a full device.

use super::layout::{Layout, MAX_BUCKET_BITS, MAX_ROUNDS};
use super::sort::{BIN_BUCKET_BITS, Tiling};
use crate::cuda::device::Device;
use crate::cuda::kernels::lanes;
use crate::key::Curve;
use crate::{Error, Result};

pub const SCALAR_BITS: usize = 255;
/// Bounds the results of one batch.
const MAX_BATCH_ROWS: usize = 256;
/// More entries at a time gain nothing, and keep urgent work waiting.
const MAX_BATCH_ENTRIES: usize = 1 << 27;

const AFFINE_ADDITION: f64 = 7.0;
/// The memory traffic of one on G1.
const AFFINE_BYTES: f64 = 500.0;
const MIXED_ADDITION: f64 = 10.5;
const FULL_ADDITION: f64 = 15.0;
/// What each thread pays for a round, whatever its share: an inversion, mostly.
const ROUND: f64 = 40.0;
/// Sorting, for each entry on G1.
const SORT: f64 = 0.4;
/// The threads that keep one processor's multipliers busy.
const BUSY_THREADS: usize = 256;

/// How the rows assign points to buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// Signed digits: this many windows of each of some vectors of scalars.
    Digits { windows: usize, vectors: usize },
    /// One row of bit patterns across some witnesses, above `stripe_bits` of the point's position.
    Patterns { witnesses: usize, stripe_bits: usize },
}

impl Rows {
    pub fn digits(vectors: usize) -> impl Iterator<Item = Self> {
        let fewest = SCALAR_BITS.div_ceil(MAX_BUCKET_BITS + 1);
        (fewest..=SCALAR_BITS.div_ceil(BIN_BUCKET_BITS + 1))
            .map(move |windows| Self::Digits { windows, vectors })
    }

    pub fn patterns(witnesses: usize) -> impl Iterator<Item = Self> {
        (witnesses.max(BIN_BUCKET_BITS)..=MAX_BUCKET_BITS)
            .map(move |bits| Self::Patterns { witnesses, stripe_bits: bits - witnesses })
    }

    pub fn count(self) -> usize {
        match self {
            Self::Digits { windows, vectors } => windows * vectors,
            Self::Patterns { .. } => 1,
        }
    }

    /// The windows of each vector; 0 for patterns.
    pub fn windows(self) -> usize {
        if let Self::Digits { windows, .. } = self { windows } else { 0 }
    }

    /// Each row has room for 2 to this power buckets.
    pub fn bucket_bits(self) -> usize {
        match self {
            Self::Digits { windows, .. } => SCALAR_BITS.div_ceil(windows) - 1,
            Self::Patterns { witnesses, stripe_bits } => witnesses + stripe_bits,
        }
    }

    /// The buckets that an average row uses. A window one bit narrower uses half of its room.
    fn buckets(self) -> f64 {
        match self {
            Self::Digits { windows, .. } => {
                let wider = (SCALAR_BITS % windows) as f64 / windows as f64;
                (1 << (SCALAR_BITS / windows - 1)) as f64 * (1.0 + wider)
            }
            Self::Patterns { .. } => (1 << self.bucket_bits()) as f64,
        }
    }
}

/// The points that rows run over.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub curve: Curve,
    pub len: usize,
    /// How many of them a row is expected to use.
    pub used: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub load: Load,
    pub rows: Rows,
    pub rounds: usize,
    pub batch_rows: usize,
    pub tiling: Tiling,
}

/// The cost of an affine addition here. They move much memory, which most cards cannot afford.
fn affine_addition(device: &Device, curve: Curve) -> f64 {
    let card = &device.properties;
    // Three quarters of the peak, at two transfers a clock; 600 multiplier cycles for a product.
    let bytes_per_ms = 0.75 * (2 * card.memory_clock_khz * card.memory_bus_bits / 8) as f64;
    let products_per_ms = (card.processors as u64 * 64 * card.clock_khz) as f64 / 600.0;
    let bytes = AFFINE_BYTES * lanes(curve) as f64 / weight(curve);
    AFFINE_ADDITION.max(bytes * products_per_ms / bytes_per_ms)
}

/// A product of the curve's field, in products of Fp.
fn weight(curve: Curve) -> f64 {
    if curve == Curve::G1 { 1.0 } else { 2.9 }
}

/// The working memory for each point that lets a row be summed at full speed.
pub fn bytes_per_point(device: &Device, curve: Curve) -> usize {
    if affine_addition(device, curve) < MIXED_ADDITION {
        12 + curve.point_bytes() * 13 / 16
    } else {
        12 + curve.point_bytes() / 8
    }
}

impl Plan {
    /// The cheapest way that fits in `memory` bytes.
    pub fn choose(
        device: &Device,
        load: Load,
        choices: impl Iterator<Item = Rows>,
        memory: usize,
    ) -> Result<Self> {
        let tweaks = device.tweaks;
        let is_allowed = |rows: &Rows| {
            rows.windows() == 0 || tweaks.windows.is_none_or(|windows| windows == rows.windows())
        };
        let rounds = tweaks.rounds.map_or(0..=MAX_ROUNDS, |rounds| rounds..=rounds);
        (choices.filter(is_allowed))
            .flat_map(|rows| {
                rounds
                    .clone()
                    .filter_map(move |rounds| Self::fit(device, load, rows, rounds, memory))
            })
            .map(|plan| (plan.cost(device), plan))
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, plan)| plan)
            .ok_or(Error::OutOfMemory { what: "the buckets of an MSM", bytes: memory as u64 })
    }

    /// With as many rows at a time as fit, in batches of equal size.
    fn fit(device: &Device, load: Load, rows: Rows, rounds: usize, memory: usize) -> Option<Self> {
        let tiling = Tiling::new(device, load, rows);
        let plan = |batch_rows| Self { load, rows, rounds, batch_rows, tiling };
        let row_size = load.len.max(8 << rows.bucket_bits());
        let most = (MAX_BATCH_ENTRIES / row_size)
            .min(memory / Layout::bytes(&plan(1)))
            .clamp(1, MAX_BATCH_ROWS);
        Some(plan(rows.count().div_ceil(rows.count().div_ceil(most))))
            .filter(|plan| Layout::bytes(plan) <= memory)
    }

    /// The points that an average bucket has left for its task.
    pub fn task_len(&self) -> f64 {
        self.level_len(self.rounds) / self.rows.buckets()
    }

    /// The points of a row after `rounds`. Half of the buckets have an odd one out each time.
    fn level_len(&self, rounds: usize) -> f64 {
        let (used, buckets) = (self.load.used as f64, self.rows.buckets());
        let occupied = buckets * (1.0 - (-used / buckets).exp());
        (0..rounds).fold(used, |len, _| occupied.max(len / 2.0 + occupied / 4.0))
    }

    fn cost(&self, device: &Device) -> f64 {
        let (curve, used, buckets) = (self.load.curve, self.load.used as f64, self.rows.buckets());
        let (rows, batches) =
            (self.rows.count() as f64, self.rows.count().div_ceil(self.batch_rows) as f64);
        let threads = (device.properties.processors * BUSY_THREADS / lanes(curve)) as f64;

        let affine: f64 = (1..=self.rounds).map(|round| self.level_len(round)).sum();
        // Too few tasks leave the device partly idle, for as long as the longest takes.
        let longest = self.task_len() + 3.0 * self.task_len().sqrt();
        let mixed =
            (rows * (self.task_len() - 0.9).max(0.0) * buckets).max(batches * threads * longest);
        let sorted = used + 4.0 * (1 << self.rows.bucket_bits()) as f64;
        let for_each_row = affine * affine_addition(device, curve)
            + 2.0 * buckets * FULL_ADDITION
            + sorted * SORT / weight(curve);
        let for_each_batch =
            2.0 * self.rounds as f64 * ROUND + self.rows.bucket_bits() as f64 * FULL_ADDITION;
        rows * for_each_row + mixed * MIXED_ADDITION + batches * threads * for_each_batch
    }
}
