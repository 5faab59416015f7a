//! Cases that make keys and proofs.

use std::fs::{self, File};
use std::io::BufReader;
use std::sync::Arc;

use bellperson::groth16::{Parameters, create_proof};
use blstrs::{Bls12, Scalar};
use cuzk_pce::{CompiledCircuit, Matrix, Packer, Throttle, Witness};
use ff::Field;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::{Case, Fixture, Outcome, RandomCircuit, Values, baseline_of, ensure, ensure_equal};
use crate::backend::{Gate, Keep, MAX_GROUP, OpenGate, Pause, TraceEvent, Tuning};
use crate::cpu::Cpu;
use crate::groth16::{Blinding, Proof, start, verify};
use crate::key::{Query, prepared_path};
use crate::{Backend, Error, ProvingKey, Result, prepare};

#[derive(Clone, Copy, PartialEq)]
enum Prepared {
    No,
    Yes,
    WithBaseline,
}

const QUOTIENTS: [(&str, Prepared); 3] =
    [("usual", Prepared::No), ("prepared", Prepared::Yes), ("baseline", Prepared::WithBaseline)];

impl Prepared {
    fn fixture(self, source: RandomCircuit) -> Outcome<(Fixture, Arc<ProvingKey>)> {
        let baseline = (self == Self::WithBaseline).then(|| baseline_of(source)).transpose()?;
        let fixture = Fixture::with_baseline(&Cpu::new(), source, baseline.as_ref())?;
        let key = fixture.key(self != Self::No)?;
        Ok((fixture, key))
    }
}

pub(super) fn cases(size: usize) -> Vec<Case> {
    let (new, small) = (RandomCircuit::new, (size / 4).max(16));
    let mixed = new(small, Values::Mixed);
    let blocks = RandomCircuit { blocks: 5, row_terms: 8, ..new(size - 3, Values::Mixed) };
    let circuits = [
        ("one-row", new(1, Values::Dense), 1),
        ("one-constraint", new(2, Values::Dense), 1),
        ("three-rows", new(3, Values::Bits), 1),
        ("below-a-power", new(size - 1, Values::Mixed), 1),
        ("a-power", new(size, Values::Mixed), 1),
        ("above-a-power", new(size / 2 + 1, Values::Mixed), 1),
        ("all-zero", new(small, Values::Zero), 1),
        ("all-one", new(small, Values::One), 1),
        ("bits", new(size, Values::Bits), 1),
        ("dense", new(size / 2, Values::Dense), 1),
        ("empty-a", RandomCircuit { empty: Some(Matrix::A), ..mixed }, 1),
        ("empty-b", RandomCircuit { empty: Some(Matrix::B), ..mixed }, 1),
        ("no-inputs", RandomCircuit { inputs: 0, ..mixed }, 1),
        ("many-inputs", RandomCircuit { inputs: (small / 3).min(200), ..mixed }, 1),
        (
            "long-rows",
            RandomCircuit { row_terms: 900, ..new(small.clamp(64, 4096), Values::Mixed) },
            1,
        ),
        ("blocks", blocks, 1),
        ("group-of-3-dense", new(small, Values::Dense), 3),
        ("group-of-10", RandomCircuit { rows: small, ..blocks }, 10),
        ("group-of-16", new(small, Values::Bits), MAX_GROUP),
        ("group-of-17", new(16, Values::Mixed), MAX_GROUP + 1),
    ];
    let mut cases = Vec::new();
    for (name, circuit, count) in circuits {
        // A baseline changes the rows' values alone, not how a group is summed.
        for (quotient, prepared) in QUOTIENTS.into_iter().take(if count > 3 { 2 } else { 3 }) {
            cases.push(Case::new(format!("proof/{quotient}/{name}"), move |backend| {
                proofs(backend, circuit, count, prepared, &Tuning::default())
            }));
        }
    }
    for (quotient, prepared) in QUOTIENTS {
        let check = move |backend: &dyn Backend| unsatisfied(backend, prepared.fixture(mixed)?.1);
        cases.push(Case::new(format!("unsatisfied/{quotient}"), check));
    }
    let tunings = [
        ("g2-on-cpu", Tuning { g2_on_cpu: true, ..Tuning::default() }),
        ("late-upload", Tuning { early_upload: false, ..Tuning::default() }),
        ("eager-sync", Tuning { deferred_sync: false, ..Tuning::default() }),
    ];
    for (name, tuning) in tunings {
        let check = move |backend: &dyn Backend| proofs(backend, mixed, 2, Prepared::No, &tuning);
        cases.push(Case::new(format!("proof/tuning/{name}"), check));
    }
    for query in Query::SUMMED {
        cases.push(Case::new(format!("damaged-key/{query:?}"), move |b| damaged_key(b, query)));
    }
    cases.extend([
        Case::new("unsatisfied/format-1", format_1),
        Case::new("gate", move |backend| gate(backend, mixed)),
        Case::new("load-and-evict", move |backend| load_and_evict(backend, mixed)),
        Case::new("setup", move |backend| setup(backend, mixed)),
        Case::new("prepare/one-row", |backend| prepared_key_matches_trapdoor(backend, 1)),
        Case::new("prepare/odd-grid", |backend| prepared_key_matches_trapdoor(backend, 6)),
        Case::new("prepare/largest", move |backend| {
            prepared_key_matches_trapdoor(backend, small - 1)
        }),
    ]);
    cases
}

