//! `cuzk doctor`: starts what the daemon starts, short of its sockets, and reports on each part.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use cuzk_gpu::Backend;
use cuzk_pce::filecoin::{self, CircuitId, Data, Kind, ParamFile, Request};
use cuzk_sched::Health;
use futures_util::future::try_join_all;
use serde::Serialize;
use serde_json::json;

use super::params::describe;
use super::version::version;
use crate::config::{Config, DEFAULT_PATHS, Size};
use crate::daemon::{Sockets, engine_config};
use crate::files;
use crate::output::Output;
use crate::params::Store;
use crate::prover::{CircuitStatus, Devices, KeyState, Prover, options, ram_budget};
use crate::reference::verify_with_filecoin;

/// How long the devices have for their self-tests, and the disks for the heads of the keys.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Prove samples with each key, have Filecoin's verifier check one, and time the others
    #[arg(long)]
    prove: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// Something that not everybody needs is absent, or proofs are slower than they could be.
    Note,
    /// The daemon would not start, would not be ready, or would fail some proofs.
    Problem,
}

/// Prints findings, and counts the problems among them.
struct Report<'a> {
    out: &'a Output,
    problems: usize,
}

impl Report<'_> {
    fn say(&mut self, topic: &str, verdict: Verdict, text: &str) -> Result<()> {
        self.problems += usize::from(verdict == Verdict::Problem);
        let mark = ["ok", "note", "PROBLEM"][verdict as usize];
        let json = json!({ "topic": topic, "verdict": verdict, "finding": text });
        self.out.result(format!("{mark:<8}{topic:<13}{text}"), json)
    }

    fn check(&mut self, topic: &str, outcome: Result<String>) -> Result<()> {
        match outcome {
            Ok(text) => self.say(topic, Verdict::Ok, &text),
            Err(error) => self.say(topic, Verdict::Problem, &format!("{error:#}")),
        }
    }
}

pub(super) async fn run(args: &Args, config: &Config, out: &Output) -> Result<()> {
    let report = &mut Report { out, problems: 0 };
    let (cores, budget) = (std::thread::available_parallelism()?, Size(ram_budget(config)?));
    report.say("build", Verdict::Ok, &format!("cuzk {}", version()))?;
    report.say("host", Verdict::Ok, &format!("{cores} cores, {budget} of RAM to use"))?;
    check_config(config, report)?;

    let store = Store::new(&config.srs, out.progress.clone());
    match Devices::open(&engine_config(config)?, false) {
        Ok(devices) => {
            let backends = devices.backends.clone();
            let prover = Prover::with_devices(devices, store)?;
            // Nothing large is loaded or prepared: a daemon may be using the same GPUs.
            prover.pause_background(true);
            prover.watch_keys(config).await;
            settle(&prover).await;
            check_devices(&prover, report)?;
            let usable = check_keys(&prover, &backends, report)?;
            let ready = prover.readiness().map_err(|why| anyhow!("would not be ready: {why}"));
            let can_prove = ready.is_ok();
            report
                .check("daemon", ready.map(|()| "has a device and a key to prove with".into()))?;
            for circuit in usable.into_iter().filter(|_| args.prove && can_prove) {
                let _bar = out.progress.spinner(&format!("proving {circuit}"));
                report.check(&circuit.to_string(), trial(&prover, circuit).await)?;
                // A prepared key that gave wrong proofs has been set aside by now.
                let status = prover.circuits().into_iter().find(|it| it.circuit == circuit);
                if let Some(fault) =
                    status.filter(|it| it.state.is_usable()).and_then(|it| it.fault)
                {
                    report.say(&circuit.to_string(), Verdict::Note, &fault)?;
                }
            }
        }
        Err(error) => {
            report.check("device", Err(error))?;
            for circuit in store.present() {
                let text = describe(circuit, &store.survey(circuit));
                report.say(&circuit.to_string(), Verdict::Note, &text)?;
            }
        }
    }
    ensure!(report.problems == 0, "problems found: {}", report.problems);
    Ok(())
}

fn check_config(config: &Config, report: &mut Report) -> Result<()> {
    let source = config.path.as_ref().map(|path| path.display().to_string());
    report.say("config", Verdict::Ok, source.as_deref().unwrap_or("no file, so the defaults"))?;
    let [curios, units] = DEFAULT_PATHS;
    if source.as_deref() == Some(curios) && std::fs::exists(units).unwrap_or(false) {
        let text = format!("the systemd unit reads another file: pass --config {units}");
        report.say("config", Verdict::Note, &text)?;
    }
    for notice in config.notices() {
        report.say("config", Verdict::Note, &notice)?;
    }
    report.check("listen", Sockets::check(config).map(|()| config.daemon.listen.to_string()))?;
    let cache = config.srs.cache_dir();
    let writable = files::create_dir(&cache).and_then(|()| {
        tempfile::tempfile_in(&cache).with_context(|| format!("cannot write {}", cache.display()))
    });
    report.check("cache", writable.map(|_| cache.display().to_string()))
}

