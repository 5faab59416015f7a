//! What can be told of a key at once, without compiling its circuit or reading it through.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use cuzk_pce::filecoin::CircuitId;
use rustix::process::{Flock, FlockType, fcntl_getlk};
use serde::Serialize;

use super::Store;
use super::download::{aria2_path, partial_path};

/// The bytes of a point in each list of a `.params` file. A `.vk` file has only the first list.
const POINT_BYTES: [u64; 6] = [96, 96, 96, 96, 96, 192];

/// The state of a circuit's files.
#[derive(Debug, Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub(crate) enum Survey {
    Missing,
    Downloading,
    Damaged { fault: String },
    Present { origin: Origin, prepared: Preparation },
}

/// Whose key it is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Origin {
    /// Filecoin's, by the digest of the whole file.
    Verified,
    /// Filecoin's by its head. It has not been hashed since it last changed.
    Unverified,
    /// Not in Filecoin's manifest.
    Test,
}

/// Whether there is a prepared key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Preparation {
    Absent,
    Unfinished,
    Present,
}

impl Store {
    pub(crate) fn survey(&self, circuit: CircuitId) -> Survey {
        if self.is_downloading(circuit) {
            return Survey::Downloading;
        }
        if !self.is_present(circuit) {
            return Survey::Missing;
        }
        match self.origin(circuit) {
            Ok(origin) => Survey::Present { origin, prepared: self.preparation(circuit) },
            Err(fault) => Survey::Damaged { fault: format!("{fault:#}") },
        }
    }

    fn origin(&self, circuit: CircuitId) -> Result<Origin> {
        let (admitted, path) = (self.admit(circuit)?, self.path(circuit.params_file()));
        ensure!(!ends_early(&path, &POINT_BYTES), "{} is truncated", path.display());
        match self.digests.remembered(&path) {
            _ if !admitted.official => Ok(Origin::Test),
            Some(_) => self.audit_official(circuit, &|| ()).map(|()| Origin::Verified),
            None => Ok(Origin::Unverified),
        }
    }

    pub(crate) fn preparation(&self, circuit: CircuitId) -> Preparation {
        match self.prepared_path(circuit) {
            path if path.exists() => Preparation::Present,
            path if path.with_added_extension("partial").exists() => Preparation::Unfinished,
            _ => Preparation::Absent,
        }
    }

    /// Whether cuzk, Curio or Lotus has begun to download one of the circuit's files, and has not
    /// finished.
    pub fn is_downloading(&self, circuit: CircuitId) -> bool {
        let is_locked =
            |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let files = [(circuit.vk_file(), &POINT_BYTES[..1]), (circuit.params_file(), &POINT_BYTES)];
        files.into_iter().any(|(file, point_bytes)| {
            let path = self.path(file);
            aria2_path(&path).exists()
                || File::open(partial_path(&path)).is_ok_and(is_locked)
                || miner_is_fetching(&path) && ends_early(&path, point_bytes)
        })
    }
}

/// Lotus and Curio hold a POSIX lock on `fetch.lock` while they download into its directory.
pub(super) fn miner_is_fetching(path: &Path) -> bool {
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
