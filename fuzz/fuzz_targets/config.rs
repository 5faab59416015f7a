#![no_main]

use cuzk_bin::config::Config;
use cuzk_fuzz::{Edit, edited};

const VALID: [&str; 3] =
    ["", include_str!("../../configs/gpu-16gb.toml"), include_str!("../../configs/multi-gpu.toml")];

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Edit>)| {
    let bytes = edited(VALID[usize::from(input.0) % VALID.len()].as_bytes(), &input.1);
    let Ok(text) = String::from_utf8(bytes) else { return };
    match Config::parse(&text) {
        Ok(config) => drop(config.notices()),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
