//! What the back end does with the kernels: proving, the primitives, and work on keys.

mod cut;
mod device;
pub mod key_work;
mod load;
mod plan;
pub mod primitives;
mod quotient;
mod ranges;
mod residency;
mod staging;
mod sums;

pub use device::{Device, Limits};
pub use load::load;
pub use sums::sums;
