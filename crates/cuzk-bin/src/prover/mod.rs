//! From request bytes to a verified proof.

mod devices;
mod keys;
mod kind;
mod lane;
mod proof;
mod verify;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cuzk_gpu::ProvingKey;
use cuzk_gpu::backend::Keep;
use cuzk_pce::filecoin::{CircuitId, Kind, Request, Statement};
use cuzk_pce::{Scalar, Witness};
use cuzk_sched::{Class, Engine, InputError, Options, PartitionState, Ticket};
pub use devices::{Devices, ram_budget};
pub(crate) use keys::advice;
pub(crate) use kind::class;
pub use kind::{kind_name, options};
use parking_lot::Mutex;
pub use proof::{Proof, Times};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tracing::warn;
pub use verify::verify;

use self::keys::{Key, Keys};
use self::lane::Lane;
use crate::config::Config;
use crate::params::Store;

/// A partition whose witness is not begun this soon is checked on its own. The wait spares an
/// idle prover from hashing anything twice.
const CHECK_AFTER: Duration = Duration::from_millis(200);

/// A decoded request with its key, as the engine takes it.
pub struct Job {
    /// What to prove.
    pub statement: Arc<Statement>,
    /// The key of its circuit.
    pub key: Arc<ProvingKey>,
}

impl cuzk_sched::Job for Job {
    fn key(&self) -> Arc<ProvingKey> {
        self.key.clone()
    }

    fn partitions(&self) -> usize {
        self.statement.partitions()
    }

    fn witness(&self, partition: usize) -> Result<Witness, InputError> {
        Ok(self.statement.witness(partition)?)
    }

    fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>, InputError> {
        Ok(self.statement.public_inputs(partition))
    }

    fn witness_bytes(&self) -> u64 {
        self.statement.circuit_id().witness_bytes() as u64
    }
}

