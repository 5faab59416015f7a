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
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cuzk_pce::filecoin::Kind;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic_health::ServingStatus;
use tower::util::MapRequestLayer;
use tracing::{info, warn};

use self::jobs::Jobs;
use self::listen::{Access, Listener};
use self::metrics::Metrics;
use self::room::{Room, Space};
use crate::config::{Address, Config, Size};
use crate::params::Store;
use crate::progress::Progress;
use crate::proto::proving_engine_server::{ProvingEngineServer, SERVICE_NAME};
use crate::prover::{self, Prover, class, kind_name};
use crate::{files, proto};

/// How long a daemon that is stopping waits for a submitted job's result to be fetched.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long it waits, with no job left, for callers to hang up.
const LINGER: Duration = Duration::from_secs(10);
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

/// A daemon's sockets. Callers that connect before it serves wait, and are not refused.
pub struct Sockets {
    grpc: Listener,
    status: Option<Listener>,
    server: Server,
}

impl Sockets {
    /// Takes the sockets that systemd passed, and binds those of `config` that it did not.
    pub fn open(config: &Config) -> Result<Self> {
        let settings = &config.daemon;
        let access = |mutual_tls| Access { allow: settings.allow.clone(), mutual_tls };
        let (mut grpc, mut status) = (None, None);
        for (name, socket) in activation::sockets()? {
            let (slot, tls) = match name.as_str() {
                "status" => (&mut status, false),
                _ => (&mut grpc, config.tls.is_some()),
            };
            ensure!(slot.is_none(), "expected one passed socket for gRPC and one named \"status\"");
            *slot = Some(Listener::adopt(socket, access(tls))?);
        }
        let bind = |address, tls| Listener::bind(address, settings.socket_mode, access(tls));
        let server = server(config)?;
        let grpc = grpc.map_or_else(|| bind(&settings.listen, config.tls.is_some()), Ok)?;
        if let (None, Some(address)) = (&status, &settings.status_listen.0) {
            status = Some(bind(address, false)?);
        }
        Ok(Self { grpc, status, server })
    }

    /// Where gRPC is served.
    pub fn address(&self) -> &Address {
        self.grpc.address()
    }

    /// Serves `prover` until `stop` is cancelled, and then until all admitted work is done.
    pub async fn serve(
        self,
        prover: Arc<Prover>,
        config: Config,
        stop: CancellationToken,
    ) -> Result<()> {
        let settings = &config.daemon;
        let daemon = Arc::new(Daemon {
            prover,
            jobs: Jobs::new(settings.result_ttl.0),
            space: Space::new(max_queued(&config)?),
            max_request_bytes: settings.max_request_size.0 as usize,
            metrics: Metrics::new()?,
            draining: stop,
        });

        let mut background = tokio::task::JoinSet::new();
        background.spawn(upkeep::tidy(daemon.clone()));
        if let Some(listener) = self.status {
            background.spawn(http::serve(listener, daemon.clone()));
        }

        let (reporter, health) = tonic_health::server::health_reporter();
        let report = async |status| {
            for service in ["", SERVICE_NAME] {
                reporter.set_service_status(service, status).await;
            }
        };
        report(ServingStatus::Serving).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let engine = ProvingEngineServer::new(grpc::Service(daemon.clone()))
            .max_decoding_message_size(daemon.max_request_bytes);
        let limited = daemon.clone();
        let intake = MapRequestLayer::new(move |call| intake::limit(&limited, call));
        let router = (self.server.layer(intake).add_service(engine).add_service(health))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);

        // The listener goes with this task, so that later callers are turned away at once, or
        // wait in systemd's socket for the next process.
        let (connections, incoming) = tokio::sync::mpsc::channel(1);
        let listener = self.grpc;
        let plain_unix = matches!(listener.address(), Address::Unix(_)) && config.tls.is_none();
        let accept = async {
            let closing = async {
                daemon.draining.cancelled().await;
                report(ServingStatus::NotServing).await;
                tokio::time::sleep(settings.drain_delay.0).await;
                while daemon.jobs.any_unfetched(PATIENCE) {
                    tokio::time::sleep(POLL).await;
                }
            };
            let accepting = async {
                while let Ok(slot) = connections.reserve().await {
                    let next = listener.next().await;
                    slot.send(std::io::Result::Ok(if plain_unix {
                        authority::mend(next)
                    } else {
                        next
                    }));
                }
            };
            tokio::select! {
                () = closing => {}
                () = accepting => {}
            }
            drop((listener, connections));
            daemon.idle_for(LINGER).await;
        };
        // The end of `incoming` makes the server finish its calls and take no more.
        let incoming = tokio_stream::wrappers::ReceiverStream::new(incoming);
        tokio::select! {
            served = router.serve_with_incoming_shutdown(incoming, std::future::pending()) => served?,
            () = accept => warn!("closing connections that stayed open with no job"),
        }
        daemon.idle_for(Duration::ZERO).await;
        Ok(())
    }
}

fn server(config: &Config) -> Result<Server> {
    // With these windows a large request never waits for an acknowledgement, and leaves the
    // connection free for a small one.
    let server = Server::builder()
        .initial_stream_window_size(16 << 20)
        .initial_connection_window_size(1 << 30)
        .max_frame_size(1 << 20)
        .max_concurrent_streams(1 << 16);
    let Some(tls) = &config.tls else { return Ok(server) };
    let tls = ServerTlsConfig::new()
        .identity(Identity::from_pem(files::read(&tls.cert)?, files::read(&tls.key)?))
        .client_ca_root(Certificate::from_pem(files::read(&tls.client_ca)?));
    server.tls_config(tls).context("cannot use the files of [tls]")
}

/// The part of the memory budget that holds requests.
fn max_queued(config: &Config) -> Result<u64> {
    Ok(config.daemon.max_queued.0.unwrap_or(prover::ram_budget(config)? / 16))
}

/// Runs the daemon until a signal stops it, or no device remains.
pub async fn run(config: Config) -> Result<()> {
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
    let wanted = upkeep::wanted_keys(&config, &store);
    let prover = Arc::new(Prover::start(&engine_config, store, &wanted, false).await?);
    info!(memory = %Size(budget), max_queued = %Size(queued), "started");
    let _upkeep = upkeep::keys(&prover, &config);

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
