//! Files that get their names only when they are whole.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cuzk_pce::lockfile::{self, IfBusy};
use tempfile::TempPath;

use super::file::KeyFile;
use crate::error::{Error, Result};

/// Opens or creates the file named `path` plus `.suffix`, and locks it for this caller alone.
pub(crate) fn lock_beside(path: &Path, suffix: &str) -> Result<KeyFile> {
    let path = path.with_added_extension(suffix);
    match lockfile::open(&path, IfBusy::Fail) {
        Ok(file) => Ok(KeyFile::new(file, path)),
        Err(cause) if cause.kind() == ErrorKind::WouldBlock => Err(Error::Busy { path }),
        Err(cause) => Err(Error::Io { path, cause }),
    }
}

/// A new file, kept as `NAME.partial` and removed unless it is published. The fixed name lets the
/// next attempt reclaim what a kill leaves behind.
pub(crate) struct Draft {
    /// Declared before the file, so that it is removed while the lock is still held.
    name: TempPath,
    file: KeyFile,
    target: PathBuf,
}

impl Draft {
    /// Fails if `target` exists.
    pub fn of_new(target: &Path) -> Result<Self> {
        Self::reclaiming(target, |_| Ok(()))
    }

    /// [`of_new`](Self::of_new), after showing `inspect` what an earlier attempt left.
    pub fn reclaiming(target: &Path, inspect: impl FnOnce(&KeyFile) -> Result<()>) -> Result<Self> {
        if target.symlink_metadata().is_ok() {
            return Err(Error::Exists { path: target.into() });
        }
        let file = lock_beside(target, "partial")?;
        let name = TempPath::try_from_path(&file.path).map_err(|cause| file.error(cause))?;
        let draft = Self { name, file, target: target.into() };
        inspect(&draft.file)?;
        draft.file.set_len(0).map(|()| draft)
    }

    pub fn file(&self) -> &KeyFile {
        &self.file
    }

    /// Gives the file its name. The caller has synced it.
    pub fn publish(self) -> Result<KeyFile> {
        match self.name.persist_noclobber(&self.target).map_err(|failure| failure.error) {
            Ok(()) => Ok(KeyFile::new(self.file.file, self.target)),
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                Err(Error::Exists { path: self.target })
            }
            Err(cause) => Err(Error::Io { path: self.target, cause }),
        }
    }
}
