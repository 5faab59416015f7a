//! The CUDA back end. All sequencing is written once, over a thin driver.

mod circuit;
mod context;
mod device;
mod direct;
mod driver;
mod kernels;
mod load;
mod msm;
mod ntt;
mod points;
mod quotient;
mod residency;
mod run;
mod settings;
mod spans;
mod stage;
mod sums;
mod transfer;

use std::sync::Arc;
use std::time::Duration;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_pce::Witness;
use parking_lot::Mutex;

use self::circuit::DeviceCircuit;
use self::device::Device;
pub use self::driver::DriverKind;
use self::driver::Properties;
use self::run::Run;
pub use self::settings::{Limits, Tweaks};
use crate::backend::{
    self, Backend, BackendKind, DeviceInfo, Direction, Footprint, Gate, GpuInfo, Keep, KeyWork,
    OpenGate, Primitives, Proving, Residency, Sums, Tuning,
};
use crate::key::{Curve, ProvingKey};
use crate::{Error, Result};

/// The GPUs that `kind` finds, without opening them.
pub fn devices(kind: DriverKind) -> Result<Vec<DeviceInfo>> {
    Ok(kind
        .platform()?
        .devices()?
        .iter()
        .enumerate()
        .map(|(ordinal, card)| describe(kind, ordinal, card))
        .collect())
}

/// The newest CUDA version that the installed driver runs, and the version that built the kernels,
/// each as (major, minor). The driver's major version must be no lower.
pub fn versions(kind: DriverKind) -> Result<[(u32, u32); 2]> {
    let built = env!("CUZK_BUILT_VERSION").parse().unwrap_or(0);
    Ok([kind.platform()?.version()?, built].map(|version| (version / 1000, version % 1000 / 10)))
}

/// Opens a GPU.
pub fn open(kind: DriverKind, ordinal: usize, limits: &Limits) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(Cuda::open(kind, ordinal, limits, Tweaks::default())?))
}

fn describe(kind: DriverKind, ordinal: usize, card: &Properties) -> DeviceInfo {
    let (memory_total, memory_budget) = (card.memory, card.memory);
    let gpu = GpuInfo { ordinal, memory_total, memory_budget, ..GpuInfo::default() };
    let kind = match kind {
        DriverKind::Cudarc => BackendKind::Cudarc,
        DriverKind::Ffi => BackendKind::CudaFfi,
        #[cfg(feature = "emulator")]
        DriverKind::Emulator => BackendKind::Emulator,
    };
    DeviceInfo { kind, name: card.name.clone(), gpu: Some(gpu) }
}

/// One GPU.
pub struct Cuda {
    kind: DriverKind,
    limits: Limits,
    tweaks: Tweaks,
    ordinal: usize,
    info: DeviceInfo,
    /// `None` during a reset, and after one that failed.
    device: Mutex<Option<Arc<Device>>>,
}

impl Cuda {
    /// Opens a GPU, with overrides.
    pub fn open(kind: DriverKind, ordinal: usize, limits: &Limits, tweaks: Tweaks) -> Result<Self> {
        if !tweaks.are_in_range() {
            return Err(
                kind.unavailable(format!("a tweak is outside its documented range: {tweaks:?}"))
            );
        }
        let device = Device::open(kind, ordinal, limits, tweaks)?;
        let info = describe(kind, ordinal, &device.properties);
        Ok(Self {
            kind,
            limits: *limits,
            tweaks,
            ordinal,
            info,
            device: Mutex::new(Some(device.into())),
        })
    }

    /// [`Backend::msm_g1`], with the time that it takes once its inputs are on the device.
    pub fn timed_msm_g1(
        &self,
        bases: &[G1Affine],
        scalars: &[Scalar],
        gate: &mut dyn Gate,
    ) -> Result<(G1Projective, Duration)> {
        backend::check_pairs(bases.len(), scalars.len())?;
        self.run(gate, |run| direct::msm(run, Curve::G1, bases, scalars))
    }

    /// [`Backend::msm_g2`], timed in the same way.
    pub fn timed_msm_g2(
        &self,
        bases: &[G2Affine],
        scalars: &[Scalar],
        gate: &mut dyn Gate,
    ) -> Result<(G2Projective, Duration)> {
        backend::check_pairs(bases.len(), scalars.len())?;
        self.run(gate, |run| direct::msm(run, Curve::G2, bases, scalars))
    }

    /// [`Backend::ntt`], with the time that it takes on the device.
    pub fn timed_ntt(
        &self,
        values: &mut [Scalar],
        direction: Direction,
        gate: &mut dyn Gate,
    ) -> Result<Duration> {
        backend::check_domain(values.len())?;
        self.run(gate, |run| direct::ntt(run, values, direction))
    }

    fn device(&self) -> Result<Arc<Device>> {
        self.device.lock().clone().ok_or_else(|| Error::Device {
            call: "reset",
            reason: "the device has no context".into(),
        })
    }

    fn run<T>(&self, gate: &mut dyn Gate, work: impl FnOnce(&mut Run) -> Result<T>) -> Result<T> {
        let device = self.device()?;
        work(&mut Run::begin(&device, Keep::Cached, gate, true)?)
    }

