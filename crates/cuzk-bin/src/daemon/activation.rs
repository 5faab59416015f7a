//! Sockets that systemd opened for this process.

use std::env;
use std::os::fd::{BorrowedFd, RawFd};

use anyhow::{Context, Result};
use socket2::Socket;

const FIRST: RawFd = 3;

/// The sockets passed by socket activation, each with its `FileDescriptorName`.
pub(super) fn sockets() -> Result<Vec<(String, Socket)>> {
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    if number("LISTEN_PID") != Some(std::process::id()) {
        return Ok(Vec::new());
    }
    let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
    let mut names = names.split(':');
    (FIRST..)
        .take(number("LISTEN_FDS").unwrap_or(0) as usize)
        .map(|fd| {
            // SAFETY: the service manager says that it left these descriptors open for this very
            // process, and nothing in the process closes them.
            let passed = unsafe { BorrowedFd::borrow_raw(fd) };
            let copy =
                passed.try_clone_to_owned().with_context(|| format!("passed socket {fd}"))?;
            Ok((names.next().unwrap_or_default().to_owned(), copy.into()))
        })
        .collect()
}
