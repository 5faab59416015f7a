//! Makes the prepared key of a circuit that is being proved without one, behind all other work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cuzk_gpu::backend::KeyWork;
use cuzk_gpu::prepare::memory_bytes;
use cuzk_pce::filecoin::CircuitId;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::Keys;
use super::files::Files;
use crate::config::{AutoPrepare, Srs};
use crate::params::{Preparation, gains_by_preparing};
use crate::prover::threads::detached;

const POLL: Duration = Duration::from_secs(1);
/// The pause after a failure. It doubles, so that a lasting fault costs little.
const FIRST_RETRY: Duration = Duration::from_secs(60);
const LONGEST_RETRY: Duration = Duration::from_secs(6 * 3600);

/// Whether `settings` have the circuit's key prepared unasked.
pub fn prepares(settings: &Srs, circuit: CircuitId, has_gpu: bool) -> bool {
    match &settings.auto_prepare {
        _ if settings.ignore_prepared => false,
        // A CPU would take days over a full-size key.
        AutoPrepare::Switch(on) => *on && has_gpu && gains_by_preparing(circuit),
        AutoPrepare::Kinds(kinds) => kinds.iter().any(|kind| kind.0 == circuit.kind),
    }
}

impl Keys {
    /// Prepares each version of the circuit's key that is opened without a sound prepared key, and
    /// finishes what an earlier process began. It starts nothing while `paused` is true.
    pub async fn keep_prepared(self: Arc<Self>, circuit: CircuitId, paused: watch::Receiver<bool>) {
        let store = self.store().clone();
        let begun = detached(move || Ok(store.preparation(circuit) == Preparation::Unfinished));
        let (mut is_begun, mut done) = (begun.await.unwrap_or(false), None::<Files>);
        let (mut retry, stop) = (FIRST_RETRY, CancellationToken::new());
        let _stop_with_this_task = stop.clone().drop_guard();
        loop {
            sleep(POLL).await;
            let unprepared = self.find(circuit).filter(|key| !key.proving.is_prepared());
            let files = unprepared.map(|key| key.files.clone());
            let is_wanted = is_begun || files.is_some() && files != done;
            if !is_wanted || *paused.borrow() || !self.status(circuit).state.is_usable() {
                continue;
            }
            let (keys, stop, began) = (self.clone(), stop.clone(), Instant::now());
            match detached(move || keys.prepare(circuit, &stop)).await {
                Ok(made) => {
                    if made {
                        let seconds = began.elapsed().as_secs();
                        info!(%circuit, seconds, "prepared the key; the next job uses it");
                    }
                    (is_begun, done, retry) = (false, files, FIRST_RETRY);
                }
                // A job needs the RAM.
                Err(error) if matches!(error.downcast_ref(), Some(cuzk_gpu::Error::Cancelled)) => {}
                Err(error) if matches!(error.downcast_ref(), Some(cuzk_sched::Error::Draining)) => {
                    return;
                }
                Err(error) => {
                    warn!(%circuit, ?retry, "cannot prepare the key, so proofs are slower: {error:#}");
                    sleep(retry).await;
                    retry = LONGEST_RETRY.min(2 * retry);
                }
            }
        }
    }

    /// Says whether it made a prepared key, which it does not if a sound one is there.
    fn prepare(&self, circuit: CircuitId, stop: &CancellationToken) -> Result<bool> {
        let (store, engines) = (self.store(), self.context.engines().context("no engine")?);
        let (key, _) = store.open_unprepared(circuit)?;
        let disk = store.disk_claim(circuit, key.circuit())?;
        disk.check()?;
        let work = |device: &dyn KeyWork| {
            info!(%circuit, file = %disk.file.display(), "preparing the key while no job waits");
            let pause = || {
                // An empty call, like any other, waits until no job is queued.
                device.scale_points(&mut [], &[])?;
                let goes_on = !stop.is_cancelled() && disk.check().is_ok();
                goes_on.then_some(()).ok_or(cuzk_gpu::Error::Cancelled)
            };
            store.prepare_key(circuit, &key, device, Some(&pause))
        };
        let ram = memory_bytes(key.circuit()) + key.circuit().bytes() as u64 + key.host_bytes();
        let outcome = engines.main.background(ram, work)?;
        if let Err(error) = &outcome
            && !matches!(error.downcast_ref(), Some(cuzk_gpu::Error::Busy { .. }))
            && let Err(full) = disk.check()
        {
            // Something else is filling the disk, and needs the space more.
            disk.give_up();
            return Err(full);
        }
        outcome
    }
}

#[test]
fn by_default_only_sealing_keys_are_prepared_and_only_on_a_gpu() {
    let prepared = |text, has_gpu| {
        let settings = crate::config::Config::parse(text).unwrap().srs;
        let circuits = ["porep-32g", "snap-32g", "wpost-32g", "winning-32g"].into_iter();
        circuits.filter(|it| prepares(&settings, it.parse().unwrap(), has_gpu)).collect::<Vec<_>>()
    };
    assert_eq!(prepared("", true), ["porep-32g", "snap-32g"]);
    assert_eq!(prepared("srs.auto_prepare = ['wpost']", false), ["wpost-32g"]);
    assert!(prepared("", false).is_empty());
    assert!(prepared("srs.auto_prepare = false", true).is_empty());
    assert!(prepared("srs.ignore_prepared = true", true).is_empty());
}
