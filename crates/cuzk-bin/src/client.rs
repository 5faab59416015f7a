//! Calling a daemon.

use std::error::Error as StdError;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cuzk_pce::filecoin::{CircuitId, Request};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Response, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::files;
use crate::proto::await_proof_response::Status as JobStatus;
use crate::proto::proving_engine_client::ProvingEngineClient;
use crate::proto::{AwaitProofResponse, ProveRequest, SubmitProofRequest};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A host that vanishes without a word is noticed this much later, plus the system's probes.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// The limit on a call that waits for no work.
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a call is sent, if each time the connection closes before the daemon has seen it.
const MAX_SENDS: usize = 4;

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

/// Why a call gave no result. Each message names the cause and what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The address or the credentials cannot be used.
    #[error("{0}")]
    Address(String),
    /// No connection could be made.
    #[error("{0}")]
    Unreachable(String),
    /// The connection ended before the answer came.
    #[error("{0}")]
    Broken(String),
    /// The daemon turned the call down.
    #[error("the daemon refused the call ({:?}): {}", .0.code(), .0.message())]
    Refused(Status),
    /// The daemon took the request, and its job gave no proof.
    #[error("the daemon answered {}: {}", .0.as_str_name(), .1)]
    Failed(JobStatus, String),
}

impl Error {
    /// Whether the daemon is absent or stopping, so that the same call may succeed later.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Broken(_) => true,
            Self::Refused(status) => status.code() == Code::Unavailable,
            Self::Address(_) | Self::Failed(..) => false,
        }
    }
}

/// A connection to a daemon, made again whenever a call finds it closed. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    channel: Channel,
    address: Arc<str>,
}

impl Client {
    /// Connects to `unix:///PATH`, a socket's path, `HOST:PORT` or a URL.
    pub async fn connect(address: &str, credentials: &Credentials) -> Result<Self, Error> {
        let connected = endpoint(address, credentials)?.connect().await;
        Ok(Self::over(connected.map_err(|error| unreachable(address, &error))?, address))
    }

    /// Like [`connect`](Self::connect), but the daemon need not be there until the first call.
    pub fn lazy(address: &str, credentials: &Credentials) -> Result<Self, Error> {
        Ok(Self::over(endpoint(address, credentials)?.connect_lazy(), address))
    }

    pub(crate) fn over(channel: Channel, address: &str) -> Self {
        Self { channel, address: address.into() }
    }

    /// The connection, for other services.
    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    /// All methods of `cuzk.v1.ProvingEngine`.
    pub fn engine(&self) -> ProvingEngineClient<Channel> {
        ProvingEngineClient::new(self.channel())
    }

