//! The GPU peers.

mod sppark;
mod supraseal;

pub use self::sppark::{sppark_msm, sppark_ntt};
pub use self::supraseal::Supraseal;
