//! The methods of `cuzk.v1.ProvingEngine`.

use std::sync::Arc;
use std::time::Instant;

use cuzk_pce::filecoin::CircuitId;
use tonic::{Request, Response, Status};

use super::call::Caller;
use super::upload::Admitted;
use crate::daemon::jobs::{Delivery, Submission, SubmitError, Subscription};
use crate::daemon::state::Daemon;
use crate::daemon::status;
use crate::proto as pb;
use crate::proto::proving_engine_server::ProvingEngine;

const MAX_ID_BYTES: usize = 512;

type Answer<T> = Result<Response<T>, Status>;

pub(super) struct Service(pub Arc<Daemon>);

impl Service {
    async fn submit(
        &self,
        mut message: pb::SubmitProofRequest,
        Admitted { permit, priority, stopwatch }: Admitted,
        (caller, delivery): (String, Delivery),
    ) -> Result<Subscription, Status> {
        let (id, number) = (std::mem::take(&mut message.request_id), message.proof_kind);
        if id.len() > MAX_ID_BYTES {
            let why = format!("request_id has {} bytes; the limit is {MAX_ID_BYTES}", id.len());
            return Err(Status::invalid_argument(why));
        }
        let request = message.into_request().ok_or_else(|| {
            Status::invalid_argument(format!("proof_kind is {number}; expected 1 to 4"))
        })?;
        let submission = Submission { id, request, priority, caller, delivery, permit, stopwatch };
        self.0.jobs.submit(submission).await.map_err(|error| match error {
            SubmitError::Full(_) => Status::resource_exhausted(error.to_string()),
            SubmitError::Panic(_) => Status::internal(error.to_string()),
        })
    }
}

fn caller<T>(call: &Request<T>) -> Caller {
    call.extensions().get().cloned().unwrap_or_default()
}

fn unknown_id() -> Status {
    Status::not_found("no job has this id: it was never given, or has expired")
}

fn circuit(name: &str) -> Result<CircuitId, Status> {
    name.parse().map_err(|error| Status::invalid_argument(format!("circuit_id: {error}")))
}

fn unmet(error: anyhow::Error) -> Status {
    Status::failed_precondition(format!("{error:#}"))
}

#[tonic::async_trait]
impl ProvingEngine for Service {
    async fn submit_proof(
        &self,
        call: Request<pb::SubmitProofRequest>,
    ) -> Answer<pb::SubmitProofResponse> {
        let (admitted, caller) = (Admitted::take(&call)?, caller(&call));
        let job =
            self.submit(call.into_inner(), admitted, (caller.name, Delivery::Fetched)).await?;
        let (job_id, queue_position) = (job.handle.id.clone(), job.position as u32);
        Ok(pb::SubmitProofResponse { job_id, queue_position, assigned_gpu: String::new() }.into())
    }

    async fn await_proof(
        &self,
        call: Request<pb::AwaitProofRequest>,
    ) -> Answer<pb::AwaitProofResponse> {
        self.0.jobs.wait(call.get_ref()).await.map(Response::new).ok_or_else(unknown_id)
    }

    async fn prove(&self, call: Request<pb::ProveRequest>) -> Answer<pb::ProveResponse> {
        let (admitted, Caller { name, deadline }) = (Admitted::take(&call)?, caller(&call));
        let message =
            call.into_inner().submit.ok_or(Status::invalid_argument("submit is missing"))?;
        let job = self.submit(message, admitted, (name, Delivery::Direct(deadline))).await?;
        Ok(pb::ProveResponse { result: Some(job.handle.wait().await) }.into())
    }

    async fn cancel_proof(
        &self,
        call: Request<pb::CancelProofRequest>,
    ) -> Answer<pb::CancelProofResponse> {
        self.0.jobs.cancel(call.get_ref()).await.map(Response::new).ok_or_else(unknown_id)
    }

    async fn list_jobs(&self, call: Request<pb::ListJobsRequest>) -> Answer<pb::ListJobsResponse> {
        Ok(pb::ListJobsResponse { jobs: self.0.jobs.history.list(call.into_inner()) }.into())
    }

    async fn get_status(&self, _: Request<pb::GetStatusRequest>) -> Answer<pb::GetStatusResponse> {
        Ok(status::summary(&self.0).into())
    }

    async fn get_metrics(
        &self,
        _: Request<pb::GetMetricsRequest>,
    ) -> Answer<pb::GetMetricsResponse> {
        let text = status::metrics(&self.0).map_err(|error| Status::internal(error.to_string()))?;
        Ok(pb::GetMetricsResponse { prometheus_text: text }.into())
    }

    async fn preload_srs(
        &self,
        call: Request<pb::PreloadSrsRequest>,
    ) -> Answer<pb::PreloadSrsResponse> {
        let (began, circuit) = (Instant::now(), circuit(&call.get_ref().circuit_id)?);
        let already_loaded = self.0.prover.preload(circuit).await.map_err(unmet)?;
        let load_time_ms = began.elapsed().as_millis() as u64;
        Ok(pb::PreloadSrsResponse { already_loaded, load_time_ms }.into())
    }

    async fn evict_srs(&self, call: Request<pb::EvictSrsRequest>) -> Answer<pb::EvictSrsResponse> {
        let freed =
            self.0.prover.evict(circuit(&call.get_ref().circuit_id)?).await.map_err(unmet)?;
        Ok(pb::EvictSrsResponse { was_loaded: freed.is_some(), freed_bytes: freed.unwrap_or(0) }
            .into())
    }
}
