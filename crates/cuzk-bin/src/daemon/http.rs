//! The status page, `/status`, `/health`, `/metrics` and `/timeline.json`. None of them changes anything.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Json, Router};
use tracing::error;

use super::listen::Listener;
use super::report::Report;
use super::{Daemon, page};

/// How far back the page's timeline goes.
const WINDOW: Duration = Duration::from_secs(30);
/// The page loads nothing and runs no script.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

type Shared = State<Arc<Daemon>>;

pub(super) async fn serve(listener: Listener, daemon: Arc<Daemon>) {
    let routes = Router::new()
        .route("/", get(front))
        .route("/status", get(async |State(daemon): Shared| Json(Report::of(&daemon))))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .route("/timeline.json", get(trace));
    if let Err(error) = axum::serve(listener, routes.with_state(daemon)).await {
        error!(%error, "the status page has stopped");
    }
}

/// Runs `render` where it cannot hold up a request.
async fn render(render: impl FnOnce() -> String + Send + 'static) -> Result<String, StatusCode> {
    tokio::task::spawn_blocking(render).await.or(Err(StatusCode::INTERNAL_SERVER_ERROR))
}

async fn front(State(daemon): Shared) -> impl IntoResponse {
    let html = render(move || {
        let start = Instant::now().checked_sub(WINDOW).unwrap_or_else(Instant::now);
        page::render(&Report::of(&daemon), &daemon.prover.engine().timeline().since(start))
    });
    ([(CONTENT_SECURITY_POLICY, POLICY)], html.await.map(Html))
}

async fn trace(State(daemon): Shared) -> impl IntoResponse {
    let trace = render(move || daemon.prover.engine().timeline().perfetto());
    ([(CONTENT_TYPE, "application/json")], trace.await)
}

async fn health(State(daemon): Shared) -> impl IntoResponse {
    match daemon.draining.is_cancelled() {
        true => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        false => (StatusCode::OK, "serving\n"),
    }
}

async fn metrics(State(daemon): Shared) -> impl IntoResponse {
    let text = daemon.metrics_text().or(Err(StatusCode::INTERNAL_SERVER_ERROR));
    ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}
