//! What the daemon does unasked: loading keys ahead of need, hashing them, forgetting results.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cuzk_pce::filecoin::{CircuitId, Kind};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{error, info, warn};

use super::{Daemon, heap};
use crate::config::Config;
use crate::params::{Stamp, Store};
use crate::prover::Prover;

/// How often key files are looked at again.
const RECHECK: Duration = Duration::from_secs(5);

/// Forgets old results, and gives back the memory of the jobs that have ended.
pub(super) async fn tidy(daemon: Arc<Daemon>) {
    let mut trimmed = 0;
    loop {
        sleep(Duration::from_secs(1)).await;
        daemon.jobs.expire();
        let ended = daemon.jobs.ended();
        if std::mem::replace(&mut trimmed, ended) != ended {
            let _ = tokio::task::spawn_blocking(heap::trim).await;
        }
    }
}

/// Every WinningPoSt key that is present, since that proof cannot wait for a disk; then those
/// that the configuration names.
pub(super) fn wanted_keys(config: &Config, store: &Store) -> Vec<CircuitId> {
    let winning = store.present().into_iter().filter(|id| id.kind == Kind::WinningPost);
    winning.chain(config.srs.preload.iter().map(|named| named.0)).collect()
}

/// Starts the tasks that look after keys. They end when the set is dropped.
pub(super) fn keys(prover: &Arc<Prover>, config: &Config) -> JoinSet<()> {
    survey(prover.store());
    let (mut tasks, prover, config) = (JoinSet::new(), prover.clone(), config.clone());
    let (started, ready) = tokio::sync::oneshot::channel();
    tasks.spawn(audit(prover.clone(), ready));
    tasks.spawn(async move {
        let mut tried = HashMap::new();
        preload(&prover, &config, &mut tried).await;
        let _ = started.send(());
        loop {
            sleep(RECHECK).await;
            preload(&prover, &config, &mut tried).await;
        }
    });
    tasks
}

/// Says which keys are there, and what is wrong with any that can be seen without hashing it.
fn survey(store: &Store) {
    let present = store.present();
    if present.is_empty() {
        warn!("no keys in {} yet: `cuzk params fetch` downloads them", store.dir().display());
    }
    for circuit in present {
        match store.admit(circuit) {
            Ok(admitted) => info!(%circuit, official = admitted.official, "found a key"),
            Err(error) => warn!(%circuit, "{error:#}"),
        }
    }
}

/// The last attempt to load a key: its files at the time, and why it failed.
type Attempt = ([Option<Stamp>; 3], Option<String>);

/// Loads each wanted key that has not loaded as its files are now, so that no request has to. A
/// failure is logged when it is a new one.
async fn preload(prover: &Prover, config: &Config, tried: &mut HashMap<CircuitId, Attempt>) {
    for circuit in wanted_keys(config, prover.store()) {
        let (stamps, last) = (prover.store().stamps(circuit), tried.get(&circuit));
        if last.is_some_and(|(then, failure)| *then == stamps && failure.is_none()) {
            continue;
        }
        let failure = prover.preload(circuit).await.err().map(|why| format!("{why:#}"));
        match &failure {
            _ if last.is_some_and(|(_, earlier)| *earlier == failure) => {}
            None => info!(%circuit, "loaded the key"),
            Some(why) => warn!(%circuit, "cannot load the key yet: {why}"),
        }
        tried.insert(circuit, (stamps, failure));
    }
}

/// When a file is due to be hashed: once it has stopped changing, and once for each version.
#[derive(Default)]
struct Watch {
    seen: Option<Stamp>,
    hashed: Option<Stamp>,
}

impl Watch {
    fn is_due(&mut self, now: Option<Stamp>) -> bool {
        let due = now.is_some() && self.seen == now && self.hashed != now;
        if due {
            self.hashed = now.clone();
        }
        self.seen = now;
        due
    }
}

/// Compares each official key with the manifest, using the disk only while no job might want it.
async fn audit(prover: Arc<Prover>, preloaded: tokio::sync::oneshot::Receiver<()>) {
    let _ = preloaded.await;
    let (store, mut watches) = (prover.store(), HashMap::<_, Watch>::new());
    loop {
        for circuit in store.present() {
            let watch = watches.entry(circuit).or_default();
            if !watch.is_due(Stamp::of(&store.path(circuit.params_file())).ok()) {
                continue;
            }
            if !store.verifying_key(circuit).is_ok_and(|admitted| admitted.official) {
                // A test key has no digest to compare with; but the `.vk` may yet be replaced.
                watch.hashed = None;
                continue;
            }
            let worker = prover.clone();
            let hashed = tokio::task::spawn_blocking(move || {
                worker.store().audit_official(circuit, &|| {
                    while worker.is_busy() {
                        std::thread::sleep(Duration::from_millis(100));
                    }
                })
            });
            let damage = hashed.await.ok().and_then(Result::err).map(|why| format!("{why:#}"));
            match &damage {
                Some(why) => error!(%circuit, "{why}"),
                None => info!(%circuit, "the key's digest is right"),
            }
            prover.set_damage(circuit, damage);
        }
        sleep(RECHECK).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_hashed_once_it_has_stopped_growing_and_again_when_repaired() {
        let (file, mut watch) = (tempfile::NamedTempFile::new().unwrap(), Watch::default());
        let due = ["a", "ab", "", "", "abc", "", ""].map(|contents| {
            if !contents.is_empty() {
                std::fs::write(&file, contents).unwrap();
            }
            watch.is_due(Stamp::of(file.path()).ok())
        });
        assert_eq!(due, [false, false, true, false, false, true, false]);
    }
}