/// An engine with its keys. Dropping the future of any of its calls cancels that call's work.
pub struct Prover {
    engine: Arc<Engine>,
    keys: Arc<Keys>,
    lanes: Vec<Lane>,
    /// The keys whose digests are wrong, with what was found.
    damage: Mutex<BTreeMap<CircuitId, String>>,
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
        let (keys, config) = (Keys::new(store), config.clone());
        for &circuit in expected {
            // A failure shows again when the key is needed.
            tokio::spawn(keys.clone().get(circuit));
        }
        let devices = spawn_blocking(move || Devices::open(&config, cpu_will_do)).await??;
        let engine = Arc::new(Engine::new(devices.backends, devices.settings)?);
        let lanes = Class::ALL.into_iter().map(Lane::new).collect::<Result<_>>()?;
        Ok(Self { engine, keys, lanes, damage: Mutex::default() })
    }

    /// The engine, for its state and its timeline.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Where its keys come from.
    pub fn store(&self) -> &Store {
        &self.keys.store
    }

    pub(crate) fn keys(&self) -> Vec<Arc<Key>> {
        self.keys.all()
    }

    /// Whether any job holds a key.
    pub(crate) fn is_busy(&self) -> bool {
        self.keys().iter().any(|key| key.jobs() > 0)
    }

    /// Notes what hashing found wrong with a key. The key stays in use, since every proof is
    /// verified; the finding goes with each failure.
    pub(crate) fn set_damage(&self, circuit: CircuitId, found: Option<String>) {
        let mut damage = self.damage.lock();
        damage.remove(&circuit);
        damage.extend(found.map(|found| (circuit, found)));
    }

    pub(crate) fn damaged_keys(&self) -> Vec<CircuitId> {
        self.damage.lock().keys().copied().collect()
    }

    fn lane(&self, kind: Kind) -> &Lane {
        &self.lanes[class(kind) as usize]
    }

    /// Decodes, proves and verifies a request.
    pub async fn prove<B>(&self, request: Request<B>, options: Options) -> Result<Proof>
    where
        B: AsRef<[u8]> + Send + Sync + 'static,
    {
        let began = Instant::now();
        let statement =
            self.lane(request.kind).run(move || Ok(Statement::decode(&request)?)).await?;
        let decode = began.elapsed().as_secs_f64();
        let mut proof = self.prove_decoded(Arc::new(statement), options).await?;
        proof.times.decode = decode;
        proof.times.total += decode;
        Ok(proof)
    }

    /// Proves and verifies a request that is already decoded.
    pub async fn prove_decoded(
        &self,
        statement: Arc<Statement>,
        options: Options,
    ) -> Result<Proof> {
        let ticket = OnceLock::new();
        tokio::select! {
            proof = self.run(statement.clone(), options, &ticket) => proof,
            Err(fault) = self.check_waiting(&statement, &ticket) => Err(fault),
        }
    }

    /// Checks the hashes of the partitions that are waiting, for their key or behind other work.
    async fn check_waiting(
        &self,
        statement: &Arc<Statement>,
        ticket: &OnceLock<Ticket>,
    ) -> Result<()> {
        tokio::time::sleep(CHECK_AFTER).await;
        let lane = self.lane(statement.circuit_id().kind);
        for k in 0..statement.partitions() {
            let waits = |ticket: &Ticket| {
                ticket
                    .progress()
                    .is_some_and(|job| job.partitions[k].state == PartitionState::Pending)
            };
            if ticket.get().is_none_or(waits) {
                let statement = statement.clone();
                lane.run(move || Ok(statement.check(k)?)).await?;
            }
        }
        Ok(())
    }

    /// Takes a statement through its key and the engine. `ticket` is set once the engine has it.
    async fn run(
        &self,
        statement: Arc<Statement>,
        options: Options,
        ticket: &OnceLock<Ticket>,
    ) -> Result<Proof> {
        let (began, circuit) = (Instant::now(), statement.circuit_id());
        let (lane, keys) = (self.lane(circuit.kind), self.keys.clone());
        let srs = match statement.is_aggregated() {
            true => Some(lane.run(move || keys.srs()).await?),
            false => None,
        };
        let key = self.key(circuit).await?;
        let _in_use = key.in_use();
        if circuit.kind == Kind::WinningPost {
            // Without memory of its own the proof is slower under load, but can still be made.
            if let Err(error) = self.load(&key).await {
                warn!(%circuit, "cannot reserve memory for the key: {error:#}");
            }
        }
        let opening = began.elapsed();

        let (reply, answer) = oneshot::channel();
        let job = Job { statement: statement.clone(), key: key.proving.clone() };
        let _ =
            ticket.set(self.engine.submit_with(job, options, |result| drop(reply.send(result)))?);
        let proved = answer.await?.map_err(|error| match self.damage.lock().get(&circuit) {
            Some(damage) => anyhow::anyhow!("{error}; {damage}"),
            None => error.into(),
        })?;

        let (mut bytes, ending) = (Vec::new(), Instant::now());
        proved.proofs.iter().try_for_each(|proof| proof.write(&mut bytes))?;
        if let Some(srs) = srs {
            let key = key.proving.clone();
            let aggregate = move || {
                let aggregate = statement.aggregate(&srs, &bytes)?;
                let sound = statement.verify_aggregate(&srs, key.verifying_key(), &aggregate)?;
                ensure!(sound, "the aggregate of verified proofs does not verify: check the SRS");
                Ok(aggregate)
            };
            bytes = lane.run(aggregate).await?;
        }
        let stages = proved.timings;
        let times = Times {
            decode: 0.0,
            key: (opening + stages.key_load).as_secs_f64(),
            queue: stages.queue.as_secs_f64(),
            synthesis: stages.synthesis.as_secs_f64(),
            device: stages.device.as_secs_f64(),
            finish: (stages.finish + ending.elapsed()).as_secs_f64(),
            total: began.elapsed().as_secs_f64(),
        };
        Ok(Proof { bytes, circuit, times })
    }

    async fn key(&self, circuit: CircuitId) -> Result<Arc<Key>> {
        self.keys.clone().get(circuit).await.inspect(|_| self.free_stale_keys())
    }

    /// Frees, in the background, the keys that were replaced or closed and that no job uses.
    fn free_stale_keys(&self) {
        if !self.keys.stale.lock().is_empty() {
            let (keys, engine) = (self.keys.clone(), self.engine.clone());
            spawn_blocking(move || {
                let mut stale = std::mem::take(&mut *keys.stale.lock());
                stale.retain(|key| key.jobs() > 0 || engine.evict(&key.proving).is_err());
                keys.stale.lock().extend(stale);
            });
        }
    }

    /// Has the engine load `key` and keep it: for good, if it is for WinningPoSt.
    async fn load(&self, key: &Key) -> Result<()> {
        let (engine, proving, kind) = (self.engine.clone(), key.proving.clone(), key.circuit.kind);
        let keep = if kind == Kind::WinningPost { Keep::Reserved } else { Keep::Cached };
        let load = async || -> Result<()> {
            Ok(spawn_blocking(move || engine.preload(&proving, kind_name(kind), keep)).await??)
        };
        match keep {
            Keep::Reserved => key.reserved.get_or_try_init(load).await.copied(),
            Keep::Cached => load().await,
        }
    }

    /// Loads a circuit's key ahead of need, and says whether it was loaded already.
    pub async fn preload(&self, circuit: CircuitId) -> Result<bool> {
        let key = self.key(circuit).await?;
        let held = self.engine.snapshot().keys.iter().any(|it| it.key.id() == key.proving.id());
        self.load(&key).await.with_context(|| format!("cannot load {circuit}"))?;
        Ok(held)
    }

    /// Unloads a circuit's key, and gives the bytes that this frees; `None` if it was not open.
    pub async fn evict(&self, circuit: CircuitId) -> Result<Option<u64>> {
        let Some(key) = self.keys.find(circuit) else { return Ok(None) };
        let held =
            self.engine.snapshot().keys.into_iter().find(|it| it.key.id() == key.proving.id());
        let points = held.iter().flat_map(|it| &it.residency).map(|at| at.device + at.host);
        let freed = points.sum::<u64>() + key.proving.circuit().bytes() as u64;
        let engine = self.engine.clone();
        spawn_blocking(move || engine.evict(&key.proving)).await??;
        self.keys.close(circuit);
        self.free_stale_keys();
        Ok(Some(freed))
    }
}