/// Waits until every device has been tested, and every key has been looked at.
async fn settle(prover: &Prover) {
    let is_settled = || {
        let devices = prover.engine().snapshot().devices;
        devices.iter().all(|it| matches!(it.health, Health::Ready | Health::SetAside(_)))
            && prover.circuits().iter().all(|it| it.state != KeyState::Checking)
    };
    let began = Instant::now();
    while !is_settled() && began.elapsed() < PATIENCE {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn check_devices(prover: &Prover, report: &mut Report) -> Result<()> {
    prover.engine().snapshot().devices.into_iter().try_for_each(|device| {
        let info = &device.info;
        let name = info.gpu.as_ref().map_or(info.name.clone(), |gpu| {
            let (budget, all) = (Size(gpu.memory_budget), Size(gpu.memory_total));
            format!("{info}, {}, {budget} of {all} to use, through {}", info.name, info.kind)
        });
        let outcome = match device.health {
            Health::Ready => Ok(format!("{name}: passes the self-test")),
            Health::SetAside(why) => Err(anyhow!("{name}: {why}")),
            _ => Err(anyhow!("{name}: its self-test has not ended after {PATIENCE:?}")),
        };
        report.check("device", outcome)
    })
}

/// Reports on each key that is there, and gives those that can be used.
fn check_keys(
    prover: &Prover,
    backends: &[Arc<dyn Backend>],
    report: &mut Report,
) -> Result<Vec<CircuitId>> {
    let (store, mut circuits, mut usable) = (prover.store(), prover.circuits(), Vec::new());
    circuits.retain(|it| it.state != KeyState::Missing);
    if circuits.is_empty() {
        let text = format!(
            "none in {}: `cuzk params fetch` downloads them, or --params names their directory",
            store.dir().display()
        );
        report.say("keys", Verdict::Problem, &text)?;
    }
    for CircuitStatus { circuit, state, fault, .. } in circuits {
        let topic = &circuit.to_string();
        match (state, fault) {
            (KeyState::Downloading, _) => report.say(topic, Verdict::Note, "downloading")?,
            (KeyState::Checking, _) => report.say(topic, Verdict::Problem, "its disk is silent")?,
            (_, Some(fault)) if !state.is_usable() => {
                report.say(topic, Verdict::Problem, &fault)?
            }
            (_, fault) => {
                let outcome = tokio::task::block_in_place(|| check_fit(store, circuit, backends));
                usable.extend(outcome.is_ok().then_some(circuit));
                report.check(topic, outcome.map(|()| describe(circuit, &store.survey(circuit))))?;
                fault.iter().try_for_each(|fault| report.say(topic, Verdict::Note, fault))?;
            }
        }
    }
    if usable.iter().any(|it| it.kind == Kind::PoRep) && !store.path(ParamFile::srs()).exists() {
        report.say("srs", Verdict::Note, "absent; only non-interactive PoRep needs it")?;
    }
    Ok(usable)
}

/// Opens a key, which compares it with its circuit, and fails unless some device can hold it.
fn check_fit(store: &Store, circuit: CircuitId, backends: &[Arc<dyn Backend>]) -> Result<()> {
    let (key, _) = store.open_unprepared(circuit)?;
    let fits = backends.iter().map(|backend| backend.footprint(&key).map(drop));
    Ok(fits.reduce(Result::or).unwrap_or(Ok(()))?)
}

/// Has Filecoin's verifier check a proof, and then times the circuit with its key loaded.
async fn trial(prover: &Prover, circuit: CircuitId) -> Result<String> {
    let sample = || filecoin::sample(circuit, rand::random(), Data::Real);
    let prove = |request: Request| prover.prove(request, options(circuit.kind, "doctor", 0));
    let request = sample();
    let proof = prove(request.clone()).await?;
    let vk = prover.store().path(circuit.vk_file());
    verify_with_filecoin(vk.parent().unwrap_or(prover.store().dir()), &request, &proof.bytes)?;

    // Sealing counts by its rate with a queue, and a PoSt by its time alone.
    let is_sealing = matches!(circuit.kind, Kind::PoRep | Kind::Snap);
    let count = if is_sealing { 1 + prover.engine().snapshot().devices.len() } else { 1 };
    let queue: Vec<_> = std::iter::repeat_with(sample).take(count).collect();
    let began = Instant::now();
    try_join_all(queue.into_iter().map(prove)).await?;
    let seconds = began.elapsed().as_secs_f64() / count as f64;
    let rate =
        if is_sealing { format!(": {}", daily_rate(circuit, seconds)) } else { String::new() };
    Ok(format!("Filecoin's verifier accepts its proof; each takes {seconds:.2} s{rate}"))
}

fn daily_rate(circuit: CircuitId, seconds_each: f64) -> String {
    let sectors = (86_400.0 / seconds_each) as u64;
    format!("{sectors} sectors a day, or {}", Size(sectors.saturating_mul(circuit.size.bytes())))
}

#[test]
fn a_days_work_is_given_in_sectors_and_in_bytes() {
    let rate = daily_rate("porep-32g".parse().unwrap(), 7.0);
    assert_eq!(rate, "12342 sectors a day, or 385.7 TiB");
}