/// Checks that [`prepare`](crate::prepare::prepare) on `backend` writes the same file as the
/// trapdoor's short cut, for a random circuit with this many rows. An odd number adds a baseline.
pub fn prepared_key_matches_trapdoor(backend: &dyn Backend, rows: usize) -> Outcome {
    let source = RandomCircuit { blocks: 7, ..RandomCircuit::new(rows, Values::Mixed) };
    let baseline = (rows % 2 == 1).then(|| baseline_of(source)).transpose()?;
    let fixture = Fixture::with_baseline(backend, source, baseline.as_ref())?;
    let options = prepare::Options { baseline: baseline.as_ref(), ..Default::default() };
    let long_way = fixture.params.with_extension("long");
    prepare::prepare_with(backend, &*fixture.key(false)?, &long_way, &options)?;
    let short_cut = fs::read(prepared_path(&fixture.params))?;
    ensure_equal("bytes of the prepared key", &fs::read(long_way)?, &short_cut)
}

fn setup(backend: &dyn Backend, source: RandomCircuit) -> Outcome {
    let (found, expected) = (Fixture::on(backend, source)?, Fixture::new(source)?);
    ensure_equal("bytes of the key", &fs::read(&found.params)?, &fs::read(&expected.params)?)
}

fn proofs(
    backend: &dyn Backend,
    source: RandomCircuit,
    count: usize,
    prepared: Prepared,
    tuning: &Tuning,
) -> Outcome {
    let (fixture, key) = prepared.fixture(source)?;
    let witnesses = fixture.witnesses(count)?;
    let mut rng = ChaCha8Rng::seed_from_u64(source.wiring_seed);
    let mut draw = || Blinding { r: Scalar::random(&mut rng), s: Scalar::random(&mut rng) };
    let blindings: Vec<_> = (0..count).map(|_| draw()).collect();

    let pending = start(backend, &key, &witnesses, tuning, &mut OpenGate::default());
    backend.evict(&key);
    let pending = pending?;
    let expected = start(&Cpu::new(), &key, &witnesses, tuning, &mut OpenGate::default())?;
    for (index, (found, expected)) in pending.sums.iter().zip(&expected.sums).enumerate() {
        let fields = [
            ("h", found.h == expected.h),
            ("l", found.l == expected.l),
            ("a", found.a == expected.a),
            ("b_g2", found.b_g2 == expected.b_g2),
        ];
        let wrong: Vec<_> = fields.iter().filter(|field| !field.1).map(|field| field.0).collect();
        ensure(wrong.is_empty(), format!("witness {index}: {wrong:?} differ from the CPU's"))?;
    }

    let proofs = pending.finish_with(&blindings, &Throttle::default())?;
    let by_default = expected.finish_from(rng.clone(), &Throttle::default())?;
    let parameters =
        Parameters::<Bls12>::read(BufReader::new(File::open(&fixture.params)?), false)?;
    for (seed, (proof, Blinding { r, s })) in proofs.iter().zip(blindings).enumerate() {
        let expected = create_proof(fixture.assigned(seed), &parameters, r, s)?;
        ensure_equal("bytes of the proof, against bellperson", &bytes(proof)?, &bytes(&expected)?)?;
    }
    for (seed, Proof { a, b, c }) in by_default.iter().enumerate() {
        let (s, t) = (Scalar::random(&mut rng), Scalar::random(&mut rng));
        let inverse = t.invert().into_option().ok_or("t is zero")?;
        let undone = Proof { a: (a * t).into(), b: (b * inverse).into(), c: *c };
        let expected = create_proof(fixture.assigned(seed), &parameters, Scalar::ZERO, s)?;
        ensure(undone == expected, "with its randomness undone, the proof is not bellperson's")?;
    }
    verify(key.verifier(), &by_default, &public_inputs(&witnesses))?;
    Ok(verify(key.verifier(), &proofs, &public_inputs(&witnesses))?)
}

