//! `cuzk processor`, under Damocles's own parent and on bare pipes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};

use cuzk_bin::miners::testing::damocles_task;
use cuzk_pce::filecoin::{Request, SectorSize};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::input::assert_filecoin_accepts;
use crate::support::*;

const HERE: &str = "--backend cpu --params params --allow-unofficial-params";

/// A child that is spoken to in lines.
struct Piped {
    process: Process,
    output: BufReader<ChildStdout>,
    log: tempfile::NamedTempFile,
}

impl Piped {
    fn start(command: &mut Command, args: &str) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        command.args(args.split_whitespace()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process(command.stderr(File::create(&log).unwrap()).spawn().unwrap());
        Self { output: BufReader::new(process.0.stdout.take().unwrap()), process, log }
    }

    fn write(&mut self, line: &str) {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    fn read(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    fn read_json(&mut self) -> Value {
        serde_json::from_str(&self.read()).unwrap()
    }

    async fn logged(&self, part: &str) {
        let log = || fs::read_to_string(&self.log).unwrap();
        eventually(part, async || log().contains(part).then_some(())).await
    }
}

fn task(request: &Request) -> String {
    damocles_task(request, SectorSize::KiB2).unwrap()
}

/// Builds the program in `tests/damocles-parent`.
fn parent() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("damocles-parent");
    let mut build = Command::new(env!("CARGO"));
    build.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/damocles-parent"));
    assert!(
        build.args(["build", "--locked", "--target-dir"]).arg(&target).status().unwrap().success()
    );
    target.join("debug/damocles-parent")
}

fn under_parent(home: &Home, stage: &str, flags: &str) -> (Piped, Pid) {
    let mut command = home.command(parent());
    command.arg(stage).arg(cuzk());
    let mut parent = Piped::start(&mut command, &format!("processor {stage} {flags}"));
    let child = Pid::from_raw(parent.read().trim().parse().unwrap()).unwrap();
    (parent, child)
}

fn proof(answer: &Value) -> Vec<u8> {
    serde_json::from_value(answer[1]["Ok"].clone()).unwrap_or_else(|_| panic!("{answer}"))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "builds Damocles's parent"]
async fn external_parent_gets_its_c2_across_a_daemons_outages() {
    let (home, request) = (Home::with(&[POREP]), sample(POREP, 2));
    let (mut parent, _) = under_parent(&home, "c2", &format!("--addr {}", home.socket()));
    parent.write(&task(&request));
    parent.logged("no proof yet").await;
    home.serve("").await.logged("admitted").await;
    let _daemon = home.serve("").await;

    // A bad task is answered by itself, whichever comes first.
    parent.write(&task(&Request { miner_id: 1001, ..request.clone() }));
    let mut answers = [parent.read_json(), parent.read_json()];
    answers.sort_by_key(|answer| answer[0].as_u64());
    assert_filecoin_accepts(&home, &request, &proof(&answers[0]));
    assert_says(answers[1][1]["Err"].as_str().unwrap(), "miner id 1001");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "builds Damocles's parent"]
async fn external_parent_restarts_a_killed_snap_processor_that_proves_by_itself() {
    let (home, request) = (Home::with(&[]), sample(SNAP, 2));
    let (mut parent, child) = under_parent(&home, "snap_prove", HERE);
    parent.write(&task(&request));
    parent.logged("no proof yet").await;
    kill_process(child, Signal::KILL).unwrap();
    assert_says(parent.read_json()[1]["Err"].as_str().unwrap(), "child process exited");

    home.install(SNAP);
    // Until the new child is there, the parent itself fails each task.
    let answer = eventually("a new child proves", async || {
        parent.write(&task(&request));
        Some(parent.read_json()).filter(|answer| answer[1]["Err"].is_null())
    });
    assert_filecoin_accepts(&home, &request, &proof(&answer.await));
}

#[tokio::test]
async fn every_line_that_has_an_id_is_answered() {
    let home = Home::with(&[]);
    fs::write(home.path("small.toml"), "daemon.max_request_size = '1MiB'").unwrap();
    let args = format!("processor c2 --config small.toml {HERE}");
    let mut child = Piped::start(&mut home.command(cuzk()), &args);
    assert_eq!(child.read(), "c2 processor ready\n");
    child.write("\nno task at all");
    let (porep, snap) = (sample(POREP, 1), sample(SNAP, 1));
    for (id, (task, cause)) in [
        (task(&Request { sector_number: Some(0), ..porep.clone() }), "sector number 0"),
        (task(&porep)[..5000].to_owned(), "not a task"),
        (task(&porep) + &" ".repeat(1 << 20), "daemon.max_request_size"),
        (task(&snap), "not a c2 task"),
        (json!({ "c1out": {}, "prover_id": vec![255; 32] }).to_string(), "prover_id"),
    ]
    .into_iter()
    .enumerate()
    {
        child.write(&format!(r#"{{"id":{id},"task":{task}}}"#));
        let answer = child.read_json();
        assert_eq!([&answer["id"], &answer["output"]], [&json!(id), &Value::Null]);
        assert_says(answer["err_msg"].as_str().unwrap(), cause);
    }
    drop(child.process.0.stdin.take());
    assert_eq!(child.read(), "");
    assert!(child.process.0.wait().unwrap().success());
}

#[tokio::test]
async fn a_processor_that_waits_for_a_daemon_does_not_outlive_its_parent() {
    let home = Home::with(&[]);
    let args = format!("processor snap_prove --addr {}", home.socket());
    let mut child = Piped::start(&mut home.command(cuzk()), &args);
    assert_eq!(child.read(), "snap_prove processor ready\n");
    child.write(&format!(r#"{{"id":1,"task":{}}}"#, task(&sample(SNAP, 1))));
    child.logged("no proof yet").await;
    let Piped { mut process, output, .. } = child;
    drop(output);
    eventually("the processor exits", async || process.0.try_wait().unwrap()).await;
}
