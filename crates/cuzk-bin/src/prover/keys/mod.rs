//! The keys' files: which are usable, which are open, and when one is opened again.
//!
//! Each circuit stands alone, so a slow or hung file delays no other's jobs. What a key takes from
//! the RAM budget is the engine's to know, and where its points are is the back ends'.

mod files;
mod key;
mod record;

mod blame;
mod prepare;
mod watch;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use cuzk_pce::filecoin::{CircuitId, Kind, ParamFile, Srs};
use cuzk_sched::Loading;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};

use self::files::{Download, Files, wait_until_readable};
use self::key::Context;
pub(super) use self::key::Key;
pub(super) use self::prepare::prepares;
use self::record::{Check, Record};
pub use self::record::{CircuitStatus, KeyState};
use super::engines::Engines;
use super::threads::detached;
use crate::params::{Stamp, Store};

/// How often a job looks again at files that are being written.
const RETRY: Duration = Duration::from_millis(500);
/// How long a new WinningPoSt key may take to load before it replaces the old one all the same.
const SWAP_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Circuit {
    record: Mutex<Record>,
    /// Held while its key is opened.
    opening: Arc<tokio::sync::Mutex<()>>,
}

pub(super) struct Keys {
    context: Arc<Context>,
    circuits: BTreeMap<CircuitId, Circuit>,
    /// Read-locked by each load that the watch has under way.
    loads: tokio::sync::RwLock<()>,
    srs: Mutex<Option<(Option<Stamp>, Arc<Srs>)>>,
}

/// Counts a job for its circuit until it is dropped.
pub(super) struct InUse<'a>(&'a Circuit);

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        self.0.record.lock().jobs -= 1;
    }
}

impl Keys {
    pub fn new(store: Store) -> Arc<Self> {
        let context = Arc::new(Context { store, engines: OnceLock::new() });
        let circuits = CircuitId::ALL.into_iter().map(|id| (id, Circuit::default())).collect();
        Arc::new(Self { context, circuits, loads: Default::default(), srs: Mutex::default() })
    }

    pub fn attach(&self, engines: &Arc<Engines>) {
        self.context.engines.get_or_init(|| Arc::downgrade(engines));
    }

    pub fn store(&self) -> &Store {
        &self.context.store
    }

    pub fn status(&self, circuit: CircuitId) -> CircuitStatus {
        self.circuits[&circuit].record.lock().status(circuit)
    }

    pub fn find(&self, circuit: CircuitId) -> Option<Arc<Key>> {
        self.circuits[&circuit].record.lock().open.clone()
    }

