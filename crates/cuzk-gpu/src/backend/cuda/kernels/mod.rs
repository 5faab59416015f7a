//! Safe calls of the kernels in `kernels/`, folder for folder.
//!
//! Only [`Queue::launch`] and its kin are unsafe. Each function here checks or derives the sizes
//! that its kernels rely on, and holds exclusive borrows of whatever they write.

mod args;
#[cfg(test)]
mod bounds_check;
pub mod ec;
mod gpu;
pub mod msm;
pub mod ntt;
pub mod point_ntt;
mod queue;
pub mod r1cs;
mod results;
#[cfg(all(test, feature = "emulator"))]
mod tests;
pub mod witness;

pub use gpu::{DevicePoint, Gpu};
pub use queue::Queue;
pub use results::Results;

impl Gpu {
    pub fn planner(&self) -> msm::Planner<'_> {
        msm::Planner { card: &self.card, overrides: &self.overrides }
    }
}
