//! The files that proving needs: keys, prepared keys, compiled circuits and SnarkPack's SRS.

mod digest;
mod download;
mod fetch;
mod generate;
mod prepare;
mod survey;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use cuzk_gpu::ProvingKey;
use cuzk_gpu::key::parse_verifying_key;
use cuzk_pce::CompiledCircuit;
use cuzk_pce::filecoin::{CircuitId, ParamFile, Srs};
pub(crate) use digest::Stamp;
pub use digest::digest;
pub use download::{Downloader, Expected};
pub(crate) use fetch::GATEWAYS;
pub(crate) use prepare::gains_by_preparing;
pub(crate) use survey::{Origin, Preparation, Survey};
use tracing::{info, warn};

use self::digest::Digests;
use crate::progress::Progress;
use crate::{config, files};

/// The variable that tells all Filecoin software where its parameters are.
pub(crate) const DIR_VARIABLE: &str = "FIL_PROOFS_PARAMETER_CACHE";
/// Filecoin's default directory, and that of Curio's daemon.
const DEFAULT_DIRS: [&str; 2] = ["/var/tmp/filecoin-proof-parameters", "/data/zk/params"];

fn dir_from_environment() -> Option<PathBuf> {
    env::var_os(DIR_VARIABLE).filter(|dir| !dir.is_empty()).map(PathBuf::from)
}

/// A verifying key that may be used.
pub struct Admitted {
    /// The key.
    pub key: VerifyingKey<Bls12>,
    /// Whether it is the one in Filecoin's manifest.
    pub official: bool,
}

/// Finds, checks and opens parameter files.
#[derive(Clone, Debug)]
pub struct Store {
    /// The directory that was named, or else the defaults in order.
    dirs: Vec<PathBuf>,
    settings: config::Srs,
    digests: Digests,
    progress: Progress,
}

impl Store {
    /// The files that `settings` point to.
    pub fn new(settings: &config::Srs, progress: Progress) -> Self {
        let named = settings.param_cache.clone().or_else(dir_from_environment);
        Self {
            dirs: named.map_or_else(|| DEFAULT_DIRS.map(PathBuf::from).into(), |dir| vec![dir]),
            digests: Digests::new(&settings.cache_dir()),
            settings: settings.clone(),
            progress,
        }
    }

    /// The directory that new files go to.
    pub fn dir(&self) -> &Path {
        self.dirs.iter().find(|dir| dir.is_dir()).unwrap_or(&self.dirs[0])
    }

    /// Where `file` is, or would be put.
    pub fn path(&self, file: ParamFile) -> PathBuf {
        let mut places = self.dirs.iter().map(|dir| dir.join(file.name));
        places.find(|path| path.exists()).unwrap_or_else(|| self.dir().join(file.name))
    }

    /// Whether there is a file with the name of the circuit's proving key.
    pub fn is_present(&self, circuit: CircuitId) -> bool {
        self.path(circuit.params_file()).exists()
    }

    /// The circuits that have such a file.
    pub(crate) fn present(&self) -> Vec<CircuitId> {
        CircuitId::ALL.into_iter().filter(|&circuit| self.is_present(circuit)).collect()
    }

    /// Changes whenever one of the circuit's files does.
    pub(crate) fn stamps(&self, circuit: CircuitId) -> [Option<Stamp>; 3] {
        let [params, vk] = [circuit.params_file(), circuit.vk_file()].map(|file| self.path(file));
        [params, vk, self.prepared_path(circuit)].map(|path| Stamp::of(&path).ok())
    }