    pub fn in_use(&self, circuit: CircuitId) -> InUse<'_> {
        self.circuits[&circuit].record.lock().jobs += 1;
        InUse(&self.circuits[&circuit])
    }

    pub fn close(&self, key: &Arc<Key>) {
        self.update(key.circuit, |record| record.close(key));
    }

    /// Changes a circuit's record, and logs what that changes in its status.
    fn update<T>(&self, circuit: CircuitId, change: impl FnOnce(&mut Record) -> T) -> T {
        let mut record = self.circuits[&circuit].record.lock();
        let (before, result) = (record.status(circuit), change(&mut record));
        let CircuitStatus { state, fault, .. } = record.status(circuit);
        drop(record);
        match (state, &fault) {
            _ if (state, &fault) == (before.state, &before.fault) => {}
            (KeyState::Open, Some(fault)) => warn!(%circuit, "proving on: {fault}"),
            (_, Some(fault)) => error!(%circuit, state = state.name(), "unusable key: {fault}"),
            (KeyState::Missing, _) if before.state == KeyState::Checking => {}
            (KeyState::Missing, _) => warn!(%circuit, "the key has gone"),
            (KeyState::Downloading, _) => info!(%circuit, "the key is being downloaded; jobs wait"),
            (KeyState::Cold, _) if before.state != KeyState::Open => info!(%circuit, "found a key"),
            _ => {}
        }
        result
    }

    /// Runs `work` where it may hang, with threads of its own: in rayon's global pool it could wait
    /// behind the opening of a larger key.
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let context = self.context.clone();
        detached(move || rayon::ThreadPoolBuilder::new().build()?.install(|| work(&context.store)))
            .await
    }

    async fn look(&self, circuit: CircuitId) -> Result<Files> {
        let context = self.context.clone();
        let files = detached(move || Ok(Files::look(&context.store, circuit))).await?;
        self.update(circuit, |record| record.saw(&files));
        Ok(files)
    }

    /// Waits until `files` answer a read, and says whether they did before they were replaced.
    async fn answers(&self, circuit: CircuitId, files: &Files) -> Result<bool> {
        let context = self.context.clone();
        let mut read = std::pin::pin!(detached(move || {
            wait_until_readable(&context.store, circuit);
            Ok(())
        }));
        while timeout(RETRY, &mut read).await.is_err() {
            if self.look(circuit).await? != *files {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The key for a job. WinningPoSt takes the open one without a look at the disk.
    pub async fn for_job(self: &Arc<Self>, circuit: CircuitId) -> Result<Arc<Key>> {
        if circuit.kind != Kind::WinningPost {
            return self.current(circuit).await;
        }
        let key = match self.find(circuit) {
            Some(key) => key,
            None => self.current(circuit).await?,
        };
        if !key.was_preloaded() {
            // The job does not depend on the reservation, and meets any fault itself.
            drop(key.preload());
        }
        Ok(key)
    }

    /// The circuit's key as its files are now, waiting for them while they are being written.
    pub async fn current(self: &Arc<Self>, circuit: CircuitId) -> Result<Arc<Key>> {
        loop {
            match self.refresh(circuit).await? {
                Some(key) => return Ok(key),
                None => sleep(RETRY).await,
            }
        }
    }

    /// Opens the key if its files have changed, even if the caller leaves meanwhile. `None` means
    /// that they are still being written.
    async fn refresh(self: &Arc<Self>, circuit: CircuitId) -> Result<Option<Arc<Key>>> {
        let (opening, keys) = (self.circuits[&circuit].opening.clone(), self.clone());
        let opening = opening.lock_owned().await;
        tokio::spawn(async move { (keys.refresh_alone(circuit).await, opening).0 }).await?
    }

    async fn refresh_alone(&self, circuit: CircuitId) -> Result<Option<Arc<Key>>> {
        let (files, old) = (self.look(circuit).await?, self.find(circuit));
        let has_failed = self.update(circuit, |record| record.fault_in(&files).is_some());
        let keeps_old = match (&old, files.download) {
            (Some(old), _) if old.files.stamps == files.stamps => true,
            (_, Download::Running) => true,
            (None, Download::None) => false,
            _ => has_failed,
        };
        if keeps_old || !self.answers(circuit, &files).await? {
            return Ok(old);
        }
        let opened = match self.open(circuit, &files).await {
            Ok(key) => self.take_over(&key, old.as_ref()).await.map(|()| key),
            failed => failed,
        };
        let error = match opened {
            Ok(key) => {
                let _replaced = self.update(circuit, |record| {
                    record.passed(Check::Opening, &files);
                    record.open.replace(key.clone())
                });
                return Ok(Some(key));
            }
            Err(error) => error,
        };
        self.update(circuit, |record| record.failed(Check::Opening, &files, format!("{error:#}")));
        // A file that is being fetched again must not cost a proof that the open key can give.
        if old.is_some() || files.download != Download::None {
            return Ok(old);
        }
        // A copy, or a download that leaves no mark, shows only in that the file goes on changing.
        if files.params().is_some() {
            sleep(RETRY).await;
        }
        if self.look(circuit).await? == files { Err(error) } else { Ok(None) }
    }

    async fn open(&self, circuit: CircuitId, files: &Files) -> Result<Arc<Key>> {
        let (unprepared, recompiled) = self
            .update(circuit, |record| (record.prepared_set_aside.is_some(), record.must_recompile));
        let open = move |store: &Store| {
            if recompiled {
                store.recompile(circuit)?;
            }
            if unprepared { store.open_unprepared(circuit) } else { store.open(circuit) }
        };
        let (proving, official) = self.on_disk(open).await?;
        info!(%circuit, official, "opened the key: {}", proving.quotient());
        let (files, context, preloaded) = (files.clone(), self.context.clone(), false.into());
        Ok(Arc::new(Key { circuit, proving, files, recompiled, preloaded, context }))
    }

    /// Loads a new WinningPoSt key while the old one serves on. If the new one is damaged, the old
    /// one stays.
    async fn take_over(&self, new: &Arc<Key>, old: Option<&Arc<Key>>) -> Result<()> {
        let Some(old) = old.filter(|old| old.circuit.kind == Kind::WinningPost) else {
            return Ok(());
        };
        self.context.engines().inspect(|engines| engines.demote(&old.proving));
        match timeout(SWAP_PATIENCE, load(new, Loading::wait_for_one)).await {
            Ok(Err(error)) if Check::failed_by(&error) == Some(Check::Loading) => {
                drop(old.preload());
                Err(anyhow!(error))
            }
            _ => Ok(()),
        }
    }

    /// Has the engines load a key and keep it, waits as `wait` does, and notes a fault.
    pub async fn preload(
        &self,
        key: &Arc<Key>,
        wait: fn(Loading) -> cuzk_sched::Result<()>,
    ) -> Result<()> {
        let outcome = load(key, wait).await;
        self.update(key.circuit, |record| match &outcome {
            Ok(()) => record.passed(Check::Loading, &key.files),
            Err(error) => {
                if let Some(check) = Check::failed_by(error) {
                    record.failed(check, &key.files, error.to_string());
                }
            }
        });
        Ok(outcome?)
    }

    /// The SRS as its file is now.
    pub async fn srs(self: &Arc<Self>) -> Result<Arc<Srs>> {
        let keys = self.clone();
        let read = move |store: &Store| {
            let (mut held, stamp) =
                (keys.srs.lock(), Stamp::of(&store.path(ParamFile::srs())).ok());
            match &*held {
                Some((then, srs)) if *then == stamp => Ok(srs.clone()),
                _ => Ok(held.insert((stamp, Arc::new(store.srs()?))).1.clone()),
            }
        };
        self.on_disk(read).await
    }
}

async fn load(key: &Key, wait: fn(Loading) -> cuzk_sched::Result<()>) -> cuzk_sched::Result<()> {
    let loading = key.preload()?;
    detached(move || Ok(wait(loading))).await.unwrap_or(Err(cuzk_sched::Error::Cancelled))
}