    /// Borrows the lane of reserved keys if the shared one is busy and there are none.
    fn run_on_either_lane(&self, work: impl FnOnce(&mut Run) -> Result<()>) -> Result<()> {
        let device = self.device()?;
        let borrows = device.lane(Keep::Cached).is_busy() && device.store.reserved_bytes() == 0;
        let keep = if borrows { Keep::Reserved } else { Keep::Cached };
        work(&mut Run::begin(&device, keep, &mut OpenGate::default(), true)?)
    }
}

impl Backend for Cuda {
    fn info(&self) -> DeviceInfo {
        let mut info = self.info.clone();
        if let (Ok(device), Some(info)) = (self.device(), &mut info.gpu) {
            let context = &device.context;
            (info.memory_budget, info.memory_used, info.pinned_used) =
                (context.budget, context.device_bytes(), context.pinned_bytes());
        }
        info
    }

    fn reset(&self) -> Result<()> {
        let old = self.device.lock().take();
        if let Some(mut old) = old {
            // A reader of `info` holds the device for a moment; a running call holds it for good.
            for tries_left in (0..100).rev() {
                match Arc::try_unwrap(old) {
                    Ok(_) => break,
                    Err(shared) if tries_left > 0 => old = shared,
                    Err(shared) => {
                        *self.device.lock() = Some(shared);
                        return Err(Error::Device {
                            call: "reset",
                            reason: "a call is still using the device".into(),
                        });
                    }
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        // SAFETY: everything that this back end made in the context belonged to the old device.
        unsafe { self.kind.platform()?.reset(self.ordinal) }?;
        let device = Device::open(self.kind, self.ordinal, &self.limits, self.tweaks)?;
        *self.device.lock() = Some(device.into());
        Ok(())
    }
}

impl Proving for Cuda {
    fn footprint(&self, key: &ProvingKey) -> Result<Footprint> {
        let (device, circuit) = (self.device()?, key.circuit());
        let (least, wanted) = load::workspace_range(&device, key);
        let own = DeviceCircuit::bytes(circuit);
        let budget = if device.store.keep(key) == Keep::Reserved {
            device.context.budget
        } else {
            device.unreserved_bytes() as u64
        };
        if (least + own) as u64 > budget {
            return Err(Error::TooLarge { needed: (least + own) as u64, budget });
        }
        // Staging holds three bitmaps with ranks, two without, and the full set: 1.25 bytes a variable.
        // Witnesses stay on the host unless two dense ones fit beside the working memory.
        let spare = (budget as usize)
            .saturating_sub(device.workspace_bytes(Keep::Cached, least, wanted) + own);
        Ok(Footprint {
            key: 0,
            call: (circuit.aux_len() * 5 / 4 + own) as u64,
            copies_witnesses: spare < circuit.aux_len() * 66,
        })
    }

    fn load(&self, key: &Arc<ProvingKey>, keep: Keep, gate: &mut dyn Gate) -> Result<()> {
        self.footprint(key)?;
        let device = self.device()?;
        load::register(&device, key, keep);
        load::begin_stage(&mut Run::begin(&device, device.store.keep(key), gate, true)?, key)
            .map(drop)
    }

    fn evict(&self, key: &ProvingKey) {
        if let Ok(device) = self.device() {
            device.store.remove(key);
        }
    }

    fn residency(&self, key: &ProvingKey) -> Residency {
        self.device().map(|device| device.store.residency(key)).unwrap_or_default()
    }

    fn sums(
        &self,
        key: &Arc<ProvingKey>,
        group: &[Arc<Witness>],
        tuning: &Tuning,
        gate: &mut dyn Gate,
    ) -> Result<Vec<Sums>> {
        backend::check_group(key, group)?;
        self.footprint(key)?;
        if group.is_empty() {
            return Ok(Vec::new());
        }
        sums::sums(&*self.device()?, key, group, tuning, gate)
    }
}

impl Primitives for Cuda {
    fn msm_g1(&self, bases: &[G1Affine], scalars: &[Scalar]) -> Result<G1Projective> {
        Ok(self.timed_msm_g1(bases, scalars, &mut OpenGate::default())?.0)
    }

    fn msm_g2(&self, bases: &[G2Affine], scalars: &[Scalar]) -> Result<G2Projective> {
        Ok(self.timed_msm_g2(bases, scalars, &mut OpenGate::default())?.0)
    }

    fn ntt(&self, values: &mut [Scalar], direction: Direction) -> Result<()> {
        self.timed_ntt(values, direction, &mut OpenGate::default()).map(drop)
    }
}

impl KeyWork for Cuda {
    fn multiply_generator(&self, curve: Curve, scalars: &[Scalar], out: &mut [u8]) -> Result<()> {
        backend::check_output(curve, scalars.len(), out.len())?;
        self.run(&mut OpenGate::default(), |run| {
            points::multiply_generator(run, curve, scalars, out)
        })
    }

    fn scale_points(&self, points: &mut [G1Affine], scalars: &[Scalar]) -> Result<()> {
        backend::check_pairs(points.len(), scalars.len())?;
        self.run_on_either_lane(|run| points::scale(run, points, scalars))
    }

    fn transform_points(
        &self,
        points: &mut [G1Affine],
        len: usize,
        direction: Direction,
    ) -> Result<()> {
        backend::check_runs(points.len(), len)?;
        points::reverse_runs(points, len);
        self.run_on_either_lane(|run| points::transform(run, points, len, direction))
    }
}
