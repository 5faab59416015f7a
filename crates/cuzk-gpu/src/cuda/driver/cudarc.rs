//! CUDA's driver API, through cudarc's run-time loader.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use cudarc::driver::sys::{
    self, CUdevice_attribute as Attribute, CUfunction_attribute as Kernel, CUresult,
};
use cudarc::driver::{DriverError, result};

use super::{Driver, DriverKind, Function, Handle, Platform, Properties, Resource};
use crate::{Error, Result};

fn fault(call: &'static str, error: DriverError) -> Error {
    Error::Device { call, reason: error.to_string() }
}

/// Makes a driver call. After `=>`, it returns what the call writes through its first argument.
macro_rules! call {
    ($name:ident($($arg:expr),*)) => {
        sys::$name($($arg),*).result().map_err(|error| fault(stringify!($name), error))
    };
    (=> $name:ident($($arg:expr),*)) => {{
        let mut out = MaybeUninit::uninit();
        call!($name(out.as_mut_ptr() $(, $arg)*)).map(|()| out.assume_init())
    }};
}

pub struct Cudarc;

impl Cudarc {
    fn start(&self) -> Result<()> {
        // SAFETY: this loads NVIDIA's library, whose initialisers are sound. cudarc would panic
        // without it.
        if !unsafe { sys::is_culib_present() } {
            return Err(DriverKind::Cudarc.unavailable("no NVIDIA driver (libcuda) was found"));
        }
        result::init().map_err(|error| DriverKind::Cudarc.unavailable(error.to_string()))
    }

    fn device(&self, ordinal: usize) -> Result<sys::CUdevice> {
        self.start()?;
        // SAFETY: the call writes one value.
        unsafe { call!(=> cuDeviceGet(ordinal as i32)) }
    }

