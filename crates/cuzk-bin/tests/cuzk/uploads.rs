//! Requests that are still arriving: their limits, and their wait for room.

use std::time::{Duration, Instant};

use bytes::Bytes;
use cuzk_bin::proto::{AwaitProofResponse, ProveRequest, ProveResponse, SubmitProofRequest};
use cuzk_pce::filecoin::{CircuitId, Kind, Request};
use futures_util::StreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use rustix::process::Signal;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::support::*;

const MIB: usize = 1 << 20;
const WAITING: &str = r#"cuzk_requests_waiting{proof_kind="porep_c2"}"#;

/// The start of a message with its gRPC prefix, for `more` bytes to follow.
pub fn framed(message: &impl Message, more: usize) -> Vec<u8> {
    let length = (message.encoded_len() + more) as u32;
    [&[0][..], &length.to_be_bytes(), &message.encode_to_vec()].concat()
}

/// A `Prove` message whose `vanilla_proof` is filled up with `spaces` more bytes, which are left to
/// send. A PoSt ignores that field, and JSON ignores spaces.
fn padded(mut request: Request, spaces: usize) -> Vec<u8> {
    let json = std::mem::take(&mut request.vanilla_proof);
    let mut submit = SubmitProofRequest::new("padded", request).encode_to_vec();
    encode_key(10, WireType::LengthDelimited, &mut submit);
    encode_varint((json.len() + spaces) as u64, &mut submit);
    let mut start = Vec::new();
    encode_key(1, WireType::LengthDelimited, &mut start);
    encode_varint((submit.len() + json.len() + spaces) as u64, &mut start);
    let rest = [start, submit, json].concat();
    [framed(&(), rest.len() + spaces), rest].concat()
}

/// A `Prove` call whose bytes the test sends itself. Dropping the sender ends them.
fn upload(caller: &Caller, start: impl Into<Bytes>) -> (mpsc::UnboundedSender<Bytes>, Call) {
    let ((sender, bytes), channel) = (mpsc::unbounded_channel(), caller.0.channel());
    sender.send(start.into()).unwrap();
    let frames = UnboundedReceiverStream::new(bytes).map(|it| Ok::<_, Status>(Frame::data(it)));
    let call = hyper::Request::post("/cuzk.v1.ProvingEngine/Prove")
        .header("content-type", "application/grpc");
    let call = call.body(Body::new(StreamBody::new(frames))).unwrap();
    let answer = async move {
        let answer = channel.oneshot(call).await.unwrap();
        Status::from_header_map(answer.headers()).map_or(Ok(()), Err)?;
        let message = answer.into_body().collect().await?.to_bytes();
        Ok::<AwaitProofResponse, _>(ProveResponse::decode(&message[5..]).unwrap().result.unwrap())
    };
    (sender, tokio::spawn(answer))
}

fn send_padded(caller: &Caller, request: Request, spaces: &Bytes) -> Call {
    let (sender, call) = upload(caller, padded(request, spaces.len()));
    sender.send(spaces.clone()).unwrap();
    call
}

fn spaces(count: usize) -> Bytes {
    vec![b' '; count].into()
}

#[tokio::test]
async fn sealing_waits_for_room_that_post_does_not_need() {
    let home = Home::with(&[WINDOW]);
    let daemon = home.serve("max_queued = '16MiB'").await;
    let (caller, start) = (daemon.connect().await, padded(Request::new(Kind::PoRep), 5 * MIB));
    let slow = [(); 2].map(|()| upload(&caller, start.clone()));
    daemon.until_metric("cuzk_queued_bytes", 2.0 * (start.len() - 5 + 5 * MIB) as f64).await;
    let [leaves, stays] =
        [(); 2].map(|()| send_padded(&caller, Request::new(Kind::PoRep), &spaces(5 * MIB)));
    daemon.until_metric(WAITING, 2.0).await;
    assert_eq!(caller.status().await.queues[0].pending, 2);

    let window = sample(WINDOW, 1);
    assert_proves(
        &window,
        &send_padded(&caller, window.clone(), &spaces(4 * MIB)).await.unwrap().unwrap(),
    );
    leaves.abort();
    daemon.until_metric(WAITING, 1.0).await;
    drop(slow);
    assert_says(&stays.await.unwrap().unwrap().error_message, "JSON");
    daemon.until_metric("cuzk_queued_bytes", 0.0).await;
}

