//! The prover in this process, on a scripted GPU whose sums come from the CPU.

use std::fs::{self, File};
use std::sync::{Arc, mpsc};

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_bin::config::Config;
use cuzk_bin::params::Store;
use cuzk_bin::progress::Progress;
use cuzk_bin::prover::{CircuitStatus, Devices, KeyState, Proof, Prover, options};
use cuzk_gpu::backend::{
    DeviceInfo, Direction, Footprint, Gate, GpuInfo, Keep, KeyWork, Primitives, Proving, Residency,
    Sums, Tuning,
};
use cuzk_gpu::cpu::Cpu;
use cuzk_gpu::{Backend, Error, ProvingKey, Result};
use cuzk_pce::Witness;
use cuzk_pce::filecoin::{CircuitId, Kind};
use parking_lot::Mutex;

use crate::support::*;

/// Runs before each call of `sums`. `Ok(false)` makes the call's result wrong.
type Script = Box<dyn Fn(&ProvingKey) -> Result<bool> + Send + Sync>;

/// It holds no key, so each proof reads the key's files.
struct ScriptedGpu(Cpu, Script);

impl Backend for ScriptedGpu {
    fn info(&self) -> DeviceInfo {
        DeviceInfo { gpu: Some(GpuInfo::default()), ..self.0.info() }
    }

    fn reset(&self) -> Result<()> {
        Ok(())
    }
}

impl Proving for ScriptedGpu {
    fn footprint(&self, key: &ProvingKey) -> Result<Footprint> {
        self.0.footprint(key)
    }

    fn load(&self, _: &Arc<ProvingKey>, _: Keep, _: &mut dyn Gate) -> Result<()> {
        Ok(())
    }

    fn evict(&self, _: &ProvingKey) {}

    fn residency(&self, _: &ProvingKey) -> Residency {
        Residency::default()
    }

    fn sums(
        &self,
        key: &Arc<ProvingKey>,
        group: &[Arc<Witness>],
        tuning: &Tuning,
        gate: &mut dyn Gate,
    ) -> Result<Vec<Sums>> {
        let is_right = (self.1)(key)?;
        let sums = self.0.sums(key, group, tuning, gate)?.into_iter();
        Ok(sums.map(|sums| if is_right { sums } else { Sums { h: sums.l, ..sums } }).collect())
    }
}

impl Primitives for ScriptedGpu {
    fn msm_g1(&self, bases: &[G1Affine], scalars: &[Scalar]) -> Result<G1Projective> {
        self.0.msm_g1(bases, scalars)
    }

    fn msm_g2(&self, bases: &[G2Affine], scalars: &[Scalar]) -> Result<G2Projective> {
        self.0.msm_g2(bases, scalars)
    }

    fn ntt(&self, values: &mut [Scalar], direction: Direction) -> Result<()> {
        self.0.ntt(values, direction)
    }
}

impl KeyWork for ScriptedGpu {}

/// A prover on the keys of a [`Home`].
pub struct Rig(pub Prover);

impl Rig {
    /// `settings` are lines of a configuration file.
    pub fn config(home: &Home, settings: &str) -> Config {
        let mut config = Config::parse(&format!("gpus.backend = 'cpu'\n{settings}")).unwrap();
        (config.srs.param_cache, config.srs.cache_dir) =
            (Some(home.path("params")), Some(home.path("cache")));
        config.srs.allow_unofficial = true;
        config
    }

    pub fn store(home: &Home) -> Store {
        Store::new(&Self::config(home, "").srs, Progress::hidden())
    }

    /// On the CPU, and watching its keys.
    pub async fn watching(home: &Home, settings: &str) -> Self {
        let config = Self::config(home, settings);
        let prover = Prover::start(&config, Self::store(home), &[], true).await.unwrap();
        prover.watch_keys(&config).await;
        Self(prover)
    }

    pub fn scripted(
        home: &Home,
        script: impl Fn(&ProvingKey) -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        let gpu = ScriptedGpu(Cpu::new().with_cache(0), Box::new(script));
        let devices = Devices { backends: vec![Arc::new(gpu)], settings: Default::default() };
        Self(Prover::with_devices(devices, Self::store(home)).unwrap())
    }

    /// The prover verifies each proof that it gives.
    pub async fn prove(&self, circuit: CircuitId, seed: u64) -> Result<Proof, String> {
        let proof = self.0.prove(sample(circuit, seed), options(circuit.kind, "", 0)).await;
        proof.map_err(|error| format!("{error:#}"))
    }

    pub fn status(&self, circuit: CircuitId) -> CircuitStatus {
        self.0.circuits().into_iter().find(|status| status.circuit == circuit).unwrap()
    }

    pub async fn until(&self, circuit: CircuitId, state: KeyState) -> CircuitStatus {
        let check = async || Some(self.status(circuit)).filter(|status| status.state == state);
        eventually(&format!("{circuit} is {}", state.name()), check).await
    }

    pub fn device_faults(&self) -> u64 {
        self.0.engine().snapshot().devices[0].faults
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cpu_proves_a_block_while_the_gpu_is_stuck_and_the_times_add_up() {
    let (home, (release, stuck)) = (Home::with(&[WINNING]), mpsc::channel::<()>());
    let (stuck, log) = (Mutex::new(stuck), home.path("log"));
    tracing_subscriber::fmt().with_writer(File::create(&log).unwrap()).init();
    let rig = Rig::scripted(&home, move |_| Ok(stuck.lock().recv().is_err()));
    let proof = rig.prove(WINNING, 1).await.unwrap();
    assert_valid(&sample(WINNING, 1), &proof.bytes);
    assert_says(&fs::read_to_string(log).unwrap(), "proving WinningPoSt on the CPU");
    assert!(proof.times.wait > 1.9, "{:?}", proof.times);
    let stages: f64 = proof.times.stages().iter().map(|(_, seconds)| seconds).sum();
    assert!((stages - proof.times.total).abs() < 1e-6, "{:?}", proof.times);
    drop(release);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_its_last_gpu_lost_it_is_not_ready_and_still_proves_a_block() {
    let home = Home::with(&[WINDOW, WINNING]);
    let fatal = || Error::Fatal { call: "a kernel", reason: "launch failure".into() };
    let rig = Rig::scripted(&home, move |_| Err(fatal()));
    assert_says(&rig.prove(WINDOW, 1).await.unwrap_err(), "GPU 0 was set aside");
    assert_says(&rig.0.readiness().unwrap_err(), "launch failure");
    assert!(rig.status(WINDOW).state.is_usable() && !rig.0.can_prove(WINDOW));
    rig.prove(WINNING, 1).await.unwrap();
}

#[tokio::test]
async fn a_request_too_large_to_decode_in_the_budget_is_refused_with_both_numbers() {
    let rig = Rig::watching(&Home::with(&[]), "memory.total_budget = '128MiB'").await;
    let mut request = sample(POREP, 1);
    request.vanilla_proof = vec![0; 100 << 20];
    let error = rig.0.prove(request, options(Kind::PoRep, "", 0)).await.unwrap_err();
    let numbers =
        format!("needs {} bytes of RAM at once, and the budget leaves it {}", 125 << 20, 112 << 20);
    assert_says(&format!("{error:#}"), &numbers);
    assert!(rig.0.charge_upload(Kind::PoRep, 50 << 20).await.is_err());
    let _charge = rig.0.charge_upload(Kind::PoRep, 40 << 20).await.unwrap();
    assert_eq!(rig.0.engine().snapshot().memory.used, 90 << 20);
}
