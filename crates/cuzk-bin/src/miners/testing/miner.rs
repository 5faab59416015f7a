//! A miner that treats its workers as Lotus 1.36 does, and is as unforgiving.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::extract::State as Extract;
use axum::http::header::{AUTHORIZATION, CONNECTION};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::serve::Listener;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cuzk_pce::filecoin::{Kind, SectorSize};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use uuid::Uuid;

use super::tasks::{LotusTask, frame};

/// The token that a worker is given. It has every permission.
pub const WORKER_TOKEN: &str = "secret.of.worker";
/// The token that the miner calls its workers with. It has `admin` alone.
pub const MINER_TOKEN: &str = "secret.of.miner";
/// A valid token that has `read` alone.
pub const READ_TOKEN: &str = "secret.of.reader";

const POLL: Duration = Duration::from_millis(2);
/// By [`Kind`].
const TASK_TYPES: [&str; 4] = [
    "seal/v0/commit/2",
    "seal/v0/provereplicaupdate/2",
    "post/v0/windowproof",
    "post/v0/winningproof",
];

fn permissions(token: &str) -> Option<&'static [&'static str]> {
    match token {
        WORKER_TOKEN => Some(&["read", "write", "sign", "admin"]),
        MINER_TOKEN => Some(&["admin"]),
        READ_TOKEN => Some(&["read"]),
        _ => None,
    }
}

fn permissions_of(headers: &HeaderMap) -> Option<&'static [&'static str]> {
    permissions(headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?)
}

/// What each storage that has a sector answers: a vanilla proof, or else an error.
type Copies = Vec<Option<Vec<u8>>>;

#[derive(Clone)]
struct Worker {
    url: String,
    session: Value,
    /// As they were at registration.
    resources: Value,
    /// The PoSt task that it was registered for. It then gets no other.
    post: Option<&'static str>,
}

#[derive(Default)]
struct State {
    /// `None` while the miner is down.
    session: Option<Uuid>,
    workers: Vec<Worker>,
    /// The method and the parameters of each return, by call id.
    returns: HashMap<String, (String, Value)>,
    /// Calls whose dispatch failed. Until it restarts, the miner fails every retry by itself.
    poisoned: HashSet<Bytes>,
    lose_an_answer: bool,
    /// By sector number: its challenge, and its copies.
    sectors: HashMap<u64, (Value, Copies)>,
}

struct Shared {
    address: SocketAddr,
    size: SectorSize,
    http: reqwest::Client,
    state: Mutex<State>,
}

/// A miner on loopback, with actor id 1000, that is its own storage too.
pub struct TestMiner {
    shared: Arc<Shared>,
    _server: JoinSet<std::io::Result<()>>,
}

/// While the miner is down it keeps its port, and hangs up on each connection.
struct Port(TcpListener, Arc<Shared>);

impl Listener for Port {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let connection = Listener::accept(&mut self.0).await;
            if self.1.state.lock().session.is_some() {
                return connection;
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

impl TestMiner {
    /// Starts a miner of sectors of this size.
    pub async fn start(size: SectorSize) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, http) =
            (listener.local_addr()?, crate::http::direct_client().tls_certs_only([]).build()?);
        let state = Mutex::new(State { session: Some(Uuid::new_v4()), ..State::default() });
        let shared = Arc::new(Shared { address, size, http, state });
        let routes = Router::new()
            .route("/rpc/v0", post(serve_rpc))
            .route("/remote/{copy}/vanilla/single", post(serve_storage))
            .with_state(shared.clone());
        let mut server = JoinSet::new();
        server.spawn(axum::serve(Port(listener, shared.clone()), routes).into_future());
        Ok(Self { shared, _server: server })
    }

    /// Its API's multiaddr.
    pub fn address(&self) -> String {
        format!("/ip4/127.0.0.1/tcp/{}/http", self.shared.address.port())
    }

    /// The value of `MINER_API_INFO`.
    pub fn api_info(&self) -> String {
        format!("{WORKER_TOKEN}:{}", self.address())
    }

    /// Goes down, and forgets its workers. It still awaits the calls that it made.
    pub fn kill(&self) {
        let mut state = self.shared.state.lock();
        (state.session, state.workers, state.poisoned) = Default::default();
    }

    /// Comes up again, with a new session.
    pub fn restart(&self) {
        self.kill();
        self.shared.state.lock().session = Some(Uuid::new_v4());
    }

    /// Takes the next return, but answers as if the connection had broken.
    pub fn lose_an_answer(&self) {
        self.shared.state.lock().lose_an_answer = true;
    }

