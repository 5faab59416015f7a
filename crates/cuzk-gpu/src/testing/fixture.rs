//! A random circuit with its keys.

use std::path::PathBuf;
use std::sync::Arc;

use cuzk_pce::{CompiledCircuit, Packer, Scalar, Witness};
use tempfile::TempDir;

use super::{Outcome, RandomCircuit};
use crate::cpu::Cpu;
use crate::key::prepared_path;
use crate::setup::{Options, generate};
use crate::{Backend, ProvingKey};

/// A random circuit with a seeded test key and its prepared key, in a temporary directory.
pub struct Fixture {
    /// The circuit.
    pub source: RandomCircuit,
    /// Its constraints.
    pub circuit: Arc<CompiledCircuit>,
    /// The `.params` file. The prepared key is beside it.
    pub params: PathBuf,
    _directory: TempDir,
}

impl Fixture {
    /// Makes the keys on the CPU.
    pub fn new(source: RandomCircuit) -> Outcome<Self> {
        Self::on(&Cpu::new(), source)
    }

    /// Makes the keys on `backend`.
    pub fn on(backend: &dyn Backend, source: RandomCircuit) -> Outcome<Self> {
        Self::with_baseline(backend, source, None)
    }

    /// Makes the keys on `backend`, with this baseline in the prepared key.
    pub fn with_baseline(
        backend: &dyn Backend,
        source: RandomCircuit,
        baseline: Option<&Witness>,
    ) -> Outcome<Self> {
        let (directory, circuit) = (tempfile::tempdir()?, Arc::new(source.compile()?));
        let params = directory.path().join("test.params");
        let (seed, prepared) = (Some(source.wiring_seed), prepared_path(&params));
        let options = Options { seed, prepared: Some(&prepared), baseline, ..Options::default() };
        generate(backend, &circuit, &params, &options)?;
        Ok(Self { source, circuit, params, _directory: directory })
    }

    /// Opens the key, with or without its prepared key.
    pub fn key(&self, prepared: bool) -> Outcome<Arc<ProvingKey>> {
        let path = prepared.then(|| prepared_path(&self.params));
        let key = ProvingKey::open_with(&self.params, self.circuit.clone(), path.as_deref())?;
        super::ensure(key.is_prepared() == prepared, key.quotient().to_string())?;
        Ok(Arc::new(key))
    }

    /// The circuit with the assignment that `witness_seed` chooses.
    pub fn assigned(&self, witness_seed: usize) -> RandomCircuit {
        RandomCircuit { witness_seed: witness_seed as u64, ..self.source }
    }

    /// The witnesses for the seeds below `count`.
    pub fn witnesses(&self, count: usize) -> Outcome<Vec<Arc<Witness>>> {
        (0..count).map(|seed| Ok(Arc::new(Witness::synthesize(self.assigned(seed))?))).collect()
    }
}

/// A baseline that has the middle third of the aux values of `source`, and its first public input.
pub(crate) fn baseline_of(source: RandomCircuit) -> Outcome<Witness> {
    let (whole, mut aux) = (Witness::synthesize(source)?, Packer::default());
    let third = whole.aux_len() / 3;
    aux.push_zeros(third);
    whole.columns().iter().skip(third).take(third).for_each(|value| aux.push(value));
    aux.push_zeros(whole.aux_len() - 2 * third);
    let mut inputs: Vec<_> = whole.inputs().skip(1).collect();
    inputs.iter_mut().skip(1).for_each(|input| *input = Scalar::from(0));
    Ok(Witness::new(aux, &inputs))
}
