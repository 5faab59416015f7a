//! The status page: plain HTML that reloads itself.

use std::time::Duration;

use cuzk_sched::Timeline;
use html_escape::encode_text as text;

use super::report::Report;
use crate::config::Size;

const HEAD: &str = include_str!("page.html");
/// A longer queue shows only its front.
const MAX_JOBS: usize = 40;

/// A section with a table. Cells are HTML already.
fn table<const N: usize>(
    title: &str,
    columns: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: String = rows.map(|row| format!("<tr><td>{}</tr>\n", row.join("<td>"))).collect();
    let body = match rows.as_str() {
        "" => "<p class=none>None.</p>".to_owned(),
        _ => format!("<table><tr><th>{}</tr>\n{rows}</table>", columns.join("<th>")),
    };
    format!("<section><h2>{title}</h2>{body}</section>\n")
}

fn gauge(used: u64, total: u64) -> String {
    match total {
        0 => "–".to_owned(),
        _ => format!("<meter value={used} max={total}></meter> {} of {}", Size(used), Size(total)),
    }
}

pub(super) fn render(now: &Report, timeline: &Timeline) -> String {
    let state = if now.draining { "stopping" } else { "serving" };
    let uptime = humantime::format_duration(Duration::from_secs(now.uptime_secs));
    let (done, failed) = (now.counters.total_completed, now.counters.total_failed);
    let picture = match timeline.events() {
        [] => "<p class=none>No work in the last half minute.</p>".to_owned(),
        _ => crate::timeline_svg::draw(timeline),
    };

    let damaged = |circuit| format!("<p><b>The key of {circuit} has the wrong digest.</b></p>");
    let damaged: String = now.damaged_keys.iter().map(damaged).collect();

    let queues = now.queues.iter().map(|queue| {
        [queue.proof_kind.to_owned(), queue.pending.to_string(), queue.in_progress.to_string()]
    });
    let memory = [
        ["Budget".to_owned(), gauge(now.memory.used_bytes, now.memory.total_bytes)],
        ["Pinned".to_owned(), gauge(now.memory.pinned_bytes, now.memory.pinned_limit_bytes)],
        ["Requests".to_owned(), Size(now.queued_bytes).to_string()],
    ];
    let devices = now.devices.iter().map(|device| {
        [
            format!("{}: {}", device.ordinal, text(&device.name)),
            text(&device.health).into(),
            gauge(device.memory_used_bytes, device.memory_total_bytes),
            device.faults.to_string(),
        ]
    });
    let keys = now.allocations.srs.iter().map(|key| {
        [
            key.circuit_id.clone(),
            if key.prepared { "yes" } else { "no" }.to_owned(),
            Size(key.bytes).to_string(),
            Size(key.device_bytes).to_string(),
            Size(key.host_bytes).to_string(),
        ]
    });
    let jobs = now.pipelines.iter().take(MAX_JOBS).map(|job| {
        let cells =
            job.partitions.iter().map(|it| format!("<i class={0} title={0}></i>", it.state));
        [
            format!("<span class=id>{}</span>", text(&job.job_id)),
            job.proof_kind.clone(),
            format!("{:.1} s", job.started_secs_ago),
            cells.collect(),
        ]
    });
    [
        HEAD,
        &format!("<h1>cuzk</h1><p>{state}, up {uptime}: {done} proved, {failed} failed.\n"),
        "<a href=status>JSON</a> <a href=metrics>metrics</a> <a href=timeline.json>trace</a></p>",
        &format!("{damaged}<section><h2>Timeline</h2>{picture}</section>\n<div>"),
        &table("Queue", ["Kind", "Waiting", "Running"], queues),
        &table("Host memory", ["What", "In use"], memory.into_iter()),
        &table("Devices", ["Device", "State", "Memory", "Faults"], devices),
        &table("Keys", ["Circuit", "Prepared", "Size", "On devices", "In RAM"], keys),
        "</div>",
        &table("Jobs", ["Id", "Kind", "Age", "Partitions"], jobs),
        "<p class=none><i class=pending></i> waiting <i class=synthesizing></i> making the witness \
         <i class=synth_done></i> ready <i class=gpu></i> proving <i class=done></i> verified</p>",
    ]
    .concat()
}
