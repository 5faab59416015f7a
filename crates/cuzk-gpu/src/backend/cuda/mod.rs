//! The CUDA back end. All sequencing is written once, over a thin driver.
//!
//! Each layer uses only those before it: `card` describes a GPU, `driver` calls CUDA, `memory` owns
//! and copies, `kernels` launches, and `prover` decides what runs when and what is kept where.

mod card;
mod driver;
mod kernels;
mod memory;
mod neighbour;
mod prover;

use std::sync::Arc;
use std::time::Duration;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_pce::Witness;
use parking_lot::Mutex;

pub use self::card::{Card, CurveVariants, Overrides, Reduction, Variants};
pub use self::driver::DriverKind;
#[cfg(feature = "emulator")]
pub use self::driver::{Emulator, Fault};
use self::driver::{Platform, Properties};
pub use self::memory::PinnedPool;
pub use self::neighbour::Neighbour;
pub use self::prover::Limits;
use self::prover::{Device, key_work, primitives};
use crate::arith::{Curve, Direction};
use crate::backend::{
    self, Backend, BackendKind, DeviceInfo, Footprint, Gate, GpuInfo, Keep, KeyWork, OpenGate,
    Primitives, Proving, Residency, Sums, Tuning,
};
use crate::error::{Error, Result};
use crate::key::ProvingKey;

/// The GPUs that `kind` finds, without opening them.
pub fn devices(kind: DriverKind) -> Result<Vec<DeviceInfo>> {
    let platform = kind.platform()?;
    Ok(platform.devices()?.iter().map(|properties| describe(&*platform, properties)).collect())
}

/// How the kernels were compiled.
#[derive(Clone, Copy, Debug)]
pub struct Build {
    /// The CUDA version, as (major, minor).
    pub version: (u32, u32),
    /// Such as `sm_86, sm_90`.
    pub architectures: &'static str,
}

/// `None` for a build without kernels. It needs no driver.
pub fn built_with() -> Option<Build> {
    let version = env!("CUZK_BUILT_VERSION").parse().ok().filter(|&version| version != 0)?;
    Some(Build { version: major_minor(version), architectures: env!("CUZK_BUILT_ARCHS") })
}

/// The newest CUDA version that the installed driver runs, and the version that built the kernels,
/// each as (major, minor). The driver's major version must be no lower.
pub fn versions(kind: DriverKind) -> Result<[(u32, u32); 2]> {
    let built = built_with().map_or((0, 0), |build| build.version);
    Ok([major_minor(kind.platform()?.version()?), built])
}

fn major_minor(version: u32) -> (u32, u32) {
    (version / 1000, version % 1000 / 10)
}

/// Opens a GPU.
pub fn open(kind: DriverKind, ordinal: usize, limits: &Limits) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(Cuda::open(kind, ordinal, limits, Overrides::default())?))
}

fn describe(platform: &dyn Platform, properties: &Properties) -> DeviceInfo {
    let Properties { ordinal, card, bus_id, uuid, .. } = properties;
    let hex = format!("{:032x}", u128::from_be_bytes(*uuid));
    let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
    let gpu = GpuInfo {
        ordinal: *ordinal,
        bus_id: Some(bus_id.clone()),
        uuid: Some(format!("GPU-{}", groups.join("-"))),
        memory_total: card.memory,
        memory_budget: card.memory,
        memory_used: 0,
        pinned_used: 0,
    };
    DeviceInfo { kind: platform.kind(), name: card.name.clone(), gpu: Some(gpu) }
}

/// One GPU. Several may be open on one card; each then sees the others as other processes.
pub struct Cuda {
    platform: Arc<dyn Platform>,
    properties: Properties,
    limits: Limits,
    overrides: Overrides,
    /// `None` during a reset, and after one that failed.
    device: Mutex<Option<Arc<Device>>>,
}

#[cfg(feature = "emulator")]
impl Emulator {
    /// Opens a back end on this simulated GPU.
    pub fn open(&self, limits: &Limits, overrides: Overrides) -> Result<Cuda> {
        Cuda::on(Arc::new(self.clone()), self.ordinal(), limits, overrides)
    }
}

impl Cuda {
    /// Opens a GPU, with overrides.
    pub fn open(
        kind: DriverKind,
        ordinal: usize,
        limits: &Limits,
        overrides: Overrides,
    ) -> Result<Self> {
        Self::on(kind.platform()?, ordinal, limits, overrides)
    }

    fn on(
        platform: Arc<dyn Platform>,
        ordinal: usize,
        limits: &Limits,
        mut overrides: Overrides,
    ) -> Result<Self> {
        if !overrides.are_in_range() {
            return Err(platform.unavailable(format!(
                "an override is outside its documented range: {overrides:?}"
            )));
        }
        let devices = platform.devices()?;
        let missing = platform
            .unavailable(format!("there is no GPU {ordinal}; {} were found", devices.len()));
        let properties =
            devices.into_iter().find(|device| device.ordinal == ordinal).ok_or(missing)?;
        let mut device = Device::open(&*platform, &properties, limits, &overrides)?;
        if overrides.variants.is_none()
            && overrides.card.is_none()
            && platform.kind() != BackendKind::Emulator
        {
            overrides.variants = kernels::msm::trial(&device.gpu, device.capacity())?;
            device.gpu.card.variants = overrides.variants.unwrap_or(device.gpu.card.variants);
        }
        Ok(Self {
            platform,
            properties,
            limits: limits.clone(),
            overrides,
            device: Mutex::new(Some(device.into())),
        })
    }

