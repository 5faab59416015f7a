//! The conformance suite and the memory policy on each CUDA driver.
//!
//! The GPU tests are ignored unless asked for: `cargo test --release --features cuda-ffi,testing
//! --test cuda -- --ignored --test-threads 1`. `CUZK_TEST_SCALE` sets their size.

use std::sync::Arc;

use cuzk_gpu::backend::{Gate, Keep, OpenGate, Pause, Proving, TraceEvent, Tuning};
use cuzk_gpu::cpu::Cpu;
use cuzk_gpu::cuda::{Cuda, DriverKind, Limits, Tweaks};
use cuzk_gpu::testing::{self, Fixture, RandomCircuit, Values};
use cuzk_gpu::{Backend, Error, ProvingKey};
use cuzk_pce::Witness;

const MIB: u64 = 1 << 20;

fn open(kind: DriverKind, limits: Limits, tweaks: Tweaks) -> Cuda {
    Cuda::open(kind, 0, &limits, tweaks).unwrap()
}

fn conforms(backend: &Cuda, scale: u32, filters: &[&str]) {
    let outcomes: Vec<_> =
        filters.iter().flat_map(|filter| testing::run(backend, scale, filter)).collect();
    assert!(outcomes.len() >= filters.len(), "a filter matches no case");
    let failures: Vec<_> = outcomes
        .iter()
        .filter_map(|(name, outcome)| Some(format!("{name}: {}", outcome.as_ref().err()?)))
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn default_plans(kind: DriverKind, scale: u32) {
    conforms(&open(kind, Limits::default(), Tweaks::default()), scale, &[""]);
}

/// Small inputs would never choose affine rounds.
fn affine_rounds(kind: DriverKind, scale: u32) {
    for (rounds, windows) in [(1, 24), (3, 22), (6, 23)] {
        let tweaks = Tweaks {
            rounds: Some(rounds),
            windows: Some(windows),
            affine_batch: 8,
            ..Tweaks::default()
        };
        conforms(&open(kind, Limits::default(), tweaks), scale, &["msm/", "usual/group-of-10"]);
    }
}

fn transforms_in_several_passes(kind: DriverKind, _: u32) {
    conforms(
        &open(kind, Limits::default(), Tweaks::default()),
        12,
        &["ntt/", "usual/bits", "prepared/blocks"],
    );
}

/// More points than a tile holds, and bins that outgrow shared memory.
fn sorts_across_tiles(kind: DriverKind, scale: u32) {
    conforms(
        &open(kind, Limits::default(), Tweaks { rounds: Some(2), ..Tweaks::default() }),
        scale.max(15),
        &["msm/g1/"],
    );
}

struct Job {
    key: Arc<ProvingKey>,
    witnesses: Vec<Arc<Witness>>,
    _fixture: Fixture,
}

impl Job {
    fn new(rows: usize, prepared: bool) -> Self {
        let fixture = Fixture::new(RandomCircuit::new(rows, Values::Mixed)).unwrap();
        Self {
            key: fixture.key(prepared).unwrap(),
            witnesses: fixture.witnesses(2).unwrap(),
            _fixture: fixture,
        }
    }

    fn assert_right(&self, backend: &Cuda, gate: &mut dyn Gate) {
        let sums = |backend: &dyn Backend, gate: &mut dyn Gate| {
            backend.sums(&self.key, &self.witnesses, &Tuning::default(), gate).unwrap()
        };
        assert_eq!(sums(backend, gate), sums(&Cpu::new(), &mut OpenGate::default()));
        let info = backend.info().gpu.unwrap();
        assert!(info.memory_used <= info.memory_budget);
    }

    /// The lowest cap that proves.
    fn least_cap(&self, kind: DriverKind) -> Option<u64> {
        let backend = open(kind, Limits::default(), small_chunks());
        let fixed = backend.info().gpu.unwrap().memory_used;
        let Err(Error::TooLarge { needed, .. }) =
            open(kind, Limits { vram: Some(16 * MIB), pinned: 0 }, small_chunks())
                .footprint(&self.key)
        else {
            panic!("16 MiB cannot be enough");
        };
        cap(fixed + needed)
    }

    /// A cap with all the working memory that helps, and room for `points` bytes of keys.
    fn cap_for_keys(&self, kind: DriverKind, points: u64) -> Option<u64> {
        let backend = open(kind, Limits::default(), small_chunks());
        backend.load(&self.key, Keep::Cached, &mut OpenGate::default()).unwrap();
        // A fifth of so small a budget is kept for witnesses.
        cap((backend.info().gpu.unwrap().memory_used - self.key.bytes() + points) * 5 / 4)
    }
}

/// An eighth of so small a cap is set aside for the context.
fn cap(budget: u64) -> Option<u64> {
    Some(budget * 8 / 7)
}

fn small_chunks() -> Tweaks {
    Tweaks { chunk_bits: 7, span_chunks: 3, ..Tweaks::default() }
}

fn streams_what_does_not_fit(kind: DriverKind, _: u32) {
    for (prepared, pinned) in [(false, 0), (true, 100_000), (false, MIB)] {
        let job = Job::new(1000, prepared);
        let backend = open(kind, Limits { vram: job.least_cap(kind), pinned }, small_chunks());
        job.assert_right(&backend, &mut OpenGate::default());
        let held = backend.residency(&job.key);
        assert!(held.device < job.key.bytes() / 2, "{held:?}");
        assert!(held.host <= pinned && (held.host > 0) == (pinned > 0), "{held:?}");
    }
}

fn a_key_that_does_not_fit_leaves_room_for_witnesses(kind: DriverKind, _: u32) {
    let job = Job::new(1000, true);
    let half = job.key.bytes() / 2;
    let limits = Limits { vram: job.cap_for_keys(kind, half), pinned: 0 };
    let backend = open(kind, limits, small_chunks());
    job.assert_right(&backend, &mut OpenGate::default());
    let held = backend.residency(&job.key).device;
    assert!((half / 2..=half).contains(&held), "{held} bytes are resident, with room for {half}");
}

fn keys_take_turns(kind: DriverKind, _: u32) {
    let [first, second] = [false, true].map(|prepared| Job::new(1000, prepared));
    let backend = open(
        kind,
        Limits { vram: first.cap_for_keys(kind, first.key.bytes() * 5 / 4), pinned: 0 },
        small_chunks(),
    );
    for (job, other) in [(&first, &second), (&second, &first), (&first, &second)] {
        job.assert_right(&backend, &mut OpenGate::default());
        assert_eq!(backend.residency(&job.key).device, job.key.bytes());
        assert!(backend.residency(&other.key).device < other.key.bytes());
    }
}

/// Runs other work at the first few pauses of each kind.
struct Interrupter<'a> {
    backend: &'a Cuda,
    /// For slices, then for stages, with how many turns each has left.
    jobs: [(&'a Job, usize); 2],
    asked: usize,
}

impl Gate for Interrupter<'_> {
    fn acquire(&mut self, _: Keep) -> cuzk_gpu::Result<()> {
        Ok(())
    }

    fn release(&mut self) {}

    fn should_pause(&mut self, pause: Pause) -> bool {
        self.asked += 1;
        self.jobs[pause as usize].1 > 0 && (pause == Pause::Stage || self.asked.is_multiple_of(7))
    }

    fn pause(&mut self, pause: Pause) -> cuzk_gpu::Result<()> {
        let (job, turns) = &mut self.jobs[pause as usize];
        *turns -= 1;
        job.assert_right(self.backend, &mut OpenGate::default());
        Ok(())
    }

    fn record(&mut self, _: TraceEvent) {}
}

fn urgent_work_runs_in_pauses(kind: DriverKind, _: u32) {
    let (urgent, other, long) = (Job::new(20, false), Job::new(30, false), Job::new(100, true));
    let backend = open(kind, Limits::default(), Tweaks::default());
    backend.load(&urgent.key, Keep::Reserved, &mut OpenGate::default()).unwrap();
    let mut gate = Interrupter { backend: &backend, jobs: [(&urgent, 3), (&other, 4)], asked: 0 };
    long.assert_right(&backend, &mut gate);
    assert_eq!(gate.jobs.map(|(_, turns)| turns), [0, 0]);
    assert_eq!(backend.residency(&urgent.key).device, urgent.key.bytes());
}

fn proves_after_a_reset(kind: DriverKind, _: u32) {
    let (job, backend) = (Job::new(20, false), open(kind, Limits::default(), Tweaks::default()));
    job.assert_right(&backend, &mut OpenGate::default());
    backend.reset().unwrap();
    assert_eq!(backend.residency(&job.key).device, 0);
    job.assert_right(&backend, &mut OpenGate::default());
}

macro_rules! on_each_driver {
    ($($test:ident),*) => {
        on_each_driver!(@ #[cfg(feature = "emulator")] simulated, Emulator, 8, [doc = "A simulation."], $($test),*);
        on_each_driver!(@ cudarc, Cudarc, 14, [ignore = "needs a GPU"], $($test),*);
        on_each_driver!(@ #[cfg(feature = "cuda-ffi")] cuda_ffi, Ffi, 14, [ignore = "needs a GPU"], $($test),*);
    };
    (@ $(#[$when:meta])? $module:ident, $kind:ident, $scale:literal, [$mark:meta], $($test:ident),*) => {
        $(#[$when])?
        mod $module {
            $(#[test] #[$mark]
            fn $test() {
                let scale = std::env::var("CUZK_TEST_SCALE").map_or($scale, |scale| scale.parse().unwrap());
                super::$test(super::DriverKind::$kind, scale);
            })*
        }
    };
}

on_each_driver!(
    default_plans,
    affine_rounds,
    sorts_across_tiles,
    transforms_in_several_passes,
    streams_what_does_not_fit,
    a_key_that_does_not_fit_leaves_room_for_witnesses,
    keys_take_turns,
    urgent_work_runs_in_pauses,
    proves_after_a_reset
);
