//! `cuzk prove`

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use cuzk_pce::filecoin::Request;
use cuzk_sched::PartitionState;
use futures_util::{StreamExt, stream};
use rustix::fs::Access;
use serde_json::json;

use crate::config::{Config, Period};
use crate::files;
use crate::input::{self, RequestFlags};
use crate::output::Output;
use crate::route::{Failure, IN_FLIGHT, Patience, Route, RouteFlags};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Files such as c1.json, each a request; or, with --type, the vanilla proofs of one request
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where to write the proof's raw bytes; for several proofs, a directory [default: print hex]
    #[arg(long, value_name = "PROOF")]
    out: Option<PathBuf>,
    #[command(flatten)]
    route: RouteFlags,
    /// How long to wait for a daemon that goes away, as in a restart
    #[arg(long, value_name = "TIME", default_value = "1m", requires = "addr")]
    wait: Period,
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
                bail!("two of the files would both be proved to {}", twice.display());
            }
            files::create_dir(out)?;
        }
        targets.iter().try_for_each(|target| check_writable(target))?;
        let is_input = |file| same_file(file, out).unwrap_or(false);
        ensure!(!self.files.iter().any(is_input), "--out would overwrite {}", out.display());
        Ok(targets.into_iter().map(Some).collect())
    }
}

/// Tries what [`files::write_atomically`] will need, and leaves nothing behind.
fn check_writable(path: &Path) -> Result<()> {
    let check = || {
        let is_special = fs::metadata(path).is_ok_and(|found| !found.is_file());
        if is_special || (path.is_symlink() && path.exists()) {
            return Ok(rustix::fs::access(path, Access::WRITE_OK)?);
        }
        let dir = std::path::absolute(path)?.with_file_name("");
        ensure!(dir.is_dir(), "its directory does not exist");
        tempfile::tempfile_in(dir).map(drop).context("its directory takes no new file")
    };
    check().with_context(|| format!("cannot write {} (see --out)", path.display()))
}

fn same_file(one: &PathBuf, other: &Path) -> std::io::Result<bool> {
    Ok(fs::canonicalize(one)? == fs::canonicalize(other)?)
}

pub(super) async fn run(args: &Args, config: &Config, out: &Output) -> Result<()> {
    let groups: Vec<_> = args.request.group(&args.files).collect();
    let targets = args.targets(&groups)?;
    let route = Route::for_command(&args.route, config, out.progress.clone()).await?;
    let answer = async |(group, target): (&[PathBuf], Option<PathBuf>)| {
        let (began, name) = (Instant::now(), input::name(group));
        let input = args.request.read(group)?;
        let proof = match prove_with_bar(&route, &input.request, &name, args.wait.0, out).await {
            Err(Failure::BadInput(fault)) => Err(input.explain(fault)),
            proof => proof.map_err(Into::into),
        };
        let proof = proof.with_context(|| name.clone())?;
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
    let answers = stream::iter(groups.into_iter().zip(targets)).map(answer);
    let mut answers = answers.buffered(IN_FLIGHT.into());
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

/// Proves, with a bar that follows the partitions if they are proved in this process.
pub(super) async fn prove_with_bar(
    route: &Route,
    request: &Request<Bytes>,
    name: &str,
    wait: Duration,
    out: &Output,
) -> Result<Vec<u8>, Failure> {
    let bar = match route {
        Route::Here(_) => out.progress.steps(&format!("proving {name}"), 1),
        Route::Daemon(_) => out.progress.spinner(&format!("waiting for the proof of {name}")),
    };
    let follow = async {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let jobs = route.prover().map(|prover| prover.engine().snapshot().jobs);
            if let Some(job) = jobs.iter().flatten().find(|job| job.options.label == name) {
                bar.set_length(job.partitions.len() as u64 * PartitionState::Done as u64);
                bar.set_position(job.partitions.iter().map(|it| it.state as u64).sum());
            }
        }
    };
    tokio::select! {
        proof = route.prove(name, request, Patience::Outage(wait)) => proof,
        never = follow => never,
    }
}
