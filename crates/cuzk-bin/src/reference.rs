//! Asking Filecoin's own verifier.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Result, ensure};
use cuzk_pce::filecoin::Request;

use crate::input;
use crate::params::DIR_VARIABLE;

/// Has `filecoin-proofs-api` check a proof with the keys in `dir`. That library reads one
/// directory for the life of a process, so it gets a process of its own: the running program,
/// which must hand its `verify` command to `cli::main`.
pub fn verify_with_filecoin<B: AsRef<[u8]>>(
    dir: &Path,
    request: &Request<B>,
    proof: &[u8],
) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [request_file, proof_file] = ["request", "proof"].map(|name| scratch.path().join(name));
    let flags = input::write(request, &request_file)?;
    fs::write(&proof_file, proof)?;
    let child = Command::new(env::current_exe()?)
        .args([Path::new("verify"), &request_file, Path::new("--proof"), &proof_file])
        .arg("--reference-here")
        .args(flags)
        .env(DIR_VARIABLE, dir)
        .stdin(Stdio::null())
        .output()?;
    let said = String::from_utf8_lossy(&child.stderr);
    ensure!(child.status.success(), "Filecoin's verifier refuses the proof: {}", said.trim());
    Ok(())
}