    /// Makes the call that `send` sends.
    ///
    /// A daemon that hands over to a new process closes its connections. A call that it has
    /// provably not seen is then sent again, as gRPC's own clients do ("transparent retries").
    pub async fn call<T, F>(
        &self,
        send: impl Fn(ProvingEngineClient<Channel>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = tonic::Result<Response<T>>>,
    {
        let mut sends = 1;
        loop {
            match send(self.engine()).await {
                Ok(answer) => return Ok(answer.into_inner()),
                Err(status) if sends < MAX_SENDS && went_unseen(&status) => sends += 1,
                Err(status) => return Err(self.explain(status)),
            }
        }
    }

    /// Calls `Prove`. Any answer but a proof is an error.
    pub async fn prove<B: Into<Bytes>>(
        &self,
        id: &str,
        request: Request<B>,
    ) -> Result<AwaitProofResponse, Error> {
        let message = &ProveRequest { submit: Some(SubmitProofRequest::new(id, request)) };
        let answer = self.call(|mut engine| async move { engine.prove(message.clone()).await });
        let result = answer.await?.result.unwrap_or_default();
        match result.status() {
            JobStatus::Completed => Ok(result),
            other => Err(Error::Failed(other, result.error_message)),
        }
    }

    /// Whether the daemon has a usable key of `circuit`, and a device for it.
    pub async fn can_prove(&self, circuit: CircuitId) -> Result<bool, Error> {
        let answer = self.call(|_| async move {
            let question = query(HealthCheckRequest { service: circuit.to_string() });
            HealthClient::new(self.channel()).check(question).await
        });
        Ok(answer.await?.status() == ServingStatus::Serving)
    }

    fn explain(&self, status: Status) -> Error {
        let address = &self.address;
        // A status that came over the wire has no source.
        if status.source().is_none() {
            Error::Refused(status)
        } else if find::<tonic::ConnectError>(&status).is_some() {
            unreachable(address, &status)
        } else if find::<tonic::TimeoutExpired>(&status).is_some() {
            Error::Broken(format!("the daemon at {address} did not answer in time: see its log"))
        } else {
            Error::Broken(format!(
                "the connection to {address} ended with no answer: {}. If the daemon has stopped, \
                 its log says why. If it is running, check that this is its gRPC address, that \
                 daemon.allow admits this host, and that the --tls flags match its [tls]",
                root_cause(&status)
            ))
        }
    }
}

/// A call that the daemon answers without waiting for any work.
pub(crate) fn query<T>(message: T) -> tonic::Request<T> {
    let mut call = tonic::Request::new(message);
    call.set_timeout(QUERY_TIMEOUT);
    call
}

fn endpoint(address: &str, credentials: &Credentials) -> Result<Endpoint, Error> {
    let scheme = if credentials.tls_ca.is_some() { "https" } else { "http" };
    let url = match address {
        _ if address.starts_with("unix:") || address.contains("://") => address.to_owned(),
        _ if address.contains('/') || address.ends_with(".sock") => format!("unix:{address}"),
        _ if address.contains(':') => format!("{scheme}://{address}"),
        _ => String::new(),
    };
    let endpoint = Endpoint::from_shared(url).map_err(|_| {
        Error::Address(format!(
            "{address:?} is not a daemon's address: expected HOST:PORT, such as 127.0.0.1:9820, \
             or unix:///PATH"
        ))
    })?;
    let endpoint = endpoint.connect_timeout(CONNECT_TIMEOUT).tcp_keepalive(Some(KEEPALIVE));
    let Some(authority) = &credentials.tls_ca else { return Ok(endpoint) };
    let secure = || -> anyhow::Result<_> {
        let authority = Certificate::from_pem(files::read(authority)?);
        let mut tls = ClientTlsConfig::new().ca_certificate(authority);
        if let (Some(cert), Some(key)) = (&credentials.tls_cert, &credentials.tls_key) {
            tls = tls.identity(Identity::from_pem(files::read(cert)?, files::read(key)?));
        }
        Ok(endpoint.tls_config(tls)?)
    };
    secure().map_err(|error| Error::Address(format!("cannot use the --tls files: {error:#}")))
}

fn unreachable(address: &str, error: &(dyn StdError + 'static)) -> Error {
    let remedy = match find::<io::Error>(error).map(io::Error::kind) {
        Some(ErrorKind::PermissionDenied) => {
            "Run as the daemon's user or group, or widen its daemon.socket_mode"
        }
        Some(ErrorKind::InvalidData) => "Check that the --tls flags match the daemon's [tls]",
        _ => "Start one with `cuzk serve`, or give the address in its daemon.listen",
    };
    let cause = root_cause(error);
    Error::Unreachable(format!("cannot reach a daemon at {address}: {cause}. {remedy}"))
}

/// Whether the call never left this process, or came after the last one that the daemon's GOAWAY
/// accepted (RFC 9113, section 8.7).
fn went_unseen(status: &Status) -> bool {
    let past_goaway = |error: &h2::Error| {
        error.is_go_away() && error.is_remote() && error.reason() == Some(h2::Reason::NO_ERROR)
    };
    find(status).is_some_and(hyper::Error::is_canceled) || find(status).is_some_and(past_goaway)
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn find<'a, E: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a E> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// The outer layers of a transport's error only repeat the innermost.
fn root_cause<'a>(error: &'a (dyn StdError + 'static)) -> &'a (dyn StdError + 'static) {
    causes(error).last().unwrap_or(error)
}
