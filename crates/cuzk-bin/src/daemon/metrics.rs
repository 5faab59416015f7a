//! Prometheus metrics. Those of Curio's daemon keep their names.

use anyhow::Result;
use cuzk_pce::filecoin::Kind;
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

use super::jobs::Outcome;
use super::report::Report;
use crate::prover::kind_name;

const KIND: &str = "proof_kind";
const BUCKETS: [f64; 18] =
    [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2., 4., 6., 8., 12., 20., 30., 60., 150., 600., 1800.];

fn label(kind: Kind) -> String {
    kind_name(kind).replace('-', "_")
}

fn register<T: Collector + Clone + 'static>(registry: &Registry, metric: T) -> Result<T> {
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

/// Totals since the start.
pub(super) struct Metrics {
    registry: Registry,
    completed_total: IntCounter,
    failed_total: IntCounter,
    completed: IntCounterVec,
    failed: IntCounterVec,
    cancelled: IntCounterVec,
    shared: IntCounterVec,
    refused: IntCounterVec,
    duration: HistogramVec,
    stages: HistogramVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let total = |name, help| register(&registry, IntCounter::new(name, help)?);
        let by_kind = |name, help| {
            let counter = IntCounterVec::new(Opts::new(name, help), &[KIND])?;
            for kind in Kind::ALL {
                counter.with_label_values(&[label(kind)]);
            }
            register(&registry, counter)
        };
        let histogram = |name, help, labels: &[&str]| {
            let options = HistogramOpts::new(name, help).buckets(BUCKETS.into());
            register(&registry, HistogramVec::new(options, labels)?)
        };
        Ok(Self {
            completed_total: total("cuzk_proofs_completed_total", "Jobs that gave a proof.")?,
            failed_total: total("cuzk_proofs_failed_total", "Jobs that failed.")?,
            completed: by_kind("cuzk_proofs_completed", "Jobs that gave a proof.")?,
            failed: by_kind("cuzk_proofs_failed", "Jobs that failed.")?,
            cancelled: by_kind("cuzk_proofs_cancelled_total", "Jobs that were called off.")?,
            shared: by_kind("cuzk_requests_shared_total", "Requests answered by an equal job.")?,
            refused: by_kind("cuzk_requests_refused_total", "Requests that found no room.")?,
            duration: histogram("cuzk_proof_duration_seconds", "Admission to proof.", &[KIND])?,
            stages: histogram("cuzk_stage_duration_seconds", "Time by stage.", &[KIND, "stage"])?,
            registry,
        })
    }

    pub fn count_outcome(&self, kind: Kind, outcome: &Outcome) {
        let kind = label(kind);
        match outcome {
            Outcome::Completed(proof) => {
                self.completed_total.inc();
                self.completed.with_label_values(&[&kind]).inc();
                self.duration.with_label_values(&[&kind]).observe(proof.times.total);
                for (stage, seconds) in proof.times.stages() {
                    self.stages.with_label_values(&[&kind, stage]).observe(seconds);
                }
            }
            Outcome::Failed(_) => {
                self.failed_total.inc();
                self.failed.with_label_values(&[&kind]).inc();
            }
            Outcome::Cancelled => self.cancelled.with_label_values(&[&kind]).inc(),
        }
    }

    pub fn count_shared(&self, kind: Kind) {
        self.shared.with_label_values(&[label(kind)]).inc();
    }

    pub fn count_refused(&self, kind: Kind) {
        self.refused.with_label_values(&[label(kind)]).inc();
    }

    /// How many jobs of a kind completed, and how many failed.
    pub fn ended(&self, kind: Kind) -> (u64, u64) {
        let get = |counter: &IntCounterVec| counter.with_label_values(&[label(kind)]).get();
        (get(&self.completed), get(&self.failed))
    }

    /// The totals, and gauges of the state in `now`, in the text format.
    pub fn render(&self, now: &Report) -> Result<String> {
        let gauges = Registry::new_custom(Some("cuzk".into()), None)?;
        let running = now.queues.iter().map(|queue| queue.in_progress as u64).sum();
        for (name, help, value) in [
            ("uptime_seconds", "Time since the start.", now.uptime_secs),
            ("queue_depth", "Jobs that have not started.", now.counters.queue_depth as u64),
            ("running_jobs", "Jobs under way.", running),
            ("gpu_workers", "Workers, over all devices.", now.gpu_workers.len() as u64),
            ("queued_bytes", "Bytes of uploads and of unfinished jobs.", now.queued_bytes),
            ("damaged_keys", "Keys whose digest is wrong.", now.damaged_keys.len() as u64),
            ("memory_budget_bytes", "The engine's host memory.", now.memory.total_bytes),
            ("memory_used_bytes", "How much of it is spoken for.", now.memory.used_bytes),
        ] {
            let gauge = register(&gauges, prometheus::IntGauge::new(name, help)?)?;
            gauge.set(value as i64);
        }
        let by = |name, help, label| {
            register(&gauges, IntGaugeVec::new(Opts::new(name, help), &[label])?)
        };
        let ready = by("device_ready", "1 if the device takes work.", "gpu")?;
        let faults = by("device_faults", "Jobs that the device has failed.", "gpu")?;
        let memory = by("device_memory_used_bytes", "Device memory in use.", "gpu")?;
        for device in &now.devices {
            let gpu = [device.ordinal.to_string()];
            ready.with_label_values(&gpu).set((device.health == "ready").into());
            faults.with_label_values(&gpu).set(device.faults as i64);
            memory.with_label_values(&gpu).set(device.memory_used_bytes as i64);
        }
        let families = [self.registry.gather(), gauges.gather()].concat();
        Ok(TextEncoder::new().encode_to_string(&families)?)
    }
}
