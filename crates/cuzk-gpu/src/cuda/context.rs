//! Owned device resources over a [`Driver`], and the count of memory in use.

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::driver::{Driver, Function, Handle, Resource};
use crate::{Error, Result};

/// What kernels need their arrays aligned to.
const ALIGNMENT: usize = 256;

/// A driver, with the memory taken through it.
pub struct Context {
    driver: Box<dyn Driver>,
    /// The most device memory to take.
    pub budget: u64,
    device_bytes: AtomicU64,
    pinned_bytes: AtomicU64,
}

impl Context {
    pub fn new(driver: Box<dyn Driver>, budget: u64) -> Arc<Self> {
        Arc::new(Self { driver, budget, device_bytes: 0.into(), pinned_bytes: 0.into() })
    }

    pub fn device_bytes(&self) -> u64 {
        self.device_bytes.load(Relaxed)
    }

    pub fn pinned_bytes(&self) -> u64 {
        self.pinned_bytes.load(Relaxed)
    }

    /// Device memory, if that leaves `spared` bytes of the budget.
    pub fn allocate(
        self: &Arc<Self>,
        bytes: usize,
        spared: usize,
        what: &'static str,
    ) -> Result<Buffer> {
        let limit = self.budget.saturating_sub(spared as u64);
        self.take(Resource::Memory, bytes, limit, what).map(Buffer)
    }

    pub fn pin(self: &Arc<Self>, bytes: usize, what: &'static str) -> Result<Pinned> {
        self.take(Resource::PinnedMemory, bytes, u64::MAX, what).map(Pinned)
    }

    pub fn stream(self: &Arc<Self>) -> Result<Stream> {
        Ok(Stream(self.own(Resource::Stream, self.driver.stream()?, 0)))
    }

    pub fn module(self: &Arc<Self>, image: &'static [u8]) -> Result<Module> {
        Ok(Module(self.own(Resource::Module, self.driver.module(image)?, 0)))
    }

    fn counter(&self, resource: Resource) -> &AtomicU64 {
        if resource == Resource::Memory { &self.device_bytes } else { &self.pinned_bytes }
    }

    fn take(
        self: &Arc<Self>,
        resource: Resource,
        bytes: usize,
        limit: u64,
        what: &'static str,
    ) -> Result<Owned> {
        let out_of_memory = || Error::OutOfMemory { what, bytes: bytes as u64 };
        let (size, on_device) = (bytes.max(1), resource == Resource::Memory);
        let fits = |used: &u64| *used <= limit;
        let counter = self.counter(resource);
        (counter.fetch_update(Relaxed, Relaxed, |used| Some(used + bytes as u64).filter(fits)))
            .map_err(|_| out_of_memory())?;
        let address = if on_device { self.driver.allocate(size) } else { self.driver.pin(size) };
        address
            .and_then(|address| address.ok_or_else(out_of_memory))
            .map(|address| self.own(resource, address, bytes))
            .inspect_err(|_| _ = counter.fetch_sub(bytes as u64, Relaxed))
    }

    fn own(self: &Arc<Self>, resource: Resource, handle: Handle, bytes: usize) -> Owned {
        Owned { context: self.clone(), resource, handle, bytes }
    }
}

struct Owned {
    context: Arc<Context>,
    resource: Resource,
    handle: Handle,
    bytes: usize,
}

impl Owned {
    fn driver(&self) -> &dyn Driver {
        &*self.context.driver
    }

    fn region(&self) -> Region {
        Region { address: self.handle, len: self.bytes }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        unsafe { self.driver().release(self.resource, self.handle) };
        self.context.counter(self.resource).fetch_sub(self.bytes as u64, Relaxed);
    }
}

/// Bytes that the device can reach. Whoever queues work on a region keeps its owner alive until
/// that work is done: [`Run`](super::run::Run) waits for its stream when it is dropped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Region {
    address: Handle,
    len: usize,
}

