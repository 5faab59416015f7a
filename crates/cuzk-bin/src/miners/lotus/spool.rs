//! The sealing calls that are acknowledged and not yet returned, on disk.
//!
//! `docs/formats.md` describes the files.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use tracing::warn;

use super::call::Call;
use crate::files;

const STORED: &str = "call1";
/// A file that was never completed, and whose call was therefore never acknowledged.
const PARTIAL: &str = "partial";

/// A directory of calls, which no other worker can open meanwhile.
pub(super) struct Spool {
    dir: PathBuf,
    /// The directory itself, locked.
    handle: File,
}

impl Spool {
    /// Opens `dir`, and gives the calls that are in it, the oldest first.
    pub fn open(dir: &Path) -> Result<(Self, Vec<Call>)> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            let spool = Self { dir: dir.to_owned(), handle: File::open(dir)? };
            match spool.handle.try_lock() {
                Err(TryLockError::WouldBlock) => bail!("another worker is using it"),
                locked => locked?,
            }
            // Find out now whether it can be written to.
            tempfile::tempfile_in(dir)?;
            let calls = spool.calls()?;
            Ok((spool, calls))
        };
        open().with_context(|| format!("cannot keep calls in {} (see --state-dir)", dir.display()))
    }

    fn calls(&self) -> Result<Vec<Call>> {
        let mut calls = Vec::new();
        for entry in fs::read_dir(&self.dir)? {
            let path = entry?.path();
            let call = path.file_stem().and_then(|stem| stem.to_str()?.parse::<Call>().ok());
            match (call, path.extension().and_then(|it| it.to_str())) {
                (Some(call), Some(STORED)) => calls.push((fs::metadata(&path)?.modified()?, call)),
                (Some(_), Some(PARTIAL)) => fs::remove_file(&path)?,
                _ => warn!(file = ?path, "not a call that this version can read"),
            }
        }
        calls.sort_by_key(|&(stored, _)| stored);
        Ok(calls.into_iter().map(|(_, call)| call).collect())
    }

    fn path(&self, call: Call) -> PathBuf {
        self.dir.join(format!("{call}.{STORED}"))
    }

    /// Once this has succeeded, the call outlasts a power cut.
    pub fn store(&self, call: Call, body: &[u8]) -> Result<()> {
        let (path, partial) = (self.path(call), self.path(call).with_extension(PARTIAL));
        let write = || {
            let mut file = File::create(&partial)?;
            file.write_all(body)?;
            file.sync_all()?;
            fs::rename(&partial, &path)?;
            self.handle.sync_all()
        };
        let written = write().inspect_err(|_| drop(fs::remove_file(&partial)));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn read(&self, call: Call) -> Result<Bytes> {
        files::read(&self.path(call)).map(Bytes::from)
    }

    /// If this fails, the next worker returns the call again, which the miner ignores.
    pub fn remove(&self, call: Call) {
        let _ = fs::remove_file(self.path(call));
    }
}
