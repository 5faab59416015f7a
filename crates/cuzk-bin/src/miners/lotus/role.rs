//! What the miner's schedulers are told of this worker.
//!
//! Lotus gives a session one role only, so each role here has its own URL and session, and shows
//! as a worker of its own in `lotus-miner sealing workers`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow};
use cuzk_pce::filecoin::{CircuitId, Kind, SectorSize};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use uuid::Uuid;

use crate::route::Route;

/// The miner gives `Session` 5 s.
const READY_TIMEOUT: Duration = Duration::from_secs(4);
/// Lotus's seal proofs, by which it looks up every task's needs. Those after these are
/// non-interactive, and the miner never chooses them.
const SEAL_PROOFS: std::ops::Range<u8> = 0..15;

fn task_type(kind: Kind) -> &'static str {
    match kind {
        Kind::PoRep => "seal/v0/commit/2",
        Kind::Snap => "seal/v0/provereplicaupdate/2",
        Kind::WindowPost => "post/v0/windowproof",
        Kind::WinningPost => "post/v0/winningproof",
    }
}

pub(super) struct Role {
    /// The path of its JSON-RPC endpoint.
    pub path: &'static str,
    pub session: Uuid,
    /// Set once the miner has been told that this worker is stopping.
    pub dismissed: CancellationToken,
    kinds: &'static [Kind],
    /// The kinds whose keys have been seen. None is withdrawn: the miner would not notice its
    /// return, as it does notice the end of a pause.
    offered: Mutex<BTreeSet<Kind>>,
    /// Why it was last found unready, so that each reason is logged once.
    trouble: Mutex<Option<String>>,
}

impl Role {
    pub fn sealing() -> Self {
        Self::new("/rpc/v0", &[Kind::PoRep, Kind::Snap])
    }

    pub fn window_post() -> Self {
        Self::new("/window-post/rpc/v0", &[Kind::WindowPost])
    }

    pub fn winning_post() -> Self {
        Self::new("/winning-post/rpc/v0", &[Kind::WinningPost])
    }

    fn new(path: &'static str, kinds: &'static [Kind]) -> Self {
        let (offered, trouble, dismissed) = Default::default();
        Self { path, session: Uuid::new_v4(), dismissed, kinds, offered, trouble }
    }

    /// Fails unless one of its tasks could be proved now.
    ///
    /// The miner pauses a worker whose `Session` fails. It then gives sealing to others, and makes
    /// each PoSt itself, which it would not do while a PoSt worker seems well.
    pub async fn ready(&self, route: &Route, size: SectorSize) -> Result<()> {
        let check = async |&kind: &Kind| {
            let ready = tokio::time::timeout(READY_TIMEOUT, route.ready(CircuitId { kind, size }));
            ready.await.unwrap_or_else(|_| Err(anyhow!("the prover does not answer")))?;
            if self.offered.lock().insert(kind) {
                info!(task = task_type(kind), "offered");
            }
            anyhow::Ok(())
        };
        let outcomes = join_all(self.kinds.iter().map(check)).await.into_iter();
        let outcome = outcomes.reduce(|first, next| if next.is_ok() { next } else { first });
        let outcome = outcome.unwrap_or(Ok(()));
        let now = outcome.as_ref().err().map(|cause| format!("{cause:#}"));
        if std::mem::replace(&mut *self.trouble.lock(), now.clone()) != now {
            match now {
                Some(cause) => warn!(role = self.path, cause, "not taking tasks"),
                None => info!(role = self.path, "taking tasks"),
            }
        }
        outcome
    }

    /// The answer to `TaskTypes`.
    pub fn task_types(&self) -> Value {
        self.offered.lock().iter().map(|&kind| (task_type(kind), json!({}))).collect()
    }

    /// The answer to `Info`, which has the miner send at most `slots` tasks at once.
    ///
    /// Each task is said to need one CPU of `slots`, and nothing else. Without an entry, Lotus
    /// assumes a whole GPU and 182 GiB (`storiface/resources.go`), and silently sends nothing.
    pub fn info(&self, host: &Host, slots: u16) -> Value {
        let needs = json!({
            "MinMemory": 0, "MaxMemory": 0, "BaseMinMemory": 0, "GPUUtilization": 0,
            "MaxParallelism": 1, "MaxParallelismGPU": 0, "MaxConcurrent": 0,
        });
        let by_proof: Map<_, _> = SEAL_PROOFS.map(|n| (n.to_string(), needs.clone())).collect();
        let by_task: Value =
            self.kinds.iter().map(|&kind| (task_type(kind), by_proof.clone())).collect();
        json!({
            "Hostname": host.name,
            "IgnoreResources": false,
            "Resources": {
                "MemPhysical": host.memory, "MemUsed": 0, "MemSwap": 0, "MemSwapUsed": 0,
                "CPUs": slots, "GPUs": [], "Resources": by_task,
            },
        })
    }
}

/// This machine, as `lotus-miner sealing workers` lists it.
pub(super) struct Host {
    pub name: String,
    /// In bytes. That command divides by it.
    pub memory: u64,
}
