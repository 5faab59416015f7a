//! Draws the engine's timeline, for the status page and the benchmark.

use std::time::Duration;

use cuzk_sched::{Event, Timeline};

/// The picture's measures, in pixels.
const MARGIN: f64 = 170.0;
const WIDTH: f64 = 1000.0;
const ROW: usize = 16;

const COLOURS: [&str; 8] =
    ["#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#ee7733", "#009988"];

/// A self-contained SVG, with one colour for each job.
pub(crate) fn draw(timeline: &Timeline) -> String {
    let first = timeline.events().first().map_or(Duration::ZERO, |event| event.start);
    let last = timeline.events().iter().map(Event::end).max().unwrap_or(first);
    let seconds = (last - first).as_secs_f64().max(1e-6);
    let pixels = |time: Duration| time.as_secs_f64() / seconds * WIDTH;
    let rows = timeline.rows();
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
