//! `cuzk serve`: the gRPC service and the status pages, from start through reloads to an orderly end.
//!
//! Each layer uses only those before it: [`admission`] decides when a request may be read, [`jobs`]
//! takes it to its answer, [`state`] holds both, [`status`] describes them, and [`transport`] puts
//! them on the network. The other modules are the life of the process.

mod admission;
mod handover;
mod heap;
mod inherit;
mod jobs;
mod server;
mod sockets;
mod state;
mod status;
mod supervisor;
mod transport;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use admission::{Admission, engine_config};
use anyhow::{Result, anyhow};
use sd_notify::NotifyState;
pub(crate) use sockets::Sockets;
pub(crate) use supervisor::{Signals, raise_file_limit};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tracing::{error, info, warn};
#[cfg(feature = "fuzzing")]
pub use transport::fuzzing;

use self::handover::Successor;
use self::inherit::Inherited;
use self::server::Server;
use self::state::Daemon;
use self::supervisor::notify;
use crate::config::{Config, Size};
use crate::logging::Log;
use crate::params::Store;
use crate::progress::Progress;
use crate::prover::{self, Prover};

/// While it can still prove, a process that replaced another lives this long before a GPU's fault
/// replaces it in turn. A card that fails at every start would otherwise cause endless reloads.
const MIN_LIFETIME: Duration = Duration::from_secs(600);

/// Runs the daemon until a signal stops it, another process has replaced it, or no device remains.
pub(crate) async fn run(config: Config, log: Log) -> Result<()> {
    let signals = Signals::listen()?;
    let inherited = Inherited::take()?;
    let result = tokio::select! {
        () = signals.abort.clone().cancelled_owned() => {
            Err(anyhow!("stopped by a second signal, with work unfinished"))
        }
        result = serve(&config, log.clone(), inherited, signals) => result,
    };
    if !log.flush() && result.is_err() {
        // Standard error is stuck, and printing the error would keep the process alive.
        std::process::exit(1);
    }
    result
}

async fn serve(
    config: &Config,
    log: Log,
    inherited: Inherited,
    mut signals: Signals,
) -> Result<()> {
    raise_file_limit();
    let stop = signals.stop.clone();
    let Some(started) = stop.run_until_cancelled(start(config, log, inherited)).await else {
        return Ok(());
    };
    let (server, sockets) = started?;
    let ending = stop.run_until_cancelled(until_replaced(&server, &sockets, &mut signals)).await;
    drop(sockets);
    match ending {
        Some(Ok(successor)) => {
            info!(pid = successor.pid, "handed over; finishing the work that is left");
            successor.finish(server).await;
        }
        Some(Err(error)) => {
            server.drain(Duration::ZERO).await;
            return Err(error);
        }
        None => {
            info!("stopping once admitted work is done; a second signal stops at once");
            notify(&[NotifyState::Stopping]);
            server.drain(config.daemon.drain_delay.0).await;
        }
    }
    info!("stopped");
    Ok(())
}

async fn start(config: &Config, log: Log, inherited: Inherited) -> Result<(Server, Sockets)> {
    let sockets = Sockets::open_with(config, inherited.sockets)?;
    info!(address = %sockets.address(), "listening");
    if let Some(status) = &sockets.status {
        info!(address = %status.address, "serving the status page");
    }
    let (store, engine) = (Store::new(&config.srs, Progress::hidden()), engine_config(config)?);
    let prover = Arc::new(Prover::start(&engine, store, &[], false).await?);
    prover.pause_background(inherited.link.is_some());
    prover.watch_keys(config).await;

    let mut previous = None;
    if let Some(link) = inherited.link {
        previous = Some(handover::take_over(link, &prover, &sockets).await?);
        for (_, listener) in sockets.all() {
            if let Err(error) = listener.claim_file(config.daemon.socket_mode) {
                warn!(address = %listener.address, %error, "cannot set daemon.socket_mode");
            }
        }
    }
    let server = Server::start(Daemon::new(prover.clone(), config, log, previous)?, &sockets)?;
    match server.daemon.jobs.predecessor.clone() {
        Some(predecessor) => drop(tokio::spawn(async move {
            predecessor.until_idle().await;
            prover.pause_background(false);
        })),
        None => notify(&[NotifyState::Ready]),
    }
    let (memory, max_queued) = (prover::ram_budget(config)?, server.daemon.admission.limit());
    info!(pid = std::process::id(), memory = %Size(memory), max_queued = %Size(max_queued), "started");
    Ok((server, sockets))
}

/// Serves until a new process has taken over. It fails if no device is left and none could start.
async fn until_replaced(
    server: &Server,
    sockets: &Sockets,
    signals: &mut Signals,
) -> Result<Successor> {
    let Daemon { prover, admission, jobs, .. } = &*server.daemon;
    let ((report_fault, mut fault), (report_loss, mut loss)) = (mpsc::channel(1), mpsc::channel(1));
    let earliest =
        Instant::now() + jobs.predecessor.as_ref().map_or(Duration::ZERO, |_| MIN_LIFETIME);
    prover.engine().on_restart_needed(move |why| drop(report_fault.try_send(why)));
    prover.engine().on_devices_lost(move |why| drop(report_loss.try_send(why)));
    loop {
        let faulted = async {
            sleep_until(earliest).await;
            fault.recv().await
        };
        let (why, may_be_unready, is_lost) = tokio::select! {
            biased;
            Some(why) = loss.recv() => (why, false, true),
            Some(why) = faulted => (why, false, false),
            _ = signals.reload.recv() => ("SIGHUP".to_owned(), prover.readiness().is_err(), false),
        };
        info!(why, "starting a new process");
        if is_lost {
            // It would fail at once, and Curio would spend all of a task's tries in that time.
            admission.defer_sealing();
        }
        match reload(server, sockets, may_be_unready).await {
            Ok(successor) => return Ok(successor),
            Err(error) if is_lost => return Err(error.context(format!("no device remains: {why}"))),
            Err(error) => {
                jobs.counters.failed_reloads.inc();
                error!("the reload failed, and this process serves on: {error:#}");
            }
        }
    }
}

async fn reload(server: &Server, sockets: &Sockets, may_be_unready: bool) -> Result<Successor> {
    supervisor::check_handover()?;
    notify(&[NotifyState::Reloading]);
    let result = Successor::start(server, sockets, may_be_unready).await;
    let (pid, status) = match &result {
        Ok(successor) => (successor.pid, String::new()),
        Err(error) => {
            (std::process::id(), format!("the last reload failed: {error:#}").replace('\n', " "))
        }
    };
    notify(&[NotifyState::MainPid(pid), NotifyState::Status(&status), NotifyState::Ready]);
    result
}
