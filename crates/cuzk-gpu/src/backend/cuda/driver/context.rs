//! Owners of a driver's handles.
//!
//! A device has one stream for kernels, the *compute stream*. That makes the rules short: whatever
//! a kernel can reach waits for that stream before it is freed, and a copy on another stream waits
//! for a mark on it.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::calls::{Attributes, Driver, Handle, Image, Resource};
use crate::error::{Error, Result};

struct Owned {
    driver: Arc<dyn Driver>,
    resource: Resource,
    handle: Handle,
}

impl Owned {
    fn new(driver: &Arc<dyn Driver>, resource: Resource, handle: Handle) -> Self {
        Self { driver: driver.clone(), resource, handle }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        unsafe { self.driver.release(self.resource, self.handle) };
    }
}

/// An opened device.
pub struct Context {
    driver: Arc<dyn Driver>,
    compute: Stream,
    allocated: AtomicUsize,
}

impl Context {
    pub fn new(driver: Box<dyn Driver>) -> Result<Arc<Self>> {
        let driver = driver.into();
        Ok(Arc::new(Self { compute: Stream::new(&driver)?, driver, allocated: 0.into() }))
    }

    pub fn compute(&self) -> &Stream {
        &self.compute
    }

    /// A new stream, for copies.
    pub fn stream(&self) -> Result<Stream> {
        Stream::new(&self.driver)
    }

    /// The device memory that no process uses, as measured now.
    pub fn free_bytes(&self) -> Result<usize> {
        Ok(self.driver.free_memory()? as usize)
    }

    /// The device memory taken through this context.
    pub fn allocated_bytes(&self) -> usize {
        self.allocated.load(Relaxed)
    }

    /// Device memory, unless that would take more than `limit` bytes in all.
    pub fn allocate(
        self: &Arc<Self>,
        bytes: usize,
        limit: usize,
        what: &'static str,
    ) -> Result<Allocation> {
        let out_of_memory = || Error::OutOfMemory { what, bytes: bytes as u64 };
        let add = |used: usize| Some(used + bytes).filter(|&total| total <= limit);
        self.allocated.fetch_update(Relaxed, Relaxed, add).map_err(|_| out_of_memory())?;
        let count = Count { context: self.clone(), bytes };
        match self.driver.allocate(bytes.max(1)) {
            Ok(address) => {
                Ok(Allocation { owned: Owned::new(&self.driver, Resource::Memory, address), count })
            }
            Err(Error::OutOfMemory { .. }) => Err(out_of_memory()),
            Err(error) => Err(error),
        }
    }

    /// Page-locks `pages`, and lets every GPU reach them.
    ///
    /// # Safety
    /// The pages outlive the result.
    pub unsafe fn pin(self: &Arc<Self>, pages: &mut [u8]) -> Result<Registration> {
        let address = pages.as_mut_ptr() as Handle;
        // SAFETY: the caller's promise.
        unsafe { self.driver.pin(address, pages.len()) }?;
        let _owned = Owned::new(&self.driver, Resource::PinnedMemory, address);
        Ok(Registration { _owned, context: self.clone() })
    }

    pub fn module(self: &Arc<Self>, image: Image) -> Result<Arc<Module>> {
        let owned = Owned::new(&self.driver, Resource::Module, self.driver.module(image)?);
        Ok(Arc::new(Module { owned, context: self.clone() }))
    }

    /// Waits for the kernels queued so far. The wait fails only after a fault, and then none runs.
    fn wait_before_freeing(&self) {
        let _ = self.compute.wait();
    }
}

/// Bytes that count as allocated until this is dropped.
struct Count {
    context: Arc<Context>,
    bytes: usize,
}

impl Drop for Count {
    fn drop(&mut self) {
        self.context.allocated.fetch_sub(self.bytes, Relaxed);
    }
}

/// Device memory.
pub struct Allocation {
    owned: Owned,
    count: Count,
}

impl Allocation {
    pub fn address(&self) -> u64 {
        self.owned.handle
    }

    pub fn bytes(&self) -> usize {
        self.count.bytes
    }

