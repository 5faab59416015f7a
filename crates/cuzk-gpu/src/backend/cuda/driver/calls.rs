//! What a driver must provide.

use std::ffi::CStr;

use crate::backend::BackendKind;
use crate::backend::cuda::card::Card;
use crate::error::{Error, Result};

/// A driver's name for a stream, an event, a module or a kernel; or an address.
pub type Handle = u64;

/// What a driver says of a device.
#[derive(Clone, Debug)]
pub struct Properties {
    pub ordinal: usize,
    pub card: Card,
    /// Major and minor.
    pub capability: (u32, u32),
    pub bus_id: String,
    pub uuid: [u8; 16],
    /// Whether kernels can use the host's own addresses of pinned memory.
    pub shares_addresses: bool,
}

/// One file of kernels.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "each driver reads one field")]
pub struct Image {
    pub name: &'static CStr,
    pub fatbin: &'static [u8],
}

/// What a driver says of a kernel.
#[derive(Clone, Copy)]
pub struct Attributes {
    #[allow(dead_code, reason = "a build without kernels has no driver to read it")]
    pub handle: Handle,
    /// The block size that the kernel declares.
    pub threads: usize,
    /// How many blocks one processor runs at once.
    pub blocks_per_processor: usize,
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
pub trait Platform: Send + Sync {
    fn kind(&self) -> BackendKind;

    /// The newest CUDA version that the installed driver runs, as 1000·major + 10·minor.
    fn version(&self) -> Result<u32>;

    fn devices(&self) -> Result<Vec<Properties>>;

    fn open(&self, ordinal: usize) -> Result<Box<dyn Driver>>;

    fn unavailable(&self, reason: String) -> Error {
        Error::Unavailable { backend: self.kind().name(), reason }
    }
}

/// One device. Any thread may call it. Device and pinned memory share one address space.
///
/// # Safety
/// Every `unsafe` method needs live handles of the right kind from this driver, and addresses that
/// stay valid until the stream has done the work.
pub trait Driver: Send + Sync {
    fn free_memory(&self) -> Result<u64>;

    fn allocate(&self, bytes: usize) -> Result<Handle>;

    /// Page-locks the caller's memory, and lets every GPU reach it.
    unsafe fn pin(&self, address: Handle, bytes: usize) -> Result<()>;

    /// A stream that waits for no other.
    fn stream(&self) -> Result<Handle>;

    /// An event that is timed, and whose waiters sleep.
    fn event(&self) -> Result<Handle>;

    fn module(&self, image: Image) -> Result<Handle>;

    /// Also lets the kernel have all of a block's shared memory.
    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Attributes>;

    /// Errors are dropped: after a fault there is nothing left to free.
    unsafe fn release(&self, resource: Resource, handle: Handle);

    unsafe fn copy(&self, stream: Handle, to: Handle, from: Handle, bytes: usize) -> Result<()>;

    unsafe fn zero(&self, stream: Handle, to: Handle, bytes: usize) -> Result<()>;

    /// `args` points to the kernel's one argument, which is copied before this returns.
    unsafe fn launch(
        &self,
        stream: Handle,
        function: &Attributes,
        blocks: u32,
        shared_bytes: usize,
        args: *const u8,
    ) -> Result<()>;

    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()>;

    unsafe fn wait(&self, event: Handle) -> Result<()>;

    /// Whether `wait` would return at once.
    unsafe fn has_passed(&self, event: Handle) -> Result<bool>;

    unsafe fn milliseconds_between(&self, start: Handle, end: Handle) -> Result<f32>;
}
