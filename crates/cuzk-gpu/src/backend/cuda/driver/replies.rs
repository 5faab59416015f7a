//! Reads CUDA's replies, which are the same from the driver API and the runtime API.

use std::ffi::{CStr, c_char};

use crate::error::Error;

const OUT_OF_MEMORY: u32 = 2;

/// The errors after which, says the toolkit's `driver_types.h`, the process must be relaunched: a
/// contained ECC error, an illegal address, a launch timeout, an assertion, five other exceptions
/// in a kernel, a failed launch, leaked tensor memory, a terminated MPS client and an external
/// device's fault.
const FATAL: [u32; 13] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

/// The error for a `call` that returned `code`. Any call can run out of memory: a launch allocates
/// its threads' stacks.
pub fn error(call: &'static str, code: u32, reason: String) -> Error {
    match code {
        OUT_OF_MEMORY => Error::OutOfMemory { what: call, bytes: 0 },
        _ if FATAL.contains(&code) => Error::Fatal { call, reason },
        _ => Error::Device { call, reason },
    }
}

/// The text up to the first zero.
pub fn text(characters: &[c_char]) -> String {
    let text = CStr::from_bytes_until_nul(bytemuck::cast_slice(characters)).unwrap_or_default();
    text.to_string_lossy().into()
}

#[test]
fn a_lack_of_memory_a_fault_and_a_fatal_error_are_told_apart() {
    let error = |code| error("cuLaunchKernel", code, String::new());
    assert!(matches!(error(2), Error::OutOfMemory { .. }));
    assert!([700, 702, 719].map(error).iter().all(|error| matches!(error, Error::Fatal { .. })));
    assert!([1, 701, 999].map(error).iter().all(|error| matches!(error, Error::Device { .. })));
}
