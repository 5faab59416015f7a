//! Fetching Filecoin's files, beside Lotus and Curio, which fetch into the same directory.

use std::fs::{self};
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use cuzk_gpu::key::FileSizes;
use cuzk_pce::filecoin::{CircuitId, ParamFile};
use tracing::warn;

use super::download::{Downloader, Expected, aria2_path};
use super::survey::miner_is_fetching;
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
}
