//! What the daemon hears from its supervisor, and what it tells systemd.

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::warn;

/// Signals this close together are one request. `timeout`, for one, signals both the process and
/// its group.
const SAME_REQUEST: Duration = Duration::from_secs(1);

/// The signals that a daemon acts on.
pub(crate) struct Signals {
    /// SIGTERM or SIGINT.
    pub stop: CancellationToken,
    /// Either of them once more.
    pub abort: CancellationToken,
    /// SIGHUP.
    pub reload: Signal,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (stop, abort) = (CancellationToken::new(), CancellationToken::new());
        let signals = Self {
            stop: stop.clone(),
            abort: abort.clone(),
            reload: signal(SignalKind::hangup())?,
        };
        tokio::spawn(async move {
            let mut first = None;
            loop {
                tokio::select! { _ = terminate.recv() => {} _ = interrupt.recv() => {} }
                stop.cancel();
                if first.get_or_insert_with(Instant::now).elapsed() >= SAME_REQUEST {
                    abort.cancel();
                }
            }
        });
        Ok(signals)
    }
}

/// Takes as many open files as the supervisor allows.
pub(crate) fn raise_file_limit() {
    let files = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }) {
        warn!(%error, "cannot raise the limit on open files");
    }
}

/// Tells systemd, if the unit has `Type=notify`.
pub(super) fn notify(state: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(state) {
        warn!(%error, "cannot notify systemd");
    }
}

/// Fails where the exit of this process would take its successor along.
pub(super) fn check_handover() -> Result<()> {
    let (pid, var) = (std::process::id(), |name| env::var(name).ok());
    ensure!(pid != 1, "this is process 1, whose exit ends the container; restart that instead");
    let is_service = var("SYSTEMD_EXEC_PID") == Some(pid.to_string())
        || (var("INVOCATION_ID").is_some() && std::os::unix::process::parent_id() == 1);
    ensure!(!is_service || var("NOTIFY_SOCKET").is_some(), "the systemd unit needs Type=notify");
    Ok(())
}
