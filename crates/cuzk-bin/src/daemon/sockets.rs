//! Puts the services on their sockets, and takes them off again without losing a call.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio_util::sync::CancellationToken;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic_health::ServingStatus;
use tower::util::MapRequestLayer;
use tracing::warn;

use super::jobs::Jobs;
use super::listen::{Access, Listener};
use super::metrics::Metrics;
use super::room::Space;
use super::{Daemon, POLL, activation, authority, grpc, http, intake, max_queued, upkeep};
use crate::config::{Address, Config};
use crate::proto::proving_engine_server::{ProvingEngineServer, SERVICE_NAME};
use crate::prover::Prover;
use crate::{files, proto};

/// How long a daemon that is stopping waits for a submitted job's result to be fetched.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long it waits, with no job left, for callers to hang up.
const LINGER: Duration = Duration::from_secs(10);

/// A daemon's sockets. Callers that connect before it serves wait, and are not refused.
pub(crate) struct Sockets {
    grpc: Listener,
    pub(super) status: Option<Listener>,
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
