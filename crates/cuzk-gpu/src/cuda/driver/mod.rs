//! The few calls that the kernels need from CUDA, and the ways to make them.

#[cfg(all(feature = "cudarc", has_kernels))]
mod cudarc;
#[cfg(feature = "emulator")]
mod emulator;
#[cfg(feature = "cuda-ffi")]
mod ffi;

use std::ffi::CStr;

use crate::{Error, Result};

/// A way to reach the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverKind {
    /// The driver API, found at run time.
    Cudarc,
    /// The runtime API, linked through a C++ shim. Its [reset](crate::Backend::reset) ends all of
    /// the process's use of that GPU, so nothing else in the process may have the GPU open.
    Ffi,
    /// A slow simulation that runs the kernels' source on the host, for tests.
    #[cfg(feature = "emulator")]
    Emulator,
}

impl DriverKind {
    /// The back end's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cudarc => "cudarc",
            Self::Ffi => "cuda-ffi",
            #[cfg(feature = "emulator")]
            Self::Emulator => "emulator",
        }
    }

    pub(super) fn unavailable(self, reason: impl Into<String>) -> Error {
        Error::Unavailable { backend: self.name(), reason: reason.into() }
    }

    pub(super) fn platform(self) -> Result<&'static dyn Platform> {
        let platform: Option<&'static dyn Platform> = match self {
            #[cfg(all(feature = "cudarc", has_kernels))]
            Self::Cudarc => Some(&cudarc::Cudarc),
            #[cfg(feature = "cuda-ffi")]
            Self::Ffi => Some(&ffi::Runtime),
            #[cfg(feature = "emulator")]
            Self::Emulator => Some(&emulator::Emulator),
            #[allow(unreachable_patterns, reason = "which arms exist depends on the features")]
            _ => None,
        };
        platform.ok_or_else(|| {
            self.unavailable(if cfg!(has_kernels) || self == Self::Ffi {
                format!("this build lacks the `{}` feature", self.name())
            } else {
                "this build is CPU-only, as nvcc was not found; build again with NVCC set to its path".into()
            })
        })
    }
}

/// A driver's name for a stream, an event, a module or a kernel; or an address.
pub type Handle = u64;

/// What the planner needs to know of a device.
#[derive(Clone, Debug)]
pub struct Properties {
    pub name: String,
    pub memory: u64,
    pub processors: usize,
    /// Major and minor.
    pub capability: (u32, u32),
    pub clock_khz: u64,
    pub memory_clock_khz: u64,
    pub memory_bus_bits: u64,
}

/// A loaded kernel.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(has_kernels), allow(dead_code, reason = "only drivers read some fields"))]
pub struct Function {
    pub handle: Handle,
    /// The block size that the kernel declares.
    pub threads: usize,
    /// How many blocks one processor runs at once.
    pub blocks_per_processor: usize,
    /// The most dynamic shared memory that a block can have.
    pub spare_shared_bytes: usize,
    /// How much of that a launch takes. Drivers return 0.
    pub shared_bytes: usize,
}

impl Function {
    #[cfg_attr(not(has_kernels), allow(dead_code, reason = "only drivers call it"))]
    fn new(
        handle: Handle,
        threads: i32,
        blocks_per_processor: i32,
        spare_shared_bytes: i32,
    ) -> Self {
        Self {
            handle,
            threads: threads as usize,
            blocks_per_processor: blocks_per_processor as usize,
            spare_shared_bytes: spare_shared_bytes as usize,
            shared_bytes: 0,
        }
    }
}

/// What a [`Handle`] stands for, when it is given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Memory,
    PinnedMemory,
    Stream,
    Event,
    Module,
}

/// The calls that need no device.
pub trait Platform {
    /// The newest CUDA version that the installed driver runs, as 1000·major + 10·minor.
    fn version(&self) -> Result<u32>;

    fn devices(&self) -> Result<Vec<Properties>>;

    fn open(&self, ordinal: usize) -> Result<Box<dyn Driver>>;

    /// Destroys the device's context, with a fault that it may hold.
    ///
    /// # Safety
    /// Nothing made in that context is used afterwards.
    unsafe fn reset(&self, ordinal: usize) -> Result<()>;
}

/// One device. Any thread may call it. Device and pinned memory share one address space.
///
/// # Safety
/// Every `unsafe` method needs live handles of the right kind from this driver, and addresses that
/// stay valid until the stream has done the work.
pub trait Driver: Send + Sync {
    fn free_memory(&self) -> Result<u64>;

    /// `None` when memory has run out.
    fn allocate(&self, bytes: usize) -> Result<Option<Handle>>;

    /// Host memory that the device can read and write. `None` when memory has run out.
    fn pin(&self, bytes: usize) -> Result<Option<Handle>>;

    /// A stream that waits for no other.
    fn stream(&self) -> Result<Handle>;

    /// An event that is timed, and whose waiters sleep.
    fn event(&self) -> Result<Handle>;

    fn module(&self, image: &'static [u8]) -> Result<Handle>;

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Function>;

    /// Errors are dropped: after a fault there is nothing left to free.
    unsafe fn release(&self, resource: Resource, handle: Handle);

    unsafe fn copy(&self, stream: Handle, to: Handle, from: Handle, bytes: usize) -> Result<()>;

    unsafe fn zero(&self, stream: Handle, to: Handle, bytes: usize) -> Result<()>;

    /// `args` is the kernel's one argument.
    unsafe fn launch(
        &self,
        stream: Handle,
        function: &Function,
        blocks: u32,
        args: &[u64],
    ) -> Result<()>;

    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()>;

    unsafe fn wait_for_stream(&self, stream: Handle) -> Result<()>;

    unsafe fn wait_for_event(&self, event: Handle) -> Result<()>;

    unsafe fn milliseconds_between(&self, start: Handle, end: Handle) -> Result<f32>;
}
