//! A tiny circuit, jobs made of it, and ways to hold work still.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bellperson::groth16::{
    Parameters, generate_random_parameters, prepare_verifying_key, verify_proof,
};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use cuzk_gpu::{Backend, ProvingKey};
use cuzk_pce::{CompiledCircuit, Witness};
use cuzk_sched::{
    Class, Config, Engine, Error, Handle, InputError, Job, Options, PartitionState, Proved,
    Snapshot,
};
use parking_lot::{Condvar, Mutex};
use rand::SeedableRng;

use crate::fake::{Fake, Step, Trouble, Visit};

/// Longer than anything here takes; reaching it means a deadlock.
const PATIENCE: Duration = Duration::from_secs(60);

/// Claims that `root` squared is the public input.
#[derive(Clone, Copy, Default)]
pub struct Root {
    pub root: u64,
    pub square: u64,
}

impl Root {
    pub fn of(tag: u64, partition: usize) -> Self {
        let root = tag * 100 + partition as u64;
        Self { root, square: root * root }
    }
}

pub fn tag_of(witness: &Witness) -> u64 {
    let root = Scalar::from(witness.columns().get(0)).to_bytes_le();
    u64::from_le_bytes(*root.first_chunk().unwrap()) / 100
}

impl Circuit<Scalar> for Root {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let root = cs.alloc(|| "root", || Ok(self.root.into()))?;
        let square = cs.alloc_input(|| "square", || Ok(self.square.into()))?;
        cs.enforce(|| "squares", |lc| lc + root, |lc| lc + root, |lc| lc + square);
        Ok(())
    }
}

static PARAMETERS: LazyLock<Parameters<Bls12>> = LazyLock::new(|| {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    generate_random_parameters(Root::default(), &mut rng).unwrap()
});

/// The engine takes each of these for a different key.
pub fn key() -> Arc<ProvingKey> {
    altered_key(|_| ())
}

pub fn altered_key(alter: impl FnOnce(&mut Parameters<Bls12>)) -> Arc<ProvingKey> {
    let mut parameters = PARAMETERS.clone();
    alter(&mut parameters);
    let circuit = Arc::new(CompiledCircuit::record(Root::default()).unwrap());
    Arc::new(ProvingKey::from_parameters(&parameters, circuit).unwrap())
}

type Hook = Box<dyn Fn(usize, &mut Root) -> Result<(), InputError> + Send + Sync>;

pub struct Roots {
    key: Arc<ProvingKey>,
    tag: u64,
    partitions: usize,
    bytes: u64,
    hook: Hook,
    key_changed: bool,
}

pub fn job(key: &Arc<ProvingKey>, tag: u64, partitions: usize) -> Roots {
    let hook: Hook = Box::new(|_, _| Ok(()));
    Roots { key: key.clone(), tag, partitions, bytes: 1000, hook, key_changed: false }
}

impl Roots {
    /// Runs `hook` on each partition's circuit before it is synthesised.
    pub fn with(
        self,
        hook: impl Fn(usize, &mut Root) -> Result<(), InputError> + Send + Sync + 'static,
    ) -> Self {
        Self { hook: Box::new(hook), ..self }
    }

    /// Partitions from `first` on wait for `latch`.
    pub fn held(self, first: usize, latch: &Latch) -> Self {
        let latch = latch.clone();
        self.with(move |partition, _| {
            if partition >= first {
                latch.wait();
            }
            Ok(())
        })
    }

    pub fn with_changed_key(self) -> Self {
        Self { key_changed: true, ..self }
    }

    pub fn weighing(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }
}

