//! A timeline summed by stage.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use cuzk_sched::{Timeline, Track};
use serde::Serialize;

type Seconds = BTreeMap<&'static str, f64>;

/// Seconds for each proof, by stage; and for each device, the share of time in which it computed.
#[derive(Debug, Default, Serialize)]
pub(super) struct Stages {
    busy: Vec<f64>,
    kernels: Seconds,
    copies: Seconds,
    host: Seconds,
}

impl Stages {
    pub fn of(timeline: &Timeline, proofs: usize) -> Self {
        let (mut stages, mut devices) = (Self::default(), BTreeSet::new());
        for event in timeline.events() {
            let sums = match event.track {
                Track::Device(index) if event.computes => {
                    devices.insert(index);
                    &mut stages.kernels
                }
                Track::Device(_) => &mut stages.copies,
                Track::Synthesis | Track::Finish => &mut stages.host,
            };
            *sums.entry(event.name).or_default() += event.duration.as_secs_f64() / proofs as f64;
        }
        stages.busy = devices.into_iter().filter_map(|device| timeline.busy(device)).collect();
        stages
    }
}

impl fmt::Display for Stages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let busy: Vec<_> = self.busy.iter().map(|share| format!("{:.1}%", share * 100.0)).collect();
        write!(f, "{:>42} {}", "busy:", busy.join(", "))?;
        let rows = [("kernels:", &self.kernels), ("copies:", &self.copies), ("host:", &self.host)];
        for (title, sums) in rows.into_iter().filter(|(_, sums)| !sums.is_empty()) {
            let each: Vec<_> =
                sums.iter().map(|(name, time)| format!("{name} {time:.3}")).collect();
            write!(f, "\n{title:>42} {:.3} = {}", sums.values().sum::<f64>(), each.join(" + "))?;
        }
        Ok(())
    }
}
