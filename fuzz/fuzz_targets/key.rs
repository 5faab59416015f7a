#![no_main]

use std::fs;
use std::sync::{Arc, LazyLock};

use cuzk_fuzz::{Edit, edited, small_circuit};
use cuzk_gpu::testing::Fixture;
use cuzk_gpu::{Error, ProvingKey, cpu::Cpu, groth16};

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| Fixture::new(small_circuit()).unwrap());
static VALID: LazyLock<Vec<u8>> = LazyLock::new(|| fs::read(&FIXTURE.params).unwrap());

libfuzzer_sys::fuzz_target!(|edits: Vec<Edit>| {
    let bytes = edited(&VALID, &edits);
    fs::write(&FIXTURE.params, &bytes).unwrap();
    let Ok(key) = ProvingKey::open_with(&FIXTURE.params, FIXTURE.circuit.clone(), None) else {
        return assert!(!bytes.starts_with(&VALID));
    };
    match groth16::prove(&Cpu::new(), &Arc::new(key), FIXTURE.source) {
        Ok(_) => {}
        Err(Error::BadPoint { .. } | Error::Unverified { .. }) => {
            assert!(!bytes.starts_with(&VALID))
        }
        Err(other) => panic!("{other}"),
    }
});