impl Job for Roots {
    fn key(&self) -> Arc<ProvingKey> {
        self.key.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn witness(&self, partition: usize) -> Result<Witness, InputError> {
        let mut circuit = Root::of(self.tag, partition);
        (self.hook)(partition, &mut circuit)?;
        Ok(Witness::synthesize(circuit)?)
    }

    fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>, InputError> {
        Ok(vec![Root::of(self.tag, partition).square.into()])
    }

    fn witness_bytes(&self) -> u64 {
        self.bytes
    }

    fn key_changed(&self) -> bool {
        self.key_changed
    }
}

/// Settings that do not depend on the machine.
pub fn config() -> Config {
    Config {
        partition_workers: 2,
        synthesis_threads: 4,
        gpu_threads: 2,
        head_start: false,
        ram_limit: Some(800 << 20),
        shrink_after: None,
        ..Config::default()
    }
}

/// An engine over fakes.
pub struct Rig(pub Engine);

impl std::ops::Deref for Rig {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.0
    }
}

impl Rig {
    /// Waits for the self-tests.
    pub fn new(fakes: &[&Arc<Fake>], config: Config) -> Self {
        let backends = fakes.iter().map(|&fake| fake.clone() as Arc<dyn Backend>).collect();
        let rig = Self(Engine::new(backends, config).unwrap());
        rig.until(|s| s.devices.iter().all(|device| device.health != cuzk_sched::Health::Starting));
        rig
    }

    pub fn send(&self, job: Roots, class: Class) -> Handle {
        self.submit(job, options(class)).unwrap()
    }

    /// Proves a bulk job, and checks its proofs.
    pub fn prove(&self, job: Roots) -> Result<Proved, Error> {
        let (key, tag, partitions) = (job.key.clone(), job.tag, job.partitions);
        let proved = answer(&self.submit(job, options(Class::Bulk))?)?;
        assert_eq!(proved.proofs.len(), partitions);
        assert_valid(&key, tag, &proved);
        Ok(proved)
    }

    pub fn until(&self, holds: impl Fn(&Snapshot) -> bool) {
        until(|| holds(&self.snapshot()));
    }

    /// Waits until a worker of `class` is in the queue of the first device's interlock.
    pub fn until_waiting(&self, class: Class) {
        self.until(|s| s.devices[0].workers.iter().any(|it| it.class == class && it.waiting));
    }

    /// Drains, and checks that all memory has come back.
    pub fn settle(&self) -> Snapshot {
        self.until(|s| s.jobs.is_empty() && s.memory.partitions == 0);
        self.drain();
        let snapshot = self.snapshot();
        assert_eq!(snapshot.synthesis_active, 0);
        assert!(snapshot.keys.iter().all(|key| !key.in_use));
        snapshot
    }
}

pub fn options(class: Class) -> Options {
    Options { kind: format!("{class:?}"), class, ..Options::default() }
}

pub fn answer(handle: &Handle) -> Result<Proved, Error> {
    handle.wait_timeout(PATIENCE).expect("the job is never answered")
}

pub fn succeed<'a>(handles: impl IntoIterator<Item = &'a Handle>) {
    handles.into_iter().for_each(|handle| drop(answer(handle).unwrap()));
}

pub fn assert_valid(key: &ProvingKey, tag: u64, proved: &Proved) {
    for (partition, proof) in proved.proofs.iter().enumerate() {
        let square = Root::of(tag, partition).square.into();
        assert!(
            verify_proof(&prepare_verifying_key(key.verifying_key()), proof, &[square]).unwrap()
        );
    }
}

/// How many of a job's partitions are in `state`.
pub fn count(handle: &Handle, state: PartitionState) -> usize {
    handle.ticket().progress().map_or(0, |status| status.count(state))
}

pub fn until(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "the awaited state never came");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Blocks its waiters until it is opened.
#[derive(Clone, Default)]
pub struct Latch(Arc<(Mutex<bool>, Condvar)>);

impl Latch {
    pub fn open(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    pub fn wait(&self) {
        self.0.1.wait_while_for(&mut self.0.0.lock(), |open| !*open, PATIENCE);
    }

    /// A script that waits at `step`.
    pub fn at(&self, step: Step) -> impl Fn(Visit) -> Option<Trouble> + use<> {
        let latch = self.clone();
        move |visit| {
            if visit.step == step {
                latch.wait();
            }
            None
        }
    }
}
