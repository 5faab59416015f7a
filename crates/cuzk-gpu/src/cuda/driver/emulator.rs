//! A simulated device: the kernels' source, compiled for the host by `kernels/emulator/`.
//!
//! It tests the kernels' logic and all sequencing without a GPU. Every call completes at once, and
//! field arithmetic is blst's, so it shows nothing of races, of speed or of the device's own
//! multipliers.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::ptr;

use parking_lot::Mutex;

use super::{Driver, Function, Handle, Platform, Properties, Resource};
use crate::{Error, Result};

#[repr(C)]
struct Kernel {
    threads: u32,
    argument_bytes: u32,
}

unsafe extern "C" {
    fn cuzk_emulator_find(module: *const c_char, name: *const c_char) -> *const Kernel;
    fn cuzk_emulator_launch(kernel: *const Kernel, blocks: u32, args: *const u64);
}

const MEMORY: u64 = 1 << 30;
/// The size of `dynamic_shared`.
const SHARED_BYTES: i32 = 48 << 10;

pub struct Emulator;

impl Platform for Emulator {
    fn version(&self) -> Result<u32> {
        Ok(u32::MAX)
    }

    fn devices(&self) -> Result<Vec<Properties>> {
        Ok(vec![Properties {
            name: "simulated GPU".into(),
            memory: MEMORY,
            processors: 1,
            capability: (9, 0),
            clock_khz: 1,
            memory_clock_khz: 1,
            memory_bus_bits: 64,
        }])
    }

    fn open(&self, _: usize) -> Result<Box<dyn Driver>> {
        Ok(Box::new(Host::default()))
    }

    unsafe fn reset(&self, _: usize) -> Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Host {
    allocations: Mutex<HashMap<Handle, Vec<u128>>>,
}

impl Driver for Host {
    fn free_memory(&self) -> Result<u64> {
        Ok(MEMORY)
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Handle>> {
        // Filled with a pattern, so that reading what nothing wrote gives a wrong result.
        let mut memory = vec![u128::MAX / 255 * 0x15; bytes.div_ceil(16)];
        let address = memory.as_mut_ptr() as Handle;
        self.allocations.lock().insert(address, memory);
        Ok(Some(address))
    }

    fn pin(&self, bytes: usize) -> Result<Option<Handle>> {
        self.allocate(bytes)
    }

    fn stream(&self) -> Result<Handle> {
        Ok(0)
    }

    fn event(&self) -> Result<Handle> {
        Ok(0)
    }

    /// The image is the module's name.
    fn module(&self, image: &'static [u8]) -> Result<Handle> {
        Ok(image.as_ptr() as Handle)
    }

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Function> {
        // SAFETY: both names end in a zero byte, and the result is null or static.
        let kernel = unsafe { cuzk_emulator_find(module as _, name.as_ptr()).as_ref() };
        let kernel = kernel.ok_or_else(|| Error::Device {
            call: "function",
            reason: format!("no kernel {name:?}"),
        })?;
        Ok(Function::new(ptr::from_ref(kernel) as Handle, kernel.threads as i32, 2, SHARED_BYTES))
    }

    unsafe fn release(&self, _: Resource, handle: Handle) {
        self.allocations.lock().remove(&handle);
    }

    unsafe fn copy(&self, _: Handle, to: Handle, from: Handle, bytes: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }

    unsafe fn zero(&self, _: Handle, to: Handle, bytes: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { ptr::write_bytes(to as *mut u8, 0, bytes) };
        Ok(())
    }

    unsafe fn launch(
        &self,
        _: Handle,
        function: &Function,
        blocks: u32,
        args: &[u64],
    ) -> Result<()> {
        // SAFETY: the handle came from `function`.
        let kernel = unsafe { &*(function.handle as *const Kernel) };
        let (expected, found) = (kernel.argument_bytes as usize, size_of_val(args));
        if expected != found {
            return Err(Error::Size { what: "bytes of kernel arguments", expected, found });
        }
        // SAFETY: the trait's contract.
        unsafe { cuzk_emulator_launch(kernel, blocks, args.as_ptr()) };
        Ok(())
    }

    unsafe fn record(&self, _: Handle, _: Handle) -> Result<()> {
        Ok(())
    }

    unsafe fn wait_for_stream(&self, _: Handle) -> Result<()> {
        Ok(())
    }

    unsafe fn wait_for_event(&self, _: Handle) -> Result<()> {
        Ok(())
    }

    unsafe fn milliseconds_between(&self, _: Handle, _: Handle) -> Result<f32> {
        Ok(0.0)
    }
}
