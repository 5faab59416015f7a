//! Commit2 and ProveReplicaUpdate2, from their acknowledgement to their return.
//!
//! Three things that Lotus does shape this. A call that fails at dispatch fails on every retry
//! until the miner restarts, so all are accepted. One that is never returned hangs its sector, so
//! each is on disk before it is acknowledged. And after three errors a sector is sealed again from
//! the start, so only bad input is returned as one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::spawn_blocking;
use tracing::{error, info, warn};

use super::call::Call;
use super::miner::{Denial, Miner};
use super::rpc::Message;
use super::spool::Spool;
use crate::route::{Patience, Route};

const RETURN_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Sealing {
    miner: Arc<Miner>,
    route: Arc<Route>,
    spool: Spool,
    /// One for each call that is in memory. The others wait on disk.
    slots: Semaphore,
    /// How many calls are accepted and not yet returned.
    open: watch::Sender<usize>,
}

impl Sealing {
    pub fn new(miner: Arc<Miner>, route: Arc<Route>, spool: Spool, slots: u16) -> Arc<Self> {
        let (slots, open) = (Semaphore::new(slots.into()), watch::Sender::new(0));
        Arc::new(Self { miner, route, spool, slots, open })
    }

    /// Takes up a call that an earlier process left on disk.
    pub fn resume(self: &Arc<Self>, call: Call) {
        info!(%call, "resuming");
        let this = self.clone();
        self.run(call, async move { this.prove_stored(call).await });
    }

    /// Starts on a call, and completes when it is safe to acknowledge.
    pub async fn accept(self: &Arc<Self>, call: Call, message: Message) {
        info!(%call, bytes = message.body.len(), "accepted");
        let (this, (acknowledge, safe)) = (self.clone(), oneshot::channel());
        let returned = self.run(call, async move {
            let store = this.clone().store(call, &message, acknowledge);
            // A lone proof does not wait for the disk.
            if let Ok(_slot) = this.slots.try_acquire() {
                return tokio::join!(store, this.prove(call, message)).1;
            }
            if store.await {
                drop(message);
                return this.prove_stored(call).await;
            }
            let _slot = this.slots.acquire().await?;
            this.prove(call, message).await
        });
        // What the disk would not take is acknowledged only after its return, which Lotus allows.
        if safe.await.is_err() {
            let _ = returned.await;
        }
    }

    /// Writes a call to disk, and says whether it is there.
    fn store(
        self: Arc<Self>,
        call: Call,
        message: &Message,
        acknowledge: oneshot::Sender<()>,
    ) -> impl Future<Output = bool> + use<> {
        let body = message.body.clone();
        let stored = spawn_blocking(move || match self.spool.store(call, &body) {
            Ok(()) => (acknowledge.send(()), true).1,
            Err(cause) => {
                error!(%call, "proving from memory: {cause:#}");
                false
            }
        });
        async { stored.await.unwrap_or(false) }
    }

    /// Runs `prove` in the background, and returns its outcome to the miner.
    fn run(
        self: &Arc<Self>,
        call: Call,
        prove: impl Future<Output = Result<Vec<u8>>> + Send + 'static,
    ) -> tokio::task::JoinHandle<()> {
        self.open.send_modify(|open| *open += 1);
        let (this, began) = (self.clone(), Instant::now());
        tokio::spawn(async move {
            // In a task of its own, so that even a panic is returned.
            let outcome = tokio::spawn(prove).await.unwrap_or_else(|panic| Err(panic.into()));
            let params = match outcome {
                Ok(proof) => json!([call.call_id(), BASE64_STANDARD.encode(proof), null]),
                Err(cause) => {
                    let cause = format!("{cause:#}");
                    warn!(%call, cause, "bad input");
                    json!([call.call_id(), null, { "Code": 0, "Message": cause }])
                }
            };
            this.give_back(call, params).await;
            this.spool.remove(call);
            info!(%call, seconds = began.elapsed().as_secs_f64(), "returned");
            this.open.send_modify(|open| *open -= 1);
        })
    }

    async fn prove_stored(self: Arc<Self>, call: Call) -> Result<Vec<u8>> {
        let (_slot, this) = (self.slots.acquire().await?, self.clone());
        let message = spawn_blocking(move || Message::parse(this.spool.read(call)?)).await??;
        self.prove(call, message).await
    }

    async fn prove(&self, call: Call, message: Message) -> Result<Vec<u8>> {
        let request = spawn_blocking(move || call.request(&message)).await??;
        Ok(self.route.prove(&call.to_string(), &request, Patience::Endless).await?)
    }

    /// Calls the miner until it has the outcome.
    async fn give_back(&self, call: Call, params: Value) {
        let mut said = String::new();
        while let Err(error) = self.miner.call::<()>(&call.return_method(), params.clone()).await {
            // An earlier try arrived, and its answer was lost (`manager_calltracker.go`).
            if let Some(Denial::Error(message)) = error.downcast_ref()
                && (message.contains("already has a response")
                    || message.contains("already reported"))
            {
                return;
            }
            let cause = format!("{error:#}");
            if cause != said {
                warn!(%call, cause, "cannot return the call; trying again");
            }
            said = cause;
            tokio::time::sleep(RETURN_PAUSE).await;
        }
    }

    /// Completes once no call has been open for `quiet`.
    pub async fn idle_for(&self, quiet: Duration) {
        let mut open = self.open.subscribe();
        loop {
            let _ = open.wait_for(|&open| open == 0).await;
            if tokio::time::timeout(quiet, open.changed()).await.is_err() {
                return;
            }
        }
    }
}
