//! `cuzk serve`: the gRPC service, the status pages, and an orderly end.

mod activation;
mod authority;
mod content;
mod grpc;
mod heap;
mod http;
mod intake;
mod jobs;
mod listen;
mod metrics;
mod page;
mod report;
mod room;
mod skim;
mod sockets;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use cuzk_pce::filecoin::Kind;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tracing::{info, warn};

use self::jobs::Jobs;
use self::metrics::Metrics;
use self::room::{Room, Space};
pub(crate) use self::sockets::Sockets;
use crate::config::{Config, Size};
use crate::params::Store;
use crate::progress::Progress;
use crate::prover::{self, Prover, class, kind_name};

const POLL: Duration = Duration::from_millis(20);

/// What the gRPC and HTTP services share.
struct Daemon {
    prover: Arc<Prover>,
    jobs: Jobs,
    space: Space,
    max_request_bytes: usize,
    metrics: Metrics,
    draining: CancellationToken,
}

impl Daemon {
    fn reserve(&self, kind: Kind, bytes: usize) -> Result<Room, Status> {
        self.space.reserve(class(kind), bytes as u64).map_err(|full| self.refuse(kind, full))
    }

    /// Logs and counts a request that found no room, and gives its answer.
    fn refuse(&self, kind: Kind, why: impl std::fmt::Display) -> Status {
        warn!(kind = kind_name(kind), "refused: {why}");
        self.metrics.count_refused(kind);
        Status::resource_exhausted(why.to_string())
    }

    fn metrics_text(&self) -> Result<String> {
        self.metrics.render(&report::Report::of(self))
    }

    /// Completes once no job has been unfinished for `quiet`.
    async fn idle_for(&self, quiet: Duration) {
        let mut since = std::time::Instant::now();
        loop {
            if !self.jobs.unfinished().is_empty() {
                since = std::time::Instant::now();
            } else if since.elapsed() >= quiet {
                return;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// The part of the memory budget that holds requests.
fn max_queued(config: &Config) -> Result<u64> {
    Ok(config.daemon.max_queued.0.unwrap_or(prover::ram_budget(config)? / 16))
}

/// Runs the daemon until a signal stops it, or no device remains.
pub(crate) async fn run(config: Config, log: crate::logging::Log) -> Result<()> {
    let result = serve(config).await;
    tracing::debug!(dropped_lines = log.dropped_lines());
    log.flush();
    result
}

async fn serve(config: Config) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let sockets = Sockets::open(&config)?;
    info!(address = %sockets.address(), "listening");
    if let Some(status) = &sockets.status {
        info!(address = %status.address(), "serving the status page");
    }

    let (queued, budget) = (max_queued(&config)?, prover::ram_budget(&config)?);
    ensure!(
        queued < budget,
        "daemon.max_queued is {}; it must be less than the memory budget of {}",
        Size(queued),
        Size(budget)
    );
    let mut engine_config = config.clone();
    engine_config.memory.total_budget.0 = Some(budget - queued);
    let store = Store::new(&config.srs, Progress::hidden());
    let prover = Arc::new(Prover::start(&engine_config, store, &[], false).await?);
    info!(memory = %Size(budget), max_queued = %Size(queued), "started");
    prover.watch_keys(&config).await;

    let (stop, (lost, reason)) = (CancellationToken::new(), std::sync::mpsc::channel());
    prover.engine().on_devices_lost({
        let stop = stop.clone();
        move |why| {
            let _ = lost.send(why);
            stop.cancel();
        }
    });
    let signals = async {
        let mut next =
            async || tokio::select! { _ = terminate.recv() => {} _ = interrupt.recv() => {} };
        next().await;
        info!("stopping once admitted work is done; a second signal stops at once");
        stop.cancel();
        next().await;
        anyhow!("stopped by a second signal, with work unfinished")
    };
    tokio::select! {
        served = sockets.serve(prover, config, stop.clone()) => served?,
        error = signals => return Err(error),
    }
    if let Ok(why) = reason.try_recv() {
        bail!("no device remains: {why}");
    }
    info!("stopped");
    Ok(())
}
