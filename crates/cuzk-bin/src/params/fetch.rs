//! Fetching Filecoin's files, beside Lotus and Curio, which fetch into the same directory.

use std::fs::{self, File, TryLockError};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use cuzk_pce::filecoin::{CircuitId, ParamFile};
use rustix::process::{Flock, FlockType, fcntl_getlk};
use tracing::warn;

use super::download::{Downloader, Expected, aria2_path, partial_path};
use super::{Stamp, Store};
use crate::files;

/// The gateways of go-paramfetch, Filecoin's own downloader, in its order.
pub(crate) const GATEWAYS: [&str; 2] =
    ["https://filecoin-proofs.chainsafe.dev/ipfs/", "https://vault.ezpdpz.net/ipfs/"];
/// Room for the transcript that a ceremony appends to a proving key: about 500 bytes for each
/// participant.
const TRANSCRIPT_BYTES: u64 = 1 << 20;
/// Loose bounds, since the manifest has no lengths and no circuit determines this one.
const SRS_BYTES: RangeInclusive<u64> = 1 << 20..=1 << 30;

struct FileSizes {
    verifying_key: u64,
    params: u64,
}

impl FileSizes {
    fn of(circuit: &cuzk_pce::CompiledCircuit) -> Self {
        let [a, b] = [circuit.a_density(), circuit.b_density()];
        let [a, b] = [a, b].map(|used| used.inputs.len() + used.aux.count());
        let verifying_key = 868 + 96 * circuit.input_len() as u64;
        let points = circuit.domain_len() - 1 + circuit.aux_len() + a + 3 * b;
        Self { verifying_key, params: verifying_key + 20 + 96 * points as u64 }
    }
}

impl Store {
    /// Downloads those of the circuit's files that are missing or wrong, and says whether any was.
    pub(crate) fn fetch_key(&self, circuit: CircuitId, downloader: &Downloader) -> Result<bool> {
        let (vk, params) = (circuit.vk_file(), circuit.params_file());
        if self.is_fetched(vk)? && self.is_fetched(params)? {
            return Ok(false);
        }
        let sizes = FileSizes::of(&*self.recompile(circuit)?);
        // The proving key is last, so that whoever finds it finds the other.
        self.fetch(vk, sizes.verifying_key..=sizes.verifying_key, &[], downloader)?;
        let length = sizes.params..=sizes.params + TRANSCRIPT_BYTES;
        self.fetch(params, length, &files::read(&self.path(vk))?, downloader)?;
        Ok(true)
    }

    /// The same for SnarkPack's SRS.
    pub(crate) fn fetch_srs(&self, downloader: &Downloader) -> Result<bool> {
        self.fetch(ParamFile::srs(), SRS_BYTES, &[], downloader)
    }

    fn fetch(
        &self,
        file: ParamFile,
        length: RangeInclusive<u64>,
        head: &[u8],
        downloader: &Downloader,
    ) -> Result<bool> {
        if self.is_fetched(file)? {
            return Ok(false);
        }
        files::create_dir(self.dir())?;
        let (path, ParamFile { cid, digest, .. }) = (self.path(file), file);
        downloader.download(&Expected { cid, digest, length, head }, &path, &self.progress)?;
        self.digests.remember(&path, &Stamp::of(&path)?, digest);
        let _ = fs::remove_file(aria2_path(&path));
        Ok(true)
    }

    /// Whether `file` is there with the manifest's digest, once no miner is downloading.
    fn is_fetched(&self, file: ParamFile) -> Result<bool> {
        let path = self.path(file);
        if miner_is_fetching(&path) {
            warn!("waiting for Lotus or Curio, which is downloading to {}", self.dir().display());
            while miner_is_fetching(&path) {
                std::thread::sleep(Duration::from_secs(1));
            }
        }
        let is_right =
            path.exists() && self.digests.of(&path, &self.progress, &|| ())? == file.digest;
        if is_right {
            // Left by an aria2c that was killed. A daemon would wait for it for ever.
            let _ = fs::remove_file(aria2_path(&path));
        }
        Ok(is_right)
    }

    /// Whether cuzk, Curio or Lotus has begun to download one of the circuit's files, and has not
    /// finished.
    pub fn is_downloading(&self, circuit: CircuitId) -> bool {
        let is_locked =
            |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        // The bytes of a point in each list of the file, as in `docs/formats.md`.
        let lists = [96, 96, 96, 96, 96, 192];
        [(circuit.vk_file(), &lists[..1]), (circuit.params_file(), &lists)].iter().any(
            |&(file, lists)| {
                let path = self.path(file);
                aria2_path(&path).exists()
                    || File::open(partial_path(&path)).is_ok_and(is_locked)
                    || miner_is_fetching(&path) && ends_early(&path, lists)
            },
        )
    }
}

/// Lotus and Curio hold a POSIX lock on `fetch.lock` while they download into its directory.
fn miner_is_fetching(path: &Path) -> bool {
    let holder = |lock| fcntl_getlk(lock, &Flock::from(FlockType::WriteLock)).ok()?;
    File::open(path.with_file_name("fetch.lock")).ok().and_then(holder).is_some()
}

/// Whether a key's file is there, and is shorter than the counts in it say.
fn ends_early(path: &Path, point_bytes: &[u64]) -> bool {
    const FIXED_POINTS_BYTES: u64 = 3 * 96 + 3 * 192;
    let Ok(file) = File::open(path) else { return false };
    let end = point_bytes.iter().try_fold(FIXED_POINTS_BYTES, |offset, point| {
        let mut count = [0; 4];
        file.read_exact_at(&mut count, offset).ok()?;
        Some(offset + 4 + point * u64::from(u32::from_be_bytes(count)))
    });
    end.is_none_or(|end| file.read_exact_at(&mut [0], end - 1).is_err())
}
