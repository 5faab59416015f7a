//! How calls reach the daemon: sockets, HTTP/2, gRPC and the status pages.

mod authority;
mod call;
mod connection;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod grpc;
mod health;
mod http;
mod listen;
mod prescan;
mod tls;
mod upload;

pub(super) use connection::GrpcServer;
pub(super) use http::serve as serve_status;
pub(super) use listen::{Access, Listener, Origin};
pub(super) use tls::acceptor as tls_acceptor;
