//! Puts the services on their sockets, and takes them off again without losing a call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::heap;
use super::sockets::Sockets;
use super::state::{Daemon, Phase};
use super::transport::{GrpcServer, serve_status};
use crate::config::Config;
use crate::logging::Log;
use crate::prover::Prover;

/// How often a process that is starting or ending looks at what it waits for.
pub(super) const POLL: Duration = Duration::from_millis(20);
/// How long a daemon that is stopping waits for a submitted job's result to be fetched.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long it waits for a moment with no PoSt, and then, with no job left, for callers to hang up.
const LINGER: Duration = Duration::from_secs(10);
/// How long a page that is being sent can delay the exit.
const LAST_PAGE: Duration = Duration::from_millis(200);

/// Polls until `condition` holds.
pub(super) async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        sleep(POLL).await;
    }
}

/// A task that serves one socket.
struct Service {
    task: JoinHandle<()>,
    closing: CancellationToken,
}

impl Service {
    fn spawn<F: Future<Output = ()> + Send + 'static>(
        serve: impl FnOnce(CancellationToken) -> F,
    ) -> Self {
        let closing = CancellationToken::new();
        Self { task: tokio::spawn(serve(closing.clone())), closing }
    }
}

/// A daemon that takes calls.
pub(super) struct Server {
    pub daemon: Arc<Daemon>,
    grpc: Service,
    status: Option<Service>,
    _maintenance: JoinSet<()>,
}

impl Server {
    pub fn start(daemon: Daemon, sockets: &Sockets) -> Result<Self> {
        let (daemon, mut maintenance) = (Arc::new(daemon), JoinSet::new());
        maintenance.spawn(maintain(daemon.clone()));
        let (server, tls) = (GrpcServer::new(daemon.clone())?, sockets.tls.clone());
        let grpc = Service::spawn(|closing| server.listen(sockets.grpc.clone(), tls, closing));
        let status = (sockets.status.clone()).map(|listener| {
            Service::spawn(|closing| serve_status(listener, daemon.clone(), closing))
        });
        Ok(Self { daemon, grpc, status, _maintenance: maintenance })
    }

    /// Stops with no process to take over. PoSt is taken for as long as any other work is left.
    pub async fn drain(self, delay: Duration) {
        let Daemon { admission, jobs, .. } = &*self.daemon;
        self.daemon.enter(Phase::Stopping);
        sleep(delay).await;
        admission.defer_sealing();
        self.outlive_predecessor().await;
        until(|| !admission.has_earlier_requests()).await;
        let is_idle = || admission.lowest_class().is_none() && !jobs.any_unfetched(PATIENCE);
        let _ = timeout(LINGER, until(is_idle)).await;
        self.grpc.closing.cancel();
        self.finish().await;
    }

    /// Leaves all new calls to the process that now has the sockets too.
    pub fn step_aside(&self) {
        self.daemon.enter(Phase::HandedOver);
        [&self.grpc].into_iter().chain(&self.status).for_each(|service| service.closing.cancel());
    }

    /// Waits until every call is answered and every job has ended.
    pub async fn finish(mut self) {
        let admission = &self.daemon.admission;
        // GOAWAY goes out first, so that a refused caller's next try is for the next process.
        sleep(POLL).await;
        admission.refuse_deferred();
        self.outlive_predecessor().await;
        let mut busy = Instant::now();
        let lingered = until(|| {
            if admission.lowest_class().is_some() {
                busy = Instant::now();
            }
            busy.elapsed() >= LINGER
        });
        tokio::select! {
            _ = &mut self.grpc.task => {}
            () = lingered => warn!("closing connections that stayed open with no job"),
        }
        until(|| admission.lowest_class().is_none()).await;
        if let Some(status) = self.status {
            status.closing.cancel();
            let _ = timeout(LAST_PAGE, status.task).await;
        }
    }

    /// This process answers for the ids of the one before it.
    async fn outlive_predecessor(&self) {
        if let Some(predecessor) = &self.daemon.jobs.predecessor {
            predecessor.until_gone().await;
        }
    }
}

impl Sockets {
    /// Serves `prover` until `stop` is cancelled, and then until all admitted work is done.
    pub async fn serve(
        self,
        prover: Arc<Prover>,
        config: Config,
        stop: CancellationToken,
    ) -> Result<()> {
        let server = Server::start(Daemon::new(prover, &config, Log::default(), None)?, &self)?;
        drop(self);
        stop.cancelled().await;
        server.drain(config.daemon.drain_delay.0).await;
        Ok(())
    }
}

/// Forgets old results, and gives back the memory of the jobs that have ended.
async fn maintain(daemon: Arc<Daemon>) {
    let mut trimmed = 0;
    loop {
        sleep(Duration::from_secs(1)).await;
        daemon.jobs.expire();
        let ended = daemon.jobs.history.count_ended();
        if std::mem::replace(&mut trimmed, ended) != ended {
            let _ = tokio::task::spawn_blocking(heap::trim).await;
        }
    }
}
