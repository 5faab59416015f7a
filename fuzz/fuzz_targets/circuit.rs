#![no_main]

use std::sync::LazyLock;

use cuzk_fuzz::{Edit, edited, small_circuit};
use cuzk_pce::{CompiledCircuit, Matrix, zeros};
use xxhash_rust::xxh3::xxh3_128;

static VALID: LazyLock<Vec<u8>> = LazyLock::new(|| small_circuit().compile().unwrap().to_bytes());

libfuzzer_sys::fuzz_target!(|edits: Vec<Edit>| {
    let mut bytes = edited(&VALID[..VALID.len() - 16], &edits);
    bytes.extend(xxh3_128(&bytes).to_le_bytes());
    let Ok(circuit) = CompiledCircuit::from_bytes(&bytes) else { return };
    assert_eq!(circuit.to_bytes(), bytes);

    let columns = circuit.aux_len() + circuit.input_len();
    for matrix in Matrix::ALL {
        for entry in circuit.blocks().iter().flat_map(|block| circuit.entries(matrix, block)) {
            assert!((entry.row as usize) < circuit.rows() && (entry.column as usize) < columns);
            assert!((entry.coefficient as usize) < circuit.coefficients().len());
        }
        // A short file can declare a billion unused variables.
        if columns < 1 << 16 {
            circuit.add_transposed(matrix, &zeros(circuit.rows()), &mut zeros(columns));
        }
    }
});
