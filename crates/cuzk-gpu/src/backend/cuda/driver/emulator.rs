//! A simulated device: the kernels' source, compiled for the host by `kernels/emulator/`.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::calls::{Attributes, Driver, Handle, Image, Platform, Properties, Resource};
use crate::backend::BackendKind;
use crate::backend::cuda::card::{Card, Reduction, Variants};
use crate::error::{Error, Result};

#[repr(C)]
struct Kernel {
    threads: u32,
}

unsafe extern "C" {
    fn cuzk_emulator_find(module: *const c_char, name: *const c_char) -> *const Kernel;
    fn cuzk_emulator_launch(kernel: *const Kernel, blocks: u32, args: *const u8);
}

/// A simulated GPU, for tests. Clones are handles to the same one.
///
/// It runs the kernels' source and all sequencing on the host. Every call completes at once, and
/// field arithmetic is blst's, so it shows nothing of races, of speed or of a GPU's own multipliers.
#[derive(Clone)]
pub struct Emulator {
    ordinal: usize,
    memory: u64,
    state: Arc<Mutex<State>>,
}

/// A failure that an [`Emulator`] can be made to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// One launch finds no memory.
    OutOfMemory,
    /// Every call fails until the back end is reset.
    Device,
    /// Every call fails from then on, with an error that is fatal to the process.
    Fatal,
}

#[derive(Default)]
struct State {
    allocations: HashMap<Handle, Vec<Block>>,
    neighbour: u64,
    /// With the launches that succeed before it.
    coming: Option<(Fault, usize)>,
    failed: Option<Fault>,
}

impl State {
    fn allocated(&self) -> u64 {
        self.allocations.values().map(|memory| size_of_val(&memory[..]) as u64).sum()
    }
}

/// Kernels count on this much of the alignment that a GPU's allocations have.
#[derive(Clone)]
#[repr(C, align(64))]
struct Block([u8; 64]);

impl Fault {
    fn error(self, call: &'static str) -> Error {
        let reason = "an injected fault".into();
        match self {
            Self::OutOfMemory => Error::OutOfMemory { what: call, bytes: 0 },
            Self::Device => Error::Device { call, reason },
            Self::Fatal => Error::Fatal { call, reason },
        }
    }
}

impl Emulator {
    /// A GPU with this ordinal and this many bytes of memory.
    pub fn new(ordinal: usize, memory: u64) -> Self {
        Self { ordinal, memory, state: Arc::default() }
    }

    /// Has another process hold `bytes` of the memory, or all that is free if that is less. Returns
    /// what it holds.
    pub fn set_neighbour(&self, bytes: u64) -> u64 {
        let mut state = self.state.lock();
        state.neighbour = bytes.min(self.memory - state.allocated());
        state.neighbour
    }

    /// Makes the launch after the next `launches` fail.
    pub fn inject(&self, fault: Fault, launches: usize) {
        self.state.lock().coming = Some((fault, launches));
    }

    /// The bytes that back ends hold of it.
    pub fn allocated(&self) -> u64 {
        self.state.lock().allocated()
    }

    pub(in crate::backend::cuda) fn ordinal(&self) -> usize {
        self.ordinal
    }

    fn sound(&self, call: &'static str) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        state.failed.map_or(Ok(()), |fault| Err(fault.error(call))).map(|()| state)
    }
}

impl Platform for Emulator {
    fn kind(&self) -> BackendKind {
        BackendKind::Emulator
    }

    fn version(&self) -> Result<u32> {
        Ok(u32::MAX)
    }

    fn devices(&self) -> Result<Vec<Properties>> {
        let card = Card {
            name: "simulated GPU".into(),
            memory: self.memory,
            processors: 1,
            shared_memory: 227 << 10,
            variants: Variants::new(Reduction::Tensor, [0.7; 2]),
        };
        Ok(vec![Properties {
            ordinal: self.ordinal,
            card,
            capability: (9, 0),
            bus_id: format!("0000:{:02x}:00.0", self.ordinal + 1),
            uuid: [self.ordinal as u8; 16],
            shares_addresses: true,
        }])
    }

