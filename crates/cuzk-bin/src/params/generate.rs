//! Making test keys, and preparing keys.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cuzk_gpu::{Backend, setup};
use cuzk_pce::filecoin::{CircuitId, ParamFile, Srs};
use rand::rngs::OsRng;

use super::{DEFAULT_DIRS, Store, dir_from_environment};
use crate::files;

impl Store {
    /// Creates the directory for test files. Filecoin's own is refused, since other programs
    /// would take them for the real ones.
    fn test_dir(&self) -> Result<&Path> {
        let dir = self.settings.param_cache.as_deref().context("test keys need --params DIR")?;
        let resolve = |dir: &Path| fs::canonicalize(dir).or_else(|_| std::path::absolute(dir)).ok();
        let mut real = DEFAULT_DIRS.iter().map(Into::into).chain(dir_from_environment());
        ensure!(
            !real.any(|real| resolve(&real) == resolve(dir)),
            "{} is Filecoin's parameter directory; test keys need one of their own",
            dir.display()
        );
        files::create_dir(dir)?;
        Ok(dir)
    }

    /// Fails unless test files may be written under these names.
    pub(crate) fn check_vacant(&self, names: &[ParamFile]) -> Result<()> {
        let dir = self.test_dir()?;
        names.iter().map(|file| dir.join(file.name)).try_for_each(|path| {
            // Generation itself reclaims the `.vk` of a key that a kill left unfinished.
            let is_vacant = !path.exists() || path.with_extension("params.partial").exists();
            ensure!(is_vacant, "{} exists, and keys are never overwritten", path.display());
            Ok(())
        })
    }

    /// Makes a test key, with its prepared key if asked. Its maker could forge proofs.
    pub fn generate(
        &self,
        circuit: CircuitId,
        backend: &dyn Backend,
        prepared: bool,
    ) -> Result<()> {
        self.check_vacant(&[circuit.params_file(), circuit.vk_file()])?;
        let compiled = self.recompile(circuit)?;
        let progress = self.progress.callback(&format!("generating a test key for {circuit}"));
        let vk = self.path(circuit.vk_file());
        let prepared_path = prepared.then(|| self.new_prepared_path(circuit)).transpose()?;
        let baseline = prepared.then(|| circuit.baseline(&compiled)).flatten();
        let options = setup::Options {
            seed: None,
            verifying_key: Some(&vk),
            prepared: prepared_path.as_deref(),
            baseline: baseline.as_ref(),
            progress: Some(&progress),
        };
        Ok(setup::generate(backend, &compiled, &self.path(circuit.params_file()), &options)?)
    }

    /// Makes a test key unless there is one, and says whether it did. Other processes that want
    /// a key in the same directory wait.
    pub fn ensure_test_key(
        &self,
        circuit: CircuitId,
        backend: impl FnOnce() -> Result<Arc<dyn Backend>>,
        prepared: bool,
    ) -> Result<bool> {
        if self.is_present(circuit) {
            return Ok(false);
        }
        let dir = File::open(self.test_dir()?)?;
        dir.lock()?;
        if self.is_present(circuit) {
            return Ok(false);
        }
        self.generate(circuit, &*backend()?, prepared).map(|()| true)
    }

    /// Makes a test SRS for aggregation.
    pub fn generate_srs(&self) -> Result<()> {
        self.check_vacant(&[ParamFile::srs()])?;
        files::write_atomically(&self.path(ParamFile::srs()), &Srs::generate_for_tests(&mut OsRng))
    }
}
