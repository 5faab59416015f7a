#![no_main]

use std::fs;
use std::sync::LazyLock;

use cuzk_fuzz::{Edit, edited, small_circuit};
use cuzk_gpu::ProvingKey;
use cuzk_gpu::key::prepared_path;
use cuzk_gpu::testing::Fixture;

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| Fixture::new(small_circuit()).unwrap());
static VALID: LazyLock<Vec<u8>> =
    LazyLock::new(|| fs::read(prepared_path(&FIXTURE.params)).unwrap());

libfuzzer_sys::fuzz_target!(|edits: Vec<Edit>| {
    let bytes = edited(&VALID, &edits);
    fs::write(prepared_path(&FIXTURE.params), &bytes).unwrap();
    let key = ProvingKey::open(&FIXTURE.params, FIXTURE.circuit.clone()).unwrap();
    assert_eq!(key.is_prepared(), bytes == *VALID);
});
