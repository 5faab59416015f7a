//! A job's identity, its cancellation, its limits and its end.

use cuzk_bin::proto::await_proof_response::Status;
use cuzk_bin::proto::{ProveRequest, SubmitProofRequest};
use tonic::Code;

use crate::support::*;

const CANCELLED: &str = r#"cuzk_proofs_cancelled_total{proof_kind="window_post"}"#;
const SHARED: &str = r#"cuzk_requests_shared_total{proof_kind="window_post"}"#;

#[tokio::test]
async fn content_and_not_the_id_decides_what_is_shared() {
    let home = Home::with(&[WINDOW]);
    let release = home.stall(WINDOW);
    let daemon = home.serve("").await;
    let caller = daemon.connect().await;
    let [one, two] = [1, 2].map(|seed| sample(WINDOW, seed));
    let id = "wdpost-1000-0-[1 2 3 4 5 6 7 8]";
    let calls = [caller.begin(id, &one), caller.begin(id, &two), caller.begin("other", &one)];
    daemon.until_metric("cuzk_queue_depth", 2.0).await;
    daemon.until_metric(SHARED, 1.0).await;
    release();

    let mut answers = Vec::new();
    for (call, request) in calls.into_iter().zip([&one, &two, &one]) {
        answers.push(call.await.unwrap().unwrap());
        assert_proves(request, answers.last().unwrap());
    }
    // Each proof has fresh randomness, so equal bytes mean shared work.
    assert_eq!(answers[0].proof, answers[2].proof);
    let sized = SubmitProofRequest { sector_size: 32 << 30, ..SubmitProofRequest::new(id, one) };
    assert_eq!(caller.send(sized).await.unwrap().proof, answers[0].proof);
    assert_eq!(daemon.metric("cuzk_proofs_completed_total"), 2.0);
}

#[tokio::test]
async fn waits_time_out_and_jobs_are_cancelled() {
    let home = Home::with(&[WINDOW]);
    let release = home.stall(WINDOW);
    let daemon = home.serve("").await;
    let caller = daemon.connect().await;
    let [one, two, three] = [1, 2, 3].map(|seed| sample(WINDOW, seed));

    assert_eq!(caller.submit("a", &one).await.unwrap(), "a");
    assert_eq!(caller.wait("a", 10).await.unwrap().status(), Status::Timeout);
    assert!(caller.cancel("a").await.unwrap());
    assert_eq!(caller.wait("a", 0).await.unwrap().status(), Status::Cancelled);
    assert!(!caller.cancel("a").await.unwrap());
    daemon.until_metric(CANCELLED, 1.0).await;

    let dropped = caller.begin("b", &two);
    daemon.until_metric("cuzk_queue_depth", 1.0).await;
    dropped.abort();
    daemon.until_metric(CANCELLED, 2.0).await;

    let submit = Some(SubmitProofRequest::new("b", two.clone()));
    let mut hurried = tonic::Request::new(ProveRequest { submit });
    hurried.set_timeout(std::time::Duration::from_secs(1));
    assert!(caller.0.engine().prove(hurried).await.is_err());
    daemon.until_metric(CANCELLED, 3.0).await;

    // One caller's cancellation leaves the work to another who shares it.
    let (leaves, stays) = (caller.begin("c", &three), caller.begin("d", &three));
    daemon.until_metric(SHARED, 1.0).await;
    assert!(caller.cancel("c").await.unwrap());
    assert_eq!(leaves.await.unwrap().unwrap().status(), Status::Cancelled);
    assert_eq!(caller.submit("a", &one).await.unwrap(), "a");
    release();
    assert_proves(&three, &stays.await.unwrap().unwrap());
    assert_proves(&one, &caller.wait("a", 0).await.unwrap());
    assert_eq!(daemon.metric(CANCELLED), 3.0);
}

#[tokio::test]
async fn winning_post_does_not_wait_for_another_key() {
    let home = Home::with(&[WINDOW, WINNING]);
    let _never = home.stall(WINDOW);
    let daemon = home.serve("").await;
    let caller = daemon.connect().await;
    for seed in 0..8 {
        caller.submit("", &sample(WINDOW, seed)).await.unwrap();
    }
    let winning = sample(WINNING, 1);
    assert_proves(&winning, &caller.prove("", &winning).await);
    assert_eq!(daemon.metric("cuzk_queue_depth"), 8.0);
}

#[tokio::test]
async fn a_failure_is_not_replayed_and_a_repaired_key_is_noticed() {
    let home = Home::with(&[]);
    let daemon = home.serve("").await;
    let (caller, request) = (daemon.connect().await, sample(WINDOW, 1));
    let failure = async |part| {
        let answer = caller.prove("again", &request).await;
        assert_eq!(answer.status(), Status::Failed);
        assert_says(&answer.error_message, part);
        assert_says(&answer.error_message, WINDOW.params_file().name);
    };
    failure("is missing").await;
    home.install(WINDOW);
    home.replace_key(WINDOW, |bytes| bytes[..bytes.len() / 2].to_vec());
    failure("truncated").await;
    home.replace_key(WINDOW, |mut bytes| {
        bytes[100_000] ^= 1;
        bytes
    });
    failure("damaged").await;
    home.install(WINDOW);
    assert_proves(&request, &caller.prove("again", &request).await);

    // The open key serves on while its file is being downloaded again.
    home.replace_key(WINDOW, |bytes| bytes[..1000].to_vec());
    let other = sample(WINDOW, 2);
    assert_proves(&other, &caller.prove("again", &other).await);
}

#[tokio::test]
async fn a_replaced_winning_key_is_loaded_before_any_request() {
    let home = Home::with(&[WINNING]);
    let mut daemon = home.serve("").await;
    daemon.logged("loaded the key").await;
    home.replace_key(WINNING, |bytes| bytes);
    let reopened = async || (daemon.log().matches("opened the key").count() > 1).then_some(());
    eventually("the key is opened again", reopened).await;
}

#[tokio::test]
async fn results_expire() {
    let home = Home::with(&[WINDOW]);
    let daemon = home.serve("result_ttl = '1s'").await;
    let (caller, request) = (daemon.connect().await, sample(WINDOW, 1));
    let first = caller.prove("a", &request).await;
    let gone = eventually("the result expires", async || caller.wait("a", 0).await.err()).await;
    assert_eq!(gone.code(), Code::NotFound);
    assert_ne!(caller.prove("a", &request).await.proof, first.proof);
}

#[tokio::test]
async fn a_submitted_id_still_means_its_request_after_others_have_used_it() {
    let home = Home::with(&[WINDOW]);
    let daemon = home.serve("").await;
    let (submitter, other) = (daemon.connect().await, daemon.connect().await);
    let [one, two] = [1, 2].map(|seed| sample(WINDOW, seed));
    assert_eq!(submitter.submit("x", &one).await.unwrap(), "x");
    assert_proves(&one, &other.prove("x", &one).await);
    assert_proves(&two, &other.prove("x", &two).await);
    assert_proves(&one, &submitter.wait("x", 0).await.unwrap());
}
