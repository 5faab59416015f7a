//! What a caller may set when it opens a GPU.

use super::msm;

/// How much memory a GPU's back end may take, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// On the device, the CUDA context included. `None` allows all that is free.
    pub vram: Option<u64>,
    /// Pinned on the host, for the parts of keys that do not fit on the device.
    pub pinned: u64,
}

/// Overrides of the back end's own choices, for tests and for tuning kernels.
#[derive(Clone, Copy, Debug)]
pub struct Tweaks {
    /// A chunk of a key has 2 to this power points: 5 to 22.
    pub chunk_bits: usize,
    /// The most chunks that one MSM runs over: 1 to 256.
    pub span_chunks: usize,
    /// The windows of a scalar: 12 to 24.
    pub windows: Option<usize>,
    /// The rounds of batch-affine additions: 0 to 6.
    pub rounds: Option<usize>,
    /// The affine additions that share an inversion: 4 or more.
    pub affine_batch: usize,
    /// Whether each step of an MSM is a span of its own.
    pub times_steps: bool,
}

impl Default for Tweaks {
    fn default() -> Self {
        Self {
            chunk_bits: 20,
            span_chunks: msm::MAX_CHUNKS,
            windows: None,
            rounds: None,
            affine_batch: 384,
            times_steps: false,
        }
    }
}

impl Tweaks {
    pub(super) fn are_in_range(&self) -> bool {
        (5..=22).contains(&self.chunk_bits)
            && (1..=msm::MAX_CHUNKS).contains(&self.span_chunks)
            && self.windows.is_none_or(|windows| (12..=24).contains(&windows))
            && self.rounds.is_none_or(|rounds| rounds <= msm::MAX_ROUNDS)
            && (4..=1 << 20).contains(&self.affine_batch)
    }
}
