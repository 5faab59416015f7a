use xxhash_rust::xxh3::xxh3_128;

use crate::testing::{RandomCircuit, Values};
use crate::{CompiledCircuit, Error, Matrix, Witness, zeros};

fn source() -> RandomCircuit {
    RandomCircuit { blocks: 3, row_terms: 2, ..RandomCircuit::new(14, Values::Mixed) }
}

#[test]
fn a_saved_circuit_loads_and_replaces_the_last() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("circuit");
    assert!(matches!(CompiledCircuit::load(&path), Err(Error::Io { .. })));
    // What a killed writer leaves.
    std::fs::write(path.with_added_extension("partial"), [7; 1 << 16]).unwrap();
    for circuit in [source(), RandomCircuit::new(1, Values::Bits)].map(|s| s.compile().unwrap()) {
        circuit.save(&path).unwrap();
        assert_eq!(CompiledCircuit::load(&path).unwrap(), circuit);
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[test]
fn writers_of_one_file_wait_for_each_other() {
    let (directory, circuit) = (tempfile::tempdir().unwrap(), source().compile().unwrap());
    let path = directory.path().join("circuit");
    let write_and_read = || {
        for _ in 0..50 {
            circuit.save(&path).unwrap();
            assert_eq!(CompiledCircuit::load(&path).unwrap(), circuit);
        }
    };
    std::thread::scope(|scope| [(); 4].map(|()| drop(scope.spawn(write_and_read))));
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[test]
fn every_cut_and_every_flipped_byte_is_noticed() {
    let bytes = source().compile().unwrap().to_bytes();
    for at in 0..bytes.len() {
        assert!(CompiledCircuit::from_bytes(&bytes[..at]).is_err());
        let mut flipped = bytes.clone();
        flipped[at] ^= 2;
        match CompiledCircuit::from_bytes(&flipped) {
            Err(Error::Version { expected: 1, .. }) => assert!((8..12).contains(&at)),
            other => assert!(matches!(other, Err(Error::Damaged { .. })), "{other:?}"),
        }
    }
}

#[test]
fn a_forged_checksum_lets_no_bad_index_through() {
    let witness = Witness::synthesize(source()).unwrap();
    let bytes = source().compile().unwrap().to_bytes();
    let (covered, mut accepted) = (&bytes[..bytes.len() - 16], 0);
    for (at, change) in (0..covered.len()).flat_map(|at| [1, 0x80, 0xff].map(|change| (at, change)))
    {
        let mut forged = covered.to_vec();
        forged[at] = forged[at].wrapping_add(change);
        forged.extend(xxh3_128(&forged).to_le_bytes());
        let Ok(circuit) = CompiledCircuit::from_bytes(&forged) else { continue };
        if circuit.check_shape(&witness).is_ok() {
            accepted += 1;
            assert!(matches!(circuit.check(&witness), Ok(()) | Err(Error::Unsatisfied { .. })));
            let (rows, mut columns) = (zeros(circuit.rows()), zeros(witness.columns().len()));
            Matrix::ALL.iter().for_each(|&m| circuit.add_transposed(m, &rows, &mut columns));
        }
    }
    assert!(accepted > 0 && accepted < covered.len());
}
