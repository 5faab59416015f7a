//! SIGHUP: a new binary and configuration, with no failed call.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use cuzk_bin::proto::await_proof_response::Status;
use cuzk_pce::filecoin::Request;
use rustix::process::{Pid, Signal, kill_process};
use tonic::Code;

use crate::service::Service;
use crate::support::*;

fn log(home: &Home) -> File {
    File::create(home.path("log")).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn post_is_proved_and_ids_are_answered_while_the_old_process_finishes() {
    let home = Home::with(&[WINDOW, WINNING]);
    home.hang_key(POREP);
    let mut service = Service::start(&home, "", log(&home)).await;
    let (caller, old) = (service.connect().await, service.main);
    let [early, other, late] = [1, 2, 3].map(|seed| sample(WINDOW, seed));
    assert_eq!(caller.submit("early", &early).await.unwrap(), "early");
    assert_eq!(caller.submit("sealing", &sample(POREP, 1)).await.unwrap(), "sealing");

    // Twice, so that the last process has to ask through the one before it.
    home.configure("max_request_size = '900kB'");
    service.reload().await.unwrap();
    service.reload().await.unwrap();
    assert!(service.main != old && !service.first_has_exited());
    let large = Request { vanilla_proof: vec![0; 1_000_000], ..early.clone() };
    assert_says(
        caller.submit("", &large).await.unwrap_err().message(),
        "max_request_size is 900000",
    );
    for request in [&late, &sample(WINNING, 1)] {
        assert_proves(request, &caller.prove("", request).await);
    }
    assert_says(&fs::read_to_string(home.path("log")).unwrap(), "the previous process proved it");
    assert_ne!(caller.submit("early", &other).await.unwrap(), "early");
    assert_eq!(caller.wait("sealing", 1).await.unwrap().status(), Status::Timeout);
    assert_eq!(caller.wait("nobody", 0).await.unwrap_err().code(), Code::NotFound);

    // New sealing waits for the old process's memory.
    let snap = caller.begin("snap", &sample(SNAP, 1));
    eventually("it waits", async || {
        let job = caller.jobs().await.into_iter().find(|job| job.proof_kind == "snap-update")?;
        (job.stages.last()?.name == "reload").then_some(())
    })
    .await;
    assert!(caller.cancel("sealing").await.unwrap());
    assert_says(&snap.await.unwrap().unwrap().error_message, "params fetch snap-2k");
    eventually("the old process exits", async || service.first_has_exited().then_some(())).await;
    assert_proves(&early, &caller.wait("early", 0).await.unwrap());
    assert_eq!(caller.wait("sealing", 0).await.unwrap().status(), Status::Cancelled);
    assert_ne!(caller.submit("early", &other).await.unwrap(), "early");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_old_process_serves_on_if_the_new_one_cannot_start_or_cannot_prove() {
    let home = Home::with(&[WINDOW]);
    let mut service = Service::start(&home, "", log(&home)).await;
    let (caller, old) = (service.connect().await, service.main);
    service.until_metric("cuzk_ready", 1.0).await;

    home.configure("max_queued = 'lots'");
    assert_says(&service.reload().await.unwrap_err(), "the new process ended");
    home.configure("");
    let settings = fs::read_to_string(home.path("cuzk.toml")).unwrap();
    fs::write(home.path("cuzk.toml"), settings.replace("'params'", "'parmas'")).unwrap();
    assert_says(&service.reload().await.unwrap_err(), "the new process cannot prove");
    fs::remove_file(home.path("cuzk")).unwrap();
    assert_says(&service.reload().await.unwrap_err(), "cannot run ./cuzk");
    assert_eq!((service.main, service.metric("cuzk_reloads_failed_total").await), (old, 3.0));
    let request = sample(WINDOW, 1);
    assert_proves(&request, &caller.prove("", &request).await);

    home.configure("");
    let upgrade = format!("#!/bin/sh\ntouch upgraded\nexec '{}' \"$@\"", cuzk().display());
    fs::write(home.path("cuzk"), upgrade).unwrap();
    fs::set_permissions(home.path("cuzk"), fs::Permissions::from_mode(0o755)).unwrap();
    service.reload().await.unwrap();
    assert!(service.main != old && home.path("upgraded").exists());
}

/// Ends a successor that no `Process` holds.
struct Orphan(Pid);

impl Drop for Orphan {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sockets_that_the_daemon_bound_pass_on_with_their_files() {
    let home = Home::with(&[WINDOW]);
    let mut daemon = home.serve("").await;
    daemon.signal(Signal::HUP);
    let pid = daemon.logged("handed over").await["pid"].as_i64().unwrap();
    let successor = Orphan(Pid::from_raw(pid as i32).unwrap());
    assert!(daemon.exit().await.success());
    let request = sample(WINDOW, 1);
    assert_proves(&request, &daemon.connect().await.prove("", &request).await);
    assert_eq!(daemon.get("/health").0, 200);
    kill_process(successor.0, Signal::TERM).unwrap();
    eventually("its file goes", async || (!home.path("socket").exists()).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_unit_that_cannot_follow_a_new_process_is_not_left_by_the_old_one() {
    let home = Home::with(&[]);
    let mut command = home.command("sh");
    command.args(["-c", r#"SYSTEMD_EXEC_PID=$$ exec "$0" "$@""#]).arg(cuzk());
    let mut daemon = home.serve_with(command, "").await;
    daemon.signal(Signal::HUP);
    assert_says(
        daemon.logged("the reload failed").await["message"].as_str().unwrap(),
        "Type=notify",
    );
    assert_eq!(daemon.connect().await.status().await.gpus.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the PoRep and SnapDeals keys, and over 30 large proofs"]
async fn thirty_sealing_jobs_and_calls_of_each_kind_outlast_a_reload() {
    let home = Home::with(&[POREP, SNAP, WINDOW, WINNING]);
    let mut service = Service::start(&home, "", log(&home)).await;
    let (caller, mut calls) = (service.connect().await, Vec::new());
    let mut send = |request| {
        let call = caller.begin(&format!("call-{}", calls.len()), &request);
        let began = Instant::now();
        calls.push((request, tokio::spawn(async move { (call.await, began.elapsed()) })));
    };
    let sealing: Vec<_> = (0..30).map(|seed| sample(POREP, seed)).collect();
    sealing.into_iter().for_each(&mut send);
    let (began, mut reloaded) = (Instant::now(), None);
    let pause = Duration::from_millis(setting("CUZK_TEST_PAUSE_MS", 500));
    let reload = async {
        tokio::time::sleep(pause * 4).await;
        let queued = service.connect().await.status().await.queues[0].clone();
        service.reload().await.unwrap();
        reloaded = Some((queued.pending + queued.in_progress, began.elapsed()));
        while !service.first_has_exited() {
            tokio::time::sleep(pause).await;
        }
    };
    let arrivals = async {
        for round in 0.. {
            send(sample(if round % 2 == 0 { WINNING } else { WINDOW }, round));
            if round % 16 == 5 {
                send(sample(if round % 32 == 5 { SNAP } else { POREP }, 100 + round));
            }
            tokio::time::sleep(pause).await;
        }
    };
    tokio::select! { () = reload => {} () = arrivals => {} }
    let (queued, at) = reloaded.unwrap();
    println!(
        "{queued} PoReps unfinished at SIGHUP; handed over at {at:.1?}; old process gone at {:.1?}",
        began.elapsed()
    );

    let mut times = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (request, call) in calls {
        let (answer, time) = call.await.unwrap();
        assert_proves(&request, &answer.unwrap().unwrap());
        times.entry(request.kind.to_string()).or_default().push(time);
    }
    for (kind, times) in times {
        println!(
            "{kind}: {} proved, the slowest in {:.2?}",
            times.len(),
            times.iter().max().unwrap()
        );
    }
}
