//! Where prepared keys go, whether there is room for one, and making it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cuzk_gpu::backend::KeyWork;
use cuzk_gpu::key::FileSizes;
use cuzk_gpu::{ProvingKey, prepare};
use cuzk_pce::CompiledCircuit;
use cuzk_pce::filecoin::{CircuitId, Kind};
use rustix::fs::{Access, access, statvfs};
use rustix::io::Errno;

use super::Store;
use crate::config::Size;
use crate::files;

/// On a very large disk, this much free space is ample.
const AMPLE: u64 = 256 << 30;

/// Whether a prepared key saves enough to be worth its disk space. A PoSt's witness is dense, so
/// its sparse quotient is hardly smaller than the usual one.
pub(crate) fn gains_by_preparing(circuit: CircuitId) -> bool {
    matches!(circuit.kind, Kind::PoRep | Kind::Snap)
}

impl Store {
    /// Where the circuit's prepared key is, or would be put: in `srs.prepared_dir`, or else beside
    /// its key, or in the cache directory if that place is read-only.
    pub fn prepared_path(&self, circuit: CircuitId) -> PathBuf {
        let file = circuit.params_file();
        let within = |dir: &Path| cuzk_gpu::key::prepared_path(dir.join(file.name));
        if let Some(dir) = &self.settings.prepared_dir {
            return within(dir);
        }
        let key = self.path(file);
        let dir = key.parent().unwrap_or(self.dir());
        match access(dir, Access::WRITE_OK) {
            Err(Errno::ACCESS | Errno::ROFS) if !within(dir).exists() => {
                within(&self.settings.cache_dir())
            }
            _ => within(dir),
        }
    }

    /// The same, with its directory created.
    pub(super) fn new_prepared_path(&self, circuit: CircuitId) -> Result<PathBuf> {
        let path = self.prepared_path(circuit);
        path.parent().map_or(Ok(()), files::create_dir).map(|()| path)
    }

    /// Derives the circuit's prepared key, unless a sound one is there, and says whether it did.
    pub fn prepare(&self, circuit: CircuitId, device: &dyn KeyWork) -> Result<bool> {
        let (key, official) = self.open_unprepared(circuit)?;
        if official {
            // Damage in the key would go into the result.
            self.audit_official(circuit, &|| ())?;
        }
        self.prepare_key(circuit, &key, device, None)
    }

    /// The same for a key that is open. `pause` may block to pause the work, or fail to stop it.
    pub(crate) fn prepare_key(
        &self,
        circuit: CircuitId,
        key: &ProvingKey,
        device: &dyn KeyWork,
        pause: Option<&(dyn Fn() -> cuzk_gpu::Result<()> + Sync)>,
    ) -> Result<bool> {
        let progress = self.progress.callback(&format!("preparing {circuit}"));
        let baseline = circuit.baseline(key.circuit());
        let options =
            prepare::Options { baseline: baseline.as_ref(), progress: Some(&progress), pause };
        Ok(prepare::prepare_with(device, key, &self.new_prepared_path(circuit)?, &options)?)
    }

    pub(crate) fn disk_claim(
        &self,
        circuit: CircuitId,
        compiled: &CompiledCircuit,
    ) -> Result<DiskClaim> {
        let peak = FileSizes::of(compiled).while_preparing;
        Ok(DiskClaim { file: self.new_prepared_path(circuit)?, peak })
    }
}

/// The disk space that preparing a key takes.
pub(crate) struct DiskClaim {
    /// The prepared key.
    pub file: PathBuf,
    peak: u64,
}

impl DiskClaim {
    fn work_files(&self) -> [PathBuf; 2] {
        ["partial", "work"].map(|suffix| self.file.with_added_extension(suffix))
    }

    /// Fails unless the disk would keep ample room at the work's peak.
    pub fn check(&self) -> Result<()> {
        let dir = self.file.parent().unwrap_or(&self.file);
        let disk = statvfs(dir).with_context(|| format!("cannot read {}", dir.display()))?;
        let [size, free] =
            [disk.f_blocks, disk.f_bavail].map(|it| it.saturating_mul(disk.f_frsize));
        let written = self.work_files().into_iter().flat_map(fs::metadata);
        let to_come = self.peak.saturating_sub(written.map(|file| file.blocks() * 512).sum());
        let spare = spare_bytes(size, self.peak);
        ensure!(
            free >= to_come + spare,
            "{} has {} free; the work takes {}, and must leave {}. srs.prepared_dir can name \
             another place",
            dir.display(),
            Size(free),
            Size(to_come),
            Size(spare)
        );
        Ok(())
    }

    /// Deletes the unfinished work.
    pub fn give_up(&self) {
        self.work_files().into_iter().for_each(|file| drop(fs::remove_file(file)));
    }
}

/// What work that nobody asked for must leave free: a tenth of the disk, up to [`AMPLE`], and at
/// least as much as it takes.
fn spare_bytes(disk: u64, peak: u64) -> u64 {
    (disk / 10).min(AMPLE).max(peak)
}

#[test]
fn preparing_leaves_ample_room() {
    let spare = [100, 1000, 100_000].map(|gib: u64| spare_bytes(gib << 30, 50 << 30) >> 30);
    assert_eq!(spare, [50, 100, 256]);

    let dir = tempfile::tempdir().unwrap();
    let claim = |peak| DiskClaim { file: dir.path().join("key.prepared"), peak };
    let over_half = files::free_space(dir.path()).unwrap() / 4 * 3;
    assert!(claim(over_half).check().unwrap_err().to_string().contains("srs.prepared_dir"));
}
