//! Lays a timeline out in rows, and exports it as a Perfetto trace.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Event, Timeline, Track};

/// One line of a drawn timeline: events of one track that do not overlap.
pub struct Row<'a> {
    /// What the events are. Rows of overlapping events share a title.
    pub title: String,
    /// The events, by their start.
    pub events: Vec<&'a Event>,
}

impl Timeline {
    /// A trace in the JSON form that <https://ui.perfetto.dev> opens.
    pub fn perfetto(&self) -> String {
        let mut trace = Vec::new();
        for (row, tid) in self.rows().iter().zip(1u32..) {
            let args = json!({ "name": row.title });
            trace.push(
                json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": args }),
            );
            trace.extend(row.events.iter().map(|event| {
                json!({
                    "ph": "X", "name": event.name, "pid": 1, "tid": tid,
                    "ts": event.start.as_nanos() as f64 / 1e3,
                    "dur": event.duration.as_nanos() as f64 / 1e3,
                    "args": { "job": event.job, "request_id": event.label },
                })
            }));
        }
        json!({ "traceEvents": trace }).to_string()
    }

    /// The events laid out for drawing: each is in the first row of its track that is free by then.
    pub fn rows(&self) -> Vec<Row<'_>> {
        let mut tracks: BTreeMap<(Track, bool), Vec<Row>> = BTreeMap::new();
        for event in &self.events {
            let rows = tracks.entry((event.track, event.computes)).or_default();
            let free = |row: &&mut Row| row.events.last().is_some_and(|e| e.end() <= event.start);
            match rows.iter_mut().find(free) {
                Some(row) => row.events.push(event),
                None => rows.push(Row { title: self.title(event), events: vec![event] }),
            }
        }
        tracks.into_values().flatten().collect()
    }

    fn title(&self, event: &Event) -> String {
        match event.track {
            Track::Synthesis => "synthesis".into(),
            Track::Finish => "finish and verify".into(),
            Track::Device(index) if event.computes => {
                let busy = self.busy(index).unwrap_or_default() * 100.0;
                format!("{} kernels, {busy:.1}% busy", self.device_names[index])
            }
            Track::Device(index) => format!("{} copies", self.device_names[index]),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::timeline::tests::timeline;

    const EVENTS: [(&str, bool, u64, u64); 3] =
        [("a<b", true, 0, 10), ("msm", true, 5, 10), ("ntt", true, 10, 10)];

    #[test]
    fn overlapping_events_get_rows_of_their_own_in_a_trace() {
        let trace: serde_json::Value =
            serde_json::from_str(&timeline(9, &EVENTS).perfetto()).unwrap();
        let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|e| e["ph"] == "X");
        let found: Vec<_> =
            slices.map(|e| format!("{} {} {}", e["name"], e["tid"], e["ts"])).collect();
        assert_eq!(found, [r#""a<b" 1 0.0"#, r#""ntt" 1 10000.0"#, r#""msm" 2 5000.0"#]);
        assert_eq!(timeline(9, &EVENTS).rows()[0].title, "GPU 2 kernels, 100.0% busy");
    }
}
