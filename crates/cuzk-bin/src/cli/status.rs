//! `cuzk status`

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::client::{Client, Credentials, query};
use crate::config::{Config, Size};
use crate::output::Output;
use crate::proto::{GetMetricsRequest, GetStatusRequest, GetStatusResponse};

/// The flags that name a daemon.
#[derive(Debug, clap::Args)]
pub(super) struct Target {
    /// unix:///PATH or HOST:PORT [default: where the configuration has the daemon listen]
    #[arg(long, value_name = "ADDRESS")]
    addr: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
}

impl Target {
    pub async fn connect(&self, config: &Config) -> Result<Client> {
        let address = self.addr.clone().unwrap_or_else(|| config.daemon.listen.to_string());
        Ok(Client::connect(&address, &self.credentials).await?)
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Print the Prometheus metrics instead
    #[arg(long)]
    metrics: bool,
    #[command(flatten)]
    daemon: Target,
}

pub(super) async fn run(args: &Args, config: &Config, out: &Output) -> Result<()> {
    let daemon = args.daemon.connect(config).await?;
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
    lines.extend(
        Some(&status.not_ready)
            .filter(|why| !why.is_empty())
            .map(|why| format!("not ready: {why}")),
    );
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
    lines.extend(status.circuits.iter().map(|circuit| {
        let mut line = format!("key    {:<13} {}", circuit.circuit_id, circuit.state);
        if let Some(key) = status.loaded_srs.iter().find(|key| key.circuit_id == circuit.circuit_id)
        {
            let (size, tier) = (Size(key.size_bytes), key.tier().as_str_name().to_lowercase());
            line += &format!(": {size}, {tier}, used by {} jobs", key.ref_count);
        }
        if circuit.fault.is_empty() { line } else { format!("{line}; {}", circuit.fault) }
    }));
    lines.extend(status.queues.iter().map(|queue| {
        let (kind, pending, running) = (&queue.proof_kind, queue.pending, queue.in_progress);
        format!("queue  {kind:<13} {pending} waiting, {running} running")
    }));
    lines.join("\n")
}
