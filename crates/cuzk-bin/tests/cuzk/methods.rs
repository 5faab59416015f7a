//! Each gRPC method and each page, used as intended.

use cuzk_bin::proto::srs_status::Tier;
use cuzk_bin::proto::{self as pb, SubmitProofRequest};
use serde_json::Value;
use tonic::Code;

use crate::support::*;

#[tokio::test]
async fn proofs_show_in_the_status_and_the_metrics() {
    let home = Home::with(&[WINDOW, WINNING]);
    let mut daemon = home.serve("").await;
    assert_eq!(daemon.logged("loaded the key").await["circuit"], "winning-2k");
    let caller = daemon.connect().await;

    let winning = sample(WINNING, 1);
    let answer = caller.prove("winpost-1000-00", &winning).await;
    assert_proves(&winning, &answer);
    assert_eq!((answer.job_id.as_str(), answer.proof.len()), ("winpost-1000-00", 192));
    assert!(answer.gpu_compute_ms > 0 && answer.total_ms >= answer.gpu_compute_ms);

    let window = sample(WINDOW, 1);
    let id = caller.submit("", &window).await.unwrap();
    assert_proves(&window, &caller.wait(&id, 0).await.unwrap());

    let status = caller.status().await;
    assert_eq!((status.total_proofs_completed, status.total_proofs_failed), (2, 0));
    assert_eq!(status.gpus.len(), 1);
    let keys = status.loaded_srs.iter().map(|key| (key.circuit_id.as_str(), key.tier()));
    assert_eq!(keys.collect::<Vec<_>>(), [("wpost-2k", Tier::Warm), ("winning-2k", Tier::Warm)]);
    let kinds: Vec<_> = status.queues.iter().map(|queue| queue.proof_kind.as_str()).collect();
    assert_eq!(kinds, ["porep-c2", "snap-update", "window-post", "winning-post"]);

    for (name, value) in [
        ("cuzk_proofs_completed_total", 2),
        ("cuzk_proofs_failed_total", 0),
        ("cuzk_queue_depth", 0),
        ("cuzk_running_jobs", 0),
        (r#"cuzk_proofs_completed{proof_kind="window_post"}"#, 1),
        (r#"cuzk_proofs_failed{proof_kind="porep_c2"}"#, 0),
        (r#"cuzk_proof_duration_seconds_count{proof_kind="winning_post"}"#, 1),
        (r#"cuzk_stage_duration_seconds_count{proof_kind="window_post",stage="device"}"#, 1),
    ] {
        assert_eq!(daemon.metric(name), f64::from(value), "{name}");
    }
    let metrics = home.run(&format!("status --metrics --addr {}", daemon.address)).unwrap();
    assert_says(&metrics, "\ncuzk_uptime_seconds ");
    assert_says(&metrics, "\ncuzk_gpu_workers ");
    assert_says(&home.run(&format!("status --addr {}", daemon.address)).unwrap(), "2 proved");

    let report: Value = serde_json::from_str(&daemon.get("/status").1).unwrap();
    assert_eq!(report["counters"]["completed_by_kind"]["winning-post"], 1);
    assert_eq!(report["allocations"]["srs"][1]["evictable"], false);
    let numbers = "uptime_secs memory/available_bytes synthesis/max_concurrent counters/queue_depth \
        gpu_workers/0/gpu_ordinal allocations/pce/0/last_used_secs_ago buffers/pending_handles";
    for path in numbers.split(' ') {
        assert!(report.pointer(&format!("/{path}")).is_some_and(Value::is_number), "{path}");
    }
    assert_says(&daemon.get("/").1, "<svg");
    assert_says(&daemon.get("/timeline.json").1, "traceEvents");
}

#[tokio::test]
async fn keys_are_preloaded_and_evicted() {
    let home = Home::with(&[WINDOW]);
    let daemon = home.serve("").await;
    let caller = daemon.connect().await;
    let preload = async |id: &str| {
        let answer =
            caller.0.engine().preload_srs(pb::PreloadSrsRequest { circuit_id: id.into() }).await;
        answer.map(|answer| answer.into_inner().already_loaded).map_err(|status| status.code())
    };
    let evict = async || {
        let message = pb::EvictSrsRequest { circuit_id: "wpost-2k".into() };
        caller.0.engine().evict_srs(message).await.unwrap().into_inner()
    };
    assert_eq!(preload("wpost-2k").await, Ok(false));
    assert_eq!(preload("wpost-2k").await, Ok(true));
    assert_eq!(preload("wpost-3k").await, Err(Code::InvalidArgument));
    assert_eq!(preload("porep-32g").await, Err(Code::FailedPrecondition));
    let evicted = evict().await;
    assert!(evicted.was_loaded && evicted.freed_bytes > 10_000_000, "{evicted:?}");
    assert!(!evict().await.was_loaded);
    assert_eq!(caller.status().await.loaded_srs, []);
    let request = sample(WINDOW, 1);
    assert_proves(&request, &caller.prove("", &request).await);
}

#[tokio::test]
async fn malformed_calls_get_the_codes_that_curios_daemon_gives() {
    let home = Home::with(&[]);
    let daemon = home.serve("").await;
    let caller = daemon.connect().await;
    let absent = caller.0.engine().prove(pb::ProveRequest { submit: None }).await;
    assert_eq!(absent.unwrap_err().code(), Code::InvalidArgument);
    for proof_kind in [0, 5, -1] {
        let message = SubmitProofRequest { proof_kind, ..Default::default() };
        assert_eq!(caller.send(message).await.unwrap_err().code(), Code::InvalidArgument);
    }
    let long = caller.submit(&"x".repeat(513), &sample(WINDOW, 1)).await;
    assert_says(long.unwrap_err().message(), "the limit is 512");
    assert_eq!(caller.wait("nobody", 0).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(caller.cancel("nobody").await.unwrap_err().code(), Code::NotFound);
}

/// Bytes spelt out from Curio's field numbers, so that a slip in the protocol file shows.
#[test]
fn messages_have_curios_field_numbers() {
    use prost::Message;
    let wire = hex::decode(
        "0a0169 1003 1804 200a 2804 520161 5a0162 5a0163 a00107 a801e807 b2010172 b80102 \
         f201016f fa01016e 82020164"
            .replace(' ', ""),
    );
    let expected = SubmitProofRequest {
        request_id: "i".into(),
        proof_kind: pb::ProofKind::WindowPostPartition.into(),
        sector_size: 4,
        registered_proof: 10,
        priority: pb::Priority::Critical.into(),
        vanilla_proof: "a".into(),
        vanilla_proofs: vec!["b".into(), "c".into()],
        sector_number: 7,
        miner_id: 1000,
        randomness: "r".into(),
        partition_index: 2,
        comm_r_old: "o".into(),
        comm_r_new: "n".into(),
        comm_d_new: "d".into(),
    };
    assert_eq!(SubmitProofRequest::decode(wire.unwrap().as_slice()).unwrap(), expected);
    let answer = pb::AwaitProofResponse {
        job_id: "i".into(),
        status: pb::await_proof_response::Status::Failed.into(),
        proof: "p".into(),
        error_message: "e".into(),
        queue_wait_ms: 1,
        srs_load_ms: 2,
        synthesis_ms: 3,
        gpu_compute_ms: 4,
        total_ms: 5,
    };
    assert_eq!(hex::encode(answer.encode_to_vec()), "0a016910021a017022016550015802600368047005");
}