    fn open_file(&self, file: ParamFile, fetch_name: &str) -> Result<(PathBuf, File)> {
        let path = self.path(file);
        match File::open(&path) {
            Ok(opened) => Ok((path, opened)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(
                "{} is missing: `cuzk params fetch {fetch_name}` downloads it, or --params names \
                 another directory",
                path.display()
            ),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// Whether `found` is the manifest's digest; an error if it is not and has to be.
    fn judge(&self, file: ParamFile, found: &str) -> Result<bool> {
        ensure!(
            found == file.digest || self.settings.allow_unofficial,
            "{} is damaged or is not Filecoin's: its digest is {found}, and the manifest has {}. \
             Test keys need --allow-unofficial-params",
            self.path(file).display(),
            file.digest
        );
        Ok(found == file.digest)
    }

    /// Reads the circuit's `.vk` and checks its digest.
    pub fn verifying_key(&self, circuit: CircuitId) -> Result<Admitted> {
        self.parse_vk(circuit, self.read_vk(circuit)?)
    }

    /// Checks what can be checked at once: the `.vk`, and that the `.params` starts with it.
    pub fn admit(&self, circuit: CircuitId) -> Result<Admitted> {
        self.parse_vk(circuit, self.read_matching_vk(circuit)?)
    }

    fn parse_vk(&self, circuit: CircuitId, (bytes, official): (Vec<u8>, bool)) -> Result<Admitted> {
        let path = self.path(circuit.vk_file());
        let key = parse_verifying_key(&bytes)
            .with_context(|| format!("{} is damaged or truncated", path.display()))?;
        Ok(Admitted { key, official })
    }

    /// The bytes of the circuit's `.vk`, and whether they are Filecoin's.
    fn read_vk(&self, circuit: CircuitId) -> Result<(Vec<u8>, bool)> {
        let bytes = files::read(&self.open_file(circuit.vk_file(), &circuit.to_string())?.0)?;
        let official = self.judge(circuit.vk_file(), &digest(bytes.as_slice())?)?;
        Ok((bytes, official))
    }

    /// The same, after checking that the `.params` starts with them.
    fn read_matching_vk(&self, circuit: CircuitId) -> Result<(Vec<u8>, bool)> {
        let (path, params) = self.open_file(circuit.params_file(), &circuit.to_string())?;
        let (bytes, official) = self.read_vk(circuit)?;
        let mut head = Vec::new();
        (params.take(bytes.len() as u64).read_to_end(&mut head))
            .with_context(|| format!("cannot read {}", path.display()))?;
        let path = path.display();
        ensure!(head.len() == bytes.len(), "{path} is truncated: {} bytes", head.len());
        ensure!(
            head == bytes,
            "{path} does not start with the verifying key in its .vk: it is damaged, from another \
             setup, or not for this circuit"
        );
        Ok((bytes, official))
    }

    /// Whether `file` has the manifest's digest; an error if it has not and must. The file is
    /// hashed unless that was done since it last changed.
    pub(crate) fn audit(&self, file: ParamFile) -> Result<bool> {
        self.judge(file, &self.digests.of(&self.path(file), &self.progress, &|| ())?)
    }

    /// Hashes the proving key of a circuit whose `.vk` is Filecoin's, which it must then be too.
    /// `pause` is called before each read.
    pub(crate) fn audit_official(&self, circuit: CircuitId, pause: &dyn Fn()) -> Result<()> {
        let file = circuit.params_file();
        let found = self.digests.of(&self.path(file), &self.progress, pause)?;
        ensure!(
            found == file.digest,
            "{} is damaged: its digest is {found}, and the manifest has {}. \
             `cuzk params fetch {circuit}` replaces it",
            self.path(file).display(),
            file.digest
        );
        Ok(())
    }

    /// Where the compiled circuit is cached.
    pub fn circuit_path(&self, circuit: CircuitId) -> PathBuf {
        self.settings.cache_dir().join(format!("{circuit}.circuit"))
    }

    /// The compiled circuit, from the cache or else made and put there.
    pub fn circuit(&self, circuit: CircuitId) -> Result<Arc<CompiledCircuit>> {
        let path = self.circuit_path(circuit);
        match CompiledCircuit::load(&path) {
            Ok(compiled) => return Ok(Arc::new(compiled)),
            Err(error) if path.exists() => warn!("compiling {circuit} again: {error}"),
            Err(_) => {}
        }
        self.recompile(circuit)
    }

    /// Compiles the circuit, whatever the cache holds, and puts it there.
    pub fn recompile(&self, circuit: CircuitId) -> Result<Arc<CompiledCircuit>> {
        let path = self.circuit_path(circuit);
        let (began, _bar) =
            (Instant::now(), self.progress.spinner(&format!("compiling {circuit}")));
        let compiled = while_caching(&self.path(circuit.params_file()), || circuit.compile())?;
        info!(%circuit, seconds = began.elapsed().as_secs_f64(), "compiled the circuit");
        let saved = files::create_dir(&self.settings.cache_dir());
        if let Err(error) = saved.and_then(|()| Ok(compiled.save(&path)?)) {
            warn!("the compiled circuit is not cached (see --cache-dir): {error:#}");
        }
        Ok(Arc::new(compiled))
    }

    /// Admits and opens the circuit's key, and says whether it is Filecoin's.
    pub fn open(&self, circuit: CircuitId) -> Result<(Arc<ProvingKey>, bool)> {
        let prepared = (!self.settings.ignore_prepared).then(|| self.prepared_path(circuit));
        self.open_with(circuit, prepared.as_deref())
    }

    /// The same without its prepared key, which spares reading that through.
    pub fn open_unprepared(&self, circuit: CircuitId) -> Result<(Arc<ProvingKey>, bool)> {
        self.open_with(circuit, None)
    }

    fn open_with(
        &self,
        circuit: CircuitId,
        prepared: Option<&Path>,
    ) -> Result<(Arc<ProvingKey>, bool)> {
        // Opening parses the verifying key, which for a WindowPoSt takes a core-second.
        let (admitted, official) = self.read_matching_vk(circuit)?;
        let path = self.path(circuit.params_file());
        let key = match ProvingKey::open_with(&path, self.circuit(circuit)?, prepared) {
            // The cached file may be another circuit's, and then the key is not to blame.
            Err(cuzk_gpu::Error::WrongCircuit { .. }) => {
                ProvingKey::open_with(&path, self.recompile(circuit)?, prepared)?
            }
            opened => opened?,
        };
        let mut opened = Vec::new();
        key.verifying_key().write(&mut opened)?;
        ensure!(opened == admitted, "{} changed while it was read", path.display());
        Ok((Arc::new(key), official))
    }

    /// Admits and reads the SRS for aggregation.
    pub fn srs(&self) -> Result<Srs> {
        let (path, _) = self.open_file(ParamFile::srs(), "srs")?;
        self.audit(ParamFile::srs())?;
        Ok(Srs::load(&path)?)
    }
}

/// Runs `work`, and meanwhile reads `file` into the page cache, so that the disk is not idle.
fn while_caching<T>(file: &Path, work: impl FnOnce() -> T) -> T {
    let (working, ended) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let (mut file, mut buffer) = (File::open(file).ok()?, vec![0; 16 << 20]);
            while ended.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty) {
                file.read_exact(&mut buffer).ok()?;
            }
            Some(())
        });
        let _working = working;
        work()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_with_another_digest_is_named_with_its_remedy() {
        let (dir, circuit) = (tempfile::tempdir().unwrap(), "snap-32g".parse().unwrap());
        let here = Some(dir.path().to_owned());
        let settings =
            config::Srs { param_cache: here.clone(), cache_dir: here, ..Default::default() };
        let store = Store::new(&settings, Progress::hidden());
        let file = CircuitId::params_file(circuit);
        std::fs::write(store.path(file), "abc").unwrap();
        let error = store.audit_official(circuit, &|| ()).unwrap_err().to_string();
        for part in [file.name, file.digest, "ba80a53f", "cuzk params fetch snap-32g"] {
            assert!(error.contains(part), "{error}");
        }
    }
}
