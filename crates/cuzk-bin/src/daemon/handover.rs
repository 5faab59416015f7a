//! A reload: the daemon starts a new process and hands it the sockets, which never close.
//!
//! 1. The old process runs its own command line again, and goes on serving.
//! 2. The new one opens its devices and keys, and calls `TakeOver` on a private connection.
//! 3. The old one stops accepting, and finishes its calls while it reports its [`Activity`].
//! 4. It sends the results that may still be asked for, and exits.

use std::env;
use std::io;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cuzk_pce::filecoin::Kind;
use cuzk_sched::{Class, Health, PartitionState};
use hyper_util::rt::TokioIo;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::transport::Endpoint;
use tonic::{Request, Response, Status};

use super::inherit;
use super::jobs::Inheritance;
use super::server::{POLL, Server, until};
use super::sockets::Sockets;
use super::state::Daemon;
use super::transport::GrpcServer;
use crate::client::Client;
use crate::proto::handover_client::HandoverClient;
use crate::proto::handover_server::Handover;
use crate::proto::handover_update::Update;
use crate::proto::{Activity, HandoverUpdate, TakeOverRequest};
use crate::prover::{KeyState, Prover};

/// How long the new process waits for its devices and keys, before it reports what it has.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the old process waits for that report.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// Work that has not been on a thread or a device for this long no longer holds back the new
/// process. It may be waiting for the very key that the reload replaces.
const STALL: Duration = Duration::from_secs(60);
/// How long the new process gets to read the results.
const RESULTS_TIMEOUT: Duration = Duration::from_secs(30);

type Updates = UnboundedReceiverStream<tonic::Result<HandoverUpdate>>;
type Question = (TakeOverRequest, oneshot::Sender<tonic::Result<Updates>>);

/// Passes the new process's call to [`Successor::start`].
struct Service(mpsc::Sender<Question>);

#[tonic::async_trait]
impl Handover for Service {
    type TakeOverStream = Updates;

    async fn take_over(&self, call: Request<TakeOverRequest>) -> tonic::Result<Response<Updates>> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send((call.into_inner(), reply)).await;
        answer.await.unwrap_or(Err(Status::aborted("the reload was called off"))).map(Response::new)
    }
}

/// A new process that is killed unless it takes over.
struct Candidate(Option<Child>);

impl Drop for Candidate {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            tokio::task::spawn_blocking(move || child.wait());
        }
    }
}

/// The process that has taken over, as the old one sees it.
pub(super) struct Successor {
    pub pid: u32,
    updates: mpsc::UnboundedSender<tonic::Result<HandoverUpdate>>,
    link: JoinHandle<()>,
    closing: CancellationToken,
}

impl Successor {
    /// Starts a new process and, once it is up, leaves the sockets to it. On an error, or if this is
    /// dropped, the server goes on as before.
    ///
    /// A process that cannot prove is accepted only if `may_be_unready`.
    pub async fn start(server: &Server, sockets: &Sockets, may_be_unready: bool) -> Result<Self> {
        let (mut words, (ours, theirs)) = (env::args_os(), UnixStream::pair()?);
        let mut command = Command::new(words.next().context("the command line is empty")?);
        command.args(words);
        let mut candidate = Candidate(None);
        let child = candidate.0.insert(inherit::spawn(command, &sockets.all(), theirs)?);

        let ((asker, mut questions), closing) = (mpsc::channel(1), CancellationToken::new());
        let grpc = GrpcServer::new(server.daemon.clone())?;
        let link =
            tokio::spawn(grpc.serve_successor(nonblocking(ours)?, Service(asker), closing.clone()));
        let (question, reply) = tokio::select! {
            Some(question) = questions.recv() => question,
            () = until(|| !matches!(child.try_wait(), Ok(None))) => {
                bail!("the new process ended ({}); its own lines above say why", child.wait()?)
            }
            () = sleep(START_TIMEOUT) => bail!("the new process was not up after {START_TIMEOUT:?}"),
        };
        let why = &question.not_ready;
        ensure!(why.is_empty() || may_be_unready, "the new process cannot prove: {why}");
        let (updates, stream) = mpsc::unbounded_channel();
        reply.send(Ok(stream.into())).map_err(|_| anyhow!("the new process hung up"))?;

        for (_, listener) in sockets.all() {
            if question.kept_addresses.contains(&listener.address.to_string()) {
                listener.release_file();
            }
        }
        server.step_aside();
        let pid = child.id();
        // It is never waited for, so that its exit is seen by whoever adopts it, such as systemd.
        candidate.0 = None;
        Ok(Self { pid, updates, link, closing })
    }

