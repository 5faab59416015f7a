//! Listening sockets, and who may connect to them.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, SockRef, Socket, TcpKeepalive, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tracing::warn;

use crate::config::{Address, Network};

const BACKLOG: i32 = 1024;
/// A peer that vanishes without a word is noticed this much later, plus the system's probes.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Either kind of connection.
pub(super) trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

/// A connection that has just been accepted.
pub(super) enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Stream {
    pub fn boxed(self) -> Box<dyn Connection> {
        match self {
            Self::Tcp(stream) => Box::new(stream),
            Self::Unix(stream) => Box::new(stream),
        }
    }
}

/// Who may connect over TCP. Loopback always may.
#[derive(Clone, Debug, Default)]
pub(crate) struct Access {
    pub allow: Vec<Network>,
    /// Whether callers must show a certificate, which stands in for an empty allow-list.
    pub mutual_tls: bool,
}

impl Access {
    fn admits(&self, peer: IpAddr) -> bool {
        let peer = peer.to_canonical();
        peer.is_loopback()
            || self.allow.iter().any(|network| network.0.contains(&peer))
            || (self.mutual_tls && self.allow.is_empty())
    }

    /// Fails if listening on `address` would let anyone in.
    pub fn check(&self, address: &Address) -> Result<()> {
        let open = matches!(address, Address::Tcp(at) if !at.ip().to_canonical().is_loopback());
        ensure!(
            !open || self.mutual_tls || !self.allow.is_empty(),
            "refusing to listen on {address}, where anyone could connect. Add this line under \
             [daemon], with the networks of your own nodes:\n\n    allow = [\"10.0.0.0/8\"]\n\n\
             or pass --allow 10.0.0.0/8, or listen on 127.0.0.1 or a unix socket"
        );
        Ok(())
    }
}

enum Bound {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// Where a listening socket comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Origin {
    Systemd,
    /// A daemon bound it for this address in its configuration.
    Configured(String),
}

/// A socket that takes connections from those who are allowed.
pub(crate) struct Listener {
    bound: Bound,
    pub address: Address,
    pub origin: Origin,
    access: Access,
    /// Whether it is for this process to remove the socket's file.
    owns_file: AtomicBool,
}

impl Listener {
    /// Listens on `address`. A unix socket gets the permissions `mode`.
    pub fn bind(address: &Address, mode: u32, access: Access) -> Result<Self> {
        access.check(address)?;
        let socket = match address {
            Address::Tcp(at) => {
                std::net::TcpListener::bind(at).map(Socket::from).map_err(Into::into)
            }
            Address::Unix(path) => bind_unix(path, mode),
        };
        let socket = socket.with_context(|| format!("cannot listen on {address}"))?;
        socket.listen(BACKLOG)?;
        let listener = Self::adopt(socket, Origin::Configured(address.to_string()), access)?;
        listener.owns_file.store(true, Ordering::Relaxed);
        Ok(listener)
    }

    /// Takes a socket that already listens.
    pub fn adopt(socket: Socket, origin: Origin, access: Access) -> Result<Self> {
        ensure!(socket.is_listener()?, "the passed socket is not listening: set Accept=no");
        socket.set_nonblocking(true)?;
        let local = socket.local_addr()?;
        let (address, bound) = match local.as_socket() {
            Some(at) => (Address::Tcp(at), Bound::Tcp(TcpListener::from_std(socket.into())?)),
            None => (
                Address::Unix(local.as_pathname().unwrap_or(Path::new("")).into()),
                Bound::Unix(UnixListener::from_std(socket.into())?),
            ),
        };
        access.check(&address)?;
        Ok(Self { bound, address, origin, access, owns_file: AtomicBool::new(false) })
    }

    /// Takes charge of a socket file that an earlier process made, and gives it `mode`.
    pub fn claim_file(&self, mode: u32) -> io::Result<()> {
        let (Address::Unix(path), Origin::Configured(_)) = (&self.address, &self.origin) else {
            return Ok(());
        };
        self.owns_file.store(true, Ordering::Relaxed);
        fs::set_permissions(path, Permissions::from_mode(mode))
    }

    /// Leaves the socket's file to the next process.
    pub fn release_file(&self) {
        self.owns_file.store(false, Ordering::Relaxed);
    }

    /// Waits for a connection from an allowed peer, and names that peer.
    pub(super) async fn accept(&self) -> (Stream, String) {
        loop {
            match self.try_accept().await {
                Ok(Some(accepted)) => return accepted,
                Ok(None) => {}
                Err(error) => {
                    // Usually no descriptor is free, and one soon will be.
                    warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn try_accept(&self) -> io::Result<Option<(Stream, String)>> {
        match &self.bound {
            Bound::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                let peer = stream.peer_cred()?;
                let peer = format!("pid {} of user {}", peer.pid().unwrap_or(0), peer.uid());
                Ok(Some((Stream::Unix(stream), peer)))
            }
            Bound::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                if !self.access.admits(peer.ip()) {
                    warn!(%peer, "refused a connection: the address is not in daemon.allow");
                    return Ok(None);
                }
                stream.set_nodelay(true)?;
                SockRef::from(&stream)
                    .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
                Ok(Some((Stream::Tcp(stream), peer.to_string())))
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.bound {
            Bound::Tcp(listener) => listener.as_fd(),
            Bound::Unix(listener) => listener.as_fd(),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let (Address::Unix(path), true) = (&self.address, *self.owns_file.get_mut()) {
            let _ = fs::remove_file(path);
        }
    }
}

/// Binds a socket file, replacing only one that a dead process left behind.
fn bind_unix(path: &Path, mode: u32) -> Result<Socket> {
    if let Ok(found) = fs::symlink_metadata(path) {
        ensure!(found.file_type().is_socket(), "something other than a socket is there");
        match std::os::unix::net::UnixStream::connect(path) {
            Ok(_) => bail!("another process is listening there"),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            Err(error) => return Err(error.into()),
        }
    }
    if let Some(dir) = path.parent() {
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    // Nobody can connect before `listen`, so the wider mode of the first moment does no harm.
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(allow: &[&str], mutual_tls: bool) -> Access {
        Access { allow: allow.iter().map(|network| network.parse().unwrap()).collect(), mutual_tls }
    }

    #[test]
    fn only_loopback_and_listed_peers_are_admitted() {
        let listed = access(&["10.1.0.0/16", "192.0.2.7", "fd00::/8"], false);
        for peer in ["127.0.0.1", "::1", "10.1.2.3", "::ffff:10.1.2.3", "192.0.2.7", "fd12::1"] {
            assert!(listed.admits(peer.parse().unwrap()), "{peer}");
        }
        for peer in ["10.2.0.1", "::ffff:10.2.0.1", "192.0.2.8", "2001:db8::1"] {
            assert!(!listed.admits(peer.parse().unwrap()), "{peer}");
        }
    }

    #[test]
    fn certificates_replace_only_an_empty_list() {
        let stranger = "192.0.2.8".parse().unwrap();
        assert!(!access(&[], false).admits(stranger));
        assert!(access(&[], true).admits(stranger));
        assert!(!access(&["10.0.0.0/8"], true).admits(stranger));
    }
}
