//! Back ends: the devices that do a proof's heavy arithmetic, and the traits that they implement.

pub mod cpu;
pub mod cuda;
mod gate;
mod info;
mod traits;

pub use self::gate::{Gate, Keep, OpenGate, Pause, TraceEvent};
pub use self::info::{BackendKind, DeviceInfo, Footprint, GpuInfo, Residency};
pub use self::traits::{Backend, KeyWork, MAX_GROUP, Primitives, Proving, Sums, Tuning};
pub(crate) use self::traits::{check_domain, check_group, check_output, check_pairs, check_runs};
pub use crate::arith::Direction;
