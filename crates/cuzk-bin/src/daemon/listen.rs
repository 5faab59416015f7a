//! Listening sockets, and who may connect to them.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use socket2::{Domain, SockAddr, SockRef, Socket, TcpKeepalive, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tracing::warn;

use crate::config::{Address, Network};

const BACKLOG: i32 = 1024;
/// A peer that vanishes without a word is noticed this much later, plus the system's probes.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Either kind of connection.
pub(super) trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

impl tonic::transport::server::Connected for Box<dyn Connection> {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

/// Who may connect over TCP. Loopback always may.
#[derive(Clone, Debug, Default)]
pub(super) struct Access {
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

    fn check(&self, address: &Address) -> Result<()> {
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

/// A socket that takes connections from those who are allowed.
pub(super) struct Listener {
    bound: Bound,
    address: Address,
    access: Access,
    /// The socket file, if this process made it.
    made: Option<PathBuf>,
}

impl Listener {
    /// Listens on `address`. A unix socket gets the permissions `mode`.
    pub fn bind(address: &Address, mode: u32, access: Access) -> Result<Self> {
        access.check(address)?;
        let (socket, made) = match address {
            Address::Tcp(at) => {
                (std::net::TcpListener::bind(at).map(Socket::from).map_err(Into::into), None)
            }
            Address::Unix(path) => (bind_unix(path, mode), Some(path.clone())),
        };
        let socket = socket.with_context(|| format!("cannot listen on {address}"))?;
        socket.listen(BACKLOG)?;
        let mut listener = Self::adopt(socket, access)?;
        listener.made = made;
        Ok(listener)
    }

    /// Takes over a socket that already listens.
    pub fn adopt(socket: Socket, access: Access) -> Result<Self> {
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
        Ok(Self { bound, address, access, made: None })
    }

    /// Where it listens, with the port that the system chose for port 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Waits for a connection from an allowed peer.
    pub async fn next(&self) -> Box<dyn Connection> {
        loop {
            match self.try_next().await {
                Ok(Some(connection)) => return connection,
                Ok(None) => {}
                Err(error) => {
                    // Usually no descriptor is free, and one soon will be.
                    warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn try_next(&self) -> io::Result<Option<Box<dyn Connection>>> {
        match &self.bound {
            Bound::Unix(listener) => Ok(Some(Box::new(listener.accept().await?.0))),
            Bound::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                if !self.access.admits(peer.ip()) {
                    warn!(%peer, "refused a connection: the address is not in daemon.allow");
                    return Ok(None);
                }
                stream.set_nodelay(true)?;
                SockRef::from(&stream)
                    .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
                Ok(Some(Box::new(stream)))
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(path) = &self.made {
            let _ = fs::remove_file(path);
        }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Box<dyn Connection>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        (self.next().await, ())
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Binds a socket file, replacing only one that a dead process left behind.
fn bind_unix(path: &Path, mode: u32) -> Result<Socket> {
    if let Ok(found) = fs::symlink_metadata(path) {
        ensure!(found.file_type().is_socket(), "something other than a socket is there");
        match UnixStream::connect(path) {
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
