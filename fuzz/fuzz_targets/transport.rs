#![no_main]

use arbitrary::Arbitrary;
use cuzk_bin::daemon::fuzzing::{self, CONNECTION, MESSAGE};
use cuzk_fuzz::{Edit, edited};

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
