//! Work files with fixed names, which the next attempt reclaims after a kill. `cuzk-gpu` shares
//! this; it is no part of the stable interface.

use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Result};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// What to do when another process, or thread, holds the file.
#[derive(Clone, Copy)]
pub enum IfBusy {
    /// Wait for it.
    Wait,
    /// Fail with [`ErrorKind::WouldBlock`].
    Fail,
}

/// Opens or creates the file at `path`, and locks it for this caller alone.
pub fn open(path: &Path, if_busy: IfBusy) -> Result<File> {
    loop {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        match (file.try_lock(), if_busy) {
            (Err(TryLockError::WouldBlock), IfBusy::Wait) => file.lock()?,
            (result, _) => result?,
        }
        // The last holder may have renamed or removed the file since it was opened.
        match path.metadata() {
            Ok(named) if named.ino() == file.metadata()?.ino() => return Ok(file),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
}
