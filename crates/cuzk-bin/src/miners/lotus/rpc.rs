//! JSON-RPC 2.0 over HTTP, in the dialect of Lotus's `go-jsonrpc`.

use anyhow::{Context, Result};
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::input::from_json;

/// The longest call that is taken. It is Lotus's own limit; a 32 GiB Commit2 is half of it.
pub(super) const MAX_BYTES: usize = 100 << 20;

/// A call from the miner, with its parameters still as text.
#[derive(Clone, Debug)]
pub struct Message {
    /// What the answer must carry.
    pub id: Value,
    /// The method's name, without its namespace.
    pub method: String,
    params: Vec<Bytes>,
    /// The call as it arrived.
    pub(super) body: Bytes,
}

impl Message {
    /// Reads a request's body.
    pub fn parse(body: Bytes) -> Result<Self> {
        #[derive(Deserialize)]
        struct Frame<'a> {
            #[serde(default)]
            id: Value,
            method: String,
            #[serde(borrow)]
            params: Option<Vec<&'a RawValue>>,
        }

        let Frame { id, method, params } = from_json(&body).context("not a JSON-RPC call")?;
        let params = params.into_iter().flatten().map(|it| body.slice_ref(it.get().as_bytes()));
        let (params, method) = (params.collect(), method.trim_start_matches("Filecoin.").into());
        Ok(Self { id, method, params, body })
    }

    /// The parameter at `index`.
    pub(super) fn param<T: DeserializeOwned>(&self, index: usize) -> Result<T> {
        let text = self.params.get(index).context("it is missing");
        text.and_then(|text| from_json(text))
            .with_context(|| format!("parameter {index} of {}", self.method))
    }
}

/// The ways in which a call fails, with the statuses and codes that `go-jsonrpc` gives them.
#[derive(Debug)]
pub(super) enum Refusal {
    Malformed(anyhow::Error),
    TooLong,
    UnknownMethod,
    /// The method ran, and failed.
    Failed(anyhow::Error),
}

/// The HTTP response to the call with this id.
pub(super) fn respond(id: &Value, outcome: Result<Value, Refusal>) -> Response {
    let (status, code, message) = match outcome {
        Ok(result) => {
            return Json(json!({ "jsonrpc": "2.0", "id": id, "result": result })).into_response();
        }
        Err(Refusal::Malformed(why)) => (StatusCode::BAD_REQUEST, -32700, format!("{why:#}")),
        Err(Refusal::TooLong) => {
            (StatusCode::BAD_REQUEST, -32700, format!("the call is longer than {MAX_BYTES} bytes"))
        }
        Err(Refusal::UnknownMethod) => {
            (StatusCode::INTERNAL_SERVER_ERROR, -32601, "this worker has no such method".into())
        }
        Err(Refusal::Failed(why)) => (StatusCode::OK, 1, format!("{why:#}")),
    };
    let error = json!({ "code": code, "message": message });
    (status, Json(json!({ "jsonrpc": "2.0", "id": id, "error": error }))).into_response()
}
