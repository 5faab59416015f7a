//! Timelines as Perfetto traces and as pictures.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::{Event, Timeline, Track};

/// The picture's measures, in pixels.
const MARGIN: f64 = 170.0;
const WIDTH: f64 = 1000.0;
const ROW: usize = 16;

const COLOURS: [&str; 8] =
    ["#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#ee7733", "#009988"];

/// Events of one sort that do not overlap.
struct Row<'a> {
    title: String,
    events: Vec<&'a Event>,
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
                    "args": { "job": event.job },
                })
            }));
        }
        json!({ "traceEvents": trace }).to_string()
    }

    /// A self-contained picture, with one colour for each job.
    pub fn svg(&self) -> String {
        let first = self.events.first().map_or(Duration::ZERO, |event| event.start);
        let last = self.events.iter().map(Event::end).max().unwrap_or(first);
        let seconds = (last - first).as_secs_f64().max(1e-6);
        let pixels = |time: Duration| time.as_secs_f64() / seconds * WIDTH;
        let rows = self.rows();
        let axis = rows.len() * ROW;
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {} {}' font-family='sans-serif' \
             font-size='11'>\n<rect width='100%' height='100%' fill='white'/>\n",
            MARGIN + WIDTH + 30.0,
            axis + 2 * ROW,
        );
        for tick in 0..=10 {
            let share = f64::from(tick) / 10.0;
            let (x, y) = (MARGIN + WIDTH * share, axis + ROW);
            svg += &format!(
                "<path d='M{x} 0V{axis}' stroke='#ddd'/>\
                 <text x='{x}' y='{y}' text-anchor='middle'>{:.2} s</text>\n",
                seconds * share,
            );
        }
        for (index, row) in rows.iter().enumerate() {
            let y = index * ROW + 2;
            if index == 0 || rows[index - 1].title != row.title {
                svg += &format!("<text x='4' y='{}'>{}</text>\n", y + 10, row.title);
            }
            for event in &row.events {
                svg += &format!(
                    "<rect x='{:.2}' y='{y}' width='{:.2}' height='{}' fill='{}'>\
                     <title>job {}: {}, {:.1?}</title></rect>\n",
                    MARGIN + pixels(event.start - first),
                    pixels(event.duration).max(0.1),
                    ROW - 3,
                    COLOURS[event.job as usize % COLOURS.len()],
                    event.job,
                    html_escape::encode_text(event.name),
                    event.duration,
                );
            }
        }
        svg + "</svg>\n"
    }

    /// Puts each event in the first row of its sort that is free by then.
    fn rows(&self) -> Vec<Row<'_>> {
        let mut sorts: BTreeMap<(Track, bool), Vec<Row>> = BTreeMap::new();
        for event in &self.events {
            let rows = sorts.entry((event.track, event.computes)).or_default();
            let free = |row: &&mut Row| row.events.last().is_some_and(|e| e.end() <= event.start);
            match rows.iter_mut().find(free) {
                Some(row) => row.events.push(event),
                None => rows.push(Row { title: self.title(event), events: vec![event] }),
            }
        }
        sorts.into_values().flatten().collect()
    }

    fn title(&self, event: &Event) -> String {
        match event.track {
            Track::Synthesis => "synthesis".into(),
            Track::Finish => "finish and verify".into(),
            Track::Device(index) if event.computes => {
                let busy = self.busy(index).unwrap_or_default() * 100.0;
                format!("device {index} kernels, {busy:.1}% busy")
            }
            Track::Device(index) => format!("device {index} copies"),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::timeline::tests::timeline;

    const SPANS: [(&str, bool, u64, u64); 3] =
        [("a<b", true, 0, 10), ("msm", true, 5, 10), ("ntt", true, 10, 10)];

    #[test]
    fn overlapping_events_get_rows_of_their_own_in_a_trace() {
        let trace: serde_json::Value =
            serde_json::from_str(&timeline(9, &SPANS).perfetto()).unwrap();
        let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|e| e["ph"] == "X");
        let found: Vec<_> =
            slices.map(|e| format!("{} {} {}", e["name"], e["tid"], e["ts"])).collect();
        assert_eq!(found, [r#""a<b" 1 0.0"#, r#""ntt" 1 10000.0"#, r#""msm" 2 5000.0"#]);
    }

    #[test]
    fn a_picture_shows_every_event_and_keeps_names_as_text() {
        let svg = timeline(9, &SPANS).svg();
        assert_eq!(svg.matches("<title>").count(), 3);
        assert!(svg.contains("a&lt;b") && svg.contains("100.0% busy"));
        assert!(!timeline(9, &[]).svg().contains("NaN"));
    }
}
