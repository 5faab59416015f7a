//! What the daemon does unasked: loading keys ahead of need, hashing them, forgetting results.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cuzk_pce::filecoin::{CircuitId, Kind};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{info, warn};

use super::Daemon;
use crate::config::Config;
use crate::params::Store;
use crate::prover::Prover;

/// How often files that were missing or damaged are looked at again.
const RECHECK: Duration = Duration::from_secs(5);

pub(super) async fn expire_results(daemon: Arc<Daemon>) {
    loop {
        sleep(Duration::from_secs(1)).await;
        daemon.jobs.expire();
    }
}

/// Every WinningPoSt key that is present, since that proof cannot wait for a disk; then those
/// that the configuration names.
pub(super) fn wanted_keys(config: &Config, store: &Store) -> Vec<CircuitId> {
    let winning = |id: &CircuitId| id.kind == Kind::WinningPost && store.is_present(*id);
    let named = config.srs.preload.iter().map(|named| named.0);
    CircuitId::ALL.into_iter().filter(winning).chain(named).collect()
}

/// Starts the tasks that look after keys. They end when the set is dropped.
pub(super) fn keys(prover: &Arc<Prover>, config: &Config, store: &Store) -> JoinSet<()> {
    survey(store);
    let mut tasks = JoinSet::new();
    tasks.spawn(preload(prover.clone(), config.clone(), store.clone()));
    tasks.spawn(audit(prover.clone()));
    tasks
}

/// Says which keys are there, and what is wrong with any that can be seen without hashing it.
fn survey(store: &Store) {
    let present: Vec<_> = CircuitId::ALL.into_iter().filter(|&id| store.is_present(id)).collect();
    if present.is_empty() {
        warn!("no keys in {} yet: `cuzk params fetch` downloads them", store.dir().display());
    }
    for circuit in present {
        match store.admit(circuit) {
            Ok(_) => info!(%circuit, "found a key"),
            Err(error) => warn!(%circuit, "{error:#}"),
        }
    }
}

/// Loads each wanted key once, as soon as its files allow.
async fn preload(prover: Arc<Prover>, config: Config, store: Store) {
    let mut tried: HashMap<CircuitId, Result<(), String>> = HashMap::new();
    loop {
        for circuit in wanted_keys(&config, &store) {
            if tried.get(&circuit) == Some(&Ok(())) {
                continue;
            }
            let result = prover.preload(circuit).await.map(drop).map_err(|why| format!("{why:#}"));
            match &result {
                _ if tried.get(&circuit) == Some(&result) => {}
                Ok(()) => info!(%circuit, "loaded the key"),
                Err(why) => warn!(%circuit, "cannot load the key yet: {why}"),
            }
            tried.insert(circuit, result);
        }
        sleep(RECHECK).await;
    }
}

/// Hashes each open key's file, one at a time, unless its digest is remembered.
async fn audit(prover: Arc<Prover>) {
    loop {
        sleep(RECHECK).await;
        // A key's first proof has read the file, so this pass takes no disk time from it.
        for key in prover.keys().into_iter().filter(|key| key.has_settled()) {
            let prover = prover.clone();
            let _ = tokio::task::spawn_blocking(move || key.audit(prover.store())).await;
        }
    }
}
