//! Where a command's requests are proved: in this process, or by the daemon at `--addr`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use cuzk_pce::filecoin::{self, CircuitId, Request, Statement};
use tokio::sync::{OnceCell, SetOnce};
use tokio::task::spawn_blocking;
use tracing::warn;

use crate::client::{self, Client, Credentials};
use crate::config::Config;
use crate::daemon::{Admission, engine_config};
use crate::params::Store;
use crate::progress::Progress;
use crate::prover::{Proof, Prover, options};

/// How many requests a command has under way at once: enough partitions to keep several devices
/// busy.
pub(crate) const IN_FLIGHT: u16 = 8;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The longest pause before a daemon that is away is tried again.
const OUTAGE_PAUSE: Duration = Duration::from_secs(2);
/// The longest pause after any other failure, each of which may have cost a whole proof.
const FAILURE_PAUSE: Duration = Duration::from_secs(60);

/// The flags that choose the route.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct RouteFlags {
    /// Have the daemon at this address prove: unix:///PATH or HOST:PORT
    #[arg(long, value_name = "ADDRESS")]
    addr: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
}

/// Which failures are waited out. Bad input never is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Patience {
    /// A daemon's outage, for at most this long.
    Outage(Duration),
    /// All of them, for as long as it takes: an error would cost the miner more than a delay.
    Endless,
}

/// Why a request got no proof.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// No prover could make one.
    #[error(transparent)]
    BadInput(filecoin::Error),
    /// The daemon cannot be reached, or went away.
    #[error(transparent)]
    Outage(client::Error),
    /// The request is sound, and a key, a device or memory is lacking.
    #[error("{0:#}")]
    Prover(anyhow::Error),
}

/// A prover in this process, or a daemon.
pub(crate) enum Route {
    Here(Box<Local>),
    Daemon(Client),
}

/// A prover that opens its devices when it is first needed.
pub(crate) struct Local {
    config: Config,
    store: Store,
    /// A service admits requests and looks after its keys as the daemon does, and never falls back
    /// on the CPU.
    service: Option<Admission>,
    prover: OnceCell<Arc<Prover>>,
    broken: Arc<SetOnce<String>>,
}

impl Local {
    fn new(config: Config, progress: Progress, service: Option<Admission>) -> Box<Self> {
        let (store, prover) = (Store::new(&config.srs, progress), OnceCell::new());
        Box::new(Self { config, store, service, prover, broken: Arc::default() })
    }

    async fn prover(&self, expected: &[CircuitId]) -> Result<&Arc<Prover>> {
        let start = async || {
            let (config, store, is_service) =
                (&self.config, self.store.clone(), self.service.is_some());
            let prover = Arc::new(Prover::start(config, store, expected, !is_service).await?);
            if is_service {
                let broken = self.broken.clone();
                prover.engine().on_devices_lost(move |why| drop(broken.set(why)));
                prover.watch_keys(config).await;
            }
            Ok(prover)
        };
        self.prover.get_or_try_init(start).await
    }

    async fn prove(&self, label: &str, request: Request<Bytes>) -> Result<Proof> {
        let options = options(request.kind, label, 0);
        if let Some(admission) = &self.service {
            let prover = self.prover(&[]).await?;
            let entries = request.vanilla_proofs.iter().map(Bytes::len);
            let bytes = request.vanilla_proof.len() + entries.sum::<usize>();
            let mut permit = admission.admit(prover, (request.kind, 0), bytes as u64).await?;
            return permit.prove(prover, request, options).await;
        }
        // A request that is bad, or has no key, opens no device.
        let mut expected = None;
        if !self.prover.initialized() {
            let (request, store) = (request.clone(), self.store.clone());
            let admit = move || {
                let circuit = Statement::decode(&request)?.circuit_id();
                store.admit(circuit).map(|_| circuit)
            };
            expected = Some(spawn_blocking(admit).await??);
        }
        self.prover(expected.as_slice()).await?.prove(request, options).await
    }
}

impl Route {
    /// The route of a command that proves in this process, on the CPU if there is no GPU.
    pub fn here(config: &Config, progress: Progress) -> Self {
        Self::Here(Local::new(config.clone(), progress, None))
    }

