//! What the planners know of a GPU, and what a caller may set when it opens one.

use serde::{Deserialize, Serialize};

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

/// Which variants of the MSM's kernels are the faster. A short trial on the card finds them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variants {
    /// For sums on G1.
    pub g1: CurveVariants,
    /// For sums on G2.
    pub g2: CurveVariants,
}

/// The faster variants for one curve.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CurveVariants {
    /// For batch-affine additions.
    pub affine: Reduction,
    /// For additions in XYZZ coordinates and, on G1, the scalar multiplications that prepare a key.
    pub xyzz: Reduction,
    /// The time of a batch-affine addition over that of a mixed XYZZ addition. The first has fewer
    /// products, but moves five times as many bytes.
    pub affine_cost: f64,
}

/// Where a product in the base field has its Montgomery reduction done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reduction {
    /// On the integer multiplier, like the product.
    Integer,
    /// On the tensor cores. Before Ampere this is the same as `Integer`.
    Tensor,
}

impl Variants {
    /// For a card that has had no trial. It takes the least memory.
    pub const UNTRIED: Self = Self::new(Reduction::Integer, [1.0; 2]);

    pub(super) const fn new(reduction: Reduction, [g1, g2]: [f64; 2]) -> Self {
        Self {
            g1: CurveVariants { affine: reduction, xyzz: reduction, affine_cost: g1 },
            g2: CurveVariants { affine: reduction, xyzz: reduction, affine_cost: g2 },
        }
    }

    pub(super) fn on(&self, curve: Curve) -> CurveVariants {
        if curve == Curve::G1 { self.g1 } else { self.g2 }
    }
}

impl Card {
    /// The names that [`preset`](Self::preset) knows.
    pub const PRESETS: [&str; 4] = ["2080ti", "3090", "4090", "h100"];

    /// A well-known card. The H100's `affine_cost`s are those that its trial finds. The others' variants are
    /// estimated from their data sheets: 500 bytes for an affine addition on G1, at three quarters of
    /// the memory's bandwidth.
    pub fn preset(name: &str) -> Option<Self> {
        use Reduction::{Integer, Tensor};
        let (name, gib, processors, shared_kib, reduction, affine_costs) = match name {
            "2080ti" => ("GeForce RTX 2080 Ti", 11, 68, 64, Integer, [1.15, 0.8]),
            "3090" => ("GeForce RTX 3090", 24, 82, 99, Tensor, [1.1, 0.8]),
            "4090" => ("GeForce RTX 4090", 24, 128, 99, Tensor, [2.4, 1.6]),
            "h100" => ("H100 80GB HBM3", 80, 132, 227, Tensor, [0.76, 0.61]),
            _ => return None,
        };
        Some(Self {
            name: name.into(),
            memory: gib << 30,
            processors,
            shared_memory: shared_kib << 10,
            variants: Variants::new(reduction, affine_costs),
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
    /// The variants to use, such as those of an earlier trial. With neither these nor `card`,
    /// opening the GPU runs a trial.
    pub variants: Option<Variants>,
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
            variants: None,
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