/// A prepared key of format 1 has other scalars.
fn format_1(backend: &dyn Backend) -> Outcome {
    let directory = tempfile::tempdir()?;
    let params = directory.path().join("tiny.params");
    fs::write(&params, include_bytes!("../../tests/release/tiny.params"))?;
    fs::write(prepared_path(&params), include_bytes!("../../tests/release/tiny.prepared"))?;
    let circuit = CompiledCircuit::from_bytes(include_bytes!("../../tests/release/tiny.circuit"))?;
    let key = ProvingKey::open(params, circuit.into())?;
    ensure(key.is_prepared(), key.quotient().to_string())?;
    unsatisfied(backend, key.into())
}

/// Each step of a quotient is the CPU's, so the sums agree even if the rows do not hold.
fn unsatisfied(backend: &dyn Backend, key: Arc<ProvingKey>) -> Outcome {
    let mut aux = Packer::default();
    (0..key.circuit().aux_len()).for_each(|variable| aux.push(Scalar::from(variable as u64 % 5)));
    let group = [Witness::new(aux, &vec![-Scalar::ONE; key.circuit().input_len() - 1]).into()];
    let sums =
        |on: &dyn Backend| on.sums(&key, &group, &Tuning::default(), &mut OpenGate::default());
    let found = sums(backend);
    backend.evict(&key);
    ensure_equal("sums, against the CPU", &found?, &sums(&Cpu::new())?)
}

fn bytes(proof: &Proof) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    proof.write(&mut bytes)?;
    Ok(bytes)
}

fn public_inputs(witnesses: &[Arc<Witness>]) -> Vec<Vec<Scalar>> {
    witnesses.iter().map(|witness| witness.inputs().skip(1).collect()).collect()
}

fn prove_and_verify(
    backend: &dyn Backend,
    key: &Arc<ProvingKey>,
    witnesses: &[Arc<Witness>],
    gate: &mut dyn Gate,
) -> Result<()> {
    let proofs =
        start(backend, key, witnesses, &Tuning::default(), gate)?.finish(&Throttle::default())?;
    verify(key.verifier(), &proofs, &public_inputs(witnesses))
}

/// A flipped bit is reported, and harms neither the gate nor the next proof.
fn damaged_key(backend: &dyn Backend, query: Query) -> Outcome {
    let fixture = Fixture::new(RandomCircuit::new(16, Values::Dense))?;
    let (sound, witnesses) = (fs::read(&fixture.params)?, fixture.witnesses(1)?);
    let key = fixture.key(false)?;
    let mut damaged = sound.clone();
    damaged[key.params().layout.aux(query).end() as usize - 1] ^= 1;
    fs::write(&fixture.params, damaged)?;
    let mut gate = StrictGate::new(usize::MAX);
    let result = prove_and_verify(backend, &key, &witnesses, &mut gate);
    backend.evict(&key);
    let is_named = matches!(result, Err(Error::BadPoint { query: found, .. }) if found == query);
    ensure(is_named, format!("expected a bad point, found {result:?}"))?;
    gate.check()?;

    fs::write(&fixture.params, sound)?;
    let result = prove_and_verify(backend, &key, &witnesses, &mut gate);
    backend.evict(&key);
    Ok(result?)
}

