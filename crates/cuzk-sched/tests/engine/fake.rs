//! A scripted device. Its sums come from the CPU back end, so its proofs are real.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_gpu::backend::{
    BackendKind, DeviceInfo, Direction, Footprint, Gate, GpuInfo, Keep, KeyWork, OpenGate, Pause,
    Primitives, Proving, Residency, Sums, TraceEvent, Tuning,
};
use cuzk_gpu::cpu::Cpu;
use cuzk_gpu::key::Query;
use cuzk_gpu::{Backend, Error, ProvingKey, Result};
use cuzk_pce::Witness;
use group::Group;
use parking_lot::Mutex;

use crate::fixture::tag_of;

/// A call of `sums` is `Load` if need be, `Upload`, the gate, `Kernel(0)`, a slice pause, `Kernel(1)`, a stage pause,
/// `Kernel(2)` and `Download`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    SelfTest,
    Reset,
    Load,
    Evict,
    Shrink,
    Background,
    Upload,
    Kernel(u8),
    Download,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Visit {
    pub step: Step,
    /// The job's tag, in the steps of `sums`.
    pub tag: u64,
    pub group: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Panic,
    /// Every call fails from then on, until a reset.
    Fault,
    /// Only a new process would help.
    Fatal,
    OutOfMemory,
    Wrong,
    BadPoint,
}

type Script = Box<dyn Fn(Visit) -> Option<Trouble> + Send + Sync>;

pub struct Fake {
    script: Script,
    /// `None` if no key fits.
    footprint: Option<Footprint>,
    cpu: Cpu,
    /// `None` for a device that the watchdog leaves alone.
    ordinal: Mutex<Option<usize>>,
    log: Mutex<Vec<Visit>>,
    keys: Mutex<HashMap<u64, Keep>>,
    poisoned: AtomicBool,
    computing: AtomicUsize,
    /// How often two callers computed at once.
    pub collisions: AtomicUsize,
}

impl Fake {
    pub fn sound() -> Arc<Self> {
        Self::new(|_| None)
    }

    pub fn new(script: impl Fn(Visit) -> Option<Trouble> + Send + Sync + 'static) -> Arc<Self> {
        Self::sized(Some(Footprint::default()), script)
    }

    /// Has `trouble` the first `times` that it comes to `step`.
    pub fn failing(step: Step, trouble: Trouble, times: usize) -> Arc<Self> {
        let count = AtomicUsize::new(0);
        Self::new(move |v| {
            (v.step == step && count.fetch_add(1, SeqCst) < times).then_some(trouble)
        })
    }

    pub fn sized(
        footprint: Option<Footprint>,
        script: impl Fn(Visit) -> Option<Trouble> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            script: Box::new(script),
            footprint,
            cpu: Cpu::new(),
            ordinal: Some(0).into(),
            log: Mutex::default(),
            keys: Mutex::default(),
            poisoned: AtomicBool::new(false),
            computing: AtomicUsize::new(0),
            collisions: AtomicUsize::new(0),
        })
    }

    pub fn numbered(self: Arc<Self>, ordinal: Option<usize>) -> Arc<Self> {
        *self.ordinal.lock() = ordinal;
        self
    }

    pub fn visits(&self, step: Step) -> Vec<Visit> {
        self.log.lock().iter().copied().filter(|visit| visit.step == step).collect()
    }

    /// The sizes of the groups that came to their end.
    pub fn groups(&self) -> Vec<usize> {
        self.visits(Step::Download).iter().map(|visit| visit.group).collect()
    }

    /// The job's tag and the number of each kernel that ran.
    pub fn kernels(&self) -> Vec<(u64, u8)> {
        let kernel = |v: &Visit| if let Step::Kernel(n) = v.step { Some((v.tag, n)) } else { None };
        self.log.lock().iter().filter_map(kernel).collect()
    }

    pub fn holds(&self, key: &ProvingKey) -> Option<Keep> {
        self.keys.lock().get(&key.id()).copied()
    }

    /// Follows the script. `Ok(true)` means that the result is to be wrong.
    fn visit(&self, step: Step, group: &[Arc<Witness>]) -> Result<bool> {
        let visit = Visit { step, tag: group.first().map_or(0, |w| tag_of(w)), group: group.len() };
        self.log.lock().push(visit);
        let trouble = (self.script)(visit);
        self.poisoned.fetch_or(trouble == Some(Trouble::Fault), SeqCst);
        match trouble {
            _ if self.poisoned.load(SeqCst) => {
                Err(Error::Device { call: "a fake kernel", reason: "illegal address".into() })
            }
            Some(Trouble::Fatal) => {
                Err(Error::Fatal { call: "a fake kernel", reason: "launch failure".into() })
            }
            Some(Trouble::Panic) => panic!("the fake panics"),
            Some(Trouble::OutOfMemory) => {
                Err(Error::OutOfMemory { what: "a fake buffer", bytes: 1 })
            }
            Some(Trouble::BadPoint) => Err(Error::BadPoint { path: "k".into(), query: Query::H }),
            _ => Ok(trouble.is_some()),
        }
    }

    fn kernels_of(&self, group: &[Arc<Witness>], gate: &mut dyn Gate) -> Result<bool> {
        let mut wrong = false;
        for (number, pause) in (0..).zip([Some(Pause::Slice), Some(Pause::Stage), None]) {
            let start = Instant::now();
            let computing = Computing::begin(self);
            wrong |= self.visit(Step::Kernel(number), group)?;
            drop(computing);
            gate.record(TraceEvent {
                name: "kernel",
                computes: true,
                start,
                duration: start.elapsed(),
            });
            if let Some(pause) = pause.filter(|&pause| gate.should_pause(pause)) {
                gate.pause(pause)?;
            }
        }
        Ok(wrong)
    }
}

