//! Test keys, and daemons in directories of their own.

use std::ffi::OsStr;
use std::fmt::Debug;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};

use cuzk_bin::client::{self, Client, Credentials};
use cuzk_bin::config;
use cuzk_bin::params::Store;
use cuzk_bin::progress::Progress;
use cuzk_bin::proto::await_proof_response::Status;
use cuzk_bin::proto::{self as pb, AwaitProofResponse, SubmitProofRequest};
use cuzk_pce::filecoin::{self, CircuitId, Data, Kind, Request, SectorSize, Statement};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// The binary under test. With `CUZK_TEST_BINARY` and `CUZK_TEST_KEYS` set to absolute paths, these
/// tests run on a machine that did not build them.
pub fn cuzk() -> PathBuf {
    std::env::var_os("CUZK_TEST_BINARY").map_or(CUZK.into(), PathBuf::from)
}

pub const CUZK: &str = env!("CARGO_BIN_EXE_cuzk");
pub const WINDOW: CircuitId = CircuitId { kind: Kind::WindowPost, size: SectorSize::KiB2 };
pub const WINNING: CircuitId = CircuitId { kind: Kind::WinningPost, size: SectorSize::KiB2 };
pub const POREP: CircuitId = CircuitId { kind: Kind::PoRep, size: SectorSize::KiB2 };
pub const SNAP: CircuitId = CircuitId { kind: Kind::Snap, size: SectorSize::KiB2 };

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(180);

pub fn sample(circuit: CircuitId, seed: u64) -> Request {
    filecoin::sample(circuit, seed, Data::Real)
}

/// The keys and compiled circuits that all tests share, and that outlive a run.
pub fn shared_store() -> Store {
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuzk-keys");
    let dir = std::env::var_os("CUZK_TEST_KEYS").map_or(built, PathBuf::from);
    let settings = config::Srs {
        param_cache: Some(dir.clone()),
        cache_dir: Some(dir),
        allow_unofficial: true,
        ..Default::default()
    };
    Store::new(&settings, Progress::hidden())
}

#[track_caller]
pub fn assert_valid(request: &Request, proof: &[u8]) {
    let statement = Statement::decode(request).unwrap();
    cuzk_bin::prover::verify(&shared_store(), &statement, proof).unwrap();
}

#[track_caller]
pub fn assert_proves(request: &Request, answer: &AwaitProofResponse) {
    assert_eq!(answer.status(), Status::Completed, "{}", answer.error_message);
    assert_valid(request, &answer.proof);
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in: {text}");
}

/// The value of an environment variable that sizes a test.
pub fn setting<T: FromStr<Err: Debug>>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// The value of the metric with this name and these labels.
#[track_caller]
pub fn metric_in(text: &str, name: &str) -> f64 {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in: {text}")).parse().unwrap()
}

/// Polls until `check` gives something.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A working directory with `params` and `cache`, which link to the shared files.
pub struct Home(TempDir);

