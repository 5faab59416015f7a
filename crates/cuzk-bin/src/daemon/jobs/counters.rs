//! Totals of jobs since the start, as Prometheus metrics. Those of Curio's daemon keep their names.

use anyhow::Result;
use cuzk_pce::filecoin::Kind;
use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry};

use super::job::Cancellation;
use super::outcome::{Outcome, Reason};
use crate::proto::Job;
use crate::prover::kind_name;

pub(crate) const KIND: &str = "proof_kind";
const BUCKETS: [f64; 18] =
    [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2., 4., 6., 8., 12., 20., 30., 60., 150., 600., 1800.];

/// The value of the label [`KIND`].
pub(crate) fn kind_label(kind: Kind) -> String {
    kind_name(kind).replace('-', "_")
}

pub(crate) fn register<T: Collector + Clone + 'static>(
    registry: &Registry,
    metric: T,
) -> Result<T> {
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

pub(crate) struct Counters {
    pub registry: Registry,
    pub failed_reloads: IntCounter,
    completed_total: IntCounter,
    failed_total: IntCounter,
    completed: IntCounterVec,
    failed: IntCounterVec,
    cancelled: IntCounterVec,
    unproved: IntCounterVec,
    shared: IntCounterVec,
    refused: IntCounterVec,
    duration: HistogramVec,
    stages: HistogramVec,
}

impl Counters {
    pub(super) fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("cuzk".into()), None)?;
        let total = |name, help| register(&registry, IntCounter::new(name, help)?);
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels)?)
        };
        let histogram = |name, help, labels: &[&str]| {
            let options = HistogramOpts::new(name, help).buckets(BUCKETS.into());
            register(&registry, HistogramVec::new(options, labels)?)
        };
        let counters = Self {
            failed_reloads: total("reloads_failed_total", "New processes that did not start.")?,
            completed_total: total("proofs_completed_total", "Jobs that gave a proof.")?,
            failed_total: total("proofs_failed_total", "Jobs that failed.")?,
            completed: counter("proofs_completed", "Jobs that gave a proof.", &[KIND])?,
            failed: counter("proofs_failed", "Jobs that failed.", &[KIND])?,
            cancelled: counter("proofs_cancelled_total", "Jobs that were called off.", &[KIND])?,
            unproved: counter(
                "jobs_unproved_total",
                "Jobs that gave no proof.",
                &[KIND, "reason"],
            )?,
            shared: counter(
                "requests_shared_total",
                "Requests that joined an equal job.",
                &[KIND],
            )?,
            refused: counter("requests_refused_total", "Requests that can never fit.", &[KIND])?,
            duration: histogram("proof_duration_seconds", "First byte to proof.", &[KIND])?,
            stages: histogram("stage_duration_seconds", "Time by stage.", &[KIND, "stage"])?,
            registry,
        };
        counters.start_at_zero();
        Ok(counters)
    }

    /// PromQL's `increase` misses the first event of a series that did not exist before it.
    fn start_at_zero(&self) {
        let reasons =
            [&Reason::ALL.map(Reason::label)[..], &Cancellation::ALL.map(|it| it.names().0)];
        for kind in Kind::ALL.map(kind_label) {
            for counter in
                [&self.completed, &self.failed, &self.cancelled, &self.shared, &self.refused]
            {
                counter.with_label_values(&[&kind]);
            }
            self.duration.with_label_values(&[&kind]);
            for reason in reasons.concat() {
                self.unproved.with_label_values(&[&kind, reason]);
            }
        }
    }

    pub(super) fn count_outcome(&self, kind: Kind, outcome: &Outcome, job: &Job) {
        let kind = kind_label(kind);
        match outcome {
            Outcome::Proved(_) | Outcome::Forwarded(_) => {
                self.completed_total.inc();
                self.completed.with_label_values(&[&kind]).inc();
                self.duration.with_label_values(&[&kind]).observe(job.seconds());
                for stage in &job.stages {
                    self.stages.with_label_values(&[&kind, &stage.name]).observe(stage.seconds);
                }
            }
            Outcome::Failed(reason, _) => {
                self.failed_total.inc();
                self.failed.with_label_values(&[&kind]).inc();
                self.unproved.with_label_values(&[&kind, reason.label()]).inc();
            }
            Outcome::Cancelled(why) => {
                self.cancelled.with_label_values(&[&kind]).inc();
                self.unproved.with_label_values(&[&kind, why.names().0]).inc();
            }
        }
    }

    pub(super) fn count_shared(&self, kind: Kind) {
        self.shared.with_label_values(&[kind_label(kind)]).inc();
    }

    pub fn count_refused(&self, kind: Kind) {
        self.refused.with_label_values(&[kind_label(kind)]).inc();
    }

    /// How many jobs of a kind completed, and how many failed.
    pub fn ended(&self, kind: Kind) -> (u64, u64) {
        let get = |counter: &IntCounterVec| counter.with_label_values(&[kind_label(kind)]).get();
        (get(&self.completed), get(&self.failed))
    }
}
