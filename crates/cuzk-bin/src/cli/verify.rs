//! `cuzk verify`

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cuzk_pce::filecoin::{Request, Statement};
use serde_json::json;

use crate::config::Config;
use crate::input::{self, RequestFlags};
use crate::output::Output;
use crate::params::{DIR_VARIABLE, Store};
use crate::{files, prover};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A c1.json file; or, with --type, the vanilla proofs
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The proof's raw bytes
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
    let (request, proof) = (args.request.read(&args.files)?, files::read(&args.proof)?);
    let statement = Statement::decode(&request).with_context(|| input::name(&args.files))?;
    if args.reference_here {
        ensure!(statement.verify_with_filecoin_api(&proof)?, "the proof does not verify");
        return Ok(());
    }
    let (store, circuit) = (Store::new(&config.srs, out.progress.clone()), statement.circuit_id());
    prover::verify(&store, &statement, &proof)?;
    if args.reference {
        let vk = store.path(circuit.vk_file());
        verify_with_filecoin(vk.parent().unwrap_or(store.dir()), &request, &proof)?;
    }
    let also = if args.reference { ", and Filecoin's verifier agrees" } else { "" };
    out.result(
        format!("the proof is valid ({circuit}){also}"),
        json!({ "valid": true, "circuit": circuit.to_string(), "reference": args.reference }),
    )
}

/// Has `filecoin-proofs-api` check a proof with the keys in `dir`. That library reads one
/// directory for the life of a process, so it gets a process of its own: the running program,
/// which must hand its `verify` command to [`main`](super::main).
pub fn verify_with_filecoin(dir: &Path, request: &Request, proof: &[u8]) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [input, output] = ["request", "proof"].map(|name| scratch.path().join(name));
    let flags = input::write(request, &input)?;
    fs::write(&output, proof)?;
    let child = Command::new(env::current_exe()?)
        .args([OsString::from("verify"), input.into(), "--proof".into(), output.into()])
        .arg("--reference-here")
        .args(flags)
        .env(DIR_VARIABLE, dir)
        .stdin(Stdio::null())
        .output()?;
    let said = String::from_utf8_lossy(&child.stderr);
    ensure!(child.status.success(), "Filecoin's verifier refuses the proof: {}", said.trim());
    Ok(())
}
