//! Finding out what became of a job.

use std::fs;

use cuzk_bin::proto::{ProveRequest, SubmitProofRequest};
use cuzk_pce::filecoin::Request;
use serde_json::Value;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_command_the_log_the_page_and_the_trace_tell_the_same_story() {
    let home = Home::with(&[WINDOW]);
    home.hang_key(POREP);
    let mut daemon = home.serve("").await;
    let (caller, id) = (daemon.connect().await, "wdpost \"<b>\"\n1");
    let window = Request { miner_id: 1234, ..sample(WINDOW, 1) };
    assert_proves(&window, &caller.prove(id, &window).await);
    let porep = Request { sector_number: None, ..sample(POREP, 1) };
    caller.submit("stuck", &porep).await.unwrap();
    caller
        .prove("bad", &Request { sector_number: Some(77), vanilla_proof: "{".into(), ..porep })
        .await;

    let list = |flags| home.run(&format!("jobs --addr {} {flags}", daemon.address)).unwrap();
    let jobs: Vec<Value> = list("--json").lines().map(|line| line.parse().unwrap()).collect();
    let states = jobs.iter().map(|job| [&job["job"], &job["state"]].map(|it| it.as_str().unwrap()));
    let expected = [["stuck", "unfinished"], ["bad", "failed"], [id, "completed"]];
    assert_eq!(states.collect::<Vec<_>>(), expected);
    let (proved, me) = (&jobs[2], format!("pid {} ", std::process::id()));
    assert!(proved["miner"] == 1234 && proved["stages"]["device"].as_f64() > Some(0.0));
    assert_says(proved["caller"].as_str().unwrap(), &me);
    let one = list("--sector 77");
    ["sector 77", "JSON", "failed"].iter().for_each(|part| assert_says(&one, part));
    assert!(!one.contains("stuck"));

    let line = daemon.logged("proved").await;
    assert_eq!(
        [&line["job"], &line["miner"], &line["caller"]],
        [&proved["job"], &proved["miner"], &proved["caller"]]
    );
    assert_says(line["stages"].as_str().unwrap(), "device ");
    let line = daemon.logged("failed").await;
    assert_eq!([&line["cause"], &line["sector"]], [&jobs[1]["cause"], &jobs[1]["sector"]]);
    assert_eq!(
        daemon.metric(r#"cuzk_jobs_unproved_total{proof_kind="porep_c2",reason="input"}"#),
        1.0
    );
    let page = daemon.get("/").1;
    ["&lt;b&gt;", "stuck", "<td>77", &me].iter().for_each(|part| assert_says(&page, part));
    assert_says(&daemon.get("/timeline.json").1, &Value::from(id).to_string());
}

#[tokio::test(flavor = "multi_thread")]
async fn stages_add_up_to_the_time_that_the_caller_waits() {
    let home = Home::with(&[WINDOW]);
    let daemon = home.serve("max_queued = '64KiB'").await;
    let (caller, requests) = (daemon.connect().await, [1, 2, 3].map(|seed| sample(WINDOW, seed)));
    let began = std::time::Instant::now();
    for call in requests.each_ref().map(|request| caller.begin("", request)) {
        call.await.unwrap().unwrap();
    }
    let waited = began.elapsed().as_secs_f64();
    let jobs = caller.jobs().await;
    // They went one at a time, so the last one's total covers the work of all three.
    let stages = jobs.iter().flat_map(|job| &job.stages);
    let work: f64 = stages.filter(|stage| stage.name == "device").map(|stage| stage.seconds).sum();
    let longest = jobs.iter().map(|job| job.seconds()).fold(0.0, f64::max);
    assert!(work <= longest && longest <= waited, "{work} {longest} {waited}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_passed_deadline_is_called_that() {
    let home = Home::with(&[WINDOW]);
    let _never = home.stall(WINDOW);
    let mut daemon = home.serve("").await;
    // Tonic's client would end the call by its own clock; this one leaves that to the daemon.
    let socket = tokio::net::UnixStream::connect(home.path("socket")).await.unwrap();
    let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let head = hyper::Request::post("http://localhost/cuzk.v1.ProvingEngine/Prove");
    let head = head.header("content-type", "application/grpc").header("grpc-timeout", "2S");
    let (answer, mut body) = client.send_request(head.body(()).unwrap(), false).unwrap();
    let message = ProveRequest { submit: Some(SubmitProofRequest::new("", sample(WINDOW, 1))) };
    body.send_data(crate::uploads::framed(&message, 0).into(), true).unwrap();
    let status = tonic::Status::from_header_map(answer.await.unwrap().headers()).unwrap();
    assert_eq!(status.code(), tonic::Code::DeadlineExceeded);
    assert_eq!(daemon.logged("cancelled").await["cause"], "the caller's deadline passed");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_latest_failed_requests_are_kept_and_can_be_replayed() {
    let home = Home::with(&[]);
    let daemon = home.serve("keep_failed = 2").await;
    let caller = daemon.connect().await;
    for seed in 1..=3 {
        assert_says(&caller.prove("", &sample(WINDOW, seed)).await.error_message, "is missing");
        let kept = async || {
            (daemon.log().matches("kept the request").count() == seed as usize).then_some(())
        };
        eventually("it is kept", kept).await;
    }
    let mut files: Vec<_> =
        fs::read_dir(home.path("cache/failed")).unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    assert_eq!(files.len(), 2);
    home.install(WINDOW);
    home.run(&format!("prove {} --out proof", files[1].display())).unwrap();
    assert_valid(&sample(WINDOW, 3), &fs::read(home.path("proof")).unwrap());
}
