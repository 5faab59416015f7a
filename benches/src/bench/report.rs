//! Measurements: printed as they come, then as a table and as JSON.

use std::cell::Cell;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use cuzk_bin::median;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Row {
    section: String,
    work: String,
    stage: String,
    prover: String,
    /// The median of `runs`.
    seconds: f64,
    runs: Vec<f64>,
    note: String,
}

/// A child's end of the file of rows.
pub struct Report {
    rows: File,
    section: String,
    prover: String,
    failures: Cell<usize>,
}

impl Report {
    pub fn new(rows: &Path, section: String, prover: String) -> Result<Self> {
        Ok(Self {
            rows: File::options().append(true).open(rows)?,
            section,
            prover,
            failures: 0.into(),
        })
    }

    pub fn add(&self, work: &str, stage: &str, runs: Vec<f64>, note: &str) -> Result<()> {
        let (section, prover, seconds) = (self.section.clone(), self.prover.clone(), median(&runs));
        println!("{:>10}  {section} by {prover}: {work}, {stage} ({note})", show(seconds));
        let (work, stage, note) = (work.into(), stage.into(), note.into());
        let row = Row { section, work, stage, prover, seconds, runs, note };
        Ok(writeln!(&self.rows, "{}", serde_json::to_string(&row)?)?)
    }

    /// Runs one measurement. If it fails, the next still runs.
    pub fn attempt(&self, work: &str, measure: impl FnOnce() -> Result<()>) {
        if let Err(error) = measure() {
            println!("FAILED   {} by {}: {work}: {error:#}", self.section, self.prover);
            self.failures.set(self.failures.get() + 1);
        }
    }

    pub fn verdict(self) -> Result<()> {
        ensure!(self.failures.get() == 0, "{} measurements failed", self.failures.get());
        Ok(())
    }
}

/// The result of `work`, and its seconds.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_secs_f64()))
}

/// Gathers the seconds of `runs` calls of `measure`, or of fewer once they add up to 20.
pub fn repeat(runs: u16, mut measure: impl FnMut() -> Result<f64>) -> Result<Vec<f64>> {
    let mut seconds = Vec::new();
    while seconds.len() < usize::from(runs) && seconds.iter().sum::<f64>() < 20.0 {
        seconds.push(measure()?);
    }
    Ok(seconds)
}

fn show(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.2} ms", seconds * 1e3) } else { format!("{seconds:.2} s") }
}

pub fn summarise(rows: &Path, json: Option<&Path>) -> Result<()> {
    let text = std::fs::read_to_string(rows)?;
    let rows: Vec<Row> = text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    print!("\n{}", table(&rows));
    if let Some(path) = json {
        std::fs::write(path, serde_json::to_string_pretty(&rows)?)?;
    }
    Ok(())
}

/// Markdown, with each peer under cuzk's row for the same work. In the ablation the first variant
/// is the baseline.
fn table(rows: &[Row]) -> String {
    let baseline = |row: &Row| {
        let same = |other: &Row| (&other.section, &other.work) == (&row.section, &row.work);
        rows.iter()
            .position(|other| same(other) && (other.stage == row.stage || row.section == "ablate"))
    };
    let mut sorted: Vec<_> = rows.iter().collect();
    sorted.sort_by_key(|row| baseline(row));
    let mut table = "| Work | Stage | Prover | Time | Runs | Against cuzk | Note |\n".to_owned();
    table += "|---|---|---|--:|--:|--:|---|\n";
    for row in sorted {
        let ours = baseline(row).map(|at| &rows[at]).filter(|first| first.prover == "cuzk");
        let ratio =
            ours.map_or(String::new(), |ours| format!("{:.2}x", row.seconds / ours.seconds));
        let Row { work, stage, prover, note, .. } = row;
        let (time, runs) = (show(row.seconds), row.runs.len());
        table += &format!("| {work} | {stage} | {prover} | {time} | {runs} | {ratio} | {note} |\n");
    }
    table
}

#[test]
fn a_peer_is_compared_only_with_the_same_work_and_stage() {
    let row = |stage: &str, prover: &str, runs: &[f64]| Row {
        section: "prove".into(),
        work: "w".into(),
        stage: stage.into(),
        prover: prover.into(),
        seconds: median(runs),
        runs: runs.into(),
        note: String::new(),
    };
    let rows = [
        row("a", "cuzk", &[9.0, 1.0, 2.0]),
        row("b", "peer", &[0.5]),
        row("a", "peer", &[4.0, 6.0]),
    ];
    let expected = [
        "| w | a | cuzk | 2.00 s | 3 | 1.00x |  |",
        "| w | a | peer | 5.00 s | 2 | 2.50x |  |",
        "| w | b | peer | 500.00 ms | 1 |  |  |",
    ];
    assert!(table(&rows).lines().skip(2).eq(expected));
}