impl Region {
    /// A region that only measures what is [taken](Self::take) from it.
    pub const ENDLESS: Self = Self { address: 0, len: usize::MAX / 2 };

    /// The room that an array of `bytes` takes in a region.
    pub const fn room(bytes: usize) -> usize {
        bytes.next_multiple_of(ALIGNMENT)
    }

    pub fn address(self) -> Handle {
        self.address
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(
            offset + len <= self.len,
            "{len} bytes at {offset} exceed a region of {}",
            self.len
        );
        Self { address: self.address + offset as u64, len }
    }

    /// Everything from `offset` on.
    pub fn after(self, offset: usize) -> Self {
        self.part(offset, self.len - offset)
    }

    /// Splits an array off the front.
    pub fn take(&mut self, bytes: usize) -> Result<Self> {
        if bytes > self.len {
            return Err(Error::OutOfMemory {
                what: "an array in working memory",
                bytes: bytes as u64,
            });
        }
        let taken = self.part(0, bytes);
        *self = self.after(Self::room(bytes).min(self.len));
        Ok(taken)
    }

    /// Splits an array off the back.
    pub fn take_last(&mut self, bytes: usize) -> Result<Self> {
        let start = self.len.saturating_sub(bytes) / ALIGNMENT * ALIGNMENT;
        let taken = self.after(start).take(bytes)?;
        self.len = start;
        Ok(taken)
    }
}

/// Device memory.
pub struct Buffer(Owned);

impl Buffer {
    pub fn region(&self) -> Region {
        self.0.region()
    }
}

/// Host memory that the device can reach.
pub struct Pinned(Owned);

impl Pinned {
    pub fn region(&self) -> Region {
        self.0.region()
    }

    /// The contents. The caller has waited for all work that touches them.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: this owns that many bytes of mapped pages, and borrows itself for as long.
        unsafe { std::slice::from_raw_parts_mut(self.0.handle as *mut u8, self.0.bytes) }
    }
}

/// Loaded kernels.
pub struct Module(Owned);

impl Module {
    /// The result is valid while the module lives.
    pub fn function(&self, name: &CStr) -> Result<Function> {
        // SAFETY: the module is live.
        unsafe { self.0.driver().function(self.0.handle, name) }
    }
}

/// A queue of work that the device does in order.
pub struct Stream(Owned);

impl Stream {
    pub fn copy(&self, to: Region, from: Region) -> Result<()> {
        let to = to.part(0, from.len);
        // SAFETY: both regions hold that many bytes, and outlive the work (see `Region`).
        unsafe { self.0.driver().copy(self.0.handle, to.address, from.address, from.len) }
    }

    pub fn zero(&self, region: Region) -> Result<()> {
        // SAFETY: the region outlives the work.
        unsafe { self.0.driver().zero(self.0.handle, region.address, region.len) }
    }

    pub fn launch(&self, function: &Function, blocks: usize, args: &[u64]) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        // SAFETY: the sequencing code passes each kernel the struct that it declares, with regions
        // sized for it that outlive the work. The emulator and compute-sanitizer check that.
        unsafe { self.0.driver().launch(self.0.handle, function, blocks as u32, args) }
    }

    /// Marks the end of the work queued so far.
    pub fn record(&self) -> Result<Event> {
        let event = self.0.context.own(Resource::Event, self.0.driver().event()?, 0);
        // SAFETY: both are live.
        unsafe { self.0.driver().record(self.0.handle, event.handle) }?;
        Ok(Event(event))
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.0.driver().wait_for_stream(self.0.handle) }
    }
}

/// A point in a stream.
pub struct Event(Owned);

impl Event {
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { self.0.driver().wait_for_event(self.0.handle) }
    }

    /// The device's time between two events that it has passed.
    pub fn since(&self, earlier: &Event) -> Result<Duration> {
        // SAFETY: both are live.
        let milliseconds =
            unsafe { self.0.driver().milliseconds_between(earlier.0.handle, self.0.handle) }?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}
