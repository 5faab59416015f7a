//! CUDA's driver API, through cudarc's run-time loader.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUfunction_attribute as Kernel};
use cudarc::driver::{DriverError, result};

use super::calls::{Attributes, Driver, Handle, Image, Platform, Properties, Resource};
use super::replies;
use crate::backend::BackendKind;
use crate::backend::cuda::card::{Card, Variants};
use crate::error::{Error, Result};

fn fault(call: &'static str, error: DriverError) -> Error {
    replies::error(call, error.0 as u32, error.to_string())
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
            return Err(self.unavailable("no NVIDIA driver (libcuda) was found".into()));
        }
        result::init().map_err(|error| self.unavailable(error.to_string()))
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
        let processors = read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
        let card = Card {
            name: result::device::get_name(device).map_err(|e| fault("cuDeviceGetName", e))?,
            // SAFETY: the call writes one value.
            memory: unsafe { call!(=> cuDeviceTotalMem_v2(device)) }? as u64,
            processors,
            shared_memory: read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                as usize,
            variants: Variants::UNTRIED,
        };
        let mut bus_id = [0; 32];
        // SAFETY: the call writes no more characters than it is told.
        unsafe { call!(cuDeviceGetPCIBusId(bus_id.as_mut_ptr(), bus_id.len() as i32, device)) }?;
        Ok(Properties {
            ordinal,
            card,
            capability: (
                read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u32,
                read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u32,
            ),
            bus_id: replies::text(&bus_id),
            // SAFETY: the call writes one value.
            uuid: bytemuck::cast(unsafe { call!(=> cuDeviceGetUuid_v2(device)) }?.bytes),
            shares_addresses: read(
                Attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
            )? != 0,
        })
    }
}

impl Platform for Cudarc {
    fn kind(&self) -> BackendKind {
        BackendKind::Cudarc
    }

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

impl Driver for Context {
    fn free_memory(&self) -> Result<u64> {
        self.bind()?;
        // SAFETY: the call writes two values.
        Ok(unsafe { call!(=> cuMemGetInfo_v2(&mut 0)) }? as u64)
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        self.bind()?;
        // SAFETY: the call writes one value.
        unsafe { call!(=> cuMemAlloc_v2(bytes)) }
    }

    unsafe fn pin(&self, address: Handle, bytes: usize) -> Result<()> {
        self.bind()?;
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the trait's contract.
        unsafe { call!(cuMemHostRegister_v2(address as _, bytes, flags)) }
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

    fn module(&self, image: Image) -> Result<Handle> {
        self.bind()?;
        // SAFETY: the image is a fatbin from nvcc, and lives for ever.
        Ok(unsafe { call!(=> cuModuleLoadData(image.fatbin.as_ptr().cast())) }? as Handle)
    }

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Attributes> {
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
            Ok(Attributes {
                handle: function as Handle,
                threads: threads as usize,
                blocks_per_processor: blocks as usize,
            })
        }
    }

    unsafe fn release(&self, resource: Resource, handle: Handle) {
        let _ = self.bind();
        // SAFETY: the trait's contract.
        unsafe {
            match resource {
                Resource::Memory => sys::cuMemFree_v2(handle),
                Resource::PinnedMemory => sys::cuMemHostUnregister(handle as _),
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
        function: &Attributes,
        blocks: u32,
        shared_bytes: usize,
        args: *const u8,
    ) -> Result<()> {
        self.bind()?;
        let (kernel, threads) = (function.handle as _, function.threads as u32);
        let mut argument = args as *mut c_void;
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
                shared_bytes as u32,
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

    unsafe fn wait(&self, event: Handle) -> Result<()> {
        self.bind()?;
        // SAFETY: the trait's contract.
        unsafe { call!(cuEventSynchronize(event as _)) }
    }

    unsafe fn has_passed(&self, event: Handle) -> Result<bool> {
        self.bind()?;
        // SAFETY: the trait's contract.
        match unsafe { sys::cuEventQuery(event as _) } {
            sys::CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => status.result().map(|()| true).map_err(|error| fault("cuEventQuery", error)),
        }
    }

    unsafe fn milliseconds_between(&self, start: Handle, end: Handle) -> Result<f32> {
        self.bind()?;
        // SAFETY: the trait's contract.
        unsafe { call!(=> cuEventElapsedTime(start as _, end as _)) }
    }
}
