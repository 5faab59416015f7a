//! `cuzk sample`

use std::path::PathBuf;

use anyhow::Result;
use cuzk_pce::filecoin::{self, CircuitId};
use serde_json::json;

use crate::input::{self, Data};
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// porep, snap, wpost or winning, with -2k, -8m, -512m, -32g or -64g
    circuit: CircuitId,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Each seed gives another input
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// What the sector holds
    #[arg(long, default_value = "real")]
    data: Data,
}

/// Prints the flags alone, so that `cuzk prove FILE $(cuzk sample …)` works.
pub(super) fn run(args: &Args, out: &Output) -> Result<()> {
    let bar = out.progress.spinner(&format!("making a sample of {}", args.circuit));
    let request = filecoin::sample(args.circuit, args.seed, args.data.into());
    drop(bar);
    let flags = input::write(&request, &args.out)?;
    out.result(flags.join(" "), json!({ "file": args.out.to_string_lossy(), "flags": flags }))
}