    fn properties(&self, ordinal: usize) -> Result<Properties> {
        let device = self.device(ordinal)?;
        // SAFETY: the call writes one value.
        let read = |attribute| unsafe { call!(=> cuDeviceGetAttribute(attribute, device)) };
        Ok(Properties {
            name: result::device::get_name(device).map_err(|e| fault("cuDeviceGetName", e))?,
            // SAFETY: the call writes one value.
            memory: unsafe { call!(=> cuDeviceTotalMem_v2(device)) }? as u64,
            processors: read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            capability: (
                read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u32,
                read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u32,
            ),
            clock_khz: read(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? as u64,
            memory_clock_khz: read(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? as u64,
            memory_bus_bits: read(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? as u64,
        })
    }
}

impl Platform for Cudarc {
    fn version(&self) -> Result<u32> {
        self.start()?;
        // SAFETY: the call writes one value.
        Ok(unsafe { call!(=> cuDriverGetVersion()) }? as u32)
    }

    fn devices(&self) -> Result<Vec<Properties>> {
        self.start()?;
        // SAFETY: the call writes one value.
        let count = unsafe { call!(=> cuDeviceGetCount()) }?;
        (0..count as usize).map(|ordinal| self.properties(ordinal)).collect()
    }

    fn open(&self, ordinal: usize) -> Result<Box<dyn Driver>> {
        let device = self.device(ordinal)?;
        // SAFETY: the call writes one value; `Context` gives the reference back.
        let context = unsafe { call!(=> cuDevicePrimaryCtxRetain(device)) }? as Handle;
        Ok(Box::new(Context { device, context }))
    }

    /// The driver destroys a primary context with its last reference. One that others still hold
    /// is left to them.
    unsafe fn reset(&self, _: usize) -> Result<()> {
        Ok(())
    }
}

/// A reference to a device's primary context.
struct Context {
    device: sys::CUdevice,
    context: Handle,
}

impl Context {
    fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { call!(cuCtxSetCurrent(self.context as _)) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this gives back the reference taken in `open`.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

fn allocated(call: &'static str, status: CUresult, address: Handle) -> Result<Option<Handle>> {
    match status {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Ok(None),
        _ => status.result().map(|()| Some(address)).map_err(|error| fault(call, error)),
    }
}

impl Driver for Context {
    fn free_memory(&self) -> Result<u64> {
        self.bind()?;
        // SAFETY: the call writes two values.
        Ok(unsafe { call!(=> cuMemGetInfo_v2(&mut 0)) }? as u64)
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Handle>> {
        self.bind()?;
        let mut address = 0;
        // SAFETY: the call writes one value.
        allocated("cuMemAlloc", unsafe { sys::cuMemAlloc_v2(&mut address, bytes) }, address)
    }

    fn pin(&self, bytes: usize) -> Result<Option<Handle>> {
        self.bind()?;
        let mut address = null_mut();
        // SAFETY: the call writes one value.
        let status =
            unsafe { sys::cuMemHostAlloc(&mut address, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP) };
        allocated("cuMemHostAlloc", status, address as Handle)
    }

    fn stream(&self) -> Result<Handle> {
        self.bind()?;
        // SAFETY: the call writes one value.
        Ok(unsafe { call!(=> cuStreamCreate(sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?
            as Handle)
    }

    fn event(&self) -> Result<Handle> {
        self.bind()?;
        // SAFETY: the call writes one value.
        Ok(unsafe { call!(=> cuEventCreate(sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32)) }?
            as Handle)
    }

    fn module(&self, image: &'static [u8]) -> Result<Handle> {
        self.bind()?;
        // SAFETY: the image is a fatbin from nvcc, and lives for ever.
        Ok(unsafe { call!(=> cuModuleLoadData(image.as_ptr().cast())) }? as Handle)
    }

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Function> {
        self.bind()?;
        let limit = Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
        // SAFETY: the module is live, and each call writes one value at most.
        unsafe {
            let function = call!(=> cuModuleGetFunction(module as _, name.as_ptr()))?;
            let read = |attribute| call!(=> cuFuncGetAttribute(attribute, function));
            let threads = read(Kernel::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
            let blocks =
                call!(=> cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, 0))?;
            let shared = call!(=> cuDeviceGetAttribute(limit, self.device))?;
            let spare = shared - read(Kernel::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
            let dynamic = Kernel::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            call!(cuFuncSetAttribute(function, dynamic, spare))?;
            Ok(Function::new(function as Handle, threads, blocks, spare))
        }
    }

    unsafe fn release(&self, resource: Resource, handle: Handle) {
        let _ = self.bind();
        // SAFETY: the trait's contract.
        unsafe {
            match resource {
                Resource::Memory => sys::cuMemFree_v2(handle),
                Resource::PinnedMemory => sys::cuMemFreeHost(handle as _),
                Resource::Stream => sys::cuStreamDestroy_v2(handle as _),
                Resource::Event => sys::cuEventDestroy_v2(handle as _),
                Resource::Module => sys::cuModuleUnload(handle as _),
            }
        };
    }

    unsafe fn copy(&self, stream: Handle, to: Handle, from: Handle, bytes: usize) -> Result<()> {
        self.bind()?;
        // SAFETY: the trait's contract.
        unsafe { call!(cuMemcpyAsync(to, from, bytes, stream as _)) }
    }

    unsafe fn zero(&self, stream: Handle, to: Handle, bytes: usize) -> Result<()> {
        self.bind()?;
        // SAFETY: the trait's contract.
        unsafe { call!(cuMemsetD8Async(to, 0, bytes, stream as _)) }
    }

    unsafe fn launch(
        &self,
        stream: Handle,
        function: &Function,
        blocks: u32,
        args: &[u64],
    ) -> Result<()> {
        self.bind()?;
        let (kernel, threads) = (function.handle as _, function.threads as u32);
        let mut argument = args.as_ptr() as *mut c_void;
        // SAFETY: the trait's contract. The driver copies the argument before it returns.
        unsafe {
            call!(cuLaunchKernel(
                kernel,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                function.shared_bytes as u32,
                stream as _,
                &mut argument,
                null_mut()
            ))
        }
    }

    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()> {
        self.bind()?;
        // SAFETY: the trait's contract.
        unsafe { call!(cuEventRecord(event as _, stream as _)) }
    }

    unsafe fn wait_for_stream(&self, stream: Handle) -> Result<()> {
        self.bind()?;
        // SAFETY: the trait's contract.
        unsafe { call!(cuStreamSynchronize(stream as _)) }
    }

    unsafe fn wait_for_event(&self, event: Handle) -> Result<()> {
        self.bind()?;
        // SAFETY: the trait's contract.
        unsafe { call!(cuEventSynchronize(event as _)) }
    }

    unsafe fn milliseconds_between(&self, start: Handle, end: Handle) -> Result<f32> {
        self.bind()?;
        // SAFETY: the trait's contract.
        unsafe { call!(=> cuEventElapsedTime(start as _, end as _)) }
    }
}