impl Home {
    pub fn with(circuits: &[CircuitId]) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        ["params", "cache"].iter().for_each(|dir| fs::create_dir(home.path(dir)).unwrap());
        circuits.iter().for_each(|&circuit| home.install(circuit));
        home
    }

    pub fn install(&self, circuit: CircuitId) {
        let (store, cpu) =
            (shared_store(), || Ok(std::sync::Arc::new(cuzk_gpu::cpu::Cpu::new()) as _));
        store.ensure_test_key(circuit, cpu, false).unwrap();
        store.circuit(circuit).unwrap();
        let link = |from: PathBuf, to: PathBuf| {
            let _ = fs::remove_file(&to);
            symlink(from, to).unwrap();
        };
        link(store.circuit_path(circuit), self.circuit_path(circuit));
        link(store.path(circuit.vk_file()), self.path("params").join(circuit.vk_file().name));
        link(store.path(circuit.params_file()), self.key_path(circuit));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn key_path(&self, circuit: CircuitId) -> PathBuf {
        self.path("params").join(circuit.params_file().name)
    }

    fn circuit_path(&self, circuit: CircuitId) -> PathBuf {
        self.path(&format!("cache/{circuit}.circuit"))
    }

    /// Puts other bytes in the place of a key, leaving the shared file alone.
    pub fn replace_key(&self, circuit: CircuitId, change: impl FnOnce(Vec<u8>) -> Vec<u8>) {
        let bytes = change(fs::read(shared_store().path(circuit.params_file())).unwrap());
        let _ = fs::remove_file(self.key_path(circuit));
        fs::write(self.key_path(circuit), bytes).unwrap();
    }

    /// Keeps a circuit's key from opening, and so its jobs from running, until the call of the
    /// function returned. The cached circuit becomes a pipe, which that function fills.
    pub fn stall(&self, circuit: CircuitId) -> impl FnOnce() + use<> {
        let path = self.circuit_path(circuit);
        let bytes = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
        move || fs::write(path, bytes).unwrap()
    }

    /// Gives a circuit key files that never answer, as on a hung mount. No real key is needed.
    pub fn hang_key(&self, circuit: CircuitId) {
        for file in [circuit.params_file(), circuit.vk_file()] {
            let path = self.path("params").join(file.name);
            rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
        }
    }

    /// Writes the daemon's configuration file. `daemon` follows `[daemon]`.
    pub fn configure(&self, daemon: &str) {
        let backend = setting("CUZK_TEST_BACKEND", "cpu".to_owned());
        let text = format!(
            "srs = {{ param_cache = 'params', allow_unofficial = true }}\n\
             gpus.backend = '{backend}'\nlogging.format = 'json'\n\
             [daemon]\nstatus_listen = '127.0.0.1:0'\n{daemon}"
        );
        fs::write(self.path("cuzk.toml"), text).unwrap();
    }

    /// A program that runs here, and that the machine's own settings do not reach.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null()).env_clear();
        command.envs(
            std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH"),
        );
        command.env("HOME", self.0.path()).env("CUZK_CACHE_DIR", self.path("cache"));
        command.env("FIL_PROOFS_PARENT_CACHE", self.path("parents"));
        command
    }

    /// Runs `cuzk` with exactly these words. Gives its output if it succeeds, else its errors.
    pub fn run_bare(&self, line: &str) -> Result<String, String> {
        let ran = self.command(cuzk()).args(line.split_whitespace()).output().unwrap();
        let [out, errors] = [ran.stdout, ran.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(ran.status.code().is_some() && !errors.contains("panicked"), "{line}: {errors}");
        if ran.status.success() { Ok(out) } else { Err(errors) }
    }

    /// Runs `cuzk` on the CPU, with this directory's test keys.
    pub fn run(&self, line: &str) -> Result<String, String> {
        self.run_bare(&format!("{line} --backend cpu --params params --allow-unofficial-params"))
    }

    /// Writes a request's file, and gives the words that name it.
    pub fn save(&self, name: &str, request: &Request) -> String {
        let flags = cuzk_bin::input::write(request, &self.path(name)).unwrap();
        format!("{name} {}", flags.join(" "))
    }

    pub fn socket(&self) -> String {
        format!("unix://{}", self.path("socket").display())
    }

    /// Starts a daemon on a unix socket, unless `daemon` says otherwise. That text follows
    /// `[daemon]` in the configuration file.
    pub async fn serve(&self, daemon: &str) -> Daemon {
        self.serve_with(self.command(cuzk()), daemon).await
    }

    pub async fn serve_with(&self, mut command: Command, daemon: &str) -> Daemon {
        let own = if daemon.starts_with("listen") { String::new() } else { self.socket() };
        let (config, log) = (self.path("cuzk.toml"), tempfile::NamedTempFile::new().unwrap());
        self.configure(daemon);
        command
            .arg("--config")
            .arg(config)
            .args(["--listen", &own].iter().filter(|_| !own.is_empty()));
        let process = Process(command.stderr(File::create(&log).unwrap()).spawn().unwrap());
        let mut daemon = Daemon { process, log, address: String::new(), http: String::new() };
        daemon.logged("started").await;
        let address = |line: Value| line["address"].as_str().unwrap().to_owned();
        daemon.address = address(daemon.logged("listening").await);
        daemon.http = address(daemon.logged("serving the status page").await);
        daemon
    }
}

/// A child that does not outlive its test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Daemon {
    process: Process,
    log: tempfile::NamedTempFile,
    pub address: String,
    pub http: String,
}

