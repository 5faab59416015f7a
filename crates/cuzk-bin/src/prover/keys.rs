//! The keys that are open. One is opened again when its files change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use cuzk_gpu::ProvingKey;
use cuzk_gpu::key::Quotient;
use cuzk_pce::filecoin::{CircuitId, Kind, ParamFile, Srs};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tracing::{info, warn};

use crate::params::{Stamp, Store};

/// An open key.
pub(crate) struct Key {
    pub circuit: CircuitId,
    pub proving: Arc<ProvingKey>,
    /// Set once the engine holds it for good.
    pub(super) reserved: OnceCell<()>,

    stamps: [Option<Stamp>; 3],
    jobs: AtomicUsize,
}

/// Counts a job as using a key.
pub(super) struct InUse<'a>(&'a Key);

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        self.0.jobs.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Key {
    pub(super) fn in_use(&self) -> InUse<'_> {
        self.jobs.fetch_add(1, Ordering::Relaxed);
        InUse(self)
    }

    /// How many unfinished jobs use it.
    pub fn jobs(&self) -> usize {
        self.jobs.load(Ordering::Relaxed)
    }
}

pub(super) struct Keys {
    pub store: Store,
    /// Each circuit has its own turn, so that opening one key never delays another.
    turns: BTreeMap<CircuitId, Arc<tokio::sync::Mutex<()>>>,
    open: Mutex<BTreeMap<CircuitId, Arc<Key>>>,
    /// Keys whose files have changed, which the engine may still hold.
    pub stale: Mutex<Vec<Arc<Key>>>,
    srs: Mutex<Option<(Option<Stamp>, Arc<Srs>)>>,
}

impl Keys {
    pub fn new(store: Store) -> Arc<Self> {
        let turns = CircuitId::ALL.into_iter().map(|circuit| (circuit, Arc::default())).collect();
        let (open, stale, srs) = Default::default();
        Arc::new(Self { store, turns, open, stale, srs })
    }

    /// The circuit's key as its files are now. Opening goes on even if the caller leaves.
    pub async fn get(self: Arc<Self>, circuit: CircuitId) -> Result<Arc<Key>> {
        let turn = self.turns[&circuit].clone().lock_owned().await;
        let refresh = move || {
            let _turn = turn;
            self.refresh(circuit)
        };
        tokio::task::spawn_blocking(refresh).await?
    }

    fn refresh(&self, circuit: CircuitId) -> Result<Arc<Key>> {
        let (stamps, old) = (self.store.stamps(circuit), self.find(circuit));
        if let Some(key) = old.clone().filter(|key| key.stamps == stamps) {
            return Ok(key);
        }
        // In the global pool this could wait behind the opening of a larger key.
        let pool = rayon::ThreadPoolBuilder::new().build()?;
        let (proving, official) = match (pool.install(|| self.store.open(circuit)), old) {
            // A file that is being downloaded again must not cost a proof that the open one gives.
            (Err(error), Some(old)) => {
                warn!(%circuit, "keeping the key that is open: {error:#}");
                return Ok(old);
            }
            (opened, _) => opened?,
        };
        match proving.quotient() {
            rejected @ Quotient::Rejected(_) => warn!(%circuit, "{rejected}"),
            quotient => info!(%circuit, official, "opened the key: {}", advice(circuit, quotient)),
        }
        let key = Arc::new(Key {
            circuit,
            proving,
            reserved: OnceCell::new(),
            stamps,
            jobs: AtomicUsize::new(0),
        });
        let replaced = self.open.lock().insert(circuit, key.clone());
        self.stale.lock().extend(replaced);
        Ok(key)
    }

    pub fn find(&self, circuit: CircuitId) -> Option<Arc<Key>> {
        self.open.lock().get(&circuit).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Key>> {
        self.open.lock().values().cloned().collect()
    }

    pub fn close(&self, circuit: CircuitId) {
        let closed = self.open.lock().remove(&circuit);
        self.stale.lock().extend(closed);
    }

    /// The SRS as its file is now. It blocks while that is read.
    pub fn srs(&self) -> Result<Arc<Srs>> {
        let (mut held, stamp) =
            (self.srs.lock(), Stamp::of(&self.store.path(ParamFile::srs())).ok());
        match &*held {
            Some((then, srs)) if *then == stamp => Ok(srs.clone()),
            _ => Ok(held.insert((stamp, Arc::new(self.store.srs()?))).1.clone()),
        }
    }
}

/// Which quotient a key gives, and what preparing it would gain.
pub(crate) fn advice(circuit: CircuitId, quotient: &Quotient) -> String {
    let gain = match circuit.kind {
        _ if matches!(quotient, Quotient::Sparse(_)) => return quotient.to_string(),
        Kind::PoRep => "would drop a third of the largest sum and two transforms",
        Kind::Snap => "would drop half of the largest sum and two transforms",
        Kind::WindowPost | Kind::WinningPost => "would only drop two transforms",
    };
    format!("{quotient}; `cuzk params prepare {circuit}` {gain}")
}
