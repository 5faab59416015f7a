//! `cuzk status`

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::client::{Client, Credentials, query};
use crate::config::{Config, Size};
use crate::output::Output;
use crate::proto::{GetMetricsRequest, GetStatusRequest, GetStatusResponse};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// unix:///PATH or HOST:PORT [default: where the configuration has the daemon listen]
    #[arg(long, value_name = "ADDRESS")]
    addr: Option<String>,
    /// Print the Prometheus metrics instead
    #[arg(long)]
    metrics: bool,
    #[command(flatten)]
    credentials: Credentials,
}

pub(super) async fn run(args: &Args, config: &Config, out: &Output) -> Result<()> {
    let address = args.addr.clone().unwrap_or_else(|| config.daemon.listen.to_string());
    let daemon = Client::connect(&address, &args.credentials).await?;
    if args.metrics {
        let answer = daemon
            .call(|mut it| async move { it.get_metrics(query(GetMetricsRequest {})).await })
            .await?;
        let text = answer.prometheus_text;
        return out.result(text.trim_end(), json!({ "prometheus_text": text }));
    }
    let status = daemon
        .call(|mut it| async move { it.get_status(query(GetStatusRequest {})).await })
        .await?;
    out.result(describe(&status), &status)
}

fn describe(status: &GetStatusResponse) -> String {
    let mut lines = vec![format!(
        "up {}: {} proved, {} failed; {} of {} pinned",
        humantime::format_duration(Duration::from_secs(status.uptime_seconds)),
        status.total_proofs_completed,
        status.total_proofs_failed,
        Size(status.pinned_memory_bytes),
        Size(status.pinned_memory_limit_bytes),
    )];
    lines.extend(status.gpus.iter().map(|gpu| {
        let memory = match gpu.vram_total_bytes {
            0 => String::new(),
            total => format!("{} of {} free, ", Size(gpu.vram_free_bytes), Size(total)),
        };
        let work = match gpu.current_job_id.as_str() {
            "" => "idle".to_owned(),
            job => format!("proving {job:?} ({})", gpu.current_proof_kind),
        };
        format!("device {:<13} {}: {memory}{work}", gpu.ordinal, gpu.name)
    }));
    lines.extend(status.loaded_srs.iter().map(|key| {
        let (size, tier) = (Size(key.size_bytes), key.tier().as_str_name().to_lowercase());
        format!("key    {:<13} {size}, {tier}, used by {} jobs", key.circuit_id, key.ref_count)
    }));
    lines.extend(status.queues.iter().map(|queue| {
        let (kind, pending, running) = (&queue.proof_kind, queue.pending, queue.in_progress);
        format!("queue  {kind:<13} {pending} waiting, {running} running")
    }));
    lines.join("\n")
}
