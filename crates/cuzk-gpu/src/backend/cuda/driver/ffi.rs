//! CUDA's runtime API, through the C++ shim in `shim/`.

use std::ffi::CStr;

use cxx::{ExternType, kind::Trivial, type_id};

use super::calls::{Attributes, Driver, Handle, Image, Platform, Properties, Resource};
use super::replies;
use crate::backend::BackendKind;
use crate::backend::cuda::card::{Card, Variants};
use crate::error::{Error, Result};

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
        fn free_memory() -> Result<usize>;
        fn allocate(bytes: usize) -> Result<u64>;
        unsafe fn pin(address: u64, bytes: usize) -> Result<()>;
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
            args: u64,
        ) -> Result<()>;
        unsafe fn record(stream: u64, event: u64) -> Result<()>;
        unsafe fn wait(event: u64) -> Result<()>;
        unsafe fn has_passed(event: u64) -> Result<bool>;
        unsafe fn milliseconds_between(start: u64, end: u64) -> Result<f32>;
    }
}

/// Makes a shim call on `$device`.
macro_rules! call {
    ($device:expr, $name:ident($($arg:expr),*)) => {
        shim::bind($device.0)
            .and_then(|()| shim::$name($($arg),*))
            .map_err(|error| fault(stringify!($name), &error))
    };
}

/// The shim's message starts with CUDA's code.
fn fault(call: &'static str, error: &cxx::Exception) -> Error {
    let (code, reason) = error.what().split_once(' ').unwrap_or_default();
    replies::error(call, code.parse().unwrap_or(u32::MAX), reason.into())
}

fn unavailable(error: cxx::Exception) -> Error {
    Runtime.unavailable(format!("error {error}"))
}

pub struct Runtime;

impl Platform for Runtime {
    fn kind(&self) -> BackendKind {
        BackendKind::CudaFfi
    }

    fn version(&self) -> Result<u32> {
        match shim::version().map_err(unavailable)? {
            0 => Err(self.unavailable("no NVIDIA driver (libcuda) was found".into())),
            version => Ok(version as u32),
        }
    }

    fn devices(&self) -> Result<Vec<Properties>> {
        let describe = |ordinal| {
            let found = shim::properties(ordinal).map_err(unavailable)?;
            let processors = found.processors as usize;
            let card = Card {
                name: replies::text(&found.name),
                memory: found.memory,
                processors,
                shared_memory: found.shared_memory as usize,
                variants: Variants::UNTRIED,
            };
            Ok(Properties {
                ordinal: ordinal as usize,
                card,
                capability: (found.major as u32, found.minor as u32),
                bus_id: replies::text(&found.bus_id),
                uuid: found.uuid,
                shares_addresses: found.shares_addresses != 0,
            })
        };
        (0..shim::device_count().map_err(unavailable)?).map(describe).collect()
    }

    fn open(&self, ordinal: usize) -> Result<Box<dyn Driver>> {
        Ok(Box::new(Ordinal(ordinal as i32)))
    }
}

struct Ordinal(i32);

impl Driver for Ordinal {
    fn free_memory(&self) -> Result<u64> {
        Ok(call!(self, free_memory())? as u64)
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        call!(self, allocate(bytes))
    }

    unsafe fn pin(&self, address: Handle, bytes: usize) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { call!(self, pin(address, bytes)) }
    }

    fn stream(&self) -> Result<Handle> {
        call!(self, stream())
    }

    fn event(&self) -> Result<Handle> {
        call!(self, event())
    }

    fn module(&self, image: Image) -> Result<Handle> {
        call!(self, module(image.fatbin))
    }

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Attributes> {
        // SAFETY: the trait's contract.
        let found = unsafe { call!(self, function(module, name.as_ptr())) }?;
        Ok(Attributes {
            handle: found.handle,
            threads: found.threads as usize,
            blocks_per_processor: found.blocks_per_processor as usize,
        })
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
        function: &Attributes,
        blocks: u32,
        shared_bytes: usize,
        args: *const u8,
    ) -> Result<()> {
        let &Attributes { handle, threads, .. } = function;
        // SAFETY: the trait's contract.
        unsafe {
            call!(self, launch(stream, handle, blocks, threads as u32, shared_bytes, args as u64))
        }
    }

    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { call!(self, record(stream, event)) }
    }

    unsafe fn wait(&self, event: Handle) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe { call!(self, wait(event)) }
    }

    unsafe fn has_passed(&self, event: Handle) -> Result<bool> {
        // SAFETY: the trait's contract.
        unsafe { call!(self, has_passed(event)) }
    }

    unsafe fn milliseconds_between(&self, start: Handle, end: Handle) -> Result<f32> {
        // SAFETY: the trait's contract.
        unsafe { call!(self, milliseconds_between(start, end)) }
    }
}