fn load_and_evict(backend: &dyn Backend, source: RandomCircuit) -> Outcome {
    let fixture = Fixture::new(source)?;
    let (keys, witnesses) = ([fixture.key(false)?, fixture.key(true)?], fixture.witnesses(1)?);
    let mut gate = StrictGate::new(usize::MAX);
    for (key, keep) in keys.iter().zip([Keep::Reserved, Keep::Cached]) {
        backend.footprint(key)?;
        backend.load(key, keep, &mut gate)?;
        let held = backend.residency(key);
        ensure(held.reserved == (keep == Keep::Reserved), format!("{held:?} for {keep:?}"))?;
    }
    for key in &keys {
        prove_and_verify(backend, key, &witnesses, &mut gate)?;
        backend.evict(key);
        let left = backend.residency(key);
        ensure(left == Default::default(), format!("{left:?} after eviction"))?;
    }
    gate.check()
}

/// Pausing everywhere changes nothing, and cancelling leaves the gate free and the device sound.
fn gate(backend: &dyn Backend, source: RandomCircuit) -> Outcome {
    let fixture = Fixture::new(source)?;
    let (key, witnesses) = (fixture.key(false)?, fixture.witnesses(2)?);
    backend.load(&key, Keep::Cached, &mut OpenGate::default())?;
    let mut patient = StrictGate::new(usize::MAX);
    prove_and_verify(backend, &key, &witnesses, &mut patient)?;
    patient.check()?;
    ensure(patient.events > 0, "no event was recorded")?;

    let waits = usize::MAX - patient.patience;
    ensure(waits > 1, "the back end never offered a pause")?;
    for patience in [0, 1, waits / 2] {
        let mut gate = StrictGate::new(patience);
        let result = prove_and_verify(backend, &key, &witnesses, &mut gate);
        ensure(matches!(result, Err(Error::Cancelled)), format!("cancelling gave {result:?}"))?;
        gate.check()?;
    }
    let result = prove_and_verify(backend, &key, &witnesses, &mut patient);
    backend.evict(&key);
    Ok(result?)
}

/// Pauses at every chance, notes calls out of order, and cancels when its patience runs out.
struct StrictGate {
    patience: usize,
    is_held: bool,
    events: usize,
    breach: Option<&'static str>,
}

impl StrictGate {
    fn new(patience: usize) -> Self {
        Self { patience, is_held: false, events: 0, breach: None }
    }

    fn expect_held(&mut self, is_held: bool, call: &'static str) {
        self.breach = self.breach.or((self.is_held != is_held).then_some(call));
    }

    fn wait(&mut self) -> Result<()> {
        self.patience = self.patience.checked_sub(1).ok_or(Error::Cancelled)?;
        Ok(())
    }

    fn check(&self) -> Outcome {
        ensure(
            self.breach.is_none(),
            format!("{} was called out of order", self.breach.unwrap_or("")),
        )?;
        ensure(!self.is_held, "the gate is still held")
    }
}

impl Gate for StrictGate {
    fn acquire(&mut self, _: Keep) -> Result<()> {
        self.expect_held(false, "acquire");
        self.wait().inspect(|()| self.is_held = true)
    }

    fn release(&mut self) {
        self.expect_held(true, "release");
        self.is_held = false;
    }

    fn should_pause(&mut self, _: Pause) -> bool {
        self.expect_held(true, "should_pause");
        true
    }

    fn pause(&mut self, _: Pause) -> Result<()> {
        self.expect_held(true, "pause");
        self.wait()
    }

    fn record(&mut self, _: TraceEvent) {
        self.events += 1;
    }
}
