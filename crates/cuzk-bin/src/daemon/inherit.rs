//! The descriptors that a process is started with, by systemd or by the daemon that it replaces.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};
use socket2::Socket;

use super::transport::{Listener, Origin};

/// Holds a [`Manifest`] as JSON. Another release may read it, so fields are only ever added.
const VARIABLE: &str = "CUZK_HANDOVER";

/// What a listening socket is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Role {
    Grpc,
    Status,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    parent: u32,
    link: RawFd,
    sockets: Vec<(Role, Origin, RawFd)>,
}

#[derive(Default)]
pub(super) struct Inherited {
    pub sockets: Vec<(Role, Origin, Socket)>,
    /// The connection to the daemon that this one replaces.
    pub link: Option<UnixStream>,
}

impl Inherited {
    /// Takes ownership of the descriptors that the environment names. A second call finds none.
    pub fn take() -> Result<Self> {
        static TAKEN: AtomicBool = AtomicBool::new(false);
        if TAKEN.swap(true, Ordering::Relaxed) {
            return Ok(Self::default());
        }
        let own = |fd: RawFd| -> Result<OwnedFd> {
            // SAFETY: the parent says that it left this descriptor open for this very process, and
            // `TAKEN` lets it be claimed only once.
            let owned = unsafe { OwnedFd::from_raw_fd(fd) };
            fcntl_setfd(&owned, FdFlags::CLOEXEC).with_context(|| format!("passed socket {fd}"))?;
            Ok(owned)
        };
        let manifest = std::env::var(VARIABLE).ok().map(|json| serde_json::from_str(&json));
        let manifest: Option<Manifest> = manifest.transpose().context(VARIABLE)?;
        let (link, sockets) = match manifest {
            Some(it) if it.parent == std::os::unix::process::parent_id() => {
                (Some(it.link), it.sockets)
            }
            Some(_) => {
                anyhow::bail!("{VARIABLE} is set, but its daemon did not start this process")
            }
            None => (None, from_systemd()?),
        };
        let sockets =
            sockets.into_iter().map(|(role, origin, fd)| Ok((role, origin, own(fd)?.into())));
        let link = link.map(own).transpose()?.map(UnixStream::from);
        Ok(Self { sockets: sockets.collect::<Result<_>>()?, link })
    }
}

fn from_systemd() -> Result<Vec<(Role, Origin, RawFd)>> {
    let role = |name: &str| if name == "status" { Role::Status } else { Role::Grpc };
    let passed = sd_notify::listen_fds_with_names().context("cannot take systemd's sockets")?;
    Ok(passed.map(|(fd, name)| (role(&name), Origin::Systemd, fd)).collect())
}

/// Starts `command` so that [`Inherited::take`] gives it these `sockets` and `link`.
pub(super) fn spawn(
    mut command: Command,
    sockets: &[(Role, &Listener)],
    link: UnixStream,
) -> Result<Child> {
    // `dup` leaves close-on-exec unset. The copies are closed here when this function returns.
    let link = rustix::io::dup(link)?;
    let copies = sockets.iter().map(|(_, listener)| rustix::io::dup(listener.as_fd()));
    let copies = copies.collect::<Result<Vec<_>, _>>()?;
    let sockets = (sockets.iter().zip(&copies))
        .map(|((role, listener), copy)| (*role, listener.origin.clone(), copy.as_raw_fd()));
    let manifest =
        Manifest { parent: std::process::id(), link: link.as_raw_fd(), sockets: sockets.collect() };
    let child = command.env(VARIABLE, serde_json::to_string(&manifest)?).spawn();
    child.with_context(|| format!("cannot run {}", command.get_program().display()))
}
