//! Where keys are kept and how devices are opened, for checks and benchmarks alike.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use bellperson::Circuit;
use bellperson::groth16::{MappedParameters, Parameters, create_proof_batch};
use blstrs::{Bls12, Scalar};
use clap::ValueEnum;
use cuzk_bin::config::{BackendChoice, Budget, Config, Simulation};
use cuzk_bin::params::Store;
use cuzk_bin::progress::Progress;
use cuzk_bin::prover::Devices;
use cuzk_gpu::backend::{OpenGate, Tuning};
use cuzk_gpu::groth16::{Blinding, Proof, start};
use cuzk_gpu::{Backend, ProvingKey};
use cuzk_pce::filecoin::{CircuitId, SectorSize};
use cuzk_pce::{Throttle, Witness};

#[derive(clap::Args)]
pub struct Environment {
    /// The directory of test keys; missing ones are made. Default: lab/ in the cache directory
    #[arg(long, value_name = "DIR")]
    params: Option<PathBuf>,
    /// The directory of prepared keys, if not beside the others
    #[arg(long, value_name = "DIR")]
    prepared_dir: Option<PathBuf>,
    /// The directory of compiled circuits, shared with `cuzk`
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// A cap on each GPU's memory, such as 16GiB
    #[arg(long, value_name = "SIZE")]
    vram: Option<Budget>,
    /// A cap on host memory
    #[arg(long, value_name = "SIZE")]
    ram: Option<Budget>,
    #[command(flatten)]
    pub simulation: Simulation,
}

impl Environment {
    /// With `prepared`, keys use their prepared keys.
    pub fn config(&self, backend: BackendChoice, prepared: bool) -> Config {
        let mut config = Config::default();
        config.srs.cache_dir = self.cache_dir.clone();
        config.srs.param_cache =
            Some(self.params.clone().unwrap_or(config.srs.cache_dir().join("lab")));
        config.srs.prepared_dir = self.prepared_dir.clone();
        config.srs.ignore_prepared = !prepared;
        config.srs.allow_unofficial = true;
        config.gpus.backend = backend;
        config.gpus.vram_limit = self.vram.unwrap_or_default();
        config.gpus.simulation = self.simulation.clone();
        config.memory.total_budget = self.ram.unwrap_or_default();
        config
    }

    pub fn store(&self, prepared: bool) -> Store {
        Store::new(&self.config(BackendChoice::Auto, prepared).srs, Progress::shown())
    }

    pub fn open(&self, backend: BackendChoice) -> Result<Arc<dyn Backend>> {
        Devices::first(&self.config(backend, false))
    }

    /// Makes or prepares the circuit's test key on `backend`, if need be.
    pub fn ensure_key(
        &self,
        circuit: CircuitId,
        prepared: bool,
        backend: impl Fn() -> Result<Arc<dyn Backend>>,
    ) -> Result<()> {
        let store = self.store(prepared);
        // A small key always gets its prepared key: by the trapdoor that costs little.
        let small = circuit.size == SectorSize::KiB2;
        store.ensure_test_key(circuit, &backend, prepared || small)?;
        if prepared && !store.prepared_path(circuit).exists() {
            store.prepare(circuit, &*backend()?)?;
        }
        Ok(())
    }

    pub fn key(
        &self,
        circuit: CircuitId,
        prepared: bool,
        backend: impl Fn() -> Result<Arc<dyn Backend>>,
    ) -> Result<Arc<ProvingKey>> {
        self.ensure_key(circuit, prepared, backend)?;
        let (key, _) = self.store(prepared).open(circuit)?;
        ensure!(key.is_prepared() == prepared, "{circuit}: {}", key.quotient());
        Ok(key)
    }
}

/// A choice as it is spelled on the command line.
pub fn name(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// cuzk's proving stage, with the device to itself. A chosen blinding is slower than none.
pub fn prove(
    backend: &dyn Backend,
    key: &Arc<ProvingKey>,
    witnesses: &[Arc<Witness>],
    blinding: impl Into<Option<Blinding>>,
    gate: &mut OpenGate,
) -> Result<Vec<Proof>> {
    let pending = start(backend, key, witnesses, &Tuning::default(), gate)?;
    Ok(match blinding.into() {
        Some(chosen) => {
            pending.finish_with(&vec![chosen; witnesses.len()], &Throttle::default())?
        }
        None => pending.finish(&Throttle::default())?,
    })
}

/// Brings an error of the conformance suite's type into this program's.
pub fn to_anyhow<T>(outcome: cuzk_gpu::testing::Outcome<T>) -> Result<T> {
    outcome.map_err(|error| anyhow!(error))
}

/// The key's file as bellperson reads it for Filecoin.
pub fn bellperson_parameters(key: &ProvingKey) -> Result<MappedParameters<Bls12>> {
    Parameters::build_mapped_parameters(key.path().into(), false)
        .with_context(|| format!("bellperson cannot read {}", key.path().display()))
}

/// bellperson's CPU prover, synthesis included.
pub fn bellperson_prove(
    parameters: &MappedParameters<Bls12>,
    circuits: Vec<impl Circuit<Scalar> + Send>,
    Blinding { r, s }: Blinding,
) -> Result<Vec<Proof>> {
    let count = circuits.len();
    Ok(create_proof_batch(circuits, parameters, vec![r; count], vec![s; count])?)
}
