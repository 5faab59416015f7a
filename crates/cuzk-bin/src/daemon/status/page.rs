//! The status page: plain HTML that reloads itself.

use std::time::{Duration, Instant};

use html_escape::encode_text as text;

use super::report::{Report, describe};
use crate::config::Size;
use crate::daemon::state::Daemon;
use crate::proto::job::State;
use crate::proto::{Job, ListJobsRequest};

const HEAD: &str = include_str!("page.html");
/// A longer queue shows only its front.
const MAX_JOBS: usize = 40;
/// How far back the timeline goes.
const WINDOW: Duration = Duration::from_secs(30);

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

/// One of the two lists of jobs. `outcome` gives a job's last cell.
fn jobs<'a>(
    title: &str,
    jobs: impl Iterator<Item = &'a Job>,
    outcome: impl Fn(&Job) -> String,
) -> String {
    let rows = jobs.take(MAX_JOBS).map(|job| {
        [
            job.arrival(),
            format!("<span class=id>{}</span>", text(&job.job_id)),
            job.proof_kind.clone(),
            job.miner_id.to_string(),
            job.sector_number.map(|number| number.to_string()).unwrap_or_default(),
            text(&job.caller).into(),
            format!("{:.3} s<br><small>{}</small>", job.seconds(), job.describe_stages()),
            outcome(job),
        ]
    });
    table(title, ["Arrived", "Id", "Kind", "Miner", "Sector", "Caller", "Time", "State"], rows)
}

pub(crate) fn render(daemon: &Daemon) -> String {
    let (now, start) = (Report::of(daemon), Instant::now().checked_sub(WINDOW));
    let timeline = &daemon.prover.engine().timeline().since(start.unwrap_or_else(Instant::now));
    let listed =
        daemon.jobs.history.list(ListJobsRequest { limit: MAX_JOBS as u32, sector_number: None });
    let state = now
        .not_ready
        .as_ref()
        .map_or("serving".into(), |why| format!("<b>not ready: {}</b>", text(why)));
    let uptime = humantime::format_duration(Duration::from_secs(now.uptime_secs));
    let (done, failed) = (now.counters.total_completed, now.counters.total_failed);
    let picture = match timeline.events() {
        [] => "<p class=none>No work in the last half minute.</p>".to_owned(),
        _ => crate::timeline_svg::draw(timeline),
    };

    let queues = now.queues.iter().map(|queue| {
        let waiting = queue.awaiting_admission + queue.pending;
        [queue.proof_kind.to_owned(), waiting.to_string(), queue.in_progress.to_string()]
    });
    let memory = [
        ["Budget".to_owned(), gauge(now.memory.used_bytes, now.memory.total_bytes)],
        ["Pinned".to_owned(), gauge(now.memory.pinned_bytes, now.memory.pinned_limit_bytes)],
        ["Requests".to_owned(), Size(now.queued_bytes).to_string()],
    ];
    let devices = now.devices.iter().map(|device| {
        [
            format!("{}: {}", device.ordinal, text(&device.name)),
            text(&describe(&device.health)).into(),
            gauge(device.memory_used_bytes, device.memory_total_bytes),
            device.faults.to_string(),
        ]
    });
    let keys = now.circuits.iter().map(|circuit| {
        let open = now.allocations.srs.iter().find(|key| key.circuit_id == circuit.circuit_id);
        let prepared = if open.is_some_and(|key| key.prepared) { ", prepared" } else { "" };
        let fault =
            circuit.fault.as_ref().map(|fault| format!("<br><b class=id>{}</b>", text(fault)));
        let sizes = open.map(|key| {
            [key.bytes, key.device_bytes, key.host_bytes].map(|it| Size(it).to_string())
        });
        let [size, on_devices, in_ram] = sizes.unwrap_or_default();
        let state = format!("{}{prepared}{}", circuit.state.name(), fault.unwrap_or_default());
        [circuit.circuit_id.clone(), state, size, on_devices, in_ram]
    });
    let partitions = |job: &Job| {
        let pipeline = now.pipelines.iter().find(|pipeline| pipeline.job_id == job.job_id);
        let partitions = pipeline.iter().flat_map(|pipeline| &pipeline.partitions);
        partitions.map(|it| format!("<i class={0} title={0}></i>", it.state)).collect()
    };
    let outcome =
        |job: &Job| format!("{}<br><small class=id>{}</small>", job.state_name(), text(&job.cause));
    let is_unfinished = |job: &&Job| job.state() == State::Unfinished;
    [
        HEAD,
        &format!("<h1>cuzk</h1><p>{state}, up {uptime}: {done} proved, {failed} failed.\n"),
        "<a href=status>JSON</a> <a href=metrics>metrics</a> <a href=timeline.json>trace</a></p>",
        &format!("<section><h2>Timeline</h2>{picture}</section>\n<div>"),
        &table("Queue", ["Kind", "Waiting", "Running"], queues),
        &table("Host memory", ["What", "In use"], memory.into_iter()),
        &table("Devices", ["Device", "State", "Memory", "Faults"], devices),
        &table("Keys", ["Circuit", "State", "Size", "On devices", "In RAM"], keys),
        "</div>",
        &jobs("Jobs", listed.iter().filter(is_unfinished), partitions),
        "<p class=none><i class=pending></i> waiting <i class=synthesizing></i> making the witness \
         <i class=synth_done></i> ready <i class=gpu></i> proving <i class=done></i> verified</p>",
        &jobs("Finished", listed.iter().filter(|job| !is_unfinished(job)), outcome),
    ]
    .concat()
}