    /// The URL of a worker that would get this kind of task now. Drops those that have left.
    pub async fn available(&self, kind: Kind) -> Option<String> {
        let (shared, task) = (&self.shared, TASK_TYPES[kind as usize]);
        let workers = shared.state.lock().workers.clone();
        for Worker { url, session, resources, post } in workers {
            let ask = async |method| shared.call(&url, frame(method, json!([]))).await;
            match ask("Session").await {
                Ok(now) if now == session => {}
                Ok(_) => {
                    shared.state.lock().workers.retain(|other| other.session != session);
                    continue;
                }
                Err(_) => continue,
            }
            let takes_it = match post {
                None if task.starts_with("seal/") => {
                    ask("TaskTypes").await.is_ok_and(|tasks| tasks.get(task).is_some())
                }
                post => post == Some(task),
            };
            // Without an entry of the worker's own, a task needs more than a test has.
            let needs = &resources["Resources"][task][(5 + shared.size as u8).to_string()];
            let fits = |need: &str, has: &str| {
                needs[need].as_u64().is_some_and(|need| Some(need) <= resources[has].as_u64())
            };
            if takes_it && fits("MinMemory", "MemPhysical") && fits("MaxParallelism", "CPUs") {
                return Some(url);
            }
        }
        None
    }

    /// Waits for [`available`](Self::available).
    pub async fn worker_for(&self, kind: Kind) -> String {
        loop {
            match self.available(kind).await {
                Some(url) => return url,
                None => tokio::time::sleep(10 * POLL).await,
            }
        }
    }

    /// Sends a task to the worker at `url`. Gives the call id for sealing, and a PoSt's result.
    pub async fn send(&self, url: &str, task: &LotusTask) -> Result<Value> {
        ensure!(
            !self.shared.state.lock().poisoned.contains(&task.body),
            "wrong callToWork mapping"
        );
        for (challenge, entry) in &task.sectors {
            let number = challenge["SectorNumber"].as_u64().unwrap_or_default();
            let mut state = self.shared.state.lock();
            let stored = state.sectors.entry(number);
            stored.or_insert_with(|| (Value::Null, vec![Some(entry.clone())])).0 =
                challenge.clone();
        }
        let answer = self.shared.call(url, task.body.clone()).await;
        if answer.is_err() && task.sectors.is_empty() {
            self.shared.state.lock().poisoned.insert(task.body.clone());
        }
        answer
    }

    /// Sets what each storage that has a sector answers: these bytes, or else an error.
    pub fn store(&self, sector: u64, copies: Copies) {
        self.shared.state.lock().sectors.insert(sector, (Value::Null, copies));
    }

    /// Whether a sealing call has been returned.
    pub fn has_returned(&self, call: &Value) -> bool {
        self.shared.state.lock().returns.contains_key(&call.to_string())
    }

    /// Waits for the return of a sealing call: its proof, or the worker's error.
    pub async fn returned(&self, kind: Kind, call: &Value) -> Result<Vec<u8>> {
        while !self.has_returned(call) {
            tokio::time::sleep(POLL).await;
        }
        let (method, params) = self.shared.state.lock().returns[&call.to_string()].clone();
        let expected = ["ReturnSealCommit2", "ReturnProveReplicaUpdate2"].get(kind as usize);
        ensure!(expected == Some(&method.as_str()), "returned by {method}");
        ensure!(params[2].is_null(), "the worker's error: {}", params[2]);
        proof_bytes(&params[1])
    }

    /// Has a worker prove a task of any kind.
    pub async fn prove(&self, task: &LotusTask) -> Result<Vec<u8>> {
        let answer = self.send(&self.worker_for(task.kind).await, task).await?;
        match task.kind {
            Kind::PoRep | Kind::Snap => self.returned(task.kind, &answer).await,
            Kind::WindowPost => proof_bytes(&answer["PoStProofs"]["ProofBytes"]),
            Kind::WinningPost => proof_bytes(&answer[0]["ProofBytes"]),
        }
    }

    /// Posts `body` to a worker under any token, and gives the status and the answer's body.
    pub async fn post(&self, url: &str, token: &str, body: Bytes) -> Result<(u16, Bytes)> {
        self.shared.post(url, token, body).await
    }
}

fn proof_bytes(base64: &Value) -> Result<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(base64.as_str().context("no proof")?)?)
}

impl Shared {
    async fn post(&self, url: &str, token: &str, body: Bytes) -> Result<(u16, Bytes)> {
        let response = self.http.post(url).bearer_auth(token).body(body).send().await?;
        Ok((response.status().as_u16(), response.bytes().await?))
    }

    async fn call(&self, url: &str, body: Bytes) -> Result<Value> {
        let (status, answer) = self.post(url, MINER_TOKEN, body).await?;
        let mut answer: Value = serde_json::from_slice(&answer).context(status)?;
        ensure!(answer["error"].is_null(), "{}", answer["error"]["message"]);
        ensure!(answer["id"] == 7, "request and response id didn't match");
        Ok(answer["result"].take())
    }

