//! Admitted requests, from their content to their answers.

mod content;
mod counters;
mod failed;
mod history;
mod job;
mod outcome;
mod predecessor;
mod table;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use bytes::Bytes;
pub(super) use counters::{KIND, kind_label, register};
use cuzk_pce::filecoin::Request;
use cuzk_sched::{Class, Options};
use futures_util::FutureExt;
pub(super) use history::Stopwatch;
pub(super) use job::{Delivery, Subscription};
use tokio::task::{JoinError, spawn_blocking};
use tonic::{Code, Streaming};
use tracing::info;

use self::content::Content;
use self::counters::Counters;
use self::failed::FailedRequests;
use self::history::{History, Record};
use self::job::{Handle, answer_without_proof};
use self::outcome::Outcome;
use self::predecessor::Predecessor;
use self::table::{Responder, Table, TooManyIds};
use super::admission::Permit;
use crate::client::{self, Client};
use crate::config::Config;
use crate::proto::await_proof_response::Status;
use crate::proto::proving_engine_client::ProvingEngineClient;
use crate::proto::{self as pb, AwaitProofResponse as Answer};
use crate::prover::{Prover, class, kind_name, options};

/// A request that has arrived whole.
pub(super) struct Submission {
    pub id: String,
    pub request: Request<Bytes>,
    /// Its order within its class; 0 is usual.
    pub priority: i32,
    pub caller: String,
    pub delivery: Delivery,
    pub permit: Permit,
    pub stopwatch: Stopwatch,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SubmitError {
    #[error(transparent)]
    Full(#[from] TooManyIds),
    #[error(transparent)]
    Panic(#[from] JoinError),
}

/// The connection to the previous process, and what it reports.
pub(super) type Inheritance = (Client, Streaming<pb::HandoverUpdate>);

/// Where an id was found.
enum Found<T> {
    Here(Arc<Handle>),
    /// In the previous process, which gave this answer.
    Before(T),
}

/// All jobs of a daemon.
pub(super) struct Jobs {
    pub history: History,
    pub counters: Counters,
    pub predecessor: Option<Predecessor>,
    prover: Arc<Prover>,
    table: Table,
    failed: FailedRequests,
}

impl Jobs {
    pub fn new(
        prover: Arc<Prover>,
        config: &Config,
        previous: Option<Inheritance>,
    ) -> Result<Self> {
        let table = Table::new(config.daemon.result_ttl.0);
        let follow = |(client, updates)| Predecessor::follow(client, updates, table.clone());
        Ok(Self {
            history: History::default(),
            counters: Counters::new()?,
            predecessor: previous.map(follow),
            prover,
            table,
            failed: FailedRequests::new(config),
        })
    }

    /// Joins an equal job, or starts a new one.
    pub async fn submit(self: &Arc<Self>, new: Submission) -> Result<Subscription, SubmitError> {
        let Submission { id, request, priority, caller, delivery, permit, stopwatch } = new;
        let (content, request) = spawn_blocking(|| (Content::of(&request), request)).await?;
        let kind = request.kind;
        let (subscription, responder) =
            self.table.subscribe(&id, (content, class(kind)), delivery)?;
        let (id, shared) = (subscription.handle.id.as_str(), responder.is_none());
        info!(job = id, kind = kind_name(kind), caller, shared, "admitted");
        let Some(responder) = responder else {
            self.counters.count_shared(kind);
            return Ok(subscription);
        };
        let arrival = stopwatch.arrival.duration_since(UNIX_EPOCH).unwrap_or_default();
        let job = pb::Job {
            job_id: id.into(),
            proof_kind: kind_name(kind).into(),
            miner_id: request.miner_id,
            sector_number: request.sector_number,
            caller,
            arrival_ms: arrival.as_millis() as u64,
            ..Default::default()
        };
        let (record, options) = (self.history.open(job, stopwatch), options(kind, id, priority));
        tokio::spawn(self.clone().run(request, options, permit, record, responder));
        Ok(subscription)
    }

    async fn run(
        self: Arc<Self>,
        request: Request<Bytes>,
        options: Options,
        mut permit: Permit,
        record: Record,
        responder: Responder,
    ) {
        let (kind, id) = (request.kind, options.label.clone());
        let copy = permit.covers_whole_job().then(|| request.clone());
        let proving = AssertUnwindSafe(self.prove(request, options, &mut permit, &record));
        let outcome = tokio::select! {
            why = responder.cancelled() => Outcome::Cancelled(why),
            outcome = proving.catch_unwind() => outcome.unwrap_or_else(|_| Outcome::panicked()),
        };
        let (job, failed) = (outcome.close(record), matches!(outcome, Outcome::Failed(..)));
        self.counters.count_outcome(kind, &outcome, &job);
        responder.answer(outcome.into_answer(&job));
        if let Some(request) = copy.filter(|_| failed) {
            self.failed.keep(&id, request).await;
        }
    }

    async fn prove(
        &self,
        request: Request<Bytes>,
        options: Options,
        permit: &mut Permit,
        record: &Record,
    ) -> Outcome {
        // WinningPoSt has memory of its own in each process, and depends on no other.
        if let Some(predecessor) = self.living_predecessor()
            && options.class != Class::Urgent
        {
            record.begin("reload");
            if options.class == Class::Deadline
                && let Some(answer) = predecessor.prove(&options.label, &request).await
            {
                return Outcome::Forwarded(answer);
            }
            if options.class == Class::Bulk {
                predecessor.until_idle().await;
            }
        }
        record.begin("proving");
        permit.prove(&self.prover, request, options).await.into()
    }

    fn living_predecessor(&self) -> Option<&Predecessor> {
        self.predecessor.as_ref().filter(|predecessor| predecessor.activity().is_some())
    }

    /// Answers `AwaitProof`; `None` if no job has the id.
    pub async fn wait(&self, question: &pb::AwaitProofRequest) -> Option<Answer> {
        let ask = |mut engine: ProvingEngineClient<_>| async move {
            engine.await_proof(question.clone()).await
        };
        let handle = match self.find(&question.job_id, ask).await? {
            Found::Here(handle) => handle,
            Found::Before(answer) => return Some(answer),
        };
        let limit = Some(question.timeout_ms).filter(|&millis| millis > 0);
        let fetched = tokio::time::timeout(
            limit.map_or(Duration::MAX, Duration::from_millis),
            handle.fetch(),
        );
        Some(fetched.await.unwrap_or_else(|_| Answer {
            job_id: handle.id.clone(),
            ..answer_without_proof(Status::Timeout, "the wait ended; the job goes on")
        }))
    }

    /// Answers `CancelProof`; `None` if no job has the id.
    pub async fn cancel(&self, order: &pb::CancelProofRequest) -> Option<pb::CancelProofResponse> {
        let ask = |mut engine: ProvingEngineClient<_>| async move {
            engine.cancel_proof(order.clone()).await
        };
        Some(match self.find(&order.job_id, ask).await? {
            Found::Here(handle) => pb::CancelProofResponse { was_running: handle.cancel() },
            Found::Before(answer) => answer,
        })
    }

    /// Looks for an id here, and otherwise sends the call on to the previous process.
    async fn find<T, F>(
        &self,
        id: &str,
        ask: impl Fn(ProvingEngineClient<tonic::transport::Channel>) -> F,
    ) -> Option<Found<T>>
    where
        F: Future<Output = tonic::Result<tonic::Response<T>>>,
    {
        if let Some(predecessor) = self.living_predecessor()
            && self.table.find(id).is_none()
        {
            match predecessor.client.call(ask).await {
                Ok(answer) => return Some(Found::Before(answer)),
                Err(client::Error::Refused(status)) if status.code() == Code::NotFound => {
                    return None;
                }
                // It is leaving, and its results are on their way here.
                Err(_) => predecessor.until_gone().await,
            }
        }
        self.table.find(id).map(Found::Here)
    }

    /// Forgets the jobs that ended too long ago.
    pub fn expire(&self) {
        self.table.expire();
    }

    /// Whether a submitted job ended within `patience` and has not been fetched.
    pub fn any_unfetched(&self, patience: Duration) -> bool {
        self.table.any_unfetched(patience)
    }

    /// Every result, for the next process.
    pub fn export(&self) -> Vec<pb::InheritedResult> {
        self.table.export()
    }
}
