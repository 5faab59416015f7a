//! `cuzk processor`: an external processor for Damocles, the sealer of Venus.
//!
//! The parent writes one task a line to standard input, and reads one answer a line, in any order.
//! The protocol is that of `core::ext` in the `vc-processors` crate. An error pauses a sealing
//! thread until its operator resumes it, so only bad input is answered with one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use cuzk_pce::filecoin::{Kind, Request};
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;
use tracing::{error, info, warn};

use crate::config::Config;
use crate::input::{self, Envelope};
use crate::route::{IN_FLIGHT, Patience, Route, RouteFlags};

/// A sealing stage, by Damocles's name for it.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub(crate) enum Stage {
    /// PoRep's commit phase 2
    C2,
    /// The SnapDeals proof
    SnapProve,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::C2 => "c2",
            Self::SnapProve => "snap_prove",
        }
    }

    fn kind(self) -> Kind {
        match self {
            Self::C2 => Kind::PoRep,
            Self::SnapProve => Kind::Snap,
        }
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The stage to serve
    stage: Stage,
    #[command(flatten)]
    route: RouteFlags,
}

/// One line from the parent.
#[derive(Debug)]
pub struct Task {
    /// What the answer must carry.
    pub id: u64,
    /// What to prove, or why the line is not a request.
    pub request: Result<Request<Bytes>>,
}

impl Task {
    /// Reads a line of at most `limit` bytes. Fails only if the line has no id to answer under.
    pub fn parse(line: &Bytes, limit: u64) -> Result<Self> {
        #[derive(Deserialize)]
        struct Line<'a> {
            id: u64,
            #[serde(borrow)]
            task: Envelope<'a>,
        }

        let whole = || {
            let name = "daemon.max_request_size";
            ensure!(line.len() as u64 <= limit, "the task is longer than {name}, {limit} bytes");
            input::from_json::<Line<'_>>(line).context("not a task")
        };
        match whole() {
            Ok(Line { id, task }) => Ok(Self { id, request: task.open(line).map(|it| it.request) }),
            // A task that gets no answer hangs, so look for the id where the parent writes it.
            Err(error) => match leading_id(line) {
                Some(id) => Ok(Self { id, request: Err(error) }),
                None => Err(error),
            },
        }
    }
}

fn leading_id(line: &[u8]) -> Option<u64> {
    serde_json::Deserializer::from_slice(line.strip_prefix(br#"{"id":"#)?).into_iter().next()?.ok()
}

/// Serves tasks until standard input ends and all are answered, or the parent is gone.
pub(crate) async fn run(args: &Args, config: &Config) -> Result<()> {
    let route = Route::for_service(&args.route, config)?;
    // The parent waits 5 s for this line, and never again starts a child that misses it.
    print_line(format!("{} processor ready", args.stage.name())).await?;
    let limit = config.daemon.max_request_size.0;
    let serve = read_tasks(limit)
        .try_for_each_concurrent(usize::from(IN_FLIGHT), |task| answer(&route, args.stage, task));
    let devices = async {
        // Each task tries again.
        if let Err(cause) = route.start().await {
            error!("{cause:#}");
        }
        route.broken().await
    };
    tokio::select! {
        served = serve => served,
        why = devices => Err(why),
        () = output_closed() => Err(anyhow!("the parent has closed standard output")),
    }
}

/// The tasks on standard input. Few are read ahead, so a long queue waits in the parent.
fn read_tasks(limit: u64) -> ReceiverStream<Result<Task>> {
    let (tasks, stream) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut input = BufReader::with_capacity(1 << 20, io::stdin());
        while let Some(line) = next_line(&mut input, limit).transpose() {
            let task = match line.map(|line| Task::parse(&line, limit)) {
                Ok(Ok(task)) => Ok(task),
                Ok(Err(cause)) => {
                    error!("ignoring a line that has no id: {cause:#}");
                    continue;
                }
                Err(cause) => Err(anyhow!("cannot read standard input: {cause}")),
            };
            if tasks.blocking_send(task).is_err() {
                break;
            }
        }
    });
    ReceiverStream::new(stream)
}

/// The next line that is not blank, cut short just after it passes `limit`.
fn next_line(input: &mut impl BufRead, limit: u64) -> io::Result<Option<Bytes>> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        if input.by_ref().take(limit + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
    }
    if !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
    }
    Ok(Some(line.into()))
}

async fn answer(route: &Route, stage: Stage, Task { id, request }: Task) -> Result<()> {
    let (began, name) = (Instant::now(), stage.name());
    let prove = async {
        let request = request?;
        ensure!(request.kind == stage.kind(), "not a {name} task");
        let label = match request.sector_number {
            Some(sector) => format!("damocles-{name}-{}-{sector}", request.miner_id),
            None => format!("damocles-{name}-task-{id}"),
        };
        let proof = route.prove(&label, &request, Patience::Endless).await?;
        info!(job = label, seconds = began.elapsed().as_secs_f64(), "proved");
        Ok(proof)
    };
    let (output, message) = match (prove.await, stage) {
        (Ok(proof), Stage::C2) => (Some(json!({ "proof": proof })), None),
        (Ok(proof), Stage::SnapProve) => (Some(json!(proof)), None),
        (Err(cause), _) => {
            let cause = format!("{cause:#}");
            warn!(task = id, cause, "bad input");
            (None, Some(cause))
        }
    };
    print_line(json!({ "id": id, "err_msg": message, "output": output }).to_string()).await
}

async fn print_line(line: String) -> Result<()> {
    let printed = spawn_blocking(move || writeln!(io::stdout(), "{line}")).await?;
    printed.context("cannot write to the parent")
}

/// Completes when standard output is a pipe whose reader has gone, as when the parent is killed.
async fn output_closed() {
    // It is only watched, so it need not be made non-blocking.
    let output = io::stdout().as_fd().try_clone_to_owned();
    match output.and_then(pipe::Sender::from_owned_fd_unchecked) {
        Ok(output) => drop(output.ready(Interest::ERROR).await),
        Err(_) => std::future::pending().await,
    }
}
