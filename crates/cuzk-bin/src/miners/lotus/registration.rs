//! Joining the miner, joining it again after each of its restarts, and leaving it.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cuzk_pce::filecoin::SectorSize;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use uuid::Uuid;

use super::Worker;
use super::api_info::REMEDY;
use super::miner::{Denial, Miner};
use super::role::Role;
use crate::input::values;

/// Version 1.5 of the miner's API, a byte for each part.
const MINER_API_VERSION: u64 = 0x01_05;
/// How often the miner is asked whether it has restarted.
const POLL: Duration = Duration::from_secs(1);
/// The miner asks for a worker's session every 10 s. A worker that is stopping waits for that.
const FAREWELL: Duration = Duration::from_secs(20);
/// A task that was assigned before the farewell is sent as soon as another has been returned.
const QUIET: Duration = Duration::from_secs(2);

/// Waits for the miner, and gives its address on the chain and the size of its sectors.
pub(super) async fn meet(miner: &Miner) -> Result<(String, SectorSize)> {
    let ask = async || {
        let version = miner.call::<Value>("Version", json!([])).await?["APIVersion"].as_u64();
        let actor: String = miner.call("ActorAddress", json!([])).await?;
        let bytes: u64 = miner.call("ActorSectorSize", json!([actor])).await?;
        anyhow::Ok((version.unwrap_or(0) >> 8, actor, bytes))
    };
    let mut said = String::new();
    let (version, actor, bytes) = loop {
        match ask().await {
            Ok(answers) => break answers,
            Err(error) => give_up_or_note(error, &mut said, "waiting for the miner")?,
        }
        sleep(POLL).await;
    };
    if version != MINER_API_VERSION {
        warn!("the miner's API is {}.{}; this worker knows 1.5", version >> 8, version & 0xff);
    }
    values::miner(&actor).context("the miner's address")?;
    let size = SectorSize::ALL.into_iter().find(|size| size.bytes() == bytes);
    Ok((actor, size.with_context(|| format!("no proof is for sectors of {bytes} bytes"))?))
}

/// Fails if waiting cannot help. Otherwise logs the cause, unless it was the last one `said`.
fn give_up_or_note(error: anyhow::Error, said: &mut String, doing: &str) -> Result<()> {
    let cause = format!("{error:#}");
    match error.downcast_ref() {
        Some(Denial::Token) => bail!("{cause}: {REMEDY}"),
        Some(Denial::Error(message)) => {
            ensure!(!message.contains("missing permission"), "{cause}: {REMEDY}");
            ensure!(!message.contains("' not found"), "{cause}: is that a lotus-miner?");
        }
        None => {}
    }
    if cause != *said {
        warn!(cause, "{doing}");
    }
    *said = cause;
    Ok(())
}

impl Worker {
    /// Keeps `role` registered until the worker stops. Fails only if the miner refuses its token.
    pub(super) async fn register(&self, role: &Role, address: SocketAddr) -> Result<()> {
        let url = format!("http://{address}{}", role.path);
        // The miner's session when it took this role. A new one means that it has restarted.
        let (mut joined, mut said) = (None, String::new());
        while !self.stopping.is_cancelled() {
            let join = async {
                let session: Uuid = self.miner.call("Session", json!([])).await?;
                if joined.take_if(|known| *known != session).is_some() {
                    self.tokens.forget();
                }
                if joined.is_none() && role.ready(&self.route, self.sector_size).await.is_ok() {
                    // Before it answers, the miner calls this worker at the URL.
                    self.miner.call::<()>("WorkerConnect", json!([url])).await?;
                    joined = Some(session);
                    info!(url, "registered");
                }
                anyhow::Ok(())
            };
            match join.await {
                Ok(()) => said.clear(),
                Err(error) => give_up_or_note(error, &mut said, "waiting for the miner")?,
            }
            let _ = timeout(POLL, self.stopping.cancelled()).await;
        }
        if joined.is_none() {
            role.dismissed.cancel();
        }
        Ok(())
    }

    /// Completes once the worker is stopping, and the miner has heard so or has had the time to.
    pub(super) async fn farewell(&self) {
        self.stopping.cancelled().await;
        let dismissed = join_all(self.roles.iter().map(|role| role.dismissed.cancelled()));
        let _ = timeout(FAREWELL, dismissed).await;
    }

    /// Completes once the miner will send no more tasks, and has had all its calls back.
    pub(super) async fn leave(&self) {
        self.farewell().await;
        self.sealing.idle_for(QUIET).await;
    }
}
