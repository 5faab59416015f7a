//! What the tests share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_gpu::backend::{Gate, Keep, OpenGate, Pause, Proving, Sums, TraceEvent, Tuning};
use cuzk_gpu::cpu::Cpu;
use cuzk_gpu::cuda::{Cuda, DriverKind, Limits, Neighbour, Overrides, PinnedPool};
use cuzk_gpu::testing::{Fixture, RandomCircuit, Values};
use cuzk_gpu::{Backend, Error, ProvingKey, Result};
use cuzk_pce::Witness;

pub const MIB: u64 = 1 << 20;

pub enum Gpu {
    Real(DriverKind),
    #[cfg(feature = "emulator")]
    Simulated(cuzk_gpu::cuda::Emulator),
}

impl Gpu {
    #[cfg(feature = "emulator")]
    pub fn simulated() -> Self {
        Self::Simulated(cuzk_gpu::cuda::Emulator::new(0, 1 << 30))
    }

    pub fn is_real(&self) -> bool {
        matches!(self, Self::Real(_))
    }

    pub fn open(&self, limits: &Limits, overrides: Overrides) -> Cuda {
        match self {
            Self::Real(kind) => Cuda::open(*kind, 0, limits, overrides).unwrap(),
            #[cfg(feature = "emulator")]
            Self::Simulated(emulator) => emulator.open(limits, overrides).unwrap(),
        }
    }

    pub fn open_default(&self) -> Cuda {
        self.open(&Limits::default(), Overrides::default())
    }

    /// With small chunks, and leave to allocate `budget` bytes.
    pub fn open_capped(&self, budget: u64, pinned: &PinnedPool) -> Cuda {
        // An eighth of so small a limit is set aside for the context.
        self.open(
            &Limits { vram: Some((budget * 8).div_ceil(7)), pinned: pinned.clone() },
            small_chunks(),
        )
    }

    /// Does `work` while a neighbour holds all the free memory that it can get.
    pub fn while_full(&self, work: impl FnOnce()) {
        match self {
            Self::Real(kind) => {
                let mut neighbour = Neighbour::open(*kind, 0).unwrap();
                neighbour.hold(u64::MAX).unwrap();
                work();
            }
            #[cfg(feature = "emulator")]
            Self::Simulated(emulator) => {
                emulator.set_neighbour(u64::MAX);
                work();
                emulator.set_neighbour(0);
            }
        }
    }
}

pub fn small_chunks() -> Overrides {
    Overrides { chunk_bits: 7, range_chunks: 3, ..Overrides::default() }
}

pub fn memory_used(backend: &Cuda) -> u64 {
    backend.info().gpu.unwrap().memory_used
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A key with some witnesses, and their sums from the CPU.
pub struct Job {
    pub key: Arc<ProvingKey>,
    pub witnesses: Vec<Arc<Witness>>,
    expected: Vec<Sums>,
    _fixture: Fixture,
}

impl Job {
    pub fn new(rows: usize, prepared: bool) -> Self {
        Self::of(RandomCircuit::new(rows, Values::Mixed), prepared, 2)
    }

    pub fn of(circuit: RandomCircuit, prepared: bool, witnesses: usize) -> Self {
        let fixture = Fixture::new(circuit).unwrap();
        let (key, witnesses) =
            (fixture.key(prepared).unwrap(), fixture.witnesses(witnesses).unwrap());
        let expected =
            Cpu::new().sums(&key, &witnesses, &Tuning::default(), &mut OpenGate::default());
        Self { expected: expected.unwrap(), key, witnesses, _fixture: fixture }
    }

    /// Fails with the back end's error, and panics if the sums are wrong.
    pub fn run(&self, backend: &Cuda, gate: &mut dyn Gate) -> Result<()> {
        assert_eq!(
            backend.sums(&self.key, &self.witnesses, &Tuning::default(), gate)?,
            self.expected
        );
        assert!(memory_used(backend) <= backend.info().gpu.unwrap().memory_budget);
        Ok(())
    }

    pub fn assert_right(&self, backend: &Cuda) {
        self.run(backend, &mut OpenGate::default()).unwrap();
    }

    /// The least budget that proves.
    pub fn least_budget(&self, gpu: &Gpu) -> u64 {
        let backend = gpu.open_capped(16 * MIB, &PinnedPool::default());
        let Err(Error::TooLarge { needed, .. }) = backend.footprint(&self.key) else {
            panic!("16 MiB cannot be enough");
        };
        memory_used(&backend) + needed
    }

    /// A budget for all the workspace that helps, one group of witnesses and `points` bytes of keys.
    pub fn budget_with(&self, gpu: &Gpu, points: u64) -> u64 {
        let backend = gpu.open(&Limits::default(), small_chunks());
        self.assert_right(&backend);
        memory_used(&backend) - self.key.bytes() + points
    }
}

/// What a back end tells its gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Acquire(Keep),
    Pause(Pause),
    Record(&'static str),
}

/// A gate that takes every pause, and passes each call to a closure.
pub struct Watcher<F>(pub F);

impl<F: FnMut(Call)> Gate for Watcher<F> {
    fn acquire(&mut self, keep: Keep) -> Result<()> {
        self.0(Call::Acquire(keep));
        Ok(())
    }

    fn release(&mut self) {}

    fn should_pause(&mut self, _: Pause) -> bool {
        true
    }

    fn pause(&mut self, pause: Pause) -> Result<()> {
        self.0(Call::Pause(pause));
        Ok(())
    }

    fn record(&mut self, event: TraceEvent) {
        self.0(Call::Record(event.name));
    }
}
