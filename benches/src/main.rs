//! `cuzk-lab`: checks cuzk against its references, and times it beside its peers.
//!
//! It needs neither Rust nor a network, so it can be copied to a GPU host.

mod bench;
mod check;
mod environment;
mod neighbour;
#[cfg(feature = "peers")]
mod peers;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Checks cuzk against its references, and times it beside its peers.
#[derive(Parser)]
#[command(name = "cuzk-lab", version)]
enum Command {
    /// Compare every back end with bellperson and Filecoin's verifiers
    Check(check::Args),
    /// Time cuzk beside its peers
    Bench(bench::Args),
    /// Run a command while this process holds, or takes and frees, memory on a GPU
    Neighbour(neighbour::Args),
    /// `cuzk verify`, which the checks run in child processes
    #[command(hide = true)]
    Verify {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        _arguments: Vec<OsString>,
    },
}

fn main() -> Result<ExitCode> {
    match Command::parse() {
        Command::Check(args) => check::run(&args)?,
        Command::Bench(args) => bench::run(&args)?,
        Command::Neighbour(args) => neighbour::run(&args)?,
        Command::Verify { .. } => return Ok(cuzk_bin::cli::main()),
    }
    Ok(ExitCode::SUCCESS)
}