    /// Finishes the old process's work, and passes on its results.
    pub async fn finish(self, server: Server) {
        let daemon = server.daemon.clone();
        let send = |update| drop(self.updates.send(Ok(HandoverUpdate { update: Some(update) })));
        let report = async {
            let (mut last, mut advanced) = (None, Instant::now());
            loop {
                let now = activity(&daemon, &mut advanced);
                if last.replace(now) != Some(now) {
                    send(Update::Activity(now.into()));
                }
                sleep(5 * POLL).await;
            }
        };
        tokio::select! {
            () = server.finish() => {}
            () = report => {}
        }
        daemon.jobs.export().into_iter().for_each(|result| send(Update::Result(result)));
        drop(self.updates);
        self.closing.cancel();
        let _ = timeout(RESULTS_TIMEOUT, self.link).await;
    }
}

/// What this process and those before it are doing. `advanced` is when work last moved on.
fn activity(daemon: &Daemon, advanced: &mut Instant) -> Activity {
    let before = daemon.jobs.predecessor.as_ref().and_then(|it| it.activity()).unwrap_or_default();
    let jobs = daemon.prover.engine().snapshot().jobs;
    let is_running = jobs
        .iter()
        .flat_map(|job| &job.partitions)
        .any(|it| !matches!(it.state, PartitionState::Pending | PartitionState::Done));
    if is_running || before != Activity::Idle {
        *advanced = Instant::now();
    }
    let own = match daemon.admission.lowest_class().filter(|_| advanced.elapsed() < STALL) {
        Some(Class::Bulk) => Activity::Sealing,
        Some(Class::Deadline) => Activity::Finishing,
        Some(Class::Urgent) | None => Activity::Idle,
    };
    own.max(before)
}

/// The new process's side. Once this returns, the sockets are its own.
pub(super) async fn take_over(
    link: UnixStream,
    prover: &Prover,
    sockets: &Sockets,
) -> Result<Inheritance> {
    let _ = timeout(SETTLE_TIMEOUT, until(|| has_settled(prover))).await;
    let question = TakeOverRequest {
        kept_addresses: sockets.all().iter().map(|(_, it)| it.address.to_string()).collect(),
        not_ready: prover.readiness().err().unwrap_or_default(),
    };
    let mut link = Some(TokioIo::new(nonblocking(link)?));
    let once = tower::service_fn(move |_| {
        std::future::ready(link.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    let channel = Endpoint::from_static("http://localhost").connect_with_connector(once).await?;
    let updates = HandoverClient::new(channel.clone()).take_over(question).await;
    let updates = updates.context("the running daemon did not hand over")?.into_inner();
    Ok((Client::over(channel, "the previous process"), updates))
}

/// Whether a device has passed its self-test or none can, and no WinningPoSt would have to wait.
fn has_settled(prover: &Prover) -> bool {
    let (devices, circuits) = (prover.engine().snapshot().devices, prover.circuits());
    let any_device = |health| devices.iter().any(|device| device.health == health);
    let any_key = |state, kind: Option<Kind>| {
        circuits
            .iter()
            .any(|it| it.state == state && kind.is_none_or(|kind| kind == it.circuit.kind))
    };
    let winning = Some(Kind::WinningPost);
    match prover.readiness() {
        Ok(()) => !any_key(KeyState::Checking, winning) && !any_key(KeyState::Cold, winning),
        Err(_) => !any_device(Health::Starting) && !any_key(KeyState::Checking, None),
    }
}

fn nonblocking(link: UnixStream) -> io::Result<tokio::net::UnixStream> {
    link.set_nonblocking(true)?;
    link.try_into()
}