    fn open(&self, _: usize) -> Result<Box<dyn Driver>> {
        self.state.lock().failed.take_if(|fault| *fault == Fault::Device);
        drop(self.sound("open")?);
        Ok(Box::new(self.clone()))
    }
}

impl Driver for Emulator {
    fn free_memory(&self) -> Result<u64> {
        let state = self.sound("free_memory")?;
        Ok(self.memory - state.neighbour - state.allocated())
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        let mut state = self.sound("allocate")?;
        if state.allocated() + state.neighbour + bytes.next_multiple_of(size_of::<Block>()) as u64
            > self.memory
        {
            return Err(Fault::OutOfMemory.error("allocate"));
        }
        // Filled with a pattern, so that reading what nothing wrote gives a wrong result.
        let mut memory = vec![Block([0x15; 64]); bytes.div_ceil(size_of::<Block>())];
        let address = memory.as_mut_ptr() as Handle;
        state.allocations.insert(address, memory);
        Ok(address)
    }

    unsafe fn pin(&self, _: Handle, _: usize) -> Result<()> {
        self.sound("pin").map(drop)
    }

    fn stream(&self) -> Result<Handle> {
        self.sound("stream").map(|_| 0)
    }

    fn event(&self) -> Result<Handle> {
        self.sound("event").map(|_| 0)
    }

    fn module(&self, image: Image) -> Result<Handle> {
        Ok(image.name.as_ptr() as Handle)
    }

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Attributes> {
        // SAFETY: both names end in a zero byte, and the result is null or static.
        let kernel = unsafe { cuzk_emulator_find(module as _, name.as_ptr()).as_ref() };
        let kernel = kernel.ok_or_else(|| self.unavailable(format!("no kernel {name:?}")))?;
        let handle = ptr::from_ref(kernel) as Handle;
        Ok(Attributes { handle, threads: kernel.threads as usize, blocks_per_processor: 2 })
    }

    unsafe fn release(&self, resource: Resource, handle: Handle) {
        if resource == Resource::Memory {
            self.state.lock().allocations.remove(&handle);
        }
    }

    unsafe fn copy(&self, _: Handle, to: Handle, from: Handle, bytes: usize) -> Result<()> {
        drop(self.sound("copy")?);
        // SAFETY: the trait's contract.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }

    unsafe fn zero(&self, _: Handle, to: Handle, bytes: usize) -> Result<()> {
        drop(self.sound("zero")?);
        // SAFETY: the trait's contract.
        unsafe { ptr::write_bytes(to as *mut u8, 0, bytes) };
        Ok(())
    }

    unsafe fn launch(
        &self,
        _: Handle,
        function: &Attributes,
        blocks: u32,
        _: usize,
        args: *const u8,
    ) -> Result<()> {
        let mut state = self.sound("launch")?;
        match state.coming.take() {
            Some((fault, 0)) => {
                state.failed = Some(fault).filter(|&fault| fault != Fault::OutOfMemory);
                return Err(fault.error("launch"));
            }
            coming => state.coming = coming.map(|(fault, launches)| (fault, launches - 1)),
        }
        drop(state);
        // SAFETY: the trait's contract; the handle came from `function`.
        unsafe { cuzk_emulator_launch(function.handle as _, blocks, args) };
        Ok(())
    }

    unsafe fn record(&self, _: Handle, _: Handle) -> Result<()> {
        Ok(())
    }

    unsafe fn wait(&self, _: Handle) -> Result<()> {
        self.sound("wait").map(drop)
    }

    unsafe fn has_passed(&self, _: Handle) -> Result<bool> {
        Ok(true)
    }

    unsafe fn milliseconds_between(&self, _: Handle, _: Handle) -> Result<f32> {
        Ok(0.0)
    }
}
