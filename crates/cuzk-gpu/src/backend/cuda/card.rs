//! What the planners know of a GPU, and what a caller may set when it opens one.

use crate::arith::Curve;

/// A description of a GPU. The memory plan and the MSM planner are functions of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    /// The maker's name for it.
    pub name: String,
    /// All of its memory, in bytes.
    pub memory: u64,
    /// Its streaming multiprocessors.
    pub processors: usize,
    /// The most shared memory that one thread block can have, in bytes.
    pub shared_memory: usize,
    /// Which of the kernels' variants win on it.
    pub variants: Variants,
}

/// What decides between the variants of a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variants {
    /// The time of one batch-affine addition on G1 and on G2, in products of that curve's field.
    /// Affine rounds win where this is below the 10.5 of a mixed XYZZ addition.
    pub affine_addition: [f64; 2],
}

impl Variants {
    /// An affine addition takes the time of its arithmetic or of its memory traffic, whichever is
    /// longer.
    pub(super) fn from_data_sheet(processors: usize, clock_hz: f64, bytes_per_second: f64) -> Self {
        const PRODUCTS: f64 = 7.0;
        const G1_BYTES: f64 = 500.0;
        // A processor has 64 multipliers, and a product in Fp takes 600 of their cycles.
        let products_per_second = processors as f64 * 64.0 * clock_hz / 600.0;
        // Kernels reach about three quarters of the peak bandwidth.
        let products_per_byte = products_per_second / (0.75 * bytes_per_second);
        let cost = |curve: Curve| {
            let bytes = G1_BYTES * (curve.point_bytes() / Curve::G1.point_bytes()) as f64;
            PRODUCTS.max(bytes * products_per_byte / fp_products(curve))
        };
        Self { affine_addition: [Curve::G1, Curve::G2].map(cost) }
    }
}

/// The time of a product in the curve's field, in products of Fp.
pub(super) fn fp_products(curve: Curve) -> f64 {
    if curve == Curve::G1 { 1.0 } else { 2.9 }
}

impl Card {
    /// The names that [`preset`](Self::preset) knows.
    pub const PRESETS: [&str; 4] = ["2080ti", "3090", "4090", "h100"];

    /// A well-known card, from its data sheet.
    pub fn preset(name: &str) -> Option<Self> {
        let (name, gib, processors, shared_kib, megahertz, gigabytes_per_second) = match name {
            "2080ti" => ("GeForce RTX 2080 Ti", 11, 68, 64, 1545.0, 616.0),
            "3090" => ("GeForce RTX 3090", 24, 82, 99, 1695.0, 936.0),
            "4090" => ("GeForce RTX 4090", 24, 128, 99, 2520.0, 1008.0),
            "h100" => ("H100 80GB HBM3", 80, 132, 227, 1980.0, 3352.0),
            _ => return None,
        };
        Some(Self {
            name: name.into(),
            memory: gib << 30,
            processors,
            shared_memory: shared_kib << 10,
            variants: Variants::from_data_sheet(
                processors,
                megahertz * 1e6,
                gigabytes_per_second * 1e9,
            ),
        })
    }

    /// This card, planning as `other` would. It cannot claim memory that it lacks, and keeps its own
    /// processors, which the kernels' grids must fill.
    pub(super) fn posing_as(&self, other: &Self) -> Self {
        Self {
            name: format!("{} as {}", self.name, other.name),
            memory: self.memory.min(other.memory),
            processors: self.processors,
            shared_memory: self.shared_memory.min(other.shared_memory),
            variants: other.variants,
        }
    }
}

/// Overrides of the back end's own choices, for tests and for tuning kernels.
#[derive(Clone, Debug)]
pub struct Overrides {
    /// The card to plan for, in place of the real one. It has 48 KiB of shared memory or more.
    pub card: Option<Card>,
    /// Simulates a slow disk: keys are read at no more than this many bytes a second.
    pub read_rate: Option<u64>,
    /// A chunk of a key has 2 to this power points: 5 to 22.
    pub chunk_bits: usize,
    /// The most chunks in one range of an MSM's bases: 1 to 256.
    pub range_chunks: usize,
    /// The windows of a scalar: 12 to 24.
    pub windows: Option<usize>,
    /// The rounds of batch-affine additions: 0 to 6.
    pub rounds: Option<usize>,
    /// The affine additions that share an inversion: 4 or more.
    pub affine_batch: usize,
    /// Whether each step of an MSM has its own name in the trace.
    pub times_steps: bool,
}

impl Default for Overrides {
    fn default() -> Self {
        Self {
            card: None,
            read_rate: None,
            chunk_bits: 20,
            range_chunks: 256,
            windows: None,
            rounds: None,
            affine_batch: 384,
            times_steps: false,
        }
    }
}

impl Overrides {
    /// The points in a chunk of a key.
    pub(super) fn chunk_len(&self) -> usize {
        1 << self.chunk_bits
    }

    pub(super) fn are_in_range(&self) -> bool {
        self.card.as_ref().is_none_or(|card| card.shared_memory >= 48 << 10)
            && self.read_rate != Some(0)
            && (5..=22).contains(&self.chunk_bits)
            && (1..=256).contains(&self.range_chunks)
            && self.windows.is_none_or(|windows| (12..=24).contains(&windows))
            && self.rounds.is_none_or(|rounds| rounds <= 6)
            && (4..=1 << 20).contains(&self.affine_batch)
    }
}
