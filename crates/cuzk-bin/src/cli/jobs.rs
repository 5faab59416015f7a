//! `cuzk jobs`

use anyhow::Result;
use serde_json::{Value, json};

use super::status::Target;
use crate::client::query;
use crate::config::Config;
use crate::output::Output;
use crate::proto::{Job, ListJobsRequest};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// List only this sector's jobs
    #[arg(long, value_name = "N")]
    sector: Option<u64>,
    /// The most finished jobs to list; the daemon remembers 1000
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: u32,
    #[command(flatten)]
    daemon: Target,
}

pub(super) async fn run(args: &Args, config: &Config, out: &Output) -> Result<()> {
    let question = ListJobsRequest { limit: args.limit, sector_number: args.sector };
    let daemon = args.daemon.connect(config).await?;
    let jobs = daemon.call(|mut it| async move { it.list_jobs(query(question)).await }).await?.jobs;
    if jobs.is_empty() {
        out.remark("no jobs");
    }
    jobs.iter().try_for_each(|job| out.result(describe(job), as_json(job)))
}

fn describe(job: &Job) -> String {
    let Job { job_id, proof_kind, miner_id, caller, cause, .. } = job;
    let sector = job.sector_number.map(|number| format!(", sector {number}")).unwrap_or_default();
    let (arrival, state, seconds) = (job.arrival(), job.state_name(), job.seconds());
    let mut text = format!(
        "{arrival}  {state:<10}  {proof_kind:<12}  {job_id:?}\n    \
         miner {miner_id}{sector}, from {caller}\n    {seconds:.3} s: {}",
        job.describe_stages()
    );
    if !cause.is_empty() {
        // It may quote the request.
        text += &format!("\n    {}", cause.replace(char::is_control, " "));
    }
    text
}

fn as_json(job: &Job) -> Value {
    let stages = job.stages.iter().map(|stage| (stage.name.clone(), json!(stage.seconds)));
    json!({
        "job": job.job_id, "kind": job.proof_kind, "miner": job.miner_id,
        "sector": job.sector_number, "caller": job.caller, "arrival": job.arrival(),
        "state": job.state_name(), "cause": job.cause, "seconds": job.seconds(),
        "stages": Value::Object(stages.collect()),
    })
}