    pub fn context(&self) -> &Context {
        &self.count.context
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.context().wait_before_freeing();
    }
}

/// Keeps some host memory page-locked.
pub struct Registration {
    _owned: Owned,
    context: Arc<Context>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.context.wait_before_freeing();
    }
}

/// Loaded kernels.
pub struct Module {
    owned: Owned,
    context: Arc<Context>,
}

impl Module {
    pub fn function(self: &Arc<Self>, name: &'static str) -> Result<Function> {
        let name = CString::new(name).unwrap_or_default();
        // SAFETY: the module is live.
        let attributes = unsafe { self.owned.driver.function(self.owned.handle, &name) }?;
        Ok(Function { attributes, _module: self.clone() })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.context.wait_before_freeing();
    }
}

/// A loaded kernel.
pub struct Function {
    attributes: Attributes,
    _module: Arc<Module>,
}

impl Function {
    /// The block size that the kernel declares.
    pub fn threads(&self) -> usize {
        self.attributes.threads
    }

    /// How many blocks one processor runs at once.
    pub fn blocks_per_processor(&self) -> usize {
        self.attributes.blocks_per_processor
    }
}

/// A queue of work that the device does in order.
pub struct Stream {
    owned: Owned,
    /// Made in advance, so that waiting cannot fail for lack of memory.
    end: Event,
}

impl Stream {
    fn new(driver: &Arc<dyn Driver>) -> Result<Self> {
        let owned = Owned::new(driver, Resource::Stream, driver.stream()?);
        Ok(Self { owned, end: Event::new(driver)? })
    }

    /// # Safety
    /// Both addresses have `bytes` bytes until the copy is done, and nothing else uses those at `to`.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.owned.driver.copy(self.owned.handle, to, from, bytes) }
    }

    /// # Safety
    /// As for [`copy`](Self::copy).
    pub unsafe fn zero(&self, to: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.owned.driver.zero(self.owned.handle, to, bytes) }
    }

    /// # Safety
    /// The kernel takes an `A`, and stays within memory that is valid until it is done.
    pub unsafe fn launch<A>(
        &self,
        function: &Function,
        blocks: u32,
        shared_bytes: usize,
        args: &A,
    ) -> Result<()> {
        let (stream, args) = (self.owned.handle, std::ptr::from_ref(args).cast());
        // SAFETY: the caller's promise.
        unsafe {
            self.owned.driver.launch(stream, &function.attributes, blocks, shared_bytes, args)
        }
    }

    /// Marks the end of the work queued so far.
    pub fn mark(&self) -> Result<Event> {
        let event = Event::new(&self.owned.driver)?;
        self.record(&event).map(|()| event)
    }

    /// Sleeps until the work queued so far is done. CUDA's own call for this would spin.
    pub fn wait(&self) -> Result<()> {
        self.wait_polling(Instant::now())
    }

    /// The same, but it sleeps only from `deadline` on.
    pub fn wait_polling(&self, deadline: Instant) -> Result<()> {
        // Another thread can only move the event later.
        self.record(&self.end)?;
        self.end.wait_polling(deadline)
    }

    fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are live.
        unsafe { self.owned.driver.record(self.owned.handle, event.0.handle) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

/// A point in a stream.
pub struct Event(Owned);

impl Event {
    fn new(driver: &Arc<dyn Driver>) -> Result<Self> {
        Ok(Self(Owned::new(driver, Resource::Event, driver.event()?)))
    }

    pub fn wait(&self) -> Result<()> {
        self.wait_polling(Instant::now())
    }

    /// Polls until `deadline`, and sleeps from then on.
    pub fn wait_polling(&self, deadline: Instant) -> Result<()> {
        let Owned { driver, handle, .. } = &self.0;
        // SAFETY: the event is live.
        unsafe {
            while Instant::now() < deadline && !driver.has_passed(*handle)? {}
            driver.wait(*handle)
        }
    }

    /// The device's time between two events that it has passed.
    pub fn since(&self, earlier: &Event) -> Result<Duration> {
        // SAFETY: both are live.
        let milliseconds =
            unsafe { self.0.driver.milliseconds_between(earlier.0.handle, self.0.handle) }?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}
