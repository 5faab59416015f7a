//! Stopping and restarting.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;

use rustix::process::Signal;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_finishes_admitted_work_and_still_proves_post() {
    let home = Home::with(&[WINDOW, WINNING]);
    let release = home.stall(WINDOW);
    let mut daemon = home.serve("").await;
    let caller = daemon.connect().await;
    let health = async || {
        let question = HealthCheckRequest { service: "cuzk.v1.ProvingEngine".into() };
        HealthClient::new(caller.0.channel()).check(question).await.unwrap().into_inner().status()
    };
    daemon.until_metric("cuzk_ready", 1.0).await;
    assert_eq!((health().await, daemon.get("/health").0), (ServingStatus::Serving, 200));
    let [called, submitted] = [1, 2].map(|seed| sample(WINDOW, seed));
    let call = caller.begin("called", &called);
    caller.submit("submitted", &submitted).await.unwrap();
    daemon.until_metric("cuzk_queue_depth", 2.0).await;

    // As `timeout` sends it: to the process, and to its group.
    daemon.signal(Signal::TERM);
    daemon.signal(Signal::INT);
    let unwell = async || (health().await == ServingStatus::NotServing).then_some(());
    eventually("health says so", unwell).await;
    assert_eq!(daemon.get("/health").0, 503);
    let (late, winning, sealing) = (daemon.connect().await, sample(WINNING, 1), sample(SNAP, 1));
    assert_proves(&winning, &late.prove("", &winning).await);
    assert_eq!(late.submit("", &sealing).await.unwrap_err().code(), Code::Unavailable);
    let held = late.begin("", &sealing);
    daemon.until_metric(r#"cuzk_requests_waiting{proof_kind="snap_update"}"#, 1.0).await;
    release();
    assert_proves(&submitted, &caller.wait("submitted", 0).await.unwrap());
    assert_proves(&called, &call.await.unwrap().unwrap());
    assert_eq!(held.await.unwrap().unwrap_err().code(), Code::Unavailable);
    assert!(daemon.exit().await.success(), "{}", daemon.log());
    assert!(!home.path("socket").exists());
}

#[tokio::test]
async fn a_second_signal_stops_at_once() {
    let home = Home::with(&[WINDOW]);
    let _never = home.stall(WINDOW);
    let mut daemon = home.serve("").await;
    daemon.connect().await.submit("", &sample(WINDOW, 1)).await.unwrap();
    daemon.signal(Signal::INT);
    daemon.logged("stopping").await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    daemon.signal(Signal::INT);
    assert_eq!(daemon.exit().await.code(), Some(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_socket_that_systemd_holds_refuses_no_call_over_a_restart() {
    let home = Home::with(&[WINDOW]);
    let held = OwnedFd::from(UnixListener::bind(home.path("held")).unwrap());
    let activated = || {
        let mut command = home.command("sh");
        let script = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" "$@" 3<&0 </dev/null"#;
        command.args(["-c", script, CUZK]).stdin(held.try_clone().unwrap());
        command
    };
    let mut first = home.serve_with(activated(), "").await;
    assert!(first.address.ends_with("/held") && !home.path("socket").exists());
    assert_says(&first.log(), "cuzk.socket takes the place of daemon.listen");
    first.signal(Signal::TERM);
    assert!(first.exit().await.success());

    let request = sample(WINDOW, 1);
    let call = first.connect().await.begin("between", &request);
    let _second = home.serve_with(activated(), "").await;
    assert_proves(&request, &call.await.unwrap().unwrap());
}

#[tokio::test]
async fn what_a_kill_leaves_behind_is_not_trusted() {
    let home = Home::with(&[WINDOW]);
    drop(home.serve("").await);
    assert!(home.path("socket").exists());
    let cached = home.path("cache/wpost-2k.circuit");
    let whole = std::fs::read(&cached).unwrap();
    std::fs::remove_file(&cached).unwrap();
    std::fs::write(&cached, &whole[..whole.len() / 2]).unwrap();

    let (mut daemon, request) = (home.serve("").await, sample(WINDOW, 1));
    assert_proves(&request, &daemon.connect().await.prove("", &request).await);
    daemon.logged("compiling wpost-2k again").await;
    assert!(std::fs::read(&cached).unwrap() == whole);
}

#[tokio::test]
async fn health_means_able_to_prove() {
    let home = Home::with(&[]);
    let daemon = home.serve("").await;
    let caller = daemon.connect().await;
    let says = async |page| {
        eventually(page, async || daemon.get("/health").1.contains(page).then_some(())).await;
    };
    says("no circuit has a usable key").await;
    assert_eq!((daemon.get("/health").0, daemon.metric("cuzk_ready")), (503, 0.0));
    assert_says(
        &home.run(&format!("status --addr {}", daemon.address)).unwrap(),
        "not ready: no circuit",
    );

    home.install(WINDOW);
    says("serving").await;
    assert!(
        caller.0.can_prove(WINDOW).await.unwrap() && !caller.0.can_prove(WINNING).await.unwrap()
    );
    assert_eq!(daemon.metric(r#"cuzk_key_state{circuit="winning-2k",state="missing"}"#), 1.0);
    assert_says(
        &home.run(&format!("status --addr {}", daemon.address)).unwrap(),
        "winning-2k    missing",
    );

    home.replace_key(WINDOW, |bytes| bytes[..1000].to_vec());
    says("no circuit has a usable key").await;
    assert_eq!(daemon.metric(r#"cuzk_key_state{circuit="wpost-2k",state="damaged"}"#), 1.0);
    assert_says(&home.run(&format!("status --addr {}", daemon.address)).unwrap(), "truncated");
}