impl Daemon {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Waits for a log line whose message starts so.
    pub async fn logged(&mut self, start: &str) -> Value {
        eventually(start, async || {
            let (ended, log) = (self.process.0.try_wait().unwrap(), self.log());
            let mut lines = log.lines().flat_map(serde_json::from_str::<Value>);
            let found = lines.find(|line| line["message"].as_str().unwrap().starts_with(start));
            assert!(found.is_some() || ended.is_none(), "the daemon ended: {log}");
            found
        })
        .await
    }

    pub async fn connect(&self) -> Caller {
        Caller::to(&self.address).await
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.0)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the daemon exits", async || self.process.0.try_wait().unwrap()).await
    }

    /// The status and the body of a page.
    pub fn get(&self, path: &str) -> (u16, String) {
        let request = ureq::get(format!("http://{}{path}", self.http)).config();
        let response = request.proxy(None).http_status_as_error(false).build().call().unwrap();
        (response.status().as_u16(), response.into_body().read_to_string().unwrap())
    }

    /// The value of the metric with this name and these labels.
    pub fn metric(&self, name: &str) -> f64 {
        metric_in(&self.get("/metrics").1, name)
    }

    pub async fn until_metric(&self, name: &str, value: f64) {
        eventually(&format!("{name} is {value}"), async || {
            (self.metric(name) == value).then_some(())
        })
        .await;
    }

    pub fn resident_bytes(&self) -> u64 {
        self.memory("VmRSS:")
    }

    pub fn peak_resident_bytes(&self) -> u64 {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.split_whitespace().next().unwrap().parse::<u64>().unwrap() << 10
    }
}

/// A connection, with each method in its shortest form.
#[derive(Clone)]
pub struct Caller(pub Client);

impl Caller {
    pub async fn to(address: &str) -> Self {
        Self(Client::connect(address, &Credentials::default()).await.unwrap())
    }

    pub async fn send(&self, submit: SubmitProofRequest) -> tonic::Result<AwaitProofResponse> {
        let message = &pb::ProveRequest { submit: Some(submit) };
        let answer = self.0.call(|mut it| async move { it.prove(message.clone()).await }).await;
        Ok(answer.map_err(status)?.result.unwrap())
    }

    pub async fn prove(&self, id: &str, request: &Request) -> AwaitProofResponse {
        self.send(SubmitProofRequest::new(id, request.clone())).await.unwrap()
    }

    /// Calls `Prove` in the background.
    pub fn begin(&self, id: &str, request: &Request) -> Call {
        let (caller, message) = (self.clone(), SubmitProofRequest::new(id, request.clone()));
        tokio::spawn(async move { caller.send(message).await })
    }

    pub async fn submit(&self, id: &str, request: &Request) -> tonic::Result<String> {
        let message = &SubmitProofRequest::new(id, request.clone());
        let answer =
            self.0.call(|mut it| async move { it.submit_proof(message.clone()).await }).await;
        Ok(answer.map_err(status)?.job_id)
    }

    pub async fn wait(&self, id: &str, timeout_ms: u64) -> tonic::Result<AwaitProofResponse> {
        let message = &pb::AwaitProofRequest { job_id: id.into(), timeout_ms };
        self.0
            .call(|mut it| async move { it.await_proof(message.clone()).await })
            .await
            .map_err(status)
    }

    pub async fn cancel(&self, id: &str) -> tonic::Result<bool> {
        let message = &pb::CancelProofRequest { job_id: id.into() };
        let answer =
            self.0.call(|mut it| async move { it.cancel_proof(message.clone()).await }).await;
        Ok(answer.map_err(status)?.was_running)
    }

    pub async fn status(&self) -> pb::GetStatusResponse {
        self.0
            .call(|mut it| async move { it.get_status(pb::GetStatusRequest {}).await })
            .await
            .unwrap()
    }

    pub async fn jobs(&self) -> Vec<pb::Job> {
        let all = pb::ListJobsRequest { limit: u32::MAX, sector_number: None };
        self.0.call(|mut it| async move { it.list_jobs(all).await }).await.unwrap().jobs
    }
}

fn status(error: client::Error) -> tonic::Status {
    match error {
        client::Error::Refused(status) => status,
        broken => tonic::Status::unknown(broken.to_string()),
    }
}

pub type Call = tokio::task::JoinHandle<tonic::Result<AwaitProofResponse>>;