    async fn connect(&self, url: &str) -> Result<()> {
        let ask = async |method| self.call(url, frame(method, json!([]))).await;
        let version = ask("Version").await?.as_u64().unwrap_or_default();
        ensure!(version >> 8 == 0x0107, "unsupported worker api version");
        let session = ask("Session").await?;
        ensure!(session.as_str().context("no session")?.parse::<Uuid>()? != Uuid::nil());
        let resources = ask("Info").await?["Resources"].take();
        ensure!(resources["MemPhysical"].as_u64() > Some(0), "`sealing workers` would crash");
        let tasks = ask("TaskTypes").await?;
        let post = TASK_TYPES[2..].iter().copied().find(|task| tasks.get(task).is_some());
        let workers = &mut self.state.lock().workers;
        if workers.iter().all(|other| other.session != session) {
            workers.push(Worker { url: url.to_owned(), session, resources, post });
        }
        Ok(())
    }

    async fn answer(&self, method: &str, params: &Value) -> Result<Value> {
        let text = params[0].as_str().unwrap_or_default();
        Ok(match method {
            "Version" => json!({ "Version": "1.36.2", "APIVersion": 0x01_05_00 }),
            "Session" => json!(self.state.lock().session),
            "ActorAddress" => json!("f01000"),
            "ActorSectorSize" => json!(self.size.bytes()),
            "AuthVerify" => json!(permissions(text).ok_or(anyhow!("JWT {text} does not verify"))?),
            "WorkerConnect" => json!(self.connect(text).await?),
            "ReturnSealCommit2" | "ReturnProveReplicaUpdate2" => {
                let (returns, call) = (&mut self.state.lock().returns, params[0].to_string());
                ensure!(!returns.contains_key(&call), "callRes channel already has a response");
                returns.insert(call, (method.to_owned(), params.clone()));
                Value::Null
            }
            "StorageFindSector" => {
                let state = self.state.lock();
                let sector = params[0]["Number"].as_u64().and_then(|it| state.sectors.get(&it));
                let sector = sector.filter(|(challenge, _)| {
                    params[1] == if challenge["Update"] == true { 24 } else { 6 }
                });
                let base = |copy| format!("http://{}/remote/{copy}", self.address);
                let storage = |copy| json!({ "BaseURLs": [base(copy)] });
                json!(sector.map(|(_, copies)| (0..copies.len()).map(storage).collect::<Value>()))
            }
            _ => bail!("method 'Filecoin.{method}' not found"),
        })
    }
}

/// Each connection carries one call, so that none outlives a kill.
fn closing(response: impl IntoResponse) -> Response {
    ([(CONNECTION, "close")], response).into_response()
}

async fn serve_rpc(
    Extract(shared): Extract<Arc<Shared>>,
    headers: HeaderMap,
    Json(call): Json<Value>,
) -> Response {
    let Some(granted) = permissions_of(&headers) else { return closing(StatusCode::UNAUTHORIZED) };
    let method = call["method"].as_str().and_then(|it| it.strip_prefix("Filecoin.")).unwrap_or("");
    let reads = ["Version", "Session", "AuthVerify", "ActorAddress", "ActorSectorSize"];
    let need = if reads.contains(&method) { "read" } else { "admin" };
    let outcome = match granted.contains(&need) {
        true => shared.answer(method, &call["params"]).await,
        false => Err(anyhow!("missing permission to invoke '{method}' (need '{need}')")),
    };
    if method.starts_with("Return") && std::mem::take(&mut shared.state.lock().lose_an_answer) {
        return closing(StatusCode::BAD_GATEWAY);
    }
    let mut answer = json!({ "jsonrpc": "2.0", "id": call["id"] });
    match outcome {
        Ok(result) => answer["result"] = result,
        Err(error) => answer["error"] = json!({ "code": 1, "message": format!("{error:#}") }),
    }
    closing(Json(answer))
}

async fn serve_storage(
    Extract(shared): Extract<Arc<Shared>>,
    axum::extract::Path(copy): axum::extract::Path<usize>,
    headers: HeaderMap,
    Json(ask): Json<Value>,
) -> Response {
    if !permissions_of(&headers).is_some_and(|granted| granted.contains(&"admin")) {
        return closing(StatusCode::UNAUTHORIZED);
    }
    let state = shared.state.lock();
    let entry = (ask["Sector"]["SectorNumber"].as_u64())
        .and_then(|number| state.sectors.get(&number))
        .filter(|(challenge, _)| *challenge == ask["Sector"])
        .filter(|_| ask["Miner"].is_u64() && ask["ProofType"].is_u64())
        .and_then(|(_, copies)| copies.get(copy)?.clone());
    closing(entry.ok_or((StatusCode::INTERNAL_SERVER_ERROR, "input/output error")))
}
