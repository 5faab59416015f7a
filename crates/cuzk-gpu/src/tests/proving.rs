use std::sync::{Arc, Barrier};

use bellperson::groth16::{prepare_verifying_key, verify_proof};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{G1Projective, Scalar};
use cuzk_pce::{CompiledCircuit, Throttle};
use group::Group;

use super::{fixture, outside_the_group};
use crate::backend::{OpenGate, Tuning};
use crate::cpu::Cpu;
use crate::groth16::{Blinding, prove, prove_batch, start, verify};
use crate::key::verifying::MAX_TABULATED;
use crate::setup::{Options, generate};
use crate::testing::{Fixture, RandomCircuit, Values};
use crate::{Error, ProvingKey};

#[test]
fn verification_names_the_wrong_proof_and_blinding_is_fresh() {
    check_verification(&fixture(30));
}

#[test]
fn so_it_is_with_too_many_inputs_to_tabulate() {
    let source = RandomCircuit::new(2 * MAX_TABULATED + 1, Values::Mixed);
    let fixture = Fixture::new(RandomCircuit { inputs: MAX_TABULATED, ..source }).unwrap();
    assert!(fixture.circuit.input_len() > MAX_TABULATED);
    check_verification(&fixture);
}

fn check_verification(fixture: &Fixture) {
    let (key, mut witnesses) = (fixture.key(false).unwrap(), fixture.witnesses(2).unwrap());
    witnesses.push(witnesses[0].clone());
    let pending =
        start(&Cpu::new(), &key, &witnesses, &Tuning::default(), &mut OpenGate::default());
    let finish = std::thread::spawn(|| pending?.finish(&Throttle::default()));
    let proofs = finish.join().unwrap().unwrap();
    assert!(proofs[0].a != proofs[2].a && proofs[0].b != proofs[2].b);

    let mut inputs: Vec<Vec<_>> = witnesses.iter().map(|w| w.inputs().skip(1).collect()).collect();
    verify(key.verifier(), &proofs, &inputs).unwrap();
    assert!(matches!(verify(key.verifier(), &proofs, &inputs[1..]), Err(Error::Size { .. })));
    inputs[2].pop();
    assert!(matches!(
        verify(key.verifier(), &proofs, &inputs),
        Err(Error::Unverified { index: 2 })
    ));
    inputs[1][0] += Scalar::from(1);
    let result = verify(key.verifier(), &proofs[..2], &inputs[..2]);
    assert!(matches!(result, Err(Error::Unverified { index: 1 })));
}

#[test]
fn a_proof_with_a_part_outside_the_group_is_refused() {
    let fixture = fixture(10);
    let key = fixture.key(false).unwrap();
    let sound = prove(&Cpu::new(), &key, fixture.source).unwrap();
    let inputs: Vec<_> = fixture.witnesses(1).unwrap()[0].inputs().skip(1).collect();

    // r times a point of the curve has only such a part.
    let point = outside_the_group();
    let bits = (0..256).rev().map(|bit| Scalar::char()[bit / 8] >> (bit % 8) & 1 == 1);
    let stray =
        bits.fold(
            G1Projective::identity(),
            |sum, bit| if bit { sum.double() + point } else { sum.double() },
        );
    let mut tainted = sound.clone();
    tainted.c = (stray + sound.c).into();
    assert!(verify_proof(&prepare_verifying_key(key.verifying_key()), &tainted, &inputs).unwrap());
    let result = verify(key.verifier(), &[sound, tainted], &[inputs.clone(), inputs]);
    assert!(matches!(result, Err(Error::Unverified { index: 1 })));
}

#[test]
fn a_pending_proof_can_drop_its_witness_unless_the_g2_sum_is_left() {
    let fixture = fixture(30);
    let (key, witnesses) = (fixture.key(false).unwrap(), fixture.witnesses(1).unwrap());
    for (g2_on_cpu, holders) in [(true, 2), (false, 1)] {
        let tuning = Tuning { g2_on_cpu, ..Tuning::default() };
        let pending = start(&Cpu::new(), &key, &witnesses, &tuning, &mut OpenGate::default());
        let mut pending = pending.unwrap();
        pending.drop_witnesses();
        assert_eq!(Arc::strong_count(&witnesses[0]), holders);
        let chosen = pending.finish_with(&[Blinding::random()], &Throttle::default());
        assert_eq!(chosen.is_ok(), g2_on_cpu);
    }
    let none = start(&Cpu::new(), &key, &[], &Tuning::default(), &mut OpenGate::default());
    assert!(none.unwrap().finish(&Throttle::default()).unwrap().is_empty());
}

