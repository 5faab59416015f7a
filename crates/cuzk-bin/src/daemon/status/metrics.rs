//! Prometheus metrics: the jobs' counters, and gauges of the present state.

use anyhow::Result;
use cuzk_sched::Health;
use prometheus::{IntCounter, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};

use super::report::Report;
use crate::daemon::jobs::{KIND, kind_label, register};
use crate::daemon::state::Daemon;
use crate::prover::KeyState;

/// All metrics, in the text format.
pub(crate) fn render(daemon: &Daemon) -> Result<String> {
    let (counters, now) = (&daemon.jobs.counters.registry, Report::of(daemon));
    let gauges = Registry::new_custom(Some("cuzk".into()), None)?;
    let running = now.queues.iter().map(|queue| queue.in_progress as u64).sum();
    for (name, help, value) in [
        ("ready", "1 if the health checks pass.", now.not_ready.is_none().into()),
        ("uptime_seconds", "Time since the start.", now.uptime_secs),
        ("queue_depth", "Jobs that have not started.", now.counters.queue_depth as u64),
        ("running_jobs", "Jobs under way.", running),
        ("gpu_workers", "Workers, over all devices.", now.gpu_workers.len() as u64),
        ("queued_bytes", "Bytes of uploads and of unfinished jobs.", now.queued_bytes),
        ("damaged_keys", "Keys that are known to be damaged.", now.damaged_keys.len() as u64),
        ("memory_budget_bytes", "The engine's host memory.", now.memory.total_bytes),
        ("memory_used_bytes", "How much of it is spoken for.", now.memory.used_bytes),
    ] {
        register(&gauges, IntGauge::new(name, help)?)?.set(value as i64);
    }
    let dropped = IntCounter::new("log_lines_dropped_total", "Log lines that were not written.")?;
    register(&gauges, dropped)?.inc_by(now.dropped_log_lines);

    let by = |name, help, labels: &[&str]| {
        register(&gauges, IntGaugeVec::new(Opts::new(name, help), labels)?)
    };
    let waiting = by("requests_waiting", "Requests that wait to be read.", &[KIND])?;
    let oldest =
        by("oldest_request_seconds", "The age of the oldest unanswered request.", &[KIND])?;
    for queue in &now.queues {
        let kind = [kind_label(queue.kind)];
        waiting.with_label_values(&kind).set(queue.awaiting_admission as i64);
        oldest.with_label_values(&kind).set(queue.oldest_secs as i64);
    }
    let ready = by("device_ready", "1 if the device takes work.", &["gpu"])?;
    let faults = by("device_faults", "Jobs that the device has failed.", &["gpu"])?;
    let memory = by("device_memory_used_bytes", "Device memory in use.", &["gpu"])?;
    for device in &now.devices {
        let gpu = [device.ordinal.to_string()];
        ready.with_label_values(&gpu).set((device.health == Health::Ready).into());
        faults.with_label_values(&gpu).set(device.faults as i64);
        memory.with_label_values(&gpu).set(device.memory_used_bytes as i64);
    }
    let usable = by("key_ready", "1 if the circuit's key is usable.", &["circuit"])?;
    let states = by("key_state", "1 for the state that the key is in.", &["circuit", "state"])?;
    for circuit in &now.circuits {
        let id = circuit.circuit_id.as_str();
        usable.with_label_values(&[id]).set(circuit.state.is_usable().into());
        for state in KeyState::ALL {
            states.with_label_values(&[id, state.name()]).set((state == circuit.state).into());
        }
    }
    Ok(TextEncoder::new().encode_to_string(&[counters.gather(), gauges.gather()].concat())?)
}
