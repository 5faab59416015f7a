//! `cuzk demo`

use std::time::{Duration, Instant};

use anyhow::Result;
use cuzk_pce::filecoin::{self, CircuitId, Kind, SectorSize};
use serde_json::json;

use super::prove::prove_with_bar;
use crate::config::{BackendChoice, Config};
use crate::output::Output;
use crate::params::Store;
use crate::prover::Devices;
use crate::reference::verify_with_filecoin;
use crate::route::Route;
use crate::{files, input};

const CIRCUIT: CircuitId = CircuitId { kind: Kind::PoRep, size: SectorSize::KiB2 };

pub(super) async fn run(config: &Config, out: &Output) -> Result<()> {
    let store = Store::new(&config.srs, out.progress.clone());
    let mut lap = Instant::now();
    let mut step = |name: &str, text: String| {
        let seconds = std::mem::replace(&mut lap, Instant::now()).elapsed().as_secs_f64();
        out.result(format!("{seconds:6.1} s  {text}"), json!({ "step": name, "seconds": seconds }))
    };

    let bar = out.progress.spinner("sealing a sector");
    let request = filecoin::seal(tempfile::tempdir()?.path(), rand::random())?.porep;
    let request = input::shared(request);
    drop(bar);
    step("seal", "sealed a 2 KiB sector with Filecoin's library".into())?;

    // The prover takes the back end that made the key, and so does not warn of the CPU again.
    let mut config = config.clone();
    let open = || {
        let backend = Devices::first(&config)?;
        if backend.info().gpu.is_none() {
            config.gpus.backend = BackendChoice::Cpu;
        }
        Ok(backend)
    };
    let made = store.ensure_test_key(CIRCUIT, open, false)?;
    let verb = if made { "made a" } else { "found the" };
    step("key", format!("{verb} test key (1.1 GB) in {}", store.dir().display()))?;

    let route = Route::here(&config, out.progress.clone());
    let proof = prove_with_bar(&route, &request, "the sector", Duration::ZERO, out).await?;
    let devices = route.prover().into_iter().flat_map(|it| it.engine().snapshot().devices);
    let devices = devices.map(|device| device.info.name);
    step("prove", format!("proved it on {}", devices.collect::<Vec<_>>().join(", ")))?;

    verify_with_filecoin(store.dir(), &request, &proof)?;
    step("verify", "Filecoin's own verifier accepts the proof".into())?;

    let dir = config.srs.cache_dir().join("demo");
    let (c1, output) = (dir.join("c1.json"), dir.join("c1.proof"));
    files::create_dir(&dir)?;
    input::write(&request, &c1)?;
    files::write_atomically(&output, &proof)?;
    out.remark(format!(
        "\nTo prove it again:\n\n    cuzk prove {} --out {} \\\n        \
         --params {} --allow-unofficial-params",
        c1.display(),
        output.display(),
        store.dir().display()
    ));
    Ok(())
}
