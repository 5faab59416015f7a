//! The eight methods of `cuzk.v1.ProvingEngine`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_pce::filecoin::{CircuitId, Kind};
use prost::Message;
use tonic::{Request, Response, Status};
use tracing::{info, warn};

use super::Daemon;
use super::content::Content;
use super::intake::Reserved;
use super::jobs::{Claim, Name, Outcome};
use super::report::Report;
use super::room::Room;
use crate::proto::await_proof_response::Status as JobStatus;
use crate::proto::proving_engine_server::ProvingEngine;
use crate::proto::{self as pb, Priority, srs_status::Tier};
use crate::prover::{class, kind_name, options};

const MAX_ID_BYTES: usize = 512;

type Answer<T> = Result<Response<T>, Status>;

pub(super) struct Service(pub Arc<Daemon>);

impl Service {
    async fn admit(
        &self,
        mut message: pb::SubmitProofRequest,
        room: Option<Room>,
    ) -> Result<Claim, Status> {
        let id = std::mem::take(&mut message.request_id);
        if id.len() > MAX_ID_BYTES {
            let why = format!("request_id has {} bytes; the limit is {MAX_ID_BYTES}", id.len());
            return Err(Status::invalid_argument(why));
        }
        let (number, asked, bytes) =
            (message.proof_kind, message.priority(), message.encoded_len());
        let hashed = tokio::task::spawn_blocking(|| {
            message.into_request().map(|request| (Content::of(&request), request))
        });
        let (content, request) =
            (hashed.await.map_err(|error| Status::internal(error.to_string()))?).ok_or_else(
                || Status::invalid_argument(format!("proof_kind is {number}; expected 1 to 4")),
            )?;

        let (daemon, kind) = (self.0.clone(), request.kind);
        // A request that named its kind late, or twice, has its room in another class.
        let room = room.filter(|room| room.class == class(kind));
        let room = room.map_or_else(|| daemon.reserve(kind, bytes), Ok)?;
        let admitted = daemon.jobs.admit(&id, kind, content, room);
        let (claim, duty) = admitted.map_err(|why| daemon.refuse(kind, why))?;
        let id = claim.name.id.clone();
        info!(job = ?id, kind = kind_name(kind), bytes, shared = duty.is_none(), "admitted");
        let Some(duty) = duty else {
            daemon.metrics.count_shared(kind);
            return Ok(claim);
        };
        tokio::spawn(async move {
            let options = options(kind, &id, relative_priority(kind, asked));
            let outcome = tokio::select! {
                () = duty.abandoned() => Outcome::Cancelled,
                result = daemon.prover.prove(request, options) => match result {
                    Ok(proof) => Outcome::Completed(Arc::new(proof)),
                    Err(error) => Outcome::Failed(format!("{error:#}")),
                },
            };
            match &outcome {
                Outcome::Completed(proof) => {
                    info!(job = ?id, circuit = %proof.circuit, seconds = proof.times.total, "proved");
                }
                Outcome::Failed(cause) => warn!(job = ?id, ?cause, "failed"),
                Outcome::Cancelled => info!(job = ?id, "cancelled"),
            }
            daemon.metrics.count_outcome(kind, &outcome);
            daemon.jobs.finish(duty, outcome);
        });
        Ok(claim)
    }

    fn find(&self, id: &str) -> Result<Arc<Name>, Status> {
        let unknown =
            || Status::not_found("no job has this id: it was never given, or has expired");
        self.0.jobs.find(id).ok_or_else(unknown)
    }
}

/// A call's message, and the room that it was given while it arrived.
fn arrived<T>(call: Request<T>) -> (T, Option<Room>) {
    let room = call.extensions().get::<Reserved>().and_then(Reserved::take);
    (call.into_inner(), room)
}

/// How far `asked` is above the priority that Curio gives this kind.
fn relative_priority(kind: Kind, asked: Priority) -> i32 {
    let usual = match kind {
        Kind::WinningPost => Priority::Critical,
        Kind::WindowPost => Priority::High,
        Kind::PoRep | Kind::Snap => Priority::Normal,
    };
    if asked == Priority::Unspecified { 0 } else { asked as i32 - usual as i32 }
}

