//! `cuzk verify`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cuzk_pce::filecoin::Statement;
use serde_json::json;

use crate::config::Config;
use crate::input::{self, RequestFlags, values};
use crate::output::Output;
use crate::params::Store;
use crate::prover;
use crate::reference::verify_with_filecoin;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A c1.json file; or, with --type, the vanilla proofs
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// A file with the proof as raw bytes, in hex or in base64; or the hex or base64 itself
    #[arg(long, value_name = "PROOF")]
    proof: PathBuf,
    /// Ask Filecoin's own verifier too
    #[arg(long)]
    reference: bool,
    /// Ask that verifier alone, in this process
    #[arg(long, hide = true)]
    reference_here: bool,
    #[command(flatten)]
    request: RequestFlags,
}

pub(super) fn run(args: &Args, config: &Config, out: &Output) -> Result<()> {
    ensure!(args.request.group(&args.files).count() == 1, "a proof is for one c1.json file");
    let (input, proof) = (args.request.read(&args.files)?, read_proof(&args.proof)?);
    let statement = Statement::decode(&input.request).map_err(|fault| input.explain(fault));
    let statement = statement.with_context(|| input::name(&args.files))?;
    if args.reference_here {
        ensure!(statement.verify_with_filecoin_api(&proof)?, "the proof does not verify");
        return Ok(());
    }
    let (store, circuit) = (Store::new(&config.srs, out.progress.clone()), statement.circuit_id());
    prover::verify(&store, &statement, &proof)?;
    if args.reference {
        let vk = store.path(circuit.vk_file());
        verify_with_filecoin(vk.parent().unwrap_or(store.dir()), &input.request, &proof)?;
    }
    let also = if args.reference { ", and Filecoin's verifier agrees" } else { "" };
    out.result(
        format!("the proof is valid ({circuit}){also}"),
        json!({ "valid": true, "circuit": circuit.to_string(), "reference": args.reference }),
    )
}

fn read_proof(flag: &Path) -> Result<Vec<u8>> {
    /// The longest name that a file can have. The shortest proof is longer, even in base64.
    const NAME_MAX: usize = 255;

    let text = flag.as_os_str().as_encoded_bytes();
    if text.len() > NAME_MAX && !flag.exists() {
        return values::proof(text).context("--proof names no file");
    }
    values::proof(&input::read_file(flag)?).with_context(|| flag.display().to_string())
}
