//! Circuits recorded from two iterations of their loops are the whole circuits.

use blstrs::Scalar;

use super::{decode, id, request};
use crate::filecoin::CircuitId;
use crate::{CompiledCircuit, Matrix};

fn rows(circuit: &CompiledCircuit, matrix: Matrix) -> impl Iterator<Item = Vec<(usize, Scalar)>> {
    circuit.blocks().iter().flat_map(move |block| {
        let template = circuit.template(block);
        (0..template.rows()).map(move |row| {
            let terms = template.matrix(matrix).row(row).iter();
            let coefficients = circuit.coefficients();
            terms
                .map(|t| (circuit.column(block, t.slot), coefficients[t.coefficient as usize]))
                .collect()
        })
    })
}

#[test]
fn repeated_iterations_equal_a_whole_recording() {
    for id in ["winning-2k", "winning-8m", "wpost-512m"].map(id) {
        let (repeated, whole) =
            (id.compile().unwrap(), CompiledCircuit::record(id.blank_circuit()).unwrap());
        assert_eq!(
            (repeated.aux_len(), repeated.input_len()),
            (whole.aux_len(), whole.input_len())
        );
        for matrix in Matrix::ALL {
            assert!(rows(&repeated, matrix).eq(rows(&whole, matrix)), "{id} {matrix:?}");
        }
    }
}

/// Compiles a circuit, and compares its constraints, aux variables, inputs and the aux variables
/// in A and in B with those of the whole reference circuit.
fn compile_with_counts(name: &str, expected: [usize; 5]) -> CompiledCircuit {
    let c = id(name).compile().unwrap();
    let (a, b) = (c.a_density().aux.count(), c.b_density().aux.count());
    assert_eq!([c.rows() - c.input_len(), c.aux_len(), c.input_len(), a, b], expected);
    assert!(c.bytes() < 1 << 28, "{name} takes {} bytes", c.bytes());
    c
}

fn assert_satisfied(circuit: &CompiledCircuit, name: &str, k: usize) {
    let witness = decode(&request(name)).witness(k).unwrap();
    circuit.check(&witness).unwrap();
    let (bytes, estimate) = (witness.columns().bytes(), id(name).witness_bytes());
    assert!((bytes..bytes + bytes / 8).contains(&estimate), "{name}: {estimate} for {bytes}");
}

#[test]
fn full_size_porep_is_satisfied() {
    let counts = [130_278_541, 130_169_893, 328, 129_753_292, 33_112_281];
    assert_satisfied(&compile_with_counts("porep-32g", counts), "porep-32g", 7);
}

#[test]
fn full_size_snap_is_satisfied() {
    let counts = [81_049_499, 80_978_488, 5, 80_743_581, 20_983_607];
    assert_satisfied(&compile_with_counts("snap-32g", counts), "snap-32g", 13);
}

#[test]
fn full_size_post_has_the_reference_counts() {
    compile_with_counts("wpost-32g", [125_279_217, 126_902_376, 25_840, 96_179_805, 91_925_766]);
    let winning = compile_with_counts("winning-32g", [370_590, 375_210, 133, 284_196, 272_184]);
    assert_satisfied(&winning, "winning-32g", 0);
}

#[test]
fn circuits_have_their_names_and_files() {
    let hashes = "032d3138 ecd68364 6babf46c 82a357d2 96f1b4a0 fb9e095b 92180959 61fa69f3 3b7f44a9 \
                  102e1444 0170db1f 5294475d 0cfb4f17 0377ded6 2627e400 3ea05428 50c7368d 7d739b8c \
                  559e581f b6209862";
    for (circuit, hash) in CircuitId::ALL.into_iter().zip(hashes.split(' ')) {
        assert_eq!(id(&circuit.to_string()), circuit);
        let stem = circuit.params_file().name.strip_suffix(".params").unwrap();
        assert_eq!(circuit.vk_file().name, format!("{stem}.vk"));
        assert!(stem.contains(&format!("-{hash}")) && !stem.contains("update-poseidon"), "{stem}");
    }
    assert_eq!(crate::filecoin::ParamFile::srs().name, "v28-fil-inner-product-v1.srs");
    assert!("porep-1g".parse::<CircuitId>().unwrap_err().to_string().contains("-32g"));
}
