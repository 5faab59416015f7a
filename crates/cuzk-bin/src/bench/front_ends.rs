//! What the front ends for Lotus and Damocles cost, each as a process of its own.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use cuzk_pce::filecoin::{CircuitId, Kind, Request};
use futures_util::future::try_join_all;
use serde_json::Value;
use tempfile::TempDir;
use tokio::task::block_in_place;

use crate::miners::testing::{LotusTask, TestMiner, damocles_task};

/// A child that ends with this value.
pub(super) struct Process(Child);

impl Process {
    /// Runs this program with `args`, as a client of the daemon at `address`.
    fn spawn(args: &[&str], address: &str, set_up: impl FnOnce(&mut Command)) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.args(args).args(["--addr", address, "--log-level", "warn"]);
        set_up(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        Ok(Self(command.spawn()?))
    }

    async fn ended(&mut self) -> Result<std::convert::Infallible> {
        loop {
            if let Some(status) = self.0.try_wait()? {
                bail!("the front end has ended: {status}");
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A running front end, and the miner that drives it.
pub(super) enum FrontEnd {
    Lotus { worker: Process, miner: TestMiner, _state: TempDir },
    Damocles { processor: Process, answers: BufReader<ChildStdout> },
}

impl FrontEnd {
    /// `cuzk lotus-worker`, once it has registered.
    pub async fn lotus(circuit: CircuitId, address: &str) -> Result<Self> {
        let (miner, state) = (TestMiner::start(circuit.size).await?, tempfile::tempdir()?);
        let mut args = vec!["lotus-worker", "--listen", "127.0.0.1:0"];
        match circuit.kind {
            Kind::WindowPost => args.push("--window-post"),
            Kind::WinningPost => args.push("--winning-post"),
            Kind::PoRep | Kind::Snap => {}
        }
        let mut worker = Process::spawn(&args, address, |command| {
            command.arg("--state-dir").arg(state.path()).env("MINER_API_INFO", miner.api_info());
        })?;
        tokio::select! {
            _ = miner.worker_for(circuit.kind) => {}
            Err(error) = worker.ended() => return Err(error),
        }
        Ok(Self::Lotus { worker, miner, _state: state })
    }

    /// `cuzk processor`, once it is ready; `None` for a PoSt, which it does not take.
    pub fn damocles(circuit: CircuitId, address: &str) -> Result<Option<Self>> {
        let stage = match circuit.kind {
            Kind::PoRep => "c2",
            Kind::Snap => "snap_prove",
            Kind::WindowPost | Kind::WinningPost => return Ok(None),
        };
        let mut processor = Process::spawn(&["processor", stage], address, |_| ())?;
        let mut answers = BufReader::new(processor.0.stdout.take().context("no pipe")?);
        ensure!(answers.read_line(&mut String::new())? > 0, "the processor has ended");
        Ok(Some(Self::Damocles { processor, answers }))
    }

    /// Its command.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Lotus { .. } => "lotus-worker",
            Self::Damocles { .. } => "processor",
        }
    }

    /// Sends all requests at once. Gives the seconds from the first byte sent to the last proof
    /// received; the miner's own work of encoding them comes before that.
    pub async fn time(&mut self, circuit: CircuitId, requests: &[Request]) -> Result<f64> {
        match self {
            Self::Lotus { worker, miner, .. } => {
                let tasks = requests.iter().map(|request| LotusTask::new(request, circuit.size));
                let (tasks, began) = (tasks.collect::<Result<Vec<_>>>()?, Instant::now());
                tokio::select! {
                    proofs = try_join_all(tasks.iter().map(|task| miner.prove(task))) => proofs?,
                    Err(error) = worker.ended() => return Err(error),
                };
                Ok(began.elapsed().as_secs_f64())
            }
            Self::Damocles { processor, answers } => {
                let mut lines = String::new();
                for (id, request) in requests.iter().enumerate() {
                    let task = damocles_task(request, circuit.size)?;
                    lines += &format!("{{\"id\":{id},\"task\":{task}}}\n");
                }
                let input = processor.0.stdin.as_mut().context("no pipe")?;
                block_in_place(|| {
                    thread::scope(|scope| {
                        let began = Instant::now();
                        scope.spawn(|| input.write_all(lines.as_bytes()));
                        let answers: Vec<_> = answers.lines().take(requests.len()).collect();
                        let seconds = began.elapsed().as_secs_f64();
                        ensure!(answers.len() == requests.len(), "the processor has ended");
                        for answer in answers {
                            let answer: Value = serde_json::from_str(&answer?)?;
                            ensure!(answer["err_msg"].is_null(), "{}", answer["err_msg"]);
                        }
                        Ok(seconds)
                    })
                })
            }
        }
    }
}