    /// The variants that were given or that the trial found. Passing them in [`Overrides`] spares the
    /// next process the trial. `None` if the card had no room for one.
    pub fn variants(&self) -> Option<Variants> {
        self.overrides.variants
    }

    /// [`Primitives::msm_g1`], with the time that it takes once its inputs are on the device.
    pub fn timed_msm_g1(
        &self,
        bases: &[G1Affine],
        scalars: &[Scalar],
        gate: &mut dyn Gate,
    ) -> Result<(G1Projective, Duration)> {
        backend::check_pairs(bases.len(), scalars.len())?;
        primitives::msm(&*self.device()?, gate, bases, scalars)
    }

    /// [`Primitives::msm_g2`], timed in the same way.
    pub fn timed_msm_g2(
        &self,
        bases: &[G2Affine],
        scalars: &[Scalar],
        gate: &mut dyn Gate,
    ) -> Result<(G2Projective, Duration)> {
        backend::check_pairs(bases.len(), scalars.len())?;
        primitives::msm(&*self.device()?, gate, bases, scalars)
    }

    /// [`Primitives::ntt`], with the time that it takes on the device.
    pub fn timed_ntt(
        &self,
        values: &mut [Scalar],
        direction: Direction,
        gate: &mut dyn Gate,
    ) -> Result<Duration> {
        backend::check_domain(values.len())?;
        primitives::ntt(&*self.device()?, gate, values, direction)
    }

    fn device(&self) -> Result<Arc<Device>> {
        let lost = || Error::Device { call: "reset", reason: "the device has no context".into() };
        self.device.lock().clone().ok_or_else(lost)
    }
}

impl Backend for Cuda {
    fn info(&self) -> DeviceInfo {
        let mut info = describe(&*self.platform, &self.properties);
        if let (Some(gpu), Ok(device)) = (&mut info.gpu, self.device()) {
            (info.name, gpu.memory_total) = (device.gpu.card.name.clone(), device.gpu.card.memory);
            gpu.memory_budget = device.capacity() as u64;
            gpu.memory_used = device.gpu.context.allocated_bytes() as u64;
            gpu.pinned_used = self.limits.pinned.used();
        }
        info
    }

    /// Gives back everything that this back end made, and opens the device again. The process's
    /// other users of the GPU are left alone.
    fn reset(&self) -> Result<()> {
        let old = self.device.lock().take();
        if let Some(old) = old {
            // A reader of `info` holds the device for a moment; a hung call holds it for good.
            let is_shared = || Arc::strong_count(&old) > 1;
            (0..100)
                .take_while(|_| is_shared())
                .for_each(|_| std::thread::sleep(Duration::from_millis(100)));
            if is_shared() {
                *self.device.lock() = Some(old);
                return Err(Error::Device {
                    call: "reset",
                    reason: "a call is still using the device".into(),
                });
            }
        }
        let device =
            Device::open(&*self.platform, &self.properties, &self.limits, &self.overrides)?;
        *self.device.lock() = Some(device.into());
        Ok(())
    }
}

impl Proving for Cuda {
    fn footprint(&self, key: &ProvingKey) -> Result<Footprint> {
        self.device()?.footprint(key)
    }

    fn load(&self, key: &Arc<ProvingKey>, keep: Keep, gate: &mut dyn Gate) -> Result<()> {
        self.footprint(key)?;
        prover::load(&*self.device()?, key, keep, gate)
    }

    fn evict(&self, key: &ProvingKey) {
        if let Ok(device) = self.device() {
            device.evict(key);
        }
    }

    fn shrink(&self) {
        // A device that has failed says so at its next proof.
        let _ = self.device().and_then(|device| device.shrink());
    }

    fn residency(&self, key: &ProvingKey) -> Residency {
        self.device().map(|device| device.residency(key)).unwrap_or_default()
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
        prover::sums(&*self.device()?, key, group, tuning, gate)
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
        match curve {
            Curve::G1 => key_work::multiply_generator::<G1Affine>(&*self.device()?, scalars, out),
            Curve::G2 => key_work::multiply_generator::<G2Affine>(&*self.device()?, scalars, out),
        }
    }

    fn scale_points(&self, points: &mut [G1Affine], scalars: &[Scalar]) -> Result<()> {
        backend::check_pairs(points.len(), scalars.len())?;
        key_work::scale(&*self.device()?, points, scalars)
    }

    fn transform_points(
        &self,
        points: &mut [G1Affine],
        len: usize,
        direction: Direction,
    ) -> Result<()> {
        backend::check_runs(points.len(), len)?;
        key_work::transform(&*self.device()?, points, len, direction)
    }
}