struct Computing<'a>(&'a Fake);

impl<'a> Computing<'a> {
    fn begin(fake: &'a Fake) -> Self {
        fake.collisions.fetch_add(fake.computing.fetch_add(1, SeqCst), SeqCst);
        Self(fake)
    }
}

impl Drop for Computing<'_> {
    fn drop(&mut self) {
        self.0.computing.fetch_sub(1, SeqCst);
    }
}

impl Backend for Fake {
    fn info(&self) -> DeviceInfo {
        let bus_id = Some("0000:41:00.0".into());
        let gpu =
            self.ordinal.lock().map(|ordinal| GpuInfo { ordinal, bus_id, ..GpuInfo::default() });
        DeviceInfo { kind: BackendKind::Emulator, gpu, ..self.cpu.info() }
    }

    fn reset(&self) -> Result<()> {
        self.poisoned.store(false, SeqCst);
        self.keys.lock().clear();
        self.visit(Step::Reset, &[]).map(drop)
    }
}

impl Proving for Fake {
    fn footprint(&self, _: &ProvingKey) -> Result<Footprint> {
        self.footprint.ok_or(Error::TooLarge { needed: 12, budget: 8 })
    }

    fn load(&self, key: &Arc<ProvingKey>, keep: Keep, _: &mut dyn Gate) -> Result<()> {
        self.visit(Step::Load, &[])?;
        self.keys.lock().insert(key.id(), keep);
        Ok(())
    }

    fn evict(&self, key: &ProvingKey) {
        self.visit(Step::Evict, &[]).ok();
        self.keys.lock().remove(&key.id());
    }

    fn shrink(&self) {
        self.visit(Step::Shrink, &[]).ok();
    }

    fn residency(&self, key: &ProvingKey) -> Residency {
        let (device, reserved) =
            self.holds(key).map_or((0, false), |keep| (key.bytes(), keep == Keep::Reserved));
        Residency { device, host: 0, reserved }
    }

    fn sums(
        &self,
        key: &Arc<ProvingKey>,
        group: &[Arc<Witness>],
        tuning: &Tuning,
        gate: &mut dyn Gate,
    ) -> Result<Vec<Sums>> {
        if self.holds(key).is_none() {
            self.visit(Step::Load, &[])?;
            self.keys.lock().entry(key.id()).or_insert(Keep::Cached);
        }
        let early = self.visit(Step::Upload, group)?;
        gate.acquire(self.holds(key).unwrap_or(Keep::Cached))?;
        let computed = self.kernels_of(group, gate);
        gate.release();
        let is_wrong = early | computed? | self.visit(Step::Download, group)?;
        let mut sums = self.cpu.sums(key, group, tuning, &mut OpenGate::default())?;
        if is_wrong {
            sums[0].h += G1Projective::generator();
        }
        Ok(sums)
    }
}

impl Primitives for Fake {
    fn msm_g1(&self, bases: &[G1Affine], scalars: &[Scalar]) -> Result<G1Projective> {
        let skipped = usize::from(self.visit(Step::SelfTest, &[])?);
        self.cpu.msm_g1(&bases[skipped..], &scalars[skipped..])
    }

    fn msm_g2(&self, bases: &[G2Affine], scalars: &[Scalar]) -> Result<G2Projective> {
        self.cpu.msm_g2(bases, scalars)
    }

    fn ntt(&self, values: &mut [Scalar], direction: Direction) -> Result<()> {
        self.cpu.ntt(values, direction)
    }
}

impl KeyWork for Fake {
    fn scale_points(&self, points: &mut [G1Affine], scalars: &[Scalar]) -> Result<()> {
        self.visit(Step::Background, &[])?;
        self.cpu.scale_points(points, scalars)
    }
}
