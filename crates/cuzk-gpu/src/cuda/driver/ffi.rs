//! CUDA's runtime API, through the C++ shim in `shim/`.

use std::ffi::CStr;

use cxx::{ExternType, kind::Trivial, type_id};

use super::{Driver, DriverKind, Function, Handle, Platform, Properties, Resource};
use crate::{Error, Result};

#[allow(non_camel_case_types, reason = "the names are those of the C header")]
mod c {
    include!(concat!(env!("OUT_DIR"), "/shim_types.rs"));
}

// SAFETY: bindgen made this from the C struct of that name, which is plain data.
unsafe impl ExternType for c::cuzk_properties {
    type Id = type_id!("cuzk_properties");
    type Kind = Trivial;
}

// SAFETY: as above.
unsafe impl ExternType for c::cuzk_function {
    type Id = type_id!("cuzk_function");
    type Kind = Trivial;
}

#[allow(clippy::missing_safety_doc, reason = "the contract is that of `Driver`")]
#[cxx::bridge(namespace = "cuzk")]
mod shim {
    unsafe extern "C++" {
        include!("runtime.h");

        #[namespace = ""]
        type cuzk_properties = super::c::cuzk_properties;
        #[namespace = ""]
        type cuzk_function = super::c::cuzk_function;

        fn version() -> Result<i32>;
        fn device_count() -> Result<i32>;
        fn properties(ordinal: i32) -> Result<cuzk_properties>;
        fn bind(ordinal: i32) -> Result<()>;
        unsafe fn reset() -> Result<()>;
        fn free_memory() -> Result<usize>;
        fn allocate(bytes: usize, pinned: bool) -> Result<u64>;
        fn stream() -> Result<u64>;
        fn event() -> Result<u64>;
        fn module(image: &'static [u8]) -> Result<u64>;
        unsafe fn function(module: u64, name: *const c_char) -> Result<cuzk_function>;
        unsafe fn release(resource: u32, handle: u64) -> Result<()>;
        unsafe fn copy(stream: u64, to: u64, from: u64, bytes: usize) -> Result<()>;
        unsafe fn zero(stream: u64, to: u64, bytes: usize) -> Result<()>;
        unsafe fn launch(
            stream: u64,
            function: u64,
            blocks: u32,
            threads: u32,
            shared_bytes: usize,
            args: &[u64],
        ) -> Result<()>;
        unsafe fn record(stream: u64, event: u64) -> Result<()>;
        unsafe fn wait_for_stream(stream: u64) -> Result<()>;
        unsafe fn wait_for_event(event: u64) -> Result<()>;
        unsafe fn milliseconds_between(start: u64, end: u64) -> Result<f32>;
    }
}

/// Makes a shim call on `$device`.
macro_rules! call {
    ($device:expr, $name:ident($($arg:expr),*)) => {
        shim::bind($device.0)
            .and_then(|()| shim::$name($($arg),*))
            .map_err(|error| Error::Device { call: stringify!($name), reason: error.to_string() })
    };
}

fn unavailable(error: cxx::Exception) -> Error {
    DriverKind::Ffi.unavailable(error.what())
}

pub struct Runtime;

impl Platform for Runtime {
    fn version(&self) -> Result<u32> {
        match shim::version().map_err(unavailable)? {
            0 => Err(DriverKind::Ffi.unavailable("no NVIDIA driver (libcuda) was found")),
            version => Ok(version as u32),
        }
    }

    fn devices(&self) -> Result<Vec<Properties>> {
        let describe = |found: c::cuzk_properties| Properties {
            name: CStr::from_bytes_until_nul(bytemuck::cast_slice(&found.name))
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            memory: found.memory,
            processors: found.processors as usize,
            capability: (found.major as u32, found.minor as u32),
            clock_khz: found.clock_khz as u64,
            memory_clock_khz: found.memory_clock_khz as u64,
            memory_bus_bits: found.memory_bus_bits as u64,
        };
        let count = shim::device_count().map_err(unavailable)?;
        (0..count)
            .map(|ordinal| shim::properties(ordinal).map(describe).map_err(unavailable))
            .collect()
    }

    fn open(&self, ordinal: usize) -> Result<Box<dyn Driver>> {
        Ok(Box::new(Ordinal(ordinal as i32)))
    }

    unsafe fn reset(&self, ordinal: usize) -> Result<()> {
        // Binding may report the very fault that is to be cleared.
        let _ = shim::bind(ordinal as i32);
        // SAFETY: the caller uses nothing of the context afterwards.
        unsafe { shim::reset() }
            .map_err(|error| Error::Device { call: "reset", reason: error.to_string() })
    }
}

struct Ordinal(i32);

impl Driver for Ordinal {
    fn free_memory(&self) -> Result<u64> {
        Ok(call!(self, free_memory())? as u64)
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Handle>> {
        Ok(Some(call!(self, allocate(bytes, false))?).filter(|&address| address != 0))
    }

    fn pin(&self, bytes: usize) -> Result<Option<Handle>> {
        Ok(Some(call!(self, allocate(bytes, true))?).filter(|&address| address != 0))
    }

    fn stream(&self) -> Result<Handle> {
        call!(self, stream())
    }

    fn event(&self) -> Result<Handle> {
        call!(self, event())
    }

    fn module(&self, image: &'static [u8]) -> Result<Handle> {
        call!(self, module(image))
    }

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Function> {
        // SAFETY: the trait's contract.
        let found = unsafe { call!(self, function(module, name.as_ptr())) }?;
        Ok(Function::new(
            found.handle,
            found.threads,
            found.blocks_per_processor,
            found.spare_shared_bytes,
        ))
    }

    unsafe fn release(&self, resource: Resource, handle: Handle) {
        let resource = match resource {
            Resource::Memory => c::CUZK_MEMORY,
            Resource::PinnedMemory => c::CUZK_PINNED_MEMORY,
            Resource::Stream => c::CUZK_STREAM,
            Resource::Event => c::CUZK_EVENT,
            Resource::Module => c::CUZK_MODULE,
        };
        // SAFETY: the trait's contract.
        let _ = unsafe { call!(self, release(resource, handle)) };
    }

    unsafe fn copy(&self, stream: Handle, to: Handle, from: Handle, bytes: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { call!(self, copy(stream, to, from, bytes)) }
    }

    unsafe fn zero(&self, stream: Handle, to: Handle, bytes: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { call!(self, zero(stream, to, bytes)) }
    }

    unsafe fn launch(
        &self,
        stream: Handle,
        function: &Function,
        blocks: u32,
        args: &[u64],
    ) -> Result<()> {
        let &Function { handle, threads, shared_bytes, .. } = function;
        // SAFETY: the trait's contract.
        unsafe { call!(self, launch(stream, handle, blocks, threads as u32, shared_bytes, args)) }
    }

    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { call!(self, record(stream, event)) }
    }

    unsafe fn wait_for_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { call!(self, wait_for_stream(stream)) }
    }

    unsafe fn wait_for_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { call!(self, wait_for_event(event)) }
    }

    unsafe fn milliseconds_between(&self, start: Handle, end: Handle) -> Result<f32> {
        // SAFETY: the trait's contract.
        unsafe { call!(self, milliseconds_between(start, end)) }
    }
}