    /// The route of a command that a person waits for. A daemon must be there from the start.
    pub async fn for_command(
        flags: &RouteFlags,
        config: &Config,
        progress: Progress,
    ) -> Result<Self> {
        Ok(match &flags.addr {
            Some(address) => Self::Daemon(Client::connect(address, &flags.credentials).await?),
            None => Self::here(config, progress),
        })
    }

    /// The route of a miner's front end.
    pub fn for_service(flags: &RouteFlags, config: &Config) -> Result<Self> {
        Ok(match &flags.addr {
            Some(address) => Self::Daemon(Client::lazy(address, &flags.credentials)?),
            None => {
                let admission = Some(Admission::new(config)?);
                Self::Here(Local::new(engine_config(config)?, Progress::hidden(), admission))
            }
        })
    }

    /// Opens this process's devices, if it is to prove.
    pub async fn start(&self) -> Result<()> {
        match self {
            Self::Here(local) => local.prover(&[]).await.map(drop),
            Self::Daemon(_) => Ok(()),
        }
    }

    /// This process's prover, once it has started.
    pub fn prover(&self) -> Option<&Prover> {
        match self {
            Self::Here(local) => local.prover.get().map(Arc::as_ref),
            Self::Daemon(_) => None,
        }
    }

    /// Completes, with the reason, once this process has lost all its devices.
    pub async fn broken(&self) -> anyhow::Error {
        match self {
            Self::Here(local) => anyhow!("no device remains: {}", local.broken.wait().await),
            Self::Daemon(_) => std::future::pending().await,
        }
    }

    /// Fails, with the reason, unless a request for `circuit` could be proved now.
    pub async fn ready(&self, circuit: CircuitId) -> Result<()> {
        let can_prove = match self {
            Self::Here(local) => local.prover(&[]).await?.can_prove(circuit),
            Self::Daemon(client) => client.can_prove(circuit).await?,
        };
        ensure!(can_prove, "no usable key or device for {circuit}: see `cuzk doctor`");
        Ok(())
    }

    /// A verified proof. `label` names the request in logs and on the status page.
    pub async fn prove(
        &self,
        label: &str,
        request: &Request<Bytes>,
        patience: Patience,
    ) -> Result<Vec<u8>, Failure> {
        let (mut pause, mut waited, mut said) = (FIRST_PAUSE, Duration::ZERO, String::new());
        let mut is_sound = false;
        loop {
            let began = Instant::now();
            let failure = match self.attempt(label, request.clone()).await {
                Ok(proof) => return Ok(proof),
                Err(failure) => failure,
            };
            let is_outage = matches!(failure, Failure::Outage(_));
            if !is_outage && !is_sound {
                check(request.clone()).await.map_err(Failure::BadInput)?;
                is_sound = true;
            }
            // Time in a daemon's queue is no part of an outage.
            if matches!(failure, Failure::Outage(client::Error::Unreachable(_))) {
                waited += began.elapsed();
            }
            if matches!(patience, Patience::Outage(limit) if !is_outage || waited >= limit) {
                return Err(failure);
            }
            let cause = failure.to_string();
            if !is_outage || cause != said {
                warn!(job = label, cause, "no proof yet; trying again");
            }
            said = cause;
            pause = (pause * 2).min(if is_outage { OUTAGE_PAUSE } else { FAILURE_PAUSE });
            tokio::time::sleep(pause).await;
            waited += pause;
        }
    }

    async fn attempt(&self, label: &str, request: Request<Bytes>) -> Result<Vec<u8>, Failure> {
        match self {
            Self::Here(local) => {
                Ok(local.prove(label, request).await.map_err(Failure::Prover)?.bytes)
            }
            Self::Daemon(client) => match client.prove(label, request).await {
                Ok(answer) => Ok(answer.proof.into()),
                Err(error) if error.is_outage() => Err(Failure::Outage(error)),
                Err(error) => Err(Failure::Prover(error.into())),
            },
        }
    }
}

/// Finds what is wrong with a request, by every check that proving it makes.
///
/// This alone decides what is bad input, so no failure of a prover can pass for it.
pub(crate) async fn check(request: Request<Bytes>) -> filecoin::Result<()> {
    let check = move || {
        let statement = Statement::decode(&request)?;
        (0..statement.partitions()).try_for_each(|partition| statement.check(partition))
    };
    // A panic is no finding about the request.
    spawn_blocking(check).await.unwrap_or(Ok(()))
}
