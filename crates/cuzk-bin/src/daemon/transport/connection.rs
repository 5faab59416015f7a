//! gRPC connections: their flow control, and their end without a lost call.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;
use tracing::{debug, warn};

use super::listen::{Connection, Listener, Stream};
use super::{authority, call, grpc, health};
use crate::daemon::admission::WAITING_BYTES;
use crate::daemon::state::Daemon;
use crate::proto::DESCRIPTORS;
use crate::proto::handover_server::{Handover, HandoverServer};
use crate::proto::proving_engine_server::ProvingEngineServer;

// A request that waits for admission has had one frame read, and then fills its stream's window.
// Those bytes also count against the connection's window. That is large enough for every stream to
// fill its own at once, so no waiting upload can hold up another call (RFC 9113, section 5.2).
const FRAME_BYTES: u32 = 64 << 10;
const STREAM_WINDOW: u32 = WAITING_BYTES as u32 - FRAME_BYTES;
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const MAX_STREAMS: u32 = CONNECTION_WINDOW / STREAM_WINDOW;

/// A connection that has made no call for this long since it opened is asked to close. If it still
/// makes none, it is closed as long again later.
const FIRST_CALL: Duration = Duration::from_secs(10);

/// Serves gRPC on connections. Clones are the same server.
#[derive(Clone)]
pub(crate) struct GrpcServer {
    daemon: Arc<Daemon>,
    routes: Routes,
}

impl GrpcServer {
    pub fn new(daemon: Arc<Daemon>) -> Result<Self> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(crate::proto::proving_engine_server::SERVICE_NAME)
                .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
        };
        let engine = ProvingEngineServer::new(grpc::Service(daemon.clone()))
            .max_decoding_message_size(daemon.max_request_bytes);
        let routes = Routes::new(engine)
            .add_service(HealthServer::new(health::Service(daemon.clone())))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        Ok(Self { daemon, routes: routes.prepare() })
    }

    /// Takes connections until `closing`, lets go of `listener`, and waits for them all to end.
    pub async fn listen(
        self,
        listener: Arc<Listener>,
        tls: Option<TlsAcceptor>,
        closing: CancellationToken,
    ) {
        let mut connections = JoinSet::new();
        while let Some((stream, peer)) = closing.run_until_cancelled(listener.accept()).await {
            let (server, tls, closing) = (self.clone(), tls.clone(), closing.clone());
            connections.spawn(async move {
                match open(stream, tls).await {
                    Ok(connection) => server.serve(connection, peer, closing, FIRST_CALL).await,
                    Err(error) => warn!(peer, "refused a connection: {error:#}"),
                }
            });
            while connections.try_join_next().is_some() {}
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }

    /// Serves the private connection of a new process, which has `handover` beside the usual services.
    pub async fn serve_successor(
        mut self,
        link: UnixStream,
        handover: impl Handover,
        closing: CancellationToken,
    ) {
        self.routes = self.routes.add_service(HandoverServer::new(handover));
        self.serve(link, "the next process".into(), closing, Duration::MAX).await;
    }

    /// Serves one connection. On `closing` it sends GOAWAY, so that the caller makes its next calls
    /// on a new connection, and finishes those that are under way.
    async fn serve(
        self,
        connection: impl Connection + 'static,
        peer: String,
        closing: CancellationToken,
        first_call: Duration,
    ) {
        let called = AtomicBool::new(false);
        let service = service_fn(|call: Request<Incoming>| {
            called.store(true, Ordering::Relaxed);
            let server = (self.daemon.clone(), self.routes.clone());
            let answer = call::answer(server, peer.clone(), call.map(Body::new));
            async { Ok::<_, Infallible>(answer.await) }
        });
        let mut served = pin!(
            http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .max_frame_size(FRAME_BYTES)
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_concurrent_streams(MAX_STREAMS)
                // Past these limits on cancelled calls, the connection would end with all others.
                .max_pending_accept_reset_streams(MAX_STREAMS as usize)
                .max_local_error_reset_streams(None)
                .serve_connection(TokioIo::new(connection), service)
        );
        let unused = async |wait| {
            sleep(wait).await;
            !called.load(Ordering::Relaxed)
        };
        let ended = async {
            tokio::select! {
                ended = served.as_mut() => return ended,
                () = closing.cancelled() => {}
                true = unused(first_call) => {}
            }
            served.as_mut().graceful_shutdown();
            served.await
        };
        tokio::select! {
            ended = ended => ended.unwrap_or_else(|error| debug!(peer, %error, "a connection broke")),
            true = unused(first_call.saturating_mul(2)) => debug!(peer, "closed a connection that made no call"),
        }
    }
}

async fn open(stream: Stream, tls: Option<TlsAcceptor>) -> Result<Box<dyn Connection>> {
    Ok(match (stream, tls) {
        (stream, Some(tls)) => Box::new(timeout(FIRST_CALL, tls.accept(stream.boxed())).await??),
        (Stream::Unix(socket), None) => authority::accept_paths(socket)?,
        (stream, None) => stream.boxed(),
    })
}
