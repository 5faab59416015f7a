//! The worker's side of Lotus's worker API (`api/api_worker.go`).

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CONNECTION};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::serve::Listener;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};
use uuid::Uuid;

use super::Worker;
use super::call::Call;
use super::role::Role;
use super::rpc::{self, Message, Refusal};

/// Version 1.7.0, a byte for each part. Lotus 1.20 to 1.36 ask for 1.7.
const API_VERSION: u32 = 0x01_07_00;
/// How long a connection may stay open without showing a token. The miner's own connections have
/// no limit, since one that closed under a new call would fail its dispatch.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves calls until `closing`, and then finishes those that are under way.
pub(super) async fn serve(worker: &Arc<Worker>, mut listener: TcpListener, closing: impl Future) {
    let (mut connections, mut closing) = (JoinSet::new(), pin!(closing));
    let closed = CancellationToken::new();
    loop {
        tokio::select! {
            (stream, _) = Listener::accept(&mut listener) => {
                connections.spawn(serve_connection(worker.clone(), stream, closed.clone()));
            }
            Some(_) = connections.join_next() => {}
            _ = &mut closing => break,
        }
    }
    drop(listener);
    closed.cancel();
    while connections.join_next().await.is_some() {}
}

async fn serve_connection(worker: Arc<Worker>, stream: TcpStream, closed: CancellationToken) {
    let trusted = CancellationToken::new();
    let routes = (0..worker.roles.len()).fold(Router::new(), |routes, index| {
        let (path, worker, trusted) = (worker.roles[index].path, worker.clone(), trusted.clone());
        let answer = async move |call: Request| {
            // Before the body is read, so that only the miner can fill this worker's memory.
            if let Err(status) = worker.authorize(call.headers()).await {
                return (status, [(CONNECTION, "close")]).into_response();
            }
            trusted.cancel();
            worker.answer(&worker.roles[index], call).await
        };
        routes.route(path, post(answer))
    });
    let _ = stream.set_nodelay(true);
    let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(routes));
    let mut connection = pin!(http1::Builder::new().serve_connection(stream, service));
    let mut served = pin!(async {
        if closed.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    });
    if timeout(STRANGER_TIMEOUT, &mut served).await.is_err() && trusted.is_cancelled() {
        served.await;
    }
}

impl Worker {
    async fn answer(&self, role: &Role, call: Request) -> Response {
        let message = match receive(call).await {
            Ok(message) => message,
            Err(refusal) => {
                warn!(?refusal, "refused a call");
                return rpc::respond(&Value::Null, Err(refusal));
            }
        };
        let id = message.id.clone();
        rpc::respond(&id, self.dispatch(role, message).await)
    }

    async fn authorize(&self, headers: &HeaderMap) -> Result<(), StatusCode> {
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.strip_prefix("Bearer "));
        match self.tokens.is_admin(&self.miner, token.ok_or(StatusCode::UNAUTHORIZED)?).await {
            Ok(true) => Ok(()),
            Ok(false) => {
                debug!("refused a token that the miner does not confirm");
                Err(StatusCode::UNAUTHORIZED)
            }
            Err(cause) => {
                warn!("cannot check a caller's token: {cause:#}");
                Err(StatusCode::SERVICE_UNAVAILABLE)
            }
        }
    }

    async fn dispatch(&self, role: &Role, message: Message) -> Result<Value, Refusal> {
        if let Some(call) = Call::new(&message) {
            let call = call.map_err(Refusal::Malformed)?;
            self.sealing.accept(call, message).await;
            return Ok(call.call_id());
        }
        let post = match message.method.as_str() {
            "Version" => return Ok(json!(API_VERSION)),
            "Session" => return self.session(role).await.map(|session| json!(session)),
            "TaskTypes" => return Ok(role.task_types()),
            "Info" => return Ok(role.info(&self.host, self.slots)),
            "Paths" => return Ok(json!([])),
            "GenerateWindowPoSt" => self.post.window(&message).await,
            "GenerateWinningPoSt" => self.post.winning(&message).await,
            _ => return Err(Refusal::UnknownMethod),
        };
        let post = post.inspect_err(|cause| warn!("{} failed: {cause:#}", message.method));
        post.map_err(Refusal::Failed)
    }

    async fn session(&self, role: &Role) -> Result<Uuid, Refusal> {
        // The miner drops a worker whose session is all zeros.
        if self.stopping.is_cancelled() {
            role.dismissed.cancel();
            return Ok(Uuid::nil());
        }
        role.ready(&self.route, self.sector_size).await.map_err(Refusal::Failed)?;
        Ok(role.session)
    }
}

async fn receive(call: Request) -> Result<Message, Refusal> {
    if call.body().size_hint().lower() > rpc::MAX_BYTES as u64 {
        return Err(Refusal::TooLong);
    }
    let body = match Limited::new(call.into_body(), rpc::MAX_BYTES).collect().await {
        Ok(body) => body,
        Err(error) if error.is::<LengthLimitError>() => return Err(Refusal::TooLong),
        Err(error) => return Err(Refusal::Malformed(anyhow::Error::from_boxed(error))),
    };
    let parsed = spawn_blocking(move || Message::parse(body.to_bytes())).await;
    parsed.unwrap_or_else(|panic| Err(panic.into())).map_err(Refusal::Malformed)
}
