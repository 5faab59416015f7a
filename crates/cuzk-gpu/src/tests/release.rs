//! Files that release 0.1.0 wrote, which every later release must open.
//!
//! They are in `tests/release`, and must never be written again: `setup::generate` with seed 1
//! made the keys, and `CompiledCircuit::save` the circuit, of [`Release`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bellperson::groth16::{Parameters, create_proof};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use cuzk_pce::{CompiledCircuit, Throttle, Witness};

use crate::backend::{OpenGate, Tuning};
use crate::cpu::Cpu;
use crate::groth16::{Blinding, prove, start};
use crate::key::{Query, Quotient};
use crate::{ProvingKey, prepare};

/// Knowledge of a four-bit number, and of a wide factor, whose product is the public input.
#[derive(Clone, Copy)]
struct Release {
    number: u64,
    factor: Scalar,
}

impl Circuit<Scalar> for Release {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let mut bits = Vec::new();
        for at in 0..4 {
            let bit = cs.alloc(|| "bit", || Ok((self.number >> at & 1).into()))?;
            cs.enforce(|| "bit", |lc| lc + CS::one() - bit, |lc| lc + bit, |lc| lc);
            bits.push((Scalar::from(1 << at), bit));
        }
        let shifted = self.factor + Scalar::from(5);
        let value = Scalar::from(self.number) * shifted;
        let factor = cs.alloc(|| "factor", || Ok(self.factor))?;
        let product = cs.alloc(|| "product", || Ok(value))?;
        cs.enforce(
            || "product",
            |lc| bits.iter().fold(lc, |lc, &term| lc + term),
            |lc| lc + factor + (Scalar::from(5), CS::one()),
            |lc| lc + product,
        );
        let input = cs.alloc_input(|| "input", || Ok(value))?;
        cs.enforce(|| "input", |lc| lc + product, |lc| lc + CS::one(), |lc| lc + input);
        Ok(())
    }
}

fn file(extension: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/release/tiny").with_extension(extension)
}

fn open() -> Arc<ProvingKey> {
    let circuit = CompiledCircuit::load(file("circuit")).unwrap();
    Arc::new(ProvingKey::open(file("params"), circuit.into()).unwrap())
}

#[test]
fn the_releases_files_give_bellpersons_proofs_with_the_sparse_quotient() {
    let key = open();
    assert_eq!(key.quotient(), &Quotient::Sparse(file("prepared")));
    let parameters = std::fs::read(file("params")).unwrap();
    let parameters = Parameters::<Bls12>::read(parameters.as_slice(), true).unwrap();
    for number in [0, 6, 15] {
        let circuit = Release { number, factor: -Scalar::from(number + 77) };
        prove(&Cpu::new(), &key, circuit).unwrap();

        let (group, blinding) =
            ([Witness::synthesize(circuit).unwrap().into()], Blinding::random());
        let pending =
            start(&Cpu::new(), &key, &group, &Tuning::default(), &mut OpenGate::default());
        let proofs = pending.unwrap().finish_with(&[blinding], &Throttle::default()).unwrap();
        assert_eq!(proofs, [create_proof(circuit, &parameters, blinding.r, blinding.s).unwrap()]);
    }
}

#[test]
fn the_releases_prepared_key_is_kept_unless_the_key_has_other_points() {
    let directory = tempfile::tempdir().unwrap();
    let copy = directory.path().join("tiny.prepared");
    std::fs::copy(file("prepared"), &copy).unwrap();
    prepare::prepare(&Cpu::new(), &open(), &copy, None).unwrap();
    assert!(std::fs::read(&copy).unwrap() == std::fs::read(file("prepared")).unwrap());

    let other = directory.path().join("tiny.params");
    std::fs::copy(file("params"), &other).unwrap();
    super::swap_points(&other, &open(), Query::L);
    let key = ProvingKey::open(&other, open().circuit().clone()).unwrap();
    assert!(key.is_prepared(), "format 1 cannot tell");
    assert!(prepare::prepare_with(&Cpu::new(), &key, &copy, &Default::default()).unwrap());
}
