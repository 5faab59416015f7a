//! `cuzk prove`

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cuzk_pce::filecoin::Statement;
use cuzk_sched::PartitionState;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::client::{Client, Credentials};
use crate::config::Config;
use crate::files;
use crate::input::{self, RequestFlags};
use crate::output::Output;
use crate::params::Store;
use crate::prover::{Prover, options};

/// How many requests are under way at once: enough partitions to keep several devices busy.
const IN_FLIGHT: usize = 8;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// c1.json files, each a request; or, with --type, the vanilla proofs of one request
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where to write the proof's raw bytes; for several proofs, a directory [default: print hex]
    #[arg(long, value_name = "PROOF")]
    out: Option<PathBuf>,
    /// Have the daemon at this address prove: unix:///PATH or HOST:PORT
    #[arg(long, value_name = "ADDRESS")]
    addr: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    request: RequestFlags,
}

impl Args {
    /// Where each request's proof goes. It is checked now, before any long work.
    fn targets(&self, groups: &[&[PathBuf]]) -> Result<Vec<Option<PathBuf>>> {
        let Some(out) = &self.out else { return Ok(vec![None; groups.len()]) };
        let mut targets = vec![out.clone()];
        if groups.len() > 1 || out.is_dir() {
            let name = |file: &Path| out.join(file.file_name().unwrap_or_default());
            targets = groups.iter().map(|group| name(&group[0]).with_extension("proof")).collect();
            let mut seen = HashSet::new();
            if let Some(twice) = targets.iter().find(|target| !seen.insert(*target)) {
                anyhow::bail!("two of the files would both be proved to {}", twice.display());
            }
            files::create_dir(out)?;
        }
        let dir = std::path::absolute(&targets[0])?.with_file_name("");
        ensure!(dir.is_dir(), "cannot write {}: its directory does not exist", out.display());
        let is_input = |file| same_file(file, out).unwrap_or(false);
        ensure!(!self.files.iter().any(is_input), "--out would overwrite {}", out.display());
        Ok(targets.into_iter().map(Some).collect())
    }
}

fn same_file(one: &PathBuf, other: &Path) -> std::io::Result<bool> {
    Ok(std::fs::canonicalize(one)? == std::fs::canonicalize(other)?)
}

pub(super) async fn run(args: &Args, config: &Config, out: &Output) -> Result<()> {
    let groups: Vec<_> = args.request.group(&args.files).collect();
    let targets = args.targets(&groups)?;
    let client = match &args.addr {
        Some(address) => Some(Client::connect(address, &args.credentials).await?),
        None => None,
    };
    // No device is opened for a request that is bad or has no key.
    let (store, prover) = (Store::new(&config.srs, out.progress.clone()), OnceCell::new());
    let prove = async |group: &[PathBuf], name: &str| -> Result<Vec<u8>> {
        let request = args.request.read(group)?;
        if let Some(client) = &client {
            let _bar = out.progress.spinner(&format!("waiting for the proof of {name}"));
            return Ok(client.prove("", request).await.context(name.to_owned())?.proof.into());
        }
        let statement = tokio::task::spawn_blocking(move || Statement::decode(&request)).await?;
        let statement = statement.context(name.to_owned())?;
        let circuit = [statement.circuit_id()];
        store.admit(circuit[0])?;
        let prover =
            prover.get_or_try_init(|| Prover::start(config, store.clone(), &circuit, true));
        prove_with_bar(prover.await?, statement, name, out).await.context(name.to_owned())
    };
    let answer = async |(group, target): (&[PathBuf], Option<PathBuf>)| {
        let (began, name) = (Instant::now(), input::name(group));
        let proof = prove(group, &name).await?;
        let (seconds, hex) = (began.elapsed().as_secs_f64(), hex::encode(&proof));
        let mut text = format!("{name}: proved and verified in {seconds:.2} s");
        match &target {
            Some(path) => {
                files::write_atomically(path, &proof)?;
                text += &format!("; {} bytes in {}", proof.len(), path.display());
            }
            None => text += &format!("\nproof: {hex}"),
        }
        let target = target.as_ref().map(|path| path.to_string_lossy());
        out.result(text, json!({ "file": name, "seconds": seconds, "proof": hex, "out": target }))
    };

    let count = groups.len();
    let mut answers = stream::iter(groups.into_iter().zip(targets)).map(answer).buffered(IN_FLIGHT);
    let mut failed = 0;
    while let Some(answer) = answers.next().await {
        match answer {
            Err(error) if count > 1 => {
                tracing::error!("{error:#}");
                failed += 1;
            }
            answer => answer?,
        }
    }
    ensure!(failed == 0, "{failed} of {count} files got no proof");
    Ok(())
}

/// Proves, with a bar that follows the partitions.
pub(super) async fn prove_with_bar(
    prover: &Prover,
    statement: Statement,
    name: &str,
    out: &Output,
) -> Result<Vec<u8>> {
    let steps = statement.partitions() * PartitionState::Done as usize;
    let bar = out.progress.steps(&format!("proving {name}"), steps as u64);
    let options = options(statement.circuit_id().kind, name, 0);
    let follow = async {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let jobs = prover.engine().snapshot().jobs;
            let job = jobs.iter().filter(|job| job.options.label == name);
            bar.set_position(job.flat_map(|job| &job.partitions).map(|it| it.state as u64).sum());
        }
    };
    tokio::select! {
        proof = prover.prove_decoded(Arc::new(statement), options) => Ok(proof?.bytes),
        never = follow => never,
    }
}