/// The answer for a job, or for a wait that ended first.
fn result(name: &Name, outcome: Option<Outcome>) -> pb::AwaitProofResponse {
    let bare = |status: JobStatus, error_message: &str| pb::AwaitProofResponse {
        job_id: name.id.clone(),
        status: status.into(),
        error_message: error_message.to_owned(),
        ..Default::default()
    };
    let millis = |seconds: f64| (seconds * 1e3).round() as u64;
    match outcome {
        None => bare(JobStatus::Timeout, "the wait ended; the job goes on"),
        Some(Outcome::Cancelled) => bare(JobStatus::Cancelled, "cancelled"),
        Some(Outcome::Failed(cause)) => bare(JobStatus::Failed, &cause),
        Some(Outcome::Completed(proof)) => pb::AwaitProofResponse {
            proof: proof.bytes.clone().into(),
            queue_wait_ms: millis(proof.times.queue),
            srs_load_ms: millis(proof.times.key),
            synthesis_ms: millis(proof.times.decode + proof.times.synthesis),
            gpu_compute_ms: millis(proof.times.device),
            total_ms: millis(proof.times.total),
            ..bare(JobStatus::Completed, "")
        },
    }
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
        if self.0.draining.is_cancelled() {
            return Err(Status::unavailable("the daemon is shutting down"));
        }
        let (message, room) = arrived(call);
        let claim = self.admit(message, room).await?;
        let (job_id, queue_position) = (claim.name.id.clone(), claim.position as u32);
        claim.detach();
        Ok(pb::SubmitProofResponse { job_id, queue_position, assigned_gpu: String::new() }.into())
    }

    async fn await_proof(
        &self,
        call: Request<pb::AwaitProofRequest>,
    ) -> Answer<pb::AwaitProofResponse> {
        let name = self.find(&call.get_ref().job_id)?;
        let outcome = match call.get_ref().timeout_ms {
            0 => Some(name.outcome().await),
            limit => tokio::time::timeout(Duration::from_millis(limit), name.outcome()).await.ok(),
        };
        Ok(result(&name, outcome).into())
    }

    async fn prove(&self, call: Request<pb::ProveRequest>) -> Answer<pb::ProveResponse> {
        let (message, room) = arrived(call);
        let submit = message.submit.ok_or(Status::invalid_argument("submit is missing"))?;
        let claim = self.admit(submit, room).await?;
        let outcome = claim.name.outcome().await;
        Ok(pb::ProveResponse { result: Some(result(&claim.name, Some(outcome))) }.into())
    }

    async fn cancel_proof(
        &self,
        call: Request<pb::CancelProofRequest>,
    ) -> Answer<pb::CancelProofResponse> {
        let was_running = self.find(&call.get_ref().job_id)?.cancel();
        Ok(pb::CancelProofResponse { was_running }.into())
    }

    async fn get_status(&self, _: Request<pb::GetStatusRequest>) -> Answer<pb::GetStatusResponse> {
        let now = Report::of(&self.0);
        let gpus = now.devices.iter().map(|device| {
            let mut workers = now.gpu_workers.iter().filter(|it| it.gpu_ordinal == device.ordinal);
            let busy = workers.find(|worker| worker.current_job.is_some());
            pb::GpuStatus {
                ordinal: device.ordinal as u32,
                name: match device.health.as_str() {
                    "ready" => device.name.clone(),
                    health => format!("{} ({health})", device.name),
                },
                vram_total_bytes: device.memory_total_bytes,
                vram_free_bytes: device.memory_total_bytes.saturating_sub(device.memory_used_bytes),
                current_job_id: busy.and_then(|it| it.current_job.clone()).unwrap_or_default(),
                current_proof_kind: (busy.and_then(|it| it.current_proof_kind.clone()))
                    .unwrap_or_default(),
            }
        });
        let loaded_srs = now.allocations.srs.iter().map(|key| pb::SrsStatus {
            circuit_id: key.circuit_id.clone(),
            tier: match (key.device_bytes, key.host_bytes) {
                (0, 0) => Tier::Cold,
                (0, _) => Tier::Warm,
                _ => Tier::Hot,
            } as i32,
            size_bytes: key.bytes,
            ref_count: key.jobs as u32,
        });
        let queues = now.queues.iter().map(|queue| pb::QueueStatus {
            proof_kind: queue.proof_kind.into(),
            pending: queue.pending as u32,
            in_progress: queue.in_progress as u32,
        });
        Ok(Response::new(pb::GetStatusResponse {
            gpus: gpus.collect(),
            loaded_srs: loaded_srs.collect(),
            queues: queues.collect(),
            total_proofs_completed: now.counters.total_completed,
            total_proofs_failed: now.counters.total_failed,
            uptime_seconds: now.uptime_secs,
            pinned_memory_bytes: now.memory.pinned_bytes,
            pinned_memory_limit_bytes: now.memory.pinned_limit_bytes,
        }))
    }

    async fn get_metrics(
        &self,
        _: Request<pb::GetMetricsRequest>,
    ) -> Answer<pb::GetMetricsResponse> {
        let text = self.0.metrics_text().map_err(|error| Status::internal(error.to_string()))?;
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
