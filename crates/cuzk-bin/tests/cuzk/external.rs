//! Other people's programs against the daemon. They must be on `PATH`.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn output(command: &mut Command) -> String {
    let ran = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(ran.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_proves_through_both_kinds_of_socket() {
    let (home, request) = (Home::with(&[WINDOW]), sample(WINDOW, 1));
    let entries: Vec<_> =
        request.vanilla_proofs.iter().map(|it| BASE64_STANDARD.encode(it)).collect();
    let message = json!({ "submit": {
        "request_id": "from-go", "proof_kind": "WINDOW_POST_PARTITION", "priority": "HIGH",
        "registered_proof": request.registered_proof, "miner_id": 1000, "vanilla_proofs": entries,
        "randomness": BASE64_STANDARD.encode(&request.randomness),
    }});
    fs::write(home.path("message"), message.to_string()).unwrap();
    for listen in ["", "listen = '127.0.0.1:0'"] {
        let daemon = home.serve(listen).await;
        daemon.until_metric("cuzk_ready", 1.0).await;
        let grpcurl = |flags: &[&str], verb: &str| {
            let mut command = home.command("grpcurl");
            command.arg("-plaintext").args(flags).args([&daemon.address, verb]);
            output(command.stdin(File::open(home.path("message")).unwrap()))
        };
        assert_says(&grpcurl(&[], "list"), "cuzk.v1.ProvingEngine");
        assert_says(&grpcurl(&[], "grpc.health.v1.Health/Check"), "\"SERVING\"");
        if listen.is_empty() {
            // As older Go clients, and as Python's, name a socket.
            for authority in ["/run/curio/cuzk.sock", "run%2Fcurio%2Fcuzk.sock"] {
                assert_says(&grpcurl(&["-authority", authority], "list"), "cuzk.v1.ProvingEngine");
            }
        }
        let answer = grpcurl(&["-d", "@"], "cuzk.v1.ProvingEngine/Prove");
        let result = &serde_json::from_str::<Value>(&answer).unwrap()["result"];
        assert_eq!((&result["status"], &result["jobId"]), (&json!("COMPLETED"), &json!("from-go")));
        assert_valid(&request, &BASE64_STANDARD.decode(result["proof"].as_str().unwrap()).unwrap());
    }
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn the_status_page_shows_work_and_keeps_ids_as_text() {
    let home = Home::with(&[WINDOW, WINNING]);
    let daemon = home.serve("").await;
    let caller = daemon.connect().await;
    caller.prove("", &sample(WINNING, 1)).await;
    // Far more than can be proved while the browser starts.
    for seed in 0..300 {
        let id = format!("<img src=x>wdpost-{seed}");
        caller.submit(&id, &sample(WINDOW, seed)).await.unwrap();
    }
    let screenshot = format!("--screenshot={}/status-page.png", env!("CARGO_TARGET_TMPDIR"));
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
        --disable-background-networking --disable-component-update --user-data-dir=browser \
        --window-size=1280,1000 --dump-dom";
    let mut chromium = home.command("chromium");
    chromium.args(flags.split_whitespace()).arg(screenshot);
    chromium.args(rustix::process::getuid().is_root().then_some("--no-sandbox"));
    let page = output(chromium.arg(format!("http://{}/", daemon.http)));
    for part in
        ["<svg", "% busy", "<meter", "winning-2k", "window-post", "&lt;img src=x&gt;wdpost-"]
    {
        assert_says(&page, part);
    }
    assert!(!page.contains("<img"));
}

/// HAProxy with the shipped file, its addresses replaced by ones on loopback.
async fn balancer(home: &Home, daemons: &[Daemon]) -> (Process, String) {
    let front = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut text =
        include_str!("../../../../configs/haproxy.cfg").replace("127.0.0.1:9820", &front);
    for (daemon, host) in daemons.iter().zip(11..) {
        let here = format!("{} port {}", daemon.address, daemon.http.rsplit(':').next().unwrap());
        text = text.replace(&format!("10.0.0.{host}:9820 port 9821"), &here);
    }
    assert!(!text.contains("10.0.0."), "{text}");
    fs::write(home.path("haproxy.cfg"), text).unwrap();
    let (mut command, log) =
        (home.command("haproxy"), File::create(home.path("haproxy.log")).unwrap());
    let haproxy = Process(command.args(["-db", "-f", "haproxy.cfg"]).stderr(log).spawn().unwrap());
    eventually("HAProxy listens", async || TcpStream::connect(&front).ok()).await;
    (haproxy, front)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs HAProxy"]
async fn a_fleet_loses_nothing_to_a_drain_and_only_calls_in_flight_to_a_kill() {
    let homes = [(); 3].map(|()| Home::with(&[WINDOW]));
    // The third daemon never answers, so exactly its calls are in flight when it is killed.
    let _never = homes[2].stall(WINDOW);
    let mut daemons = Vec::new();
    for home in &homes {
        daemons.push(home.serve("listen = '127.0.0.1:0'\ndrain_delay = '3s'").await);
        daemons.last().unwrap().until_metric("cuzk_ready", 1.0).await;
    }
    let (_haproxy, front) = balancer(&homes[0], &daemons).await;
    let (caller, mut calls) = (Caller::to(&front).await, Vec::new());
    let mut send = |count| {
        for _ in 0..count {
            let request = sample(WINDOW, calls.len() as u64);
            calls.push((caller.begin("", &request), request));
        }
    };
    send(6);
    daemons[2].until_metric("cuzk_queue_depth", 2.0).await;

    daemons[0].signal(Signal::TERM);
    for _ in 0..10 {
        send(1);
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
    assert!(daemons[0].exit().await.success());
    assert_says(&daemons[0].log(), "\"proved\"");

    let in_flight = daemons[2].metric("cuzk_queue_depth") as usize;
    daemons[2].signal(Signal::KILL);
    daemons[2].exit().await;
    send(3);
    let mut lost = 0;
    for (call, request) in calls {
        let answer = match call.await.unwrap() {
            Ok(answer) => answer,
            Err(_) => {
                lost += 1;
                caller.prove("", &request).await
            }
        };
        assert_proves(&request, &answer);
    }
    println!("19 calls; {lost} lost to the kill and proved when sent again");
    assert_eq!(lost, in_flight);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs HAProxy"]
async fn a_fleet_sends_nothing_to_a_daemon_with_no_keys() {
    let (homes, mut daemons) = ([&[WINDOW][..], &[], &[WINDOW]].map(Home::with), Vec::new());
    for (home, ready) in homes.iter().zip([1.0, 0.0, 1.0]) {
        daemons.push(home.serve("listen = '127.0.0.1:0'").await);
        daemons.last().unwrap().until_metric("cuzk_ready", ready).await;
    }
    let (_haproxy, front) = balancer(&homes[0], &daemons).await;
    let log = || fs::read_to_string(homes[0].path("haproxy.log")).unwrap();
    eventually("HAProxy has checked", async || log().contains("prover2 is DOWN").then_some(()))
        .await;
    let (caller, requests) = (Caller::to(&front).await, (0..12).map(|seed| sample(WINDOW, seed)));
    let calls: Vec<_> = requests.map(|request| (caller.begin("", &request), request)).collect();
    for (call, request) in calls {
        assert_proves(&request, &call.await.unwrap().unwrap());
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_passes_the_alerts_and_parses_the_dashboards_queries() {
    let home = Home::with(&[]);
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/../../configs/monitoring/alerts.test.yml");
    output(home.command("promtool").args(["test", "rules", tests]));
    let rules = crate::monitoring::dashboard_queries().into_iter().enumerate().map(|(index, query)| {
        json!({ "record": format!("panel{index}"), "expr": query.replace("$__rate_interval", "5m") })
    });
    let groups = json!({ "groups": [{ "name": "dashboard", "rules": rules.collect::<Vec<_>>() }] });
    fs::write(home.path("rules.json"), groups.to_string()).unwrap();
    output(home.command("promtool").args(["check", "rules", "rules.json"]));
}
