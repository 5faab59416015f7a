//! Looks after the keys unasked, so that a fault shows before a job depends on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuzk_pce::filecoin::{CircuitId, Kind, SectorSize};
use cuzk_sched::Loading;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{info, warn};

use super::Keys;
use super::files::{Download, Files};
use super::record::{Check, KeyState};
use crate::prover::threads::detached;

/// How often each circuit's files are looked at.
const POLL: Duration = Duration::from_secs(2);
/// How soon a key that would not load is tried again, if its files stay as they are.
const LOAD_AGAIN: Duration = Duration::from_secs(30);

impl Keys {
    /// Starts to watch every circuit. Each WinningPoSt key is loaded, since that proof cannot wait
    /// for a disk; and so are those in `preload`, whenever `paused` is false.
    pub fn watch(
        self: &Arc<Self>,
        preload: &[CircuitId],
        paused: &watch::Receiver<bool>,
        tasks: &mut JoinSet<()>,
    ) {
        let disk = Arc::new(Semaphore::new(1));
        for circuit in CircuitId::ALL {
            tasks.spawn(self.clone().keep_checked(circuit));
            tasks.spawn(self.clone().keep_audited(circuit, disk.clone()));
            if circuit.kind == Kind::WinningPost {
                tasks.spawn(self.clone().keep_loaded(circuit, watch::channel(false).1));
            } else if preload.contains(&circuit) {
                tasks.spawn(self.clone().keep_loaded(circuit, paused.clone()));
            }
        }
    }

    /// Logs what the first look has not found, or not got through.
    pub fn report_gaps(&self) {
        let state = |kind, size| self.status(CircuitId { kind, size }).state;
        for circuit in
            CircuitId::ALL.into_iter().filter(|id| state(id.kind, id.size) == KeyState::Checking)
        {
            warn!(%circuit, "still reading the key's files; only this circuit's jobs wait for them");
        }
        let is_in_use =
            |&size: &_| Kind::ALL.iter().any(|&kind| state(kind, size) != KeyState::Missing);
        let sizes: Vec<_> = SectorSize::ALL.into_iter().filter(is_in_use).collect();
        if sizes.is_empty() {
            warn!("no keys yet: `cuzk params fetch` downloads them, or --params names their place");
        }
        for circuit in CircuitId::ALL.into_iter().filter(|id| sizes.contains(&id.size)) {
            let remedy = format!("`cuzk params fetch {circuit}` downloads it");
            match (state(circuit.kind, circuit.size), circuit.kind) {
                (KeyState::Missing, Kind::WinningPost) => {
                    warn!(%circuit, "no WinningPoSt key, so no block can be proved here: {remedy}");
                }
                (KeyState::Missing, _) => info!(%circuit, "no key: {remedy}"),
                _ => {}
            }
        }
    }

    /// Admits each new version of a circuit's files.
    async fn keep_checked(self: Arc<Self>, circuit: CircuitId) {
        let mut admitted = None;
        loop {
            if let Ok(files) = self.look(circuit).await
                && files.params().is_some()
                && files.download != Download::Running
                && admitted != Some(self.circuits[&circuit].record.lock().changes)
                && self.answers(circuit, &files).await.is_ok_and(|answers| answers)
            {
                let outcome = self.on_disk(move |store| store.admit_whole(circuit)).await;
                self.update(circuit, |record| match outcome {
                    Ok(_) => {
                        record.passed(Check::Admission, &files);
                        admitted = (record.admitted() == Some(&files)).then_some(record.changes);
                    }
                    Err(_) if record.fault_in(&files).is_some() => {}
                    Err(error) => record.failed(Check::Admission, &files, format!("{error:#}")),
                });
            }
            sleep(POLL).await;
        }
    }

    /// Waits until the circuit has admitted files that are not `last`, and gives them with the count
    /// of changes.
    async fn next_version(
        &self,
        circuit: CircuitId,
        last: impl Fn(&Files, u64) -> bool,
    ) -> (Files, u64) {
        loop {
            let admitted = {
                let record = self.circuits[&circuit].record.lock();
                record.admitted().map(|files| (files.clone(), record.changes))
            };
            match admitted.filter(|(files, changes)| !last(files, *changes)) {
                Some(version) => return version,
                None => sleep(POLL / 8).await,
            }
        }
    }

    /// Loads each new version of a circuit's key, so that no job has to.
    async fn keep_loaded(self: Arc<Self>, circuit: CircuitId, paused: watch::Receiver<bool>) {
        let (mut tried, mut again) = (None, None::<Instant>);
        loop {
            let is_done = |_: &Files, changes| {
                let is_due = again.is_some_and(|again| again <= Instant::now());
                *paused.borrow() || tried == Some(changes) && !is_due
            };
            let (_, changes) = self.next_version(circuit, is_done).await;
            let outcome = self.load_current(circuit).await;
            match &outcome {
                Ok(()) => info!(%circuit, "loaded the key"),
                Err(why) if again.is_none() => warn!(%circuit, "cannot load the key yet: {why:#}"),
                Err(_) => {}
            }
            (tried, again) = (Some(changes), outcome.is_err().then(|| Instant::now() + LOAD_AGAIN));
        }
    }

    async fn load_current(self: &Arc<Self>, circuit: CircuitId) -> Result<()> {
        let _loading = self.loads.read().await;
        self.preload(&self.current(circuit).await?, Loading::wait_for_one).await
    }

    /// Audits each new version of a circuit's `.params`. The large ones take `disk` in turn, and
    /// are read only while no job or load might want the disk.
    async fn keep_audited(self: Arc<Self>, circuit: CircuitId, disk: Arc<Semaphore>) {
        let (is_small, mut audited) = (circuit.kind == Kind::WinningPost, None);
        loop {
            let (files, _) =
                self.next_version(circuit, |files, _| files.params() == audited.as_ref()).await;
            let _disk = if is_small { None } else { disk.acquire().await.ok() };
            // A file that is still changing is not worth reading.
            sleep(POLL / 4).await;
            if self.look(circuit).await.is_ok_and(|now| now != files) {
                continue;
            }
            let keys = self.clone();
            let outcome = detached(move || {
                keys.store().audit_key(circuit, &|| {
                    while !is_small && keys.is_busy() {
                        std::thread::sleep(Duration::from_millis(100));
                    }
                })
            });
            let outcome = outcome.await;
            let Ok(now) = self.look(circuit).await else { continue };
            match outcome {
                _ if now.params() != files.params() => continue,
                Ok(()) => info!(%circuit, "the whole key has been read, and is sound"),
                Err(why) => {
                    self.update(circuit, |it| it.failed(Check::Audit, &now, format!("{why:#}")))
                }
            }
            audited = files.params().cloned();
        }
    }

    fn is_busy(&self) -> bool {
        self.loads.try_write().is_err()
            || self.circuits.values().any(|it| it.record.lock().jobs > 0)
    }
}
