//! `cuzk lotus-worker`, under a miner that behaves as Lotus does.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cuzk_bin::miners::testing::{
    LotusTask, MINER_TOKEN, READ_TOKEN, TestMiner, WORKER_TOKEN, c1_output,
};
use cuzk_pce::filecoin::{Kind, Request, SectorSize};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::input::assert_filecoin_accepts;
use crate::support::*;

const SIZE: SectorSize = SectorSize::KiB2;
const LIMIT: usize = 100 << 20;
const HERE: &str = "--backend cpu --params params --allow-unofficial-params";

struct Worker {
    process: Process,
    log: tempfile::NamedTempFile,
}

impl Worker {
    fn start(home: &Home, miner: &TestMiner, flags: &str) -> Self {
        Self::start_with(home.command(cuzk()).env("MINER_API_INFO", miner.api_info()), flags)
    }

    fn start_with(command: &mut Command, flags: &str) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let line = format!("lotus-worker --listen 127.0.0.1:0 --log-format json {flags}");
        command.args(line.split_whitespace()).stderr(File::create(&log).unwrap());
        Self { process: Process(command.spawn().unwrap()), log }
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    async fn logged(&mut self, part: &str) -> String {
        eventually(part, async || {
            let (ended, log) = (self.process.0.try_wait().unwrap(), self.log());
            let found =
                log.split_inclusive('\n').find(|it| it.contains(part) && it.ends_with('\n'));
            assert!(found.is_some() || ended.is_none(), "the worker ended: {log}");
            found.map(str::to_owned)
        })
        .await
    }

    /// The sealing role's URL, whether or not that role has a key and has registered.
    async fn url(&mut self) -> String {
        let line: Value = serde_json::from_str(&self.logged("\"listening\"").await).unwrap();
        format!("http://{}/rpc/v0", line["address"].as_str().unwrap())
    }

    async fn succeeds(&mut self) -> bool {
        eventually("the worker exits", async || self.process.0.try_wait().unwrap()).await.success()
    }
}

fn spool(home: &Home) -> PathBuf {
    home.path(".local/state/cuzk/lotus/f01000")
}

