//! `cuzk doctor`

use anyhow::{Result, ensure};
use cuzk_gpu::cuda::{self, DriverKind};
use cuzk_gpu::key::Quotient;
use cuzk_pce::filecoin::{CircuitId, ParamFile};
use cuzk_sched::{Engine, Health};
use serde::Serialize;
use serde_json::json;

use crate::config::{BackendChoice, Config, Size};
use crate::files;
use crate::output::Output;
use crate::params::Store;
use crate::prover::{Devices, advice, ram_budget};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// Something is absent that not everybody needs.
    Note,
    /// Something is broken.
    Problem,
}

type Finding = (Verdict, String);

/// Fails if it finds something broken. What is merely absent is no failure.
pub(super) fn run(config: &Config, out: &Output) -> Result<()> {
    let mut problems = 0;
    let mut say = |topic: &str, (verdict, text): Finding| {
        problems += usize::from(verdict == Verdict::Problem);
        let mark = ["ok", "note", "PROBLEM"][verdict as usize];
        let json = json!({ "topic": topic, "verdict": verdict, "finding": text });
        out.result(format!("{mark:<8}{topic:<13}{text}"), json)
    };
    let failed = |error: anyhow::Error| (Verdict::Problem, format!("{error:#}"));

    let cores = std::thread::available_parallelism()?;
    let (version, budget) = (env!("CARGO_PKG_VERSION"), Size(ram_budget(config)?));
    say("host", (Verdict::Ok, format!("cuzk {version}, {cores} cores, {budget} of RAM to use")))?;
    for notice in config.notices() {
        say("config", (Verdict::Note, notice))?;
    }
    let drivers = [("cudarc", DriverKind::Cudarc), ("cuda-ffi", DriverKind::Ffi)];
    let drivers = drivers.map(|(name, kind)| (name, driver(kind)));
    let has_driver = drivers.iter().any(|(_, (verdict, _))| *verdict != Verdict::Note);
    for (name, finding) in drivers {
        say(name, finding)?;
    }
    let mut config = config.clone();
    if !has_driver && config.gpus.backend == BackendChoice::Auto {
        config.gpus.backend = BackendChoice::Cpu;
        let text = "with no GPU, commands use the CPU, and the daemon needs --backend cpu";
        say("device", (Verdict::Note, text.into()))?;
    }
    for finding in self_test(&config).unwrap_or_else(|error| vec![failed(error)]) {
        say("device", finding)?;
    }

    let (store, cache) = (Store::new(&config.srs, out.progress.clone()), config.srs.cache_dir());
    let writable = files::create_dir(&cache).and_then(|()| Ok(tempfile::tempfile_in(&cache)?));
    let finding = writable.map(|_| (Verdict::Ok, cache.display().to_string()));
    say("cache", finding.unwrap_or_else(failed))?;
    let present = store.present();
    if present.is_empty() {
        let dir = store.dir().display();
        say("keys", (Verdict::Note, format!("none in {dir}: `cuzk params fetch` downloads them")))?;
    }
    for circuit in present {
        say(&circuit.to_string(), key(&store, &config, circuit).unwrap_or_else(failed))?;
    }
    if !store.path(ParamFile::srs()).exists() {
        say("srs", (Verdict::Note, "absent; only non-interactive PoRep needs it".into()))?;
    }
    ensure!(problems == 0, "problems found: {problems}");
    Ok(())
}

fn driver(kind: DriverKind) -> Finding {
    match cuda::devices(kind).and_then(|gpus| Ok((gpus.len(), cuda::versions(kind)?))) {
        Err(error) => (Verdict::Note, error.to_string()),
        Ok((gpus, [driver, built])) => {
            let text = format!(
                "{gpus} GPUs; the driver runs CUDA {}.{}, and the kernels need {}.0 or later",
                driver.0, driver.1, built.0
            );
            (if driver.0 < built.0 { Verdict::Problem } else { Verdict::Ok }, text)
        }
    }
}

/// Opens the devices, and runs the test that the engine gives each before its first job.
fn self_test(config: &Config) -> Result<Vec<Finding>> {
    let devices = Devices::open(config, false)?;
    let engine = Engine::new(devices.backends, devices.settings)?;
    let settled = |health: &Health| matches!(health, Health::Ready | Health::SetAside(_));
    while !engine.snapshot().devices.iter().all(|device| settled(&device.health)) {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    let findings = engine.snapshot().devices.into_iter().map(|device| {
        let info = &device.info;
        let name = info.gpu.as_ref().map_or(info.name.clone(), |gpu| {
            let (budget, all) = (Size(gpu.memory_budget), Size(gpu.memory_total));
            format!("{info}, {}, {budget} of {all} to use", info.name)
        });
        match device.health {
            Health::SetAside(why) => (Verdict::Problem, format!("{name}: {why}")),
            _ => (Verdict::Ok, format!("{name}: passes the self-test")),
        }
    });
    Ok(findings.collect())
}

/// What can be said of a key without reading it through.
fn key(store: &Store, config: &Config, circuit: CircuitId) -> Result<Finding> {
    let origin = if store.admit(circuit)?.official { "Filecoin's" } else { "a test key" };
    let prepared = store.prepared_path(circuit);
    let quotient = match prepared.exists() {
        false => Quotient::Unprepared,
        true if config.srs.ignore_prepared => {
            Quotient::Rejected("the prepared key is ignored".into())
        }
        true => Quotient::Sparse(prepared),
    };
    let advice = advice(circuit, &quotient);
    Ok((Verdict::Ok, format!("{origin}, by its head (`cuzk params check` reads it all); {advice}")))
}
