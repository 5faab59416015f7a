//! Limits on requests that are still arriving.

use bytes::Bytes;
use cuzk_bin::proto::SubmitProofRequest;
use cuzk_pce::filecoin::{Kind, Request};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody};
use prost::Message;
use tokio::task::JoinHandle;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::support::*;

const MIB: usize = 1 << 20;

fn sealing(bytes: usize) -> Request {
    Request { vanilla_proof: vec![b' '; bytes], ..Request::new(Kind::PoRep) }
}

/// A message with its gRPC prefix.
fn framed(request: Request) -> Vec<u8> {
    let message = SubmitProofRequest::new("upload", request).encode_to_vec();
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()
}

/// Sends `bytes` to `SubmitProof` and never ends the upload. Gives the refusal, if one comes.
async fn unfinished(daemon: &Daemon, bytes: &[u8]) -> JoinHandle<Status> {
    let frame = Full::new(Bytes::copy_from_slice(bytes)).frame().await;
    let body = Body::new(StreamBody::new(stream::iter(frame).chain(stream::pending())));
    let call = http::Request::post("/cuzk.v1.ProvingEngine/SubmitProof");
    let call = call.header("content-type", "application/grpc").body(body).unwrap();
    let channel = daemon.connect().await.0.channel();
    tokio::spawn(async move {
        Status::from_header_map(channel.oneshot(call).await.unwrap().headers()).unwrap()
    })
}

#[tokio::test]
async fn uploads_count_from_their_first_bytes_and_leave_room_for_post() {
    let home = Home::with(&[WINDOW]);
    let daemon = home.serve("max_queued = '16MiB'").await;
    let message = framed(sealing(5 * MIB));
    let start = &message[..100];
    let slow = [unfinished(&daemon, start).await, unfinished(&daemon, start).await];
    daemon.until_metric("cuzk_queued_bytes", 2.0 * (message.len() - 5) as f64).await;
    let refusal = unfinished(&daemon, start).await.await.unwrap();
    assert_eq!(refusal.code(), Code::ResourceExhausted);

    let caller = daemon.connect().await;
    let whole = caller.send(SubmitProofRequest::new("", sealing(5 * MIB))).await.unwrap_err();
    assert_says(whole.message(), "daemon.max_queued");
    assert_eq!(daemon.metric(r#"cuzk_requests_refused_total{proof_kind="porep_c2"}"#), 2.0);
    let large_post = Request { kind: Kind::WindowPost, ..sealing(4 * MIB) };
    assert_says(&caller.prove("", &large_post).await.error_message, "missing");
    let window = sample(WINDOW, 1);
    assert_proves(&window, &caller.prove("", &window).await);

    slow.iter().for_each(JoinHandle::abort);
    daemon.until_metric("cuzk_queued_bytes", 0.0).await;
}

#[tokio::test]
async fn a_call_past_a_limit_is_refused_before_it_ends() {
    let home = Home::with(&[]);
    let daemon = home.serve("max_request_size = '1MB'").await;
    let empty_entries = Request { vanilla_proofs: vec![vec![]; 9000], ..Request::new(Kind::Snap) };
    for (bytes, code, cause) in [
        (&framed(sealing(MIB))[..5], Code::OutOfRange, "daemon.max_request_size is 1000000"),
        (&framed(empty_entries), Code::InvalidArgument, "over 8192 fields"),
        (&framed(sealing(9)).repeat(2), Code::InvalidArgument, "one message"),
    ] {
        let refusal = unfinished(&daemon, bytes).await.await.unwrap();
        assert_eq!(refusal.code(), code);
        assert_says(refusal.message(), cause);
    }
    let long_id = daemon.connect().await.cancel(&"a".repeat(100_000)).await;
    assert_eq!(long_id.unwrap_err().code(), Code::OutOfRange);
    daemon.until_metric("cuzk_queued_bytes", 0.0).await;
}
