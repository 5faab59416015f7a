//! Files that get their names only when they are whole.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::file::KeyFile;
use crate::{Error, Result};

/// Opens or creates the file named `path` plus `.suffix`, and locks it for this caller alone.
pub(crate) fn lock_beside(path: &Path, suffix: &str) -> Result<KeyFile> {
    let path = path.with_added_extension(suffix);
    let lock = || {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        match file.try_lock() {
            // The last holder may have renamed the file since it was opened.
            Ok(()) => Ok((file.metadata()?.ino() == path.metadata()?.ino()).then_some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    };
    match lock() {
        Ok(Some(file)) => Ok(KeyFile { file, path }),
        Ok(None) => Err(Error::Busy { path }),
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
        if target.symlink_metadata().is_ok() {
            return Err(Error::Exists { path: target.into() });
        }
        let file = lock_beside(target, "partial")?;
        let name = TempPath::try_from_path(&file.path).map_err(|cause| file.error(cause))?;
        file.file.set_len(0).map_err(|cause| file.error(cause))?;
        Ok(Self { name, file, target: target.into() })
    }

    pub fn file(&self) -> &KeyFile {
        &self.file
    }

    pub fn publish(self) -> Result<()> {
        self.file.sync()?;
        self.name.persist_noclobber(&self.target).map_err(|failure| match failure.error.kind() {
            ErrorKind::AlreadyExists => Error::Exists { path: self.target },
            _ => Error::Io { path: self.target, cause: failure.error },
        })
    }
}
