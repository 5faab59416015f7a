//! The mathematics that every layer may use, on the CPU: points, evaluation domains, the NTT, the
//! MSM and the quotient. It uses blst's field arithmetic, on rayon's current pool.

pub mod buckets;
mod digits;
pub mod domain;
pub mod fixed_base;
#[cfg(target_arch = "x86_64")]
mod ifma;
pub mod msm;
pub mod ntt;
pub mod plain;
pub mod point;
pub mod quotient;

pub use self::domain::Direction;
pub use self::point::Curve;

/// Called between slices of long work. It may let other work run, and fails to cancel the work.
pub type YieldPoint<'a> = &'a mut dyn FnMut() -> crate::Result<()>;
