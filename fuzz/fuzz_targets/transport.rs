#![no_main]

use arbitrary::Arbitrary;
use cuzk_bin::daemon::fuzzing;
use cuzk_fuzz::{Edit, edited};

/// A `ProveRequest` with an id, a kind, a priority and two entries.
const MESSAGE: &[u8] = b"\x0a\x0e\x0a\x01i\x10\x03\x28\x03\x5a\x01a\x5a\x02bc";
/// A preface, `SETTINGS`, then `HEADERS` with a socket's path as its authority, and `DATA`.
const CONNECTION: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\
    \0\0\x07\x01\x04\0\0\0\x01\x83\x41\x04/a.s\0\0\x01\0\x01\0\0\0\x01x";

#[derive(Arbitrary, Debug)]
enum Input {
    Prescan(Vec<Edit>, u8),
    Authority(Vec<Edit>),
    Timeout(Vec<u8>),
}

libfuzzer_sys::fuzz_target!(|input: Input| match input {
    Input::Prescan(edits, piece) => fuzzing::prescan(&edited(MESSAGE, &edits), piece.into()),
    Input::Authority(edits) => fuzzing::authority(&edited(CONNECTION, &edits)),
    Input::Timeout(header) => fuzzing::timeout(&header),
});