#[test]
fn a_witness_of_another_circuit_is_refused() {
    let fixture = fixture(30);
    let other = RandomCircuit { rows: 60, ..fixture.source };
    let result = prove(&Cpu::new(), &fixture.key(false).unwrap(), other);
    assert!(matches!(result, Err(Error::Circuit(cuzk_pce::Error::Shape { .. }))));
}

/// Claims that each value is a bit.
struct Bits([u64; 3]);

impl Circuit<Scalar> for Bits {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        for value in self.0 {
            let bit = cs.alloc(|| "bit", || Ok(value.into()))?;
            cs.enforce(|| "bit", |lc| lc + CS::one() - bit, |lc| lc + bit, |lc| lc);
        }
        Ok(())
    }
}

#[test]
fn an_unsatisfied_circuit_gives_its_row_with_either_quotient() {
    let directory = tempfile::tempdir().unwrap();
    let [params, prepared] = ["params", "prepared"].map(|name| directory.path().join(name));
    let circuit = Arc::new(CompiledCircuit::record(Bits([0; 3])).unwrap());
    let options = Options { prepared: Some(&prepared), ..Options::default() };
    generate(&Cpu::new(), &circuit, &params, &options).unwrap();
    for prepared in [None, options.prepared] {
        let key = Arc::new(ProvingKey::open_with(&params, circuit.clone(), prepared).unwrap());
        prove(&Cpu::new(), &key, Bits([1, 0, 1])).unwrap();
        let result = prove(&Cpu::new(), &key, Bits([1, 2, 3]));
        assert!(matches!(result, Err(Error::Circuit(cuzk_pce::Error::Unsatisfied { row: 1 }))));

        let batch = (0..40).map(|index| Bits([1, 0, if index == 21 { 2 } else { 1 }])).collect();
        let error = prove_batch(&Cpu::new(), &key, batch).unwrap_err().to_string();
        assert!(error.starts_with("circuit 21 ") && error.contains("constraint 2 "), "{error}");
    }
}

#[test]
fn a_batch_keeps_its_order_on_any_pool_and_names_a_circuit_that_does_not_fit() {
    let fixture = fixture(20);
    let (key, witnesses) = (fixture.key(true).unwrap(), fixture.witnesses(40).unwrap());
    let inputs: Vec<_> = witnesses.iter().map(|w| w.inputs().skip(1).collect()).collect();
    for (threads, count) in [(1, 0), (1, 3), (5, 40)] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let circuits = (0..count).map(|seed| fixture.assigned(seed)).collect();
        let proofs = pool.install(|| prove_batch(&Cpu::new(), &key, circuits)).unwrap();
        verify(key.verifier(), &proofs, &inputs[..count]).unwrap();
    }
    let mut circuits = vec![fixture.source; 60];
    circuits[2].rows = 50;
    let result = prove_batch(&Cpu::new(), &key, circuits);
    assert!(matches!(result, Err(Error::InBatch { index: 2, .. })), "{result:?}");
}

#[test]
fn a_batch_synthesises_side_by_side() {
    /// Its synthesis ends only once another's has begun.
    struct Waiting<'a>(RandomCircuit, &'a Barrier);
    impl Circuit<Scalar> for Waiting<'_> {
        fn synthesize<CS: ConstraintSystem<Scalar>>(
            self,
            cs: &mut CS,
        ) -> Result<(), SynthesisError> {
            self.1.wait();
            self.0.synthesize(cs)
        }
    }
    let (fixture, barrier) = (fixture(10), Barrier::new(2));
    let circuits = (0..4).map(|seed| Waiting(fixture.assigned(seed), &barrier)).collect();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let key = fixture.key(false).unwrap();
    assert_eq!(pool.install(|| prove_batch(&Cpu::new(), &key, circuits)).unwrap().len(), 4);
}
