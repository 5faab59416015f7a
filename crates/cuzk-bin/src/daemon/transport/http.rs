//! The status port: the page, `/status`, `/health`, `/metrics` and `/timeline.json`. None of them
//! changes anything.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse};
use axum::routing::{get, post};
use axum::{Json, Router};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::listen::{Listener, Stream};
use crate::daemon::state::Daemon;
use crate::daemon::status::{self, Report};

/// The page loads nothing and runs no script.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
/// How long a connection may start requests, and how much longer it has to finish one.
const LIFETIME: Duration = Duration::from_secs(2);
const GRACE: Duration = Duration::from_secs(8);
const MAX_CONNECTIONS: u64 = 1024;

type Shared = State<Arc<Daemon>>;

/// Takes connections until `closing`, lets go of `listener`, and waits for them all to end.
pub(crate) async fn serve(
    listener: Arc<Listener>,
    daemon: Arc<Daemon>,
    closing: CancellationToken,
) {
    let routes = Router::new()
        .route("/", get(page))
        .route("/status", get(async |State(daemon): Shared| Json(Report::of(&daemon))))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .route("/timeline.json", get(trace))
        .route("/cuzk.v1.ProvingEngine/{method}", post(wrong_port))
        .route("/grpc.health.v1.Health/{method}", post(wrong_port))
        .with_state(daemon);
    // Watchers must never use up the descriptors that callers and key files need.
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let (most, mut connections) = ((files / 4).clamp(1, MAX_CONNECTIONS) as usize, JoinSet::new());
    let accept = async {
        loop {
            while connections.len() >= most {
                connections.join_next().await;
            }
            connections.spawn(serve_connection(listener.accept().await.0, routes.clone()));
        }
    };
    closing.run_until_cancelled(accept).await;
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn serve_connection(stream: Stream, routes: Router) {
    let (builder, service) =
        (auto::Builder::new(TokioExecutor::new()), TowerToHyperService::new(routes));
    let mut served = pin!(builder.serve_connection(TokioIo::new(stream.boxed()), service));
    if timeout(LIFETIME, served.as_mut()).await.is_err() {
        served.as_mut().graceful_shutdown();
        let _ = timeout(GRACE, served).await;
    }
}

/// Runs `render` where it cannot hold up a request.
async fn render(render: impl FnOnce() -> String + Send + 'static) -> Result<String, StatusCode> {
    tokio::task::spawn_blocking(render).await.or(Err(StatusCode::INTERNAL_SERVER_ERROR))
}

async fn page(State(daemon): Shared) -> impl IntoResponse {
    ([(CONTENT_SECURITY_POLICY, POLICY)], render(move || status::page(&daemon)).await.map(Html))
}

async fn trace(State(daemon): Shared) -> impl IntoResponse {
    let trace = render(move || daemon.prover.engine().timeline().perfetto());
    ([(CONTENT_TYPE, "application/json")], trace.await)
}

async fn health(State(daemon): Shared) -> impl IntoResponse {
    daemon
        .health()
        .map(|()| "serving\n")
        .map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))
}

async fn metrics(State(daemon): Shared) -> impl IntoResponse {
    let text = status::metrics(&daemon).or(Err(StatusCode::INTERNAL_SERVER_ERROR));
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}

/// Tells a gRPC client, in its own protocol, that it has the wrong address.
async fn wrong_port() -> impl IntoResponse {
    let why = "this is the daemon's status port: call the address in its daemon.listen";
    tonic::Status::failed_precondition(why).into_http::<Body>()
}
