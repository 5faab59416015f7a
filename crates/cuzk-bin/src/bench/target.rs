//! What a benchmark sends its requests to.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use cuzk_pce::filecoin::Request;

use crate::client::Client;
use crate::prover::{Prover, Times, options};

/// A prover in this process, or a daemon.
pub(super) enum Target {
    Library(Arc<Prover>),
    Daemon(Client),
}

/// One request's answer.
pub(super) struct Timed {
    pub proof: Vec<u8>,
    /// As the caller saw it.
    pub seconds: f64,
    /// As the prover saw it.
    pub times: Times,
    pub ended: Instant,
}

impl Target {
    pub async fn prove(&self, request: Request) -> Result<Timed> {
        let began = Instant::now();
        let (proof, times) = match self {
            Self::Library(prover) => {
                let options = options(request.kind, "bench", 0);
                prover.prove(request, options).await.map(|proof| (proof.bytes, proof.times))?
            }
            Self::Daemon(client) => {
                let answer = client.prove("", request).await?;
                let seconds = |millis: u64| millis as f64 / 1e3;
                let times = Times {
                    key: seconds(answer.srs_load_ms),
                    queue: seconds(answer.queue_wait_ms),
                    synthesis: seconds(answer.synthesis_ms),
                    device: seconds(answer.gpu_compute_ms),
                    total: seconds(answer.total_ms),
                    ..Times::default()
                };
                (answer.proof.into(), times)
            }
        };
        Ok(Timed { proof, times, seconds: began.elapsed().as_secs_f64(), ended: Instant::now() })
    }

    /// One request after another. The answers are sorted by their time.
    pub async fn one_by_one(&self, requests: &[Request]) -> Result<Vec<Timed>> {
        let mut answers = Vec::new();
        for request in requests {
            answers.push(self.prove(request.clone()).await?);
        }
        answers.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Ok(answers)
    }
}