/// Sends `count` requests of `bytes` at once over one connection, and WinningPoSts after them.
async fn flood(circuit: CircuitId, (count, distinct): (u64, u64), bytes: usize, budget: u64) {
    let home = Home::with(&[circuit, WINNING]);
    let daemon = home.serve(&format!("[memory]\ntotal_budget = {budget}")).await;
    let caller = daemon.connect().await;
    let winning = async |seed| {
        let (request, began) = (sample(WINNING, seed), Instant::now());
        let (answer, time) = (caller.prove("", &request).await, began.elapsed());
        assert_proves(&request, &answer);
        time
    };
    let (_, alone) = (winning(0).await, winning(1).await);
    let requests: Vec<_> = (0..distinct).map(|seed| sample(circuit, seed)).collect();
    let (padding, began) = (spaces(bytes - padded(requests[0].clone(), 0).len()), Instant::now());
    let calls: Vec<_> = (requests.iter().cycle().take(count as usize))
        .map(|request| (request, send_padded(&caller, request.clone(), &padding)))
        .collect();
    let kind = cuzk_bin::prover::kind_name(circuit.kind).replace('-', "_");
    let waiting = || daemon.metric(&format!(r#"cuzk_requests_waiting{{proof_kind="{kind}"}}"#));
    eventually("most of them wait", async || (waiting() > count as f64 / 2.0).then_some(())).await;
    let (before, first, after) = (waiting(), winning(2).await, waiting());
    assert!(after > 0.0, "the WinningPoSt came behind the uploads");
    let mut slowest = first;
    for seed in 3..3 + count / 32 {
        slowest = slowest.max(winning(seed).await);
    }
    for (request, call) in calls {
        assert_proves(request, &call.await.unwrap().unwrap());
    }
    let peak = daemon.peak_resident_bytes();
    println!(
        "{count} {circuit} requests of {bytes} bytes proved in {:.1?}; peak RSS {} of {} MiB\n\
         WinningPoSt: {alone:.2?} alone, {first:.2?} with {before} to {after} uploads waiting, \
         {slowest:.2?} at worst",
        began.elapsed(),
        peak >> 20,
        budget >> 20,
    );
    assert!(peak < budget);
}

#[tokio::test(flavor = "multi_thread")]
async fn more_bytes_than_the_budget_are_all_proved() {
    flood(WINDOW, (40, 8), 16 * MIB, 512 << 20).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "sends 13 GB, and makes 256 proofs"]
async fn a_batch_of_256_full_size_requests_fits_in_4_gib() {
    let circuit = setting("CUZK_TEST_CIRCUIT", POREP);
    flood(circuit, (256, setting("CUZK_TEST_DISTINCT", 256)), 51_000_000, 4 << 30).await;
}

#[tokio::test]
async fn what_can_never_fit_is_refused_unread_with_both_numbers() {
    let home = Home::with(&[]);
    let daemon = home.serve("[memory]\ntotal_budget = '256MiB'").await;
    let caller = daemon.connect().await;
    for bytes in [640 * MIB, 120_000_000] {
        let (_open, call) = upload(&caller, padded(Request::new(Kind::PoRep), bytes));
        let refusal = call.await.unwrap().unwrap_err();
        assert_eq!(refusal.code(), Code::ResourceExhausted);
        ["needs", "the budget leaves"].iter().for_each(|part| assert_says(refusal.message(), part));
    }
    // Larger than `max_queued`, and yet it fits.
    let answer = send_padded(&caller, sample(POREP, 1), &spaces(40 * MIB)).await.unwrap().unwrap();
    assert_says(&answer.error_message, "params fetch porep-2k");
    assert!(daemon.peak_resident_bytes() < 256 << 20);
    assert_eq!(daemon.metric(r#"cuzk_requests_refused_total{proof_kind="porep_c2"}"#), 2.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_upload_outlasts_a_signal() {
    let home = Home::with(&[WINDOW]);
    let (mut daemon, request) = (home.serve("").await, sample(WINDOW, 1));
    let (sender, call) = upload(&daemon.connect().await, padded(request.clone(), MIB));
    eventually("it is admitted", async || (daemon.metric("cuzk_queued_bytes") > 0.0).then_some(()))
        .await;
    daemon.signal(Signal::TERM);
    // Longer than a connection with no job is kept.
    tokio::time::sleep(Duration::from_secs(11)).await;
    sender.send(spaces(MIB)).unwrap();
    drop(sender);
    assert_proves(&request, &call.await.unwrap().unwrap());
    assert!(daemon.exit().await.success());
}

#[tokio::test]
async fn a_call_past_a_limit_is_refused_before_it_ends() {
    let home = Home::with(&[]);
    let daemon = home.serve("max_request_size = '1MB'").await;
    let caller = daemon.connect().await;
    let whole = |request: Request| {
        framed(&ProveRequest { submit: Some(SubmitProofRequest::new("", request)) }, 0)
    };
    let empty_entries = Request { vanilla_proofs: vec![vec![]; 9000], ..Request::new(Kind::Snap) };
    for (bytes, code, cause) in [
        (framed(&(), MIB), Code::OutOfRange, "daemon.max_request_size is 1000000"),
        (whole(empty_entries), Code::InvalidArgument, "over 8192 fields"),
        (whole(Request::new(Kind::PoRep)).repeat(2), Code::InvalidArgument, "one message"),
    ] {
        let (_open, call) = upload(&caller, bytes);
        let refusal = call.await.unwrap().unwrap_err();
        assert_eq!(refusal.code(), code);
        assert_says(refusal.message(), cause);
    }
    assert_eq!(caller.cancel(&"a".repeat(100_000)).await.unwrap_err().code(), Code::OutOfRange);
    daemon.until_metric("cuzk_queued_bytes", 0.0).await;
}
