//! Really sealed sectors, and Filecoin's verifiers.
//!
//! A verifier knows a circuit only by its key, so a circuit that merely has the right number of
//! inputs shows that statements and aggregates reach it in the form that it expects.

use std::path::Path;
use std::process::Command;

use bellperson::groth16::{create_random_proof, generate_random_parameters};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::decode;
use super::samples::assert_seal_inputs;
use super::witness::assert_equals_reference;
use crate::filecoin::{ParamFile, Srs, Statement, seal};

const CHILD: &str = "CUZK_TEST_DIRECTORY";

struct Inputs(Vec<Scalar>);

impl Circuit<Scalar> for Inputs {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        for value in self.0 {
            let (copy, input) =
                (cs.alloc(|| "", || Ok(value))?, cs.alloc_input(|| "", || Ok(value))?);
            cs.enforce(|| "", |lc| lc + copy, |lc| lc + CS::one(), |lc| lc + input);
        }
        Ok(())
    }
}

fn assert_filecoin_verifies(statement: &Statement, directory: &Path) {
    // Equal seeds give PoRep's variants the one key that they share.
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let params =
        generate_random_parameters::<Bls12, _, _>(Inputs(statement.public_inputs(0)), rng).unwrap();
    let key_file = std::fs::File::create(directory.join(statement.circuit_id().vk_file().name));
    params.vk.write(key_file.unwrap()).unwrap();
    let srs_file = directory.join(ParamFile::srs().name);
    let srs = statement.is_aggregated().then(|| {
        std::fs::write(&srs_file, Srs::generate_for_tests(rng)).unwrap();
        Srs::load(&srs_file).unwrap()
    });

    for is_right in [true, false] {
        let mut proof = Vec::new();
        for k in 0..statement.partitions() {
            let mut inputs = statement.public_inputs(k);
            inputs[1] += Scalar::from(u64::from(!is_right && k + 1 == statement.partitions()));
            create_random_proof(Inputs(inputs), &params, rng).unwrap().write(&mut proof).unwrap();
        }
        if let Some(srs) = &srs {
            proof = statement.aggregate(srs, &proof).unwrap();
            assert_eq!(statement.verify_aggregate(srs, &params.vk, &proof).unwrap(), is_right);
            assert!(statement.verify_aggregate(srs, &params.vk, &proof[..1000]).is_err());
        }
        assert_eq!(statement.verify_with_filecoin_api(&proof).unwrap(), is_right, "{statement:?}");
    }
}

/// Filecoin's code takes its directories from the environment, so this runs in a child process.
#[test]
fn sealed_sectors_give_witnesses_and_verify() {
    let Some(directory) = std::env::var_os(CHILD) else {
        let directory = tempfile::tempdir().unwrap();
        let variables = [CHILD, "FIL_PROOFS_PARAMETER_CACHE", "FIL_PROOFS_PARENT_CACHE"];
        let child = Command::new(std::env::current_exe().unwrap())
            .arg("sealed_sectors_give_witnesses_and_verify")
            .envs(variables.map(|name| (name, directory.path())))
            .output()
            .unwrap();
        let output = String::from_utf8_lossy(&child.stdout);
        return assert!(output.contains("ok. 1 passed"), "{output}");
    };
    let directory = Path::new(&directory);
    let sealed = seal(directory, 1).unwrap();
    for request in [&sealed.porep, &sealed.snap, &sealed.window_post, &sealed.winning_post] {
        let statement = decode(request);
        let bytes = assert_equals_reference(&statement, 0).columns().bytes();
        assert!(bytes <= statement.circuit_id().witness_bytes(), "{statement:?}");
        assert_filecoin_verifies(&statement, directory);
    }
    for (request, partitions) in [(&sealed.synthetic_porep, 1), (&sealed.non_interactive_porep, 13)]
    {
        assert_seal_inputs(request);
        let statement = decode(request);
        assert_eq!(
            (statement.partitions(), statement.is_aggregated()),
            (partitions, partitions > 1)
        );
        (0..partitions).for_each(|k| drop(statement.witness(k).unwrap()));
        assert_filecoin_verifies(&statement, directory);
    }
}

#[test]
fn a_bad_srs_file_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let zeros = [&256u32.to_be_bytes()[..], &[0; 256 * 48]].concat();
    for bytes in [&[][..], &[0, 0, 0, 4], &[0xff; 100], &zeros] {
        std::fs::write(&file, bytes).unwrap();
        assert!(Srs::load(file.path()).unwrap_err().to_string().contains("aggregation SRS"));
    }
}
