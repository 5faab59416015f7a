//! The worker's side of Lotus's worker API (`api/api_worker.go`).

use std::sync::Arc;

use axum::Router;
use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tracing::{debug, warn};
use uuid::Uuid;

use super::Worker;
use super::call::Call;
use super::role::Role;
use super::rpc::{self, Message, Refusal};

/// Version 1.7.0, a byte for each part. Lotus 1.20 to 1.36 ask for 1.7.
const API_VERSION: u32 = 0x01_07_00;

/// One endpoint for each role.
pub(super) fn routes(worker: &Arc<Worker>) -> Router {
    (0..worker.roles.len()).fold(Router::new(), |routes, index| {
        let (path, worker) = (worker.roles[index].path, worker.clone());
        routes.route(path, post(async move |call| worker.serve(&worker.roles[index], call).await))
    })
}

impl Worker {
    async fn serve(&self, role: &Role, call: Request) -> Response {
        // Before the body is read, so that only the miner can fill this worker's memory.
        if let Err(status) = self.authorize(call.headers()).await {
            return status.into_response();
        }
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
