//! From request bytes to a verified proof.

// Each module uses only those above it.
mod kind;
mod proof;
mod threads;
mod trials;
mod verify;

mod devices;

mod engines;

mod keys;

mod job;

mod prove;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cuzk_pce::filecoin::CircuitId;
use cuzk_sched::{Class, Engine, Error, Loading};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use self::devices::{Devices, ram_budget};
use self::engines::Engines;
pub use self::job::Job;
pub use self::keys::{CircuitStatus, KeyState};
use self::keys::{Keys, prepares};
pub(crate) use self::kind::class;
pub use self::kind::{kind_name, options};
pub use self::proof::{Proof, Times};
use self::threads::{Pool, detached};
pub use self::verify::verify;
use crate::config::Config;
use crate::params::Store;

/// How long [`Prover::watch_keys`] waits for the first look at the files.
const FIRST_LOOK: Duration = Duration::from_secs(1);

/// An engine with its keys. Dropping the future of any of its calls cancels that call's work.
pub struct Prover {
    /// Looks after the keys, until this is dropped.
    watch: Mutex<JoinSet<()>>,
    /// The circuits of `srs.preload`, once keys are watched.
    required: Mutex<Vec<CircuitId>>,
    paused: watch::Sender<bool>,
    engines: Arc<Engines>,
    keys: Arc<Keys>,
    /// By class.
    pools: Vec<Pool>,
}

impl Prover {
    /// Opens the devices, and meanwhile starts to open the keys of the `expected` circuits.
    ///
    /// With the automatic choice of back end and no GPU, it takes the CPU if `cpu_will_do`.
    pub async fn start(
        config: &Config,
        store: Store,
        expected: &[CircuitId],
        cpu_will_do: bool,
    ) -> Result<Self> {
        let (keys, config, mut opening) = (Keys::new(store), config.clone(), JoinSet::new());
        for &circuit in expected {
            let keys = keys.clone();
            // A failure shows again when the key is needed.
            opening.spawn(async move { drop(keys.current(circuit).await) });
        }
        Self::assemble(detached(move || Devices::open(&config, cpu_will_do)).await?, keys, opening)
    }

    /// A prover on back ends that the caller has opened.
    pub fn with_devices(devices: Devices, store: Store) -> Result<Self> {
        Self::assemble(devices, Keys::new(store), JoinSet::new())
    }

    fn assemble(devices: Devices, keys: Arc<Keys>, tasks: JoinSet<()>) -> Result<Self> {
        let engines = Arc::new(Engines::new(devices)?);
        keys.attach(&engines);
        let pools = Class::ALL.into_iter().map(Pool::new).collect::<Result<_>>()?;
        let (required, paused) = Default::default();
        Ok(Self { watch: tasks.into(), required, paused, engines, keys, pools })
    }

    /// The engine, for its state and its timeline.
    pub fn engine(&self) -> &Engine {
        &self.engines.main
    }

    /// Where its keys come from.
    pub fn store(&self) -> &Store {
        self.keys.store()
    }

    /// From now on, checks each key as it appears or changes, keeps those of WinningPoSt and
    /// `srs.preload` loaded, and obeys `srs.auto_prepare`.
    ///
    /// It returns once every circuit's state is known, or after a second.
    pub async fn watch_keys(&self, config: &Config) {
        let preload: Vec<_> = config.srs.preload.iter().map(|named| named.0).collect();
        self.keys.watch(&preload, &self.paused.subscribe(), &mut self.watch.lock());
        *self.required.lock() = preload;
        let has_gpu = self.engine().snapshot().devices.iter().any(|it| it.info.gpu.is_some());
        for circuit in CircuitId::ALL.into_iter().filter(|&it| prepares(&config.srs, it, has_gpu)) {
            let preparing = self.keys.clone().keep_prepared(circuit, self.paused.subscribe());
            self.watch.lock().spawn(preparing);
        }
        let all_known = async {
            while self.circuits().iter().any(|status| status.state == KeyState::Checking) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = tokio::time::timeout(FIRST_LOOK, all_known).await;
        self.keys.report_gaps();
    }

    /// Holds back the loads of `srs.preload` and preparing, while another process has the memory.
    pub fn pause_background(&self, paused: bool) {
        self.paused.send_replace(paused);
    }

    /// The state of every circuit's key, as last seen. It never touches the disk.
    pub fn circuits(&self) -> Vec<CircuitStatus> {
        CircuitId::ALL.into_iter().map(|circuit| self.keys.status(circuit)).collect()
    }

    /// Whether the circuit has a usable key and a device.
    pub fn can_prove(&self, circuit: CircuitId) -> bool {
        self.keys.status(circuit).state.is_usable() && self.engine().check_devices().is_ok()
    }

    /// Fails, with the reason, without a usable device or key, or while a key that `srs.preload`
    /// names is unusable.
    pub fn readiness(&self) -> Result<(), String> {
        self.engine().check_devices().map_err(|error| error.to_string())?;
        let (circuits, required) = (self.circuits(), self.required.lock());
        let is_lacking =
            |it: &&CircuitStatus| required.contains(&it.circuit) && !it.state.is_usable();
        match circuits.iter().find(is_lacking) {
            Some(CircuitStatus { circuit, state, .. }) => {
                Err(format!("srs.preload names {circuit}, and its key's state is {}", state.name()))
            }
            None if circuits.iter().any(|it| it.state.is_usable()) => Ok(()),
            None => Err("no circuit has a usable key".into()),
        }
    }

    /// Loads a circuit's key ahead of need, and says whether it was loaded already.
    pub async fn preload(&self, circuit: CircuitId) -> Result<bool> {
        let key = self.keys.current(circuit).await?;
        let held = self.engine().snapshot().keys.iter().any(|it| it.key.id() == key.proving.id());
        let loaded = self.keys.preload(&key, Loading::wait_for_all).await;
        loaded.map(|()| held).with_context(|| format!("cannot load {circuit}"))
    }

    /// Unloads a circuit's key, and gives the bytes that this frees; `None` if it was not open.
    pub async fn evict(&self, circuit: CircuitId) -> Result<Option<u64>> {
        let Some(key) = self.keys.find(circuit) else { return Ok(None) };
        if let jobs @ 1.. = self.keys.status(circuit).jobs {
            return Err(Error::KeyInUse { jobs }.into());
        }
        let keys = self.engine().snapshot().keys;
        let places =
            keys.iter().filter(|it| it.key.id() == key.proving.id()).flat_map(|it| &it.residency);
        let points = places.map(|at| at.device + at.host).sum::<u64>();
        let (engines, proving) = (self.engines.clone(), key.proving.clone());
        detached(move || Ok(engines.main.evict(&proving)?)).await?;
        self.keys.close(&key);
        Ok(Some(points + key.proving.circuit().bytes() as u64))
    }
}
