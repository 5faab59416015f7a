//! What can be told of a key without compiling its circuit.

use std::fs::{File, TryLockError};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use blstrs::{G1Affine, G2Affine};
use cuzk_pce::filecoin::CircuitId;
use rustix::process::{Flock, FlockType, fcntl_getlk};
use serde::Serialize;

use super::download::{aria2_path, partial_path};
use super::{Admitted, Store};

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

    /// Admits a key, and checks that its `.params` has all the points that its counts promise.
    pub(crate) fn admit_whole(&self, circuit: CircuitId) -> Result<Admitted> {
        let (admitted, path) = (self.admit(circuit)?, self.path(circuit.params_file()));
        ensure!(!ends_early(&path, &POINT_BYTES), "{} is truncated", path.display());
        Ok(admitted)
    }

    /// Reads a key through: one of Filecoin's for its digest, and a test key, which has none in the
    /// manifest, for points that are off the curve. `pause` is called before each read.
    pub(crate) fn audit_key(&self, circuit: CircuitId, pause: &dyn Fn()) -> Result<()> {
        if self.verifying_key(circuit)?.official {
            return self.audit_official(circuit, pause);
        }
        let path = self.path(circuit.params_file());
        check_points(&path, pause).with_context(|| format!("{} is damaged", path.display()))
    }

    fn origin(&self, circuit: CircuitId) -> Result<Origin> {
        let (admitted, path) = (self.admit_whole(circuit)?, self.path(circuit.params_file()));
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

/// Where each list of points is in a key's file; `None` if the file is shorter than its counts say.
fn lists(file: &File, point_bytes: &[u64]) -> Option<Vec<Range<u64>>> {
    const FIXED_POINTS_BYTES: u64 = 3 * 96 + 3 * 192;
    let (mut lists, mut end) = (Vec::new(), FIXED_POINTS_BYTES);
    for point in point_bytes {
        let (mut count, start) = ([0; 4], end + 4);
        file.read_exact_at(&mut count, end).ok()?;
        end = start + point * u64::from(u32::from_be_bytes(count));
        lists.push(start..end);
    }
    file.read_exact_at(&mut [0], end - 1).ok().map(|()| lists)
}

/// Whether a key's file is there, and is cut short.
fn ends_early(path: &Path, point_bytes: &[u64]) -> bool {
    File::open(path).is_ok_and(|file| lists(&file, point_bytes).is_none())
}

fn check_points(path: &Path, pause: &dyn Fn()) -> Result<()> {
    /// A whole number of points in either group.
    const READ_BYTES: u64 = 192 << 13;
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let lists = lists(&file, &POINT_BYTES).context("it is truncated")?;
    for (list, size) in lists.into_iter().zip(POINT_BYTES) {
        for start in list.clone().step_by(READ_BYTES as usize) {
            pause();
            bytes.resize(READ_BYTES.min(list.end - start) as usize, 0);
            file.read_exact_at(&mut bytes, start)?;
            if let Some(index) = bytes.chunks(size as usize).position(|point| !is_on_curve(point)) {
                bail!("the point at byte {} is not on the curve", start + index as u64 * size);
            }
        }
    }
    Ok(())
}

/// Takes an uncompressed point of either group.
fn is_on_curve(point: &[u8]) -> bool {
    let g1 = |bytes| G1Affine::from_uncompressed_unchecked(bytes).is_some();
    let g2 = |bytes| G2Affine::from_uncompressed_unchecked(bytes).is_some();
    point.try_into().map(g1).or_else(|_| point.try_into().map(g2)).is_ok_and(bool::from)
}
