//! The file that a download grows in.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cuzk_pce::lockfile::{self, IfBusy};

use crate::config::Size;
use crate::files;
use crate::params::digest::digest;
use crate::progress::Progress;

/// What is known of a file before it is downloaded.
pub struct Expected<'a> {
    /// Its IPFS content id.
    pub cid: &'a str,
    /// Its digest, as in Filecoin's manifest.
    pub digest: &'a str,
    /// Bounds on its length.
    pub length: RangeInclusive<u64>,
    /// Its first bytes, if they are known. They tell it from an error page.
    pub head: &'a [u8],
}

/// Where an unfinished download of `path` is kept.
pub fn partial_path(path: &Path) -> PathBuf {
    path.with_added_extension("part")
}

/// The file that aria2c keeps beside `path` until it has downloaded all of it.
pub fn aria2_path(path: &Path) -> PathBuf {
    path.with_added_extension("aria2")
}

/// The start of a file, locked by this process.
pub(super) struct Partial<'a> {
    file: File,
    path: PathBuf,
    pub len: u64,
    pub expected: &'a Expected<'a>,
}

impl<'a> Partial<'a> {
    pub fn open(target: &Path, expected: &'a Expected<'a>) -> Result<Self> {
        let path = partial_path(target);
        let lock = |path: &Path| match lockfile::open(path, IfBusy::Fail) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!("another process is downloading {}", path.display())
            }
            opened => opened.with_context(|| format!("cannot write {}", path.display())),
        };
        // A file's length, if it may be the start of the right one.
        let usable = |file: &File| {
            let len = file.metadata().ok()?.len();
            let mut head = vec![0; expected.head.len().min(len as usize)];
            file.read_exact_at(&mut head, 0).ok()?;
            (expected.head.starts_with(&head) && len <= *expected.length.end()).then_some(len)
        };
        let mut file = lock(&path)?;
        // Lotus downloads in order under the final name. aria2c, which Curio uses, leaves holes.
        let left = File::open(target).ok().as_ref().and_then(usable);
        if left > usable(&file)
            && left < Some(*expected.length.start())
            && !aria2_path(target).exists()
            && let Ok(left) = lock(target)
        {
            fs::rename(target, &path)?;
            file = left;
        }
        let len = usable(&file).unwrap_or(0);
        file.set_len(len)?;
        let partial = Self { file, path, len, expected };
        let (needed, free) =
            (expected.length.start().saturating_sub(len), files::free_space(&partial.path)?);
        ensure!(
            needed <= free,
            "{} needs {} more, and its disk has {} free",
            target.display(),
            Size(needed),
            Size(free)
        );
        Ok(partial)
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.file.write_all_at(bytes, self.len);
        written.with_context(|| format!("cannot write {}", self.path.display()))?;
        self.len += bytes.len() as u64;
        Ok(())
    }

    pub fn truncate(&mut self, len: u64) -> Result<()> {
        self.len = len;
        Ok(self.file.set_len(len)?)
    }

    pub fn digest(&mut self, progress: &Progress) -> io::Result<String> {
        self.file.rewind()?;
        digest(progress.bytes("checking", self.len).wrap_read(&self.file))
    }

    pub fn publish(self, target: &Path) -> Result<()> {
        self.file.sync_all()?;
        Ok(fs::rename(&self.path, target)?)
    }
}

impl Drop for Partial<'_> {
    fn drop(&mut self) {
        if self.len == 0 {
            let _ = fs::remove_file(&self.path);
        }
    }
}
