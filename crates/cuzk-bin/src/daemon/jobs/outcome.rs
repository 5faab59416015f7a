//! How a job ends, and what its callers and the log are told.

use cuzk_pce::filecoin;
use tracing::{info, warn};

use super::history::Record;
use super::job::{Cancellation, PANICKED, answer_without_proof};
use crate::proto::await_proof_response::Status;
use crate::proto::job::State;
use crate::proto::{AwaitProofResponse as Answer, Job};
use crate::prover::Proof;

/// What a failure is put down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Input,
    Key,
    Device,
    Memory,
    Internal,
}

impl Reason {
    pub const ALL: [Self; 5] = [Self::Input, Self::Key, Self::Device, Self::Memory, Self::Internal];

    pub fn label(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Key => "key",
            Self::Device => "device",
            Self::Memory => "memory",
            Self::Internal => "internal",
        }
    }

    fn of(error: &anyhow::Error) -> Self {
        use cuzk_sched::Error;
        match error.downcast_ref() {
            Some(Error::Input { .. } | Error::Partitions { .. }) => Self::Input,
            Some(Error::Key(_) | Error::Unverifiable { .. }) => Self::Key,
            Some(Error::Device { .. } | Error::NoDevice { .. }) => Self::Device,
            Some(Error::TooLarge { .. }) => Self::Memory,
            Some(_) => Self::Internal,
            None if error.is::<filecoin::Error>() => Self::Input,
            None if error.is::<tokio::task::JoinError>() => Self::Internal,
            // All else that the prover does outside the engine is to open key files.
            None => Self::Key,
        }
    }
}

pub(super) enum Outcome {
    Proved(Proof),
    /// The previous process proved it.
    Forwarded(Answer),
    Failed(Reason, String),
    Cancelled(Cancellation),
}

impl From<anyhow::Result<Proof>> for Outcome {
    fn from(result: anyhow::Result<Proof>) -> Self {
        result.map_or_else(
            |error| Self::Failed(Reason::of(&error), format!("{error:#}")),
            Self::Proved,
        )
    }
}

impl Outcome {
    pub fn panicked() -> Self {
        Self::Failed(Reason::Internal, PANICKED.into())
    }

    /// Closes the job's record, and logs it.
    pub fn close(&self, record: Record) -> Job {
        let job = match self {
            Self::Proved(proof) => {
                record.close(State::Completed, String::new(), &proof.times.stages())
            }
            Self::Forwarded(_) => record.close(State::Completed, String::new(), &[]),
            Self::Failed(_, cause) => record.close(State::Failed, cause.clone(), &[]),
            Self::Cancelled(why) => record.close(State::Cancelled, why.names().1.into(), &[]),
        };
        macro_rules! log {
            ($level:ident, $($rest:tt)*) => {
                $level!(
                    job = job.job_id,
                    kind = job.proof_kind,
                    miner = job.miner_id,
                    sector = job.sector_number,
                    caller = job.caller,
                    seconds = (job.seconds() * 1e3).round() / 1e3,
                    stages = job.describe_stages(),
                    $($rest)*
                )
            };
        }
        match self {
            Self::Proved(proof) => log!(info, circuit = %proof.circuit, "proved"),
            Self::Forwarded(_) => log!(info, "the previous process proved it"),
            Self::Failed(reason, cause) => log!(warn, reason = reason.label(), cause, "failed"),
            Self::Cancelled(_) => log!(info, cause = job.cause, "cancelled"),
        }
        job
    }

    /// The answer for the job with this closed record.
    pub fn into_answer(self, job: &Job) -> Answer {
        let millis = |seconds: f64| (seconds * 1e3).round() as u64;
        let spent_in = |names: &[&str]| {
            let stages = job.stages.iter().filter(|stage| names.contains(&stage.name.as_str()));
            millis(stages.map(|stage| stage.seconds).sum())
        };
        match self {
            Self::Proved(proof) => Answer {
                status: Status::Completed.into(),
                proof: proof.bytes.into(),
                queue_wait_ms: spent_in(&["admission", "reload", "queue", "wait"]),
                srs_load_ms: spent_in(&["key"]),
                synthesis_ms: spent_in(&["decode", "synthesis"]),
                gpu_compute_ms: spent_in(&["device"]),
                total_ms: millis(job.seconds()).saturating_sub(spent_in(&["upload"])),
                ..Answer::default()
            },
            Self::Forwarded(answer) => answer,
            Self::Failed(..) => answer_without_proof(Status::Failed, &job.cause),
            Self::Cancelled(_) => answer_without_proof(Status::Cancelled, &job.cause),
        }
    }
}
