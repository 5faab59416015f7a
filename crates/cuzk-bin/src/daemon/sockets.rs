//! The daemon's listening sockets: inherited where there are any, and bound otherwise.

use std::sync::Arc;

use anyhow::{Result, ensure};
use socket2::Socket;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::inherit::Role;
use super::transport::{Access, Listener, Origin, tls_acceptor};
use crate::config::{Address, Config};

/// A daemon's sockets. Callers that connect before it serves wait, and are not refused.
pub(crate) struct Sockets {
    pub(super) grpc: Arc<Listener>,
    pub(super) status: Option<Arc<Listener>>,
    pub(super) tls: Option<TlsAcceptor>,
}

fn access(config: &Config, role: Role) -> Access {
    let mutual_tls = role == Role::Grpc && config.tls.is_some();
    Access { allow: config.daemon.allow.clone(), mutual_tls }
}

impl Sockets {
    /// Binds the sockets of `config`.
    pub fn open(config: &Config) -> Result<Self> {
        Self::open_with(config, Vec::new())
    }

    /// Like [`open`](Self::open), but uses each `inherited` socket that is systemd's, or was bound
    /// for the address that `config` still names. The others are closed.
    pub(super) fn open_with(
        config: &Config,
        mut inherited: Vec<(Role, Origin, Socket)>,
    ) -> Result<Self> {
        let (settings, tls) = (&config.daemon, config.tls.as_ref().map(tls_acceptor).transpose()?);
        let mut take = |role, address: Option<&Address>| -> Result<Option<Listener>> {
            let configured = address.map(|address| Origin::Configured(address.to_string()));
            let mut fitting = inherited.extract_if(.., |(passed_for, origin, _)| {
                *passed_for == role
                    && (*origin == Origin::Systemd || Some(&*origin) == configured.as_ref())
            });
            let (first, second) = (fitting.next(), fitting.next());
            ensure!(
                second.is_none(),
                "expected one passed socket for gRPC and one named \"status\""
            );
            first
                .map(|(_, origin, socket)| Listener::adopt(socket, origin, access(config, role)))
                .transpose()
        };
        let (listen, status_listen) = (&settings.listen, settings.status_listen.0.as_ref());
        let bind =
            |address, role| Listener::bind(address, settings.socket_mode, access(config, role));
        let grpc = take(Role::Grpc, Some(listen))?.map_or_else(|| bind(listen, Role::Grpc), Ok)?;
        if grpc.origin == Origin::Systemd && grpc.address != *listen {
            let address = &grpc.address;
            warn!("serving {address}, not {listen}: cuzk.socket takes the place of daemon.listen");
        }
        let status = match take(Role::Status, status_listen)? {
            None => status_listen.map(|address| bind(address, Role::Status)).transpose()?,
            taken => taken,
        };
        Ok(Self { grpc: grpc.into(), status: status.map(Arc::new), tls })
    }

    /// Makes the checks of [`open`](Self::open) that need no socket.
    pub fn check(config: &Config) -> Result<()> {
        config.tls.as_ref().map(tls_acceptor).transpose()?;
        access(config, Role::Grpc).check(&config.daemon.listen)?;
        let mut status = config.daemon.status_listen.0.iter();
        status.try_for_each(|address| access(config, Role::Status).check(address))
    }

    /// Where gRPC is served.
    pub fn address(&self) -> &Address {
        &self.grpc.address
    }

    pub(super) fn all(&self) -> Vec<(Role, &Listener)> {
        let status = self.status.as_deref().map(|listener| (Role::Status, listener));
        [(Role::Grpc, &*self.grpc)].into_iter().chain(status).collect()
    }
}
