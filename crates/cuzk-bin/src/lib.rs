//! The `cuzk` command and daemon: Filecoin requests in, verified proofs out.
//!
//! [`prover::Prover`] is the one path that every request takes, whether it comes from the
//! [command line](cli), from the benchmark or from the [`daemon`].
//!
//! Each layer uses only those before it: [`config`] and the other small helpers; [`params`], the
//! key files; [`prover`]; [`client`] and [`daemon`]; `route`, which proves here or by a daemon;
//! [`miners`]; `bench`; and [`cli`].

mod bench;
pub mod cli;
pub mod client;
pub mod config;
pub mod daemon;
mod files;
mod http;
pub mod input;
mod logging;
pub mod miners;
mod output;
pub mod params;
pub mod progress;
pub mod proto;
pub mod prover;
pub mod reference;
mod route;
mod timeline_svg;

pub use bench::median;
