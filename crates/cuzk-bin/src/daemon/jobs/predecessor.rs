//! The process that handed its sockets to this one, for as long as it lives.
//!
//! It holds the devices' memory and the RAM budget until it has finished its own work, so this
//! process starts nothing large beside it.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use cuzk_pce::filecoin::Request;
use tokio::sync::watch;
use tonic::Streaming;
use tracing::info;

use super::table::Table;
use crate::client::Client;
use crate::proto::handover_update::Update;
use crate::proto::{Activity, AwaitProofResponse as Answer, HandoverUpdate};

#[derive(Clone)]
pub(crate) struct Predecessor {
    pub(super) client: Client,
    /// Closed once it has gone, and its results have been inherited.
    activity: watch::Receiver<Activity>,
}

impl Predecessor {
    /// Follows its `updates`, and puts its results into `table`.
    pub(super) fn follow(
        client: Client,
        mut updates: Streaming<HandoverUpdate>,
        table: Table,
    ) -> Self {
        let (report, activity) = watch::channel(Activity::Finishing);
        table.has_predecessor.store(true, Ordering::Release);
        tokio::spawn(async move {
            while let Ok(Some(HandoverUpdate { update })) = updates.message().await {
                match update {
                    Some(Update::Activity(now)) => {
                        report.send_replace(now.try_into().unwrap_or_default());
                    }
                    Some(Update::Result(result)) => table.inherit(result),
                    None => {}
                }
            }
            table.has_predecessor.store(false, Ordering::Release);
            info!("the previous process has finished");
        });
        Self { client, activity }
    }

    /// What it is doing; `None` once it has gone.
    pub fn activity(&self) -> Option<Activity> {
        self.activity.has_changed().is_ok().then(|| *self.activity.borrow())
    }

    /// Waits until its activity meets `condition`, or it has gone.
    async fn until(&self, condition: impl Fn(Activity) -> bool) {
        let _ = self.activity.clone().wait_for(|&activity| condition(activity)).await;
    }

    pub async fn until_idle(&self) {
        self.until(|activity| activity == Activity::Idle).await;
    }

    pub async fn until_gone(&self) {
        self.until(|_| false).await;
    }

    /// Has it prove `request` ahead of its sealing. Gives nothing if it has none, or fails.
    pub(super) async fn prove(&self, id: &str, request: &Request<Bytes>) -> Option<Answer> {
        self.until(|activity| activity != Activity::Finishing).await;
        tokio::select! {
            biased;
            () = self.until_idle() => None,
            answer = self.client.prove(id, request.clone()) => answer.ok(),
        }
    }
}
