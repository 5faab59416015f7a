//! Calls to the miner and its storage: the only places that a token is sent to.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use reqwest::header::CONTENT_TYPE;
use reqwest::{StatusCode, Url, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::api_info::ApiInfo;
use crate::input::from_json;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The miner answers every call that is made here without waiting for any work.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The longest answer is a WinningPoSt's vanilla proof, of 170 kB.
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// The miner heard the call, and answered with an error.
#[derive(Debug, thiserror::Error)]
pub(super) enum Denial {
    #[error("the miner refuses this worker's token")]
    Token,
    #[error("the miner answers {0:?}")]
    Error(String),
}

pub(super) struct Miner {
    info: ApiInfo,
    http: reqwest::Client,
}

impl Miner {
    pub fn new(info: ApiInfo) -> Result<Self> {
        // A proxy, or the target of a redirect, would see the token.
        let client = || {
            let client = crate::http::direct_client().redirect(redirect::Policy::none());
            client.connect_timeout(CONNECT_TIMEOUT)
        };
        let http = match client().build() {
            // A host with no certificate authorities can still speak plain HTTP.
            Err(_) if info.url.scheme() == "http" => client().tls_certs_only([]).build()?,
            built => built?,
        };
        Ok(Self { info, http })
    }

    /// Calls a method. An error that the miner itself gave is a [`Denial`].
    pub async fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T> {
        #[derive(Deserialize)]
        struct Answer {
            #[serde(default)]
            result: Value,
            error: Option<Error>,
        }
        #[derive(Deserialize)]
        struct Error {
            message: String,
        }

        let call = async {
            let method = format!("Filecoin.{method}");
            let call = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
            let (status, body) = self.post(self.info.url.clone(), &call, TIMEOUT).await?;
            ensure!(status != StatusCode::UNAUTHORIZED, Denial::Token);
            let answer = from_json(&body).map_err(|_| anyhow!("status {status}, not JSON-RPC"))?;
            match answer {
                Answer { error: Some(Error { message }), .. } => Err(Denial::Error(message).into()),
                Answer { result, .. } => anyhow::Ok(serde_json::from_value(result)?),
            }
        };
        let origin = self.info.url.origin().ascii_serialization();
        call.await.with_context(|| format!("{method} at {origin}"))
    }

    /// Has the storage at `base` read one sector's challenges, and make its vanilla proof.
    pub async fn vanilla_proof(&self, base: &str, ask: &Value, timeout: Duration) -> Result<Bytes> {
        let url = storage_url(&self.info.url, base)?;
        let (status, body) = self.post(url, ask, timeout).await?;
        let said = String::from_utf8_lossy(&body);
        ensure!(status == StatusCode::OK, "status {status}: {:.200}", said.trim());
        Ok(body)
    }

    async fn post(&self, url: Url, json: &Value, timeout: Duration) -> Result<(StatusCode, Bytes)> {
        let request = self.http.post(url).bearer_auth(self.info.token.reveal()).timeout(timeout);
        let request = request.header(CONTENT_TYPE, "application/json").body(json.to_string());
        // The outer layers only repeat the innermost.
        let innermost = |error: anyhow::Error| anyhow!("{}", error.root_cause());
        let response = request.send().await.map_err(|error| innermost(error.into()))?;
        let status = response.status();
        let body = Limited::new(reqwest::Body::from(response), MAX_ANSWER_BYTES).collect().await;
        Ok((status, body.map_err(|error| innermost(anyhow::Error::from_boxed(error)))?.to_bytes()))
    }

    /// This host's address on its way to the miner.
    pub async fn local_ip(&self) -> Result<IpAddr> {
        let host = self.info.url.host_str().unwrap_or_default();
        let port = self.info.url.port_or_known_default().unwrap_or_default();
        Ok(TcpStream::connect(format!("{host}:{port}")).await?.local_addr()?.ip())
    }
}

/// Where the storage at `base` makes vanilla proofs.
///
/// Unless it is told otherwise, a miner names its own storage by a loopback address. That means
/// the miner's host, and must not send the token to whatever listens on this one.
fn storage_url(miner: &Url, base: &str) -> Result<Url> {
    let is_local = |url: &Url| {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let ip = host.parse::<IpAddr>();
        host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
    };
    let mut url = Url::parse(&format!("{}/vanilla/single", base.trim_end_matches('/')))?;
    if is_local(&url) && !is_local(miner) {
        url.set_host(miner.host_str())?;
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn storage_on_loopback_is_on_the_miners_host() {
        for (miner, base, expected) in [
            ("http://10.0.0.1:2345", "http://127.0.0.1:2345/remote", "http://10.0.0.1:2345"),
            ("http://miner:2345", "http://0.0.0.0:3456/remote", "http://miner:3456"),
            ("http://miner:2345", "http://10.0.0.2:3456/remote", "http://10.0.0.2:3456"),
            ("http://127.0.0.1:2345", "http://[::1]:3456/remote/", "http://[::1]:3456"),
        ] {
            let url = storage_url(&miner.parse().unwrap(), base).unwrap();
            assert_eq!(url.as_str(), format!("{expected}/remote/vanilla/single"));
        }
    }
}
