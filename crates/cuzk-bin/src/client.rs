//! Calling a daemon.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cuzk_pce::filecoin::Request;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::files;
use crate::proto::await_proof_response::Status;
use crate::proto::proving_engine_client::ProvingEngineClient;
use crate::proto::{AwaitProofResponse, ProveRequest, SubmitProofRequest};

/// What a caller needs for mutual TLS: three PEM files.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Credentials {
    /// The authority that signed the daemon's certificate
    #[arg(long, value_name = "PEM")]
    pub tls_ca: Option<PathBuf>,
    /// This caller's certificate
    #[arg(long, value_name = "PEM", requires_all = ["tls_key", "tls_ca"])]
    pub tls_cert: Option<PathBuf>,
    /// This caller's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

/// A connection to a daemon. Clones share it.
#[derive(Clone, Debug)]
pub struct Client(Channel);

impl Client {
    /// Connects to `unix:///PATH`, `HOST:PORT` or a URL.
    pub async fn connect(address: &str, credentials: &Credentials) -> Result<Self> {
        let connect = async {
            let scheme = if credentials.tls_ca.is_some() { "https" } else { "http" };
            let whole = address.starts_with("unix:") || address.contains("://");
            let url = if whole { address.to_owned() } else { format!("{scheme}://{address}") };
            let mut endpoint = Endpoint::from_shared(url)?.connect_timeout(Duration::from_secs(20));
            if let Some(authority) = &credentials.tls_ca {
                let authority = Certificate::from_pem(files::read(authority)?);
                let mut tls = ClientTlsConfig::new().ca_certificate(authority);
                if let (Some(cert), Some(key)) = (&credentials.tls_cert, &credentials.tls_key) {
                    tls = tls.identity(Identity::from_pem(files::read(cert)?, files::read(key)?));
                }
                endpoint = endpoint.tls_config(tls)?;
            }
            // The outer layers only repeat the innermost.
            let channel = endpoint.connect().await.map_err(anyhow::Error::from);
            channel.map_err(|error| anyhow!("{}", error.root_cause()))
        };
        connect.await.map(Self).with_context(|| format!("cannot reach a daemon at {address}"))
    }

    /// The connection, for other services.
    pub fn channel(&self) -> Channel {
        self.0.clone()
    }

    /// All eight methods.
    pub fn engine(&self) -> ProvingEngineClient<Channel> {
        ProvingEngineClient::new(self.channel())
    }

    /// Calls `Prove`. Any answer but a proof is an error.
    pub async fn prove(&self, id: &str, request: Request) -> Result<AwaitProofResponse> {
        let submit = Some(SubmitProofRequest::new(id, request));
        let answer = self.engine().prove(ProveRequest { submit }).await.map_err(call_failed)?;
        let result = answer.into_inner().result.unwrap_or_default();
        ensure!(
            result.status() == Status::Completed,
            "the daemon answered {}: {}",
            result.status().as_str_name(),
            result.error_message
        );
        Ok(result)
    }
}

/// A gRPC error as one line.
pub(crate) fn call_failed(status: tonic::Status) -> anyhow::Error {
    anyhow!("the call failed ({:?}): {}", status.code(), status.message())
}
