//! The answer to `GetStatus`.

use cuzk_sched::Health;

use super::report::{Report, describe};
use crate::daemon::state::Daemon;
use crate::proto::srs_status::Tier;
use crate::proto::{CircuitStatus, GetStatusResponse, GpuStatus, QueueStatus, SrsStatus};

pub(crate) fn of(daemon: &Daemon) -> GetStatusResponse {
    let now = Report::of(daemon);
    let gpus = now.devices.iter().map(|device| {
        let mut workers = now.gpu_workers.iter().filter(|it| it.gpu_ordinal == device.ordinal);
        let busy = workers.find(|worker| worker.current_job.is_some());
        GpuStatus {
            ordinal: device.ordinal as u32,
            name: match &device.health {
                Health::Ready => device.name.clone(),
                health => format!("{} ({})", device.name, describe(health)),
            },
            vram_total_bytes: device.memory_total_bytes,
            vram_free_bytes: device.memory_total_bytes.saturating_sub(device.memory_used_bytes),
            current_job_id: busy.and_then(|it| it.current_job.clone()).unwrap_or_default(),
            current_proof_kind: busy
                .and_then(|it| it.current_proof_kind.clone())
                .unwrap_or_default(),
        }
    });
    let loaded_srs = now.allocations.srs.iter().map(|key| SrsStatus {
        circuit_id: key.circuit_id.clone(),
        tier: match (key.device_bytes, key.host_bytes) {
            (0, 0) => Tier::Cold,
            (0, _) => Tier::Warm,
            _ => Tier::Hot,
        } as i32,
        size_bytes: key.bytes,
        ref_count: key.jobs as u32,
    });
    let queues = now.queues.iter().map(|queue| QueueStatus {
        proof_kind: queue.proof_kind.into(),
        pending: (queue.pending + queue.awaiting_admission) as u32,
        in_progress: queue.in_progress as u32,
    });
    let circuits = now.circuits.iter().map(|circuit| CircuitStatus {
        circuit_id: circuit.circuit_id.clone(),
        state: circuit.state.name().into(),
        fault: circuit.fault.clone().unwrap_or_default(),
    });
    GetStatusResponse {
        gpus: gpus.collect(),
        loaded_srs: loaded_srs.collect(),
        queues: queues.collect(),
        total_proofs_completed: now.counters.total_completed,
        total_proofs_failed: now.counters.total_failed,
        uptime_seconds: now.uptime_secs,
        pinned_memory_bytes: now.memory.pinned_bytes,
        pinned_memory_limit_bytes: now.memory.pinned_limit_bytes,
        not_ready: now.not_ready.unwrap_or_default(),
        circuits: circuits.collect(),
    }
}
