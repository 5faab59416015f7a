//! The few calls that the kernels need from CUDA, and the three ways to make them.

mod calls;
mod context;
#[cfg(all(feature = "cudarc", has_kernels))]
mod cudarc;
#[cfg(feature = "emulator")]
mod emulator;
#[cfg(feature = "cuda-ffi")]
mod ffi;
#[cfg(any(all(feature = "cudarc", has_kernels), feature = "cuda-ffi"))]
mod replies;

use std::sync::Arc;

pub use self::calls::{Image, Platform, Properties};
pub use self::context::{Allocation, Context, Event, Function, Registration, Stream};
#[cfg(feature = "emulator")]
pub use self::emulator::{Emulator, Fault};
use crate::backend::BackendKind;
use crate::error::{Error, Result};

/// A way to reach the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverKind {
    /// The driver API, found at run time.
    Cudarc,
    /// The runtime API, linked through a C++ shim.
    Ffi,
}

impl From<DriverKind> for BackendKind {
    fn from(kind: DriverKind) -> Self {
        match kind {
            DriverKind::Cudarc => Self::Cudarc,
            DriverKind::Ffi => Self::CudaFfi,
        }
    }
}

impl DriverKind {
    /// The back end's name.
    pub fn name(self) -> &'static str {
        BackendKind::from(self).name()
    }

    pub(super) fn platform(self) -> Result<Arc<dyn Platform>> {
        let platform: Option<Arc<dyn Platform>> = match self {
            #[cfg(all(feature = "cudarc", has_kernels))]
            Self::Cudarc => Some(Arc::new(cudarc::Cudarc)),
            #[cfg(feature = "cuda-ffi")]
            Self::Ffi => Some(Arc::new(ffi::Runtime)),
            #[allow(unreachable_patterns, reason = "which arms exist depends on the features")]
            _ => None,
        };
        platform.ok_or_else(|| Error::Unavailable {
            backend: self.name(),
            reason: if cfg!(has_kernels) || self == Self::Ffi {
                format!("this build lacks the `{}` feature", self.name())
            } else {
                "this build is CPU-only, as nvcc was not found; build again with NVCC set to its path".into()
            },
        })
    }
}
