//! What ran when, on the devices and on the host.

mod export;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_gpu::backend::TraceEvent;
use parking_lot::Mutex;
use serde::Serialize;

pub use self::export::Row;

/// Where an [`Event`] took place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Track {
    /// On the host, making witnesses.
    Synthesis,
    /// On the device with this index, by its own clock.
    Device(usize),
    /// On the host, assembling and verifying proofs.
    Finish,
}

/// One interval of work.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    /// Where.
    pub track: Track,
    /// The stage.
    pub name: &'static str,
    /// The [id](crate::Ticket::id) of the job that it was for; 0 for none.
    pub job: u64,
    /// That job's [label](crate::Options::label).
    pub label: Arc<str>,
    /// When it began, from the start of the engine.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// Whether it kept processors busy, as kernels do and copies do not.
    pub computes: bool,
}

impl Event {
    /// When it ended, from the start of the engine.
    pub fn end(&self) -> Duration {
        self.start + self.duration
    }
}

/// The latest events of an engine.
#[derive(Clone, Debug)]
pub struct Timeline {
    origin: Instant,
    device_names: Vec<String>,
    events: Vec<Event>,
}

impl Timeline {
    /// The events, by their start.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Keeps the events that ended after `moment`.
    pub fn since(mut self, moment: Instant) -> Self {
        let moment = moment.saturating_duration_since(self.origin);
        self.events.retain(|event| event.end() > moment);
        self
    }

    /// The share of time in which `device` computed, from the start of its first kernel to the end
    /// of its last. Copies and time spent holding the interlock do not count.
    pub fn busy(&self, device: usize) -> Option<f64> {
        let kernels: Vec<_> = (self.events.iter())
            .filter(|event| event.track == Track::Device(device) && event.computes)
            .map(|event| self.origin + event.start..self.origin + event.end())
            .collect();
        let window = kernels.iter().map(|kernel| kernel.end).max()? - kernels.first()?.start;
        (!window.is_zero()).then(|| covered(kernels).div_duration_f64(window))
    }
}

/// The time that lies in at least one of `intervals`.
pub(crate) fn covered(mut intervals: Vec<Range<Instant>>) -> Duration {
    intervals.sort_unstable_by_key(|interval| interval.start);
    let (mut total, mut reached) = (Duration::ZERO, None);
    for interval in intervals {
        let start = interval.start.max(reached.unwrap_or(interval.start));
        total += interval.end.saturating_duration_since(start);
        reached = Some(start.max(interval.end));
    }
    total
}

/// Where events take place, and for which job.
#[derive(Clone)]
pub(crate) struct Source {
    pub track: Track,
    pub job: u64,
    pub label: Arc<str>,
}

/// Collects events, and forgets the oldest.
pub(crate) struct Recorder {
    origin: Instant,
    device_names: Vec<String>,
    capacity: usize,
    events: Mutex<VecDeque<Event>>,
}

impl Recorder {
    pub fn new(capacity: usize, device_names: Vec<String>) -> Self {
        Self { origin: Instant::now(), device_names, capacity, events: Mutex::default() }
    }

    pub fn uptime(&self) -> Duration {
        self.origin.elapsed()
    }

    pub fn record(&self, source: Source, event: TraceEvent) {
        let Source { track, job, label } = source;
        let TraceEvent { name, computes, start, duration } = event;
        let start = start.saturating_duration_since(self.origin);
        let mut events = self.events.lock();
        events.push_back(Event { track, name, job, label, start, duration, computes });
        if events.len() > self.capacity {
            events.pop_front();
        }
    }

    /// Runs `work` as an event, and returns when it ran. On a device's track it counts as a copy.
    pub fn time<T>(
        &self,
        source: Source,
        name: &'static str,
        work: impl FnOnce() -> T,
    ) -> (T, Range<Instant>) {
        let start = Instant::now();
        let result = work();
        let (duration, computes) = (start.elapsed(), !matches!(source.track, Track::Device(_)));
        self.record(source, TraceEvent { name, computes, start, duration });
        (result, start..start + duration)
    }

    pub fn timeline(&self) -> Timeline {
        let mut events = Vec::from(self.events.lock().clone());
        events.sort_by_key(|event| event.start);
        Timeline { origin: self.origin, device_names: self.device_names.clone(), events }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Events of device 0 as (name, computes, start, length), in milliseconds.
    pub fn timeline(capacity: usize, events: &[(&'static str, bool, u64, u64)]) -> Timeline {
        let recorder = Recorder::new(capacity, vec!["GPU 2".into()]);
        for &(name, computes, start, length) in events {
            let start = recorder.origin + Duration::from_millis(start);
            let event =
                TraceEvent { name, computes, start, duration: Duration::from_millis(length) };
            recorder.record(Source { track: Track::Device(0), job: 7, label: "x".into() }, event);
        }
        recorder.timeline()
    }

    #[test]
    fn busy_counts_overlapping_kernels_once_and_copies_never() {
        let events = [
            ("a", true, 100, 30),
            ("b", true, 110, 30),
            ("copy", false, 0, 500),
            ("c", true, 190, 10),
        ];
        assert_eq!(timeline(9, &events).busy(0), Some(0.5));
        assert_eq!(timeline(9, &events).busy(1), None);
    }

    #[test]
    fn only_the_latest_events_are_kept() {
        let kept = timeline(2, &[("a", true, 0, 1), ("b", true, 1, 1), ("c", true, 5, 1)]);
        let names = |t: &Timeline| t.events().iter().map(|event| event.name).collect::<Vec<_>>();
        assert_eq!(names(&kept), ["b", "c"]);
        let moment = kept.origin + Duration::from_millis(3);
        assert_eq!(names(&kept.since(moment)), ["c"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn covered_equals_counting(events in prop::collection::vec((0u64..50, 0u64..20), 0..9)) {
            let origin = Instant::now();
            let at = |second| origin + Duration::from_secs(second);
            let counted = (0..70).filter(|t| events.iter().any(|&(s, n)| (s..s + n).contains(t)));
            let intervals = events.iter().map(|&(s, n)| at(s)..at(s + n)).collect();
            prop_assert_eq!(covered(intervals), Duration::from_secs(counted.count() as u64));
        }
    }
}