fn stored(home: &Home) -> Vec<PathBuf> {
    fs::read_dir(spool(home)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn task(request: &Request) -> LotusTask {
    LotusTask::new(request, SIZE).unwrap()
}

fn call(method: &str) -> Bytes {
    json!({ "jsonrpc": "2.0", "id": 1, "method": format!("Filecoin.{method}") }).to_string().into()
}

async fn worker_for(miner: &TestMiner, kind: Kind) -> String {
    eventually(&format!("a worker takes {kind}"), async || miner.available(kind).await).await
}

async fn no_worker_for(miner: &TestMiner, kind: Kind) {
    let none = async || miner.available(kind).await.is_none().then_some(());
    eventually(&format!("no worker takes {kind}"), none).await
}

async fn returned(miner: &TestMiner, kind: Kind, call: &Value) -> anyhow::Result<Vec<u8>> {
    eventually("the call is returned", async || miner.has_returned(call).then_some(())).await;
    miner.returned(kind, call).await
}

/// A sound Commit2 but for its sector's number, which is `1 + n` too high.
fn bad_commit(n: u64) -> LotusTask {
    let request = sample(POREP, 1);
    task(&Request { sector_number: request.sector_number.map(|it| it + 1 + n), ..request })
}

#[tokio::test(flavor = "multi_thread")]
async fn sealing_calls_are_proved_and_returned_across_kills_of_all_three() {
    let (home, miner) = (Home::with(&[POREP, SNAP]), TestMiner::start(SIZE).await.unwrap());
    let (porep, snap) = (sample(POREP, 1), sample(SNAP, 1));
    // Spaces bring the Commit2 to within 1 KiB of Lotus's limit.
    let mut c1 = c1_output(&porep).unwrap();
    c1 += &" ".repeat((LIMIT - 1024) / 4 * 3 - c1.len());
    let wrapper = format!(r#"{{"Phase1Out":"{}"}}"#, BASE64_STANDARD.encode(c1));
    let large = task(&Request { vanilla_proof: wrapper.into(), ..porep.clone() });
    assert!((LIMIT - 1024..LIMIT).contains(&large.body.len()));

    let (flags, daemon) = (format!("--addr {}", home.socket()), home.serve("").await);
    let worker = Worker::start(&home, &miner, &flags);
    let url = worker_for(&miner, Kind::PoRep).await;
    assert_eq!(worker_for(&miner, Kind::Snap).await, url);
    assert_eq!(miner.available(Kind::WindowPost).await, None);

    // Without its daemon the worker is paused, and still accepts what was assigned to it.
    drop(daemon);
    no_worker_for(&miner, Kind::PoRep).await;
    let commit = miner.send(&url, &large).await.unwrap();
    let update = miner.send(&url, &task(&snap)).await.unwrap();
    drop(worker);
    assert_eq!(commit["Sector"], json!({ "Miner": 1000, "Number": porep.sector_number }));
    assert_eq!(stored(&home).len(), 2);

    miner.kill();
    let mut worker = Worker::start(&home, &miner, &flags);
    worker.logged("waiting for the miner").await;
    miner.restart();
    worker.logged("no proof yet").await;
    let mut daemon = home.serve("").await;
    daemon.logged("admitted").await;
    drop(daemon);

    miner.kill();
    let _daemon = home.serve("").await;
    worker.logged("cannot return the call").await;
    miner.lose_an_answer();
    miner.restart();
    assert_filecoin_accepts(&home, &snap, &returned(&miner, Kind::Snap, &update).await.unwrap());
    assert_filecoin_accepts(&home, &porep, &returned(&miner, Kind::PoRep, &commit).await.unwrap());
    eventually("the calls are forgotten", async || stored(&home).is_empty().then_some(())).await;
    worker_for(&miner, Kind::PoRep).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_bad_input_is_returned_as_an_error() {
    let (home, miner) = (Home::with(&[]), TestMiner::start(SIZE).await.unwrap());
    let flags = format!("{HERE} --parallel 2");
    let mut worker = Worker::start(&home, &miner, &flags);
    let url = worker.url().await;
    let error = async |call| returned(&miner, Kind::PoRep, &call).await.unwrap_err().to_string();

    // With no key, the worker offers nothing, and keeps a sound call for when it has one.
    let sound = miner.send(&url, &task(&sample(POREP, 1))).await.unwrap();
    worker.logged("no proof yet").await;
    assert_eq!(miner.available(Kind::PoRep).await, None);

    // More calls than it has room for, and one that is not even base64.
    let mut calls = Vec::new();
    for n in 0..6 {
        calls.push(miner.send(&url, &bad_commit(n)).await.unwrap());
    }
    for call in calls {
        assert_says(&error(call).await, "replica_id does not follow");
    }
    let mut garbled = bad_commit(0);
    garbled.body = String::from_utf8_lossy(&garbled.body).replacen("\"ey", "\"?y", 1).into();
    assert_says(&error(miner.send(&url, &garbled).await.unwrap()).await, "expected base64");

    let mut second = Worker::start(&home, &miner, &flags);
    assert!(!second.succeeds().await);
    assert_says(&second.log(), "another worker is using it");

    // A file that the disk has damaged is still answered.
    eventually("one call is left", async || (stored(&home).len() == 1).then_some(())).await;
    drop(worker);
    assert!(!miner.has_returned(&sound));
    fs::write(&stored(&home)[0], "{").unwrap();
    let mut worker = Worker::start(&home, &miner, &flags);
    assert_says(&error(sound).await, "not a JSON-RPC call");

    // What cannot be stored is returned before it is acknowledged.
    worker.logged("\"returned\"").await;
    fs::remove_dir(spool(&home)).unwrap();
    assert!(miner.has_returned(&miner.send(&worker.url().await, &bad_commit(0)).await.unwrap()));
}

#[tokio::test(flavor = "multi_thread")]
async fn both_kinds_of_post_are_proved_from_the_miners_storage() {
    let (home, miner) = (Home::with(&[WINDOW, WINNING]), TestMiner::start(SIZE).await.unwrap());
    // The miner is found by its repo, which has no `api` file until the miner runs.
    fs::create_dir(home.path(".lotusminer")).unwrap();
    fs::write(home.path(".lotusminer/token"), format!("{WORKER_TOKEN}\n")).unwrap();
    let flags = format!("{HERE} --window-post --winning-post");
    // The host has no certificate authorities, as in a bare container.
    let mut command = home.command(cuzk());
    command.env("SSL_CERT_FILE", "/dev/null").env("SSL_CERT_DIR", home.path("cache/none"));
    let mut worker = Worker::start_with(&mut command, &flags);
    worker.logged("waiting for the miner to start").await;
    fs::write(home.path(".lotusminer/api"), miner.address()).unwrap();

    let (window, winning) = (sample(WINDOW, 1), sample(WINNING, 1));
    let url = worker_for(&miner, Kind::WinningPost).await;
    assert_filecoin_accepts(&home, &winning, &miner.prove(&task(&winning)).await.unwrap());
    let number = |entry: &[u8]| u64::from_le_bytes(*entry.first_chunk().unwrap());
    miner.store(number(&winning.vanilla_proofs[0]), vec![None]);
    let error = miner.send(&url, &task(&winning)).await.unwrap_err();
    assert_says(&error.to_string(), "cannot be read");

    miner.restart();
    let url = worker_for(&miner, Kind::WindowPost).await;
    let [first, second] = window.vanilla_proofs.as_array().unwrap();
    let mut damaged = first.clone();
    // This byte is in a hash of the last Merkle path.
    damaged[first.len() - 100] ^= 1;
    let skipped = json!({
        "PoStProofs": { "PoStProof": 0, "ProofBytes": null },
        "Skipped": [{ "Miner": 1000, "Number": number(first) }],
    });
    for copies in [vec![], vec![None], vec![Some(damaged.clone())], vec![Some(second.clone())]] {
        miner.store(number(first), copies);
        assert_eq!(miner.send(&url, &task(&window)).await.unwrap(), skipped);
    }
    // The miner then asks again without that sector.
    let rest = Request { vanilla_proofs: vec![second.clone()], ..window.clone() };
    assert_filecoin_accepts(&home, &rest, &miner.prove(&task(&rest)).await.unwrap());
    // One sound copy is enough.
    miner.store(number(first), vec![None, Some(damaged), Some(first.clone())]);
    let answer = miner.send(&url, &task(&window)).await.unwrap();
    assert_eq!(
        [&answer["PoStProofs"]["PoStProof"], &answer["Skipped"]],
        [&json!(10), &json!(null)]
    );
    let proof = BASE64_STANDARD.decode(answer["PoStProofs"]["ProofBytes"].as_str().unwrap());
    assert_filecoin_accepts(&home, &window, &proof.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_is_stopped_takes_its_leave_and_returns_its_calls() {
    let (home, miner) = (Home::with(&[WINDOW]), TestMiner::start(SIZE).await.unwrap());
    let daemon = home.serve("").await;
    let flags = format!("--addr {} --window-post --winning-post", home.socket());
    let mut worker = Worker::start(&home, &miner, &flags);
    let post = worker_for(&miner, Kind::WindowPost).await;
    // It has no key for WinningPoSt, and so leaves that to the miner.
    worker.logged("no usable key or device for winning-2k").await;
    assert_eq!(miner.available(Kind::WinningPost).await, None);
    drop(daemon);
    no_worker_for(&miner, Kind::WindowPost).await;

    let url = worker.url().await;
    let early = miner.send(&url, &bad_commit(0)).await.unwrap();
    kill_process(Pid::from_child(&worker.process.0), Signal::TERM).unwrap();
    worker.logged("stopping").await;
    let (_, session) = miner.post(&post, MINER_TOKEN, call("Session")).await.unwrap();
    assert_says(&String::from_utf8_lossy(&session), "00000000-0000-0000-0000-000000000000");
    let late = miner.send(&url, &bad_commit(1)).await.unwrap();
    let _daemon = home.serve("").await;
    assert!(worker.succeeds().await);
    assert!(miner.has_returned(&early) && miner.has_returned(&late) && stored(&home).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn every_call_needs_a_token_that_the_miner_confirms_and_none_leaks() {
    let (home, miner) = (Home::with(&[]), TestMiner::start(SIZE).await.unwrap());
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    let mut command = home.command(cuzk());
    command.env("MINER_API_INFO", miner.api_info()).env("RUST_LOG", "trace");
    command.env("http_proxy", format!("http://{}", proxy.local_addr().unwrap()));
    let mut worker = Worker::start_with(&mut command, &format!("--addr {}", home.socket()));
    let url = worker.url().await;

    for token in ["", "secret.of.nobody", READ_TOKEN] {
        assert_eq!(miner.post(&url, token, call("Version")).await.unwrap(), (401, Bytes::new()));
    }
    miner.kill();
    assert_eq!(miner.post(&url, MINER_TOKEN, call("Version")).await.unwrap().0, 503);
    miner.restart();
    miner.send(&url, &bad_commit(0)).await.unwrap();

    assert!(proxy.accept().is_err());
    let listing = fs::read_to_string(format!("/proc/{}/cmdline", worker.process.0.id())).unwrap();
    for text in [worker.log(), listing, fs::read_to_string(&stored(&home)[0]).unwrap()] {
        assert!(!text.contains("secret.of"));
    }

    // The worker's own token is wrong, or lacks a permission.
    for (token, cause) in [("secret.of.nobody", "refuses"), (MINER_TOKEN, "need 'read'")] {
        let mut command = home.command(cuzk());
        command.env("MINER_API_INFO", format!("{token}:{}", miner.address()));
        let mut worker = Worker::start_with(&mut command, HERE);
        assert!(!worker.succeeds().await && !worker.log().contains("secret.of"));
        [cause, "--perm admin"].iter().for_each(|part| assert_says(&worker.log(), part));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_cannot_be_served_are_refused_as_lotus_refuses_them() {
    let (home, miner) = (Home::with(&[]), TestMiner::start(SIZE).await.unwrap());
    let mut worker = Worker::start(&home, &miner, &format!("--addr {}", home.socket()));
    let url = worker.url().await;
    for (body, expected) in [
        (call("Paths"), (200, Value::Null)),
        (call("SealPreCommit1"), (500, json!(-32601))),
        (call("SealCommit2"), (400, json!(-32700))),
        (call("GenerateWindowPoSt"), (200, json!(1))),
        ("[".into(), (400, json!(-32700))),
    ] {
        let (status, answer) = miner.post(&url, MINER_TOKEN, body).await.unwrap();
        let answer: Value = serde_json::from_slice(&answer).unwrap();
        assert_eq!((status, answer["error"]["code"].clone()), expected);
    }

    // One byte past the limit is refused with none of its body sent.
    let address = url.trim_start_matches("http://").trim_end_matches("/rpc/v0");
    let connect = async || tokio::net::TcpStream::connect(address).await.unwrap();
    let (mut socket, mut stranger) = (connect().await, connect().await);
    let head = format!(
        "POST /rpc/v0 HTTP/1.1\r\nHost: worker\r\nConnection: close\r\n\
         Authorization: Bearer {MINER_TOKEN}\r\nContent-Length: {}\r\n\r\n",
        LIMIT + 1
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    assert_says(&answer, "longer than 104857600 bytes");

    // A connection that shows no token does not stay open.
    assert_eq!(stranger.read(&mut [0]).await.unwrap(), 0);
}
