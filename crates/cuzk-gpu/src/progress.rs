//! Reports on long work.

use parking_lot::Mutex;

/// How far long work has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// What is being done.
    pub stage: &'static str,
    /// The units finished, in all stages. It never falls.
    pub done: u64,
    /// The units in the whole work.
    pub total: u64,
}

/// Hears of progress, from any thread but from one at a time.
pub type OnProgress<'a> = Option<&'a (dyn Fn(Progress) + Sync)>;

/// Counts finished work for a listener.
pub(crate) struct Meter<'a> {
    listener: OnProgress<'a>,
    progress: Mutex<Progress>,
}

impl<'a> Meter<'a> {
    pub fn new(listener: OnProgress<'a>, total: u64) -> Self {
        Self { listener, progress: Mutex::new(Progress { stage: "", done: 0, total }) }
    }

    pub fn enter(&self, stage: &'static str) {
        self.report(|progress| progress.stage = stage);
    }

    pub fn advance(&self, units: u64) {
        self.report(|progress| progress.done = progress.total.min(progress.done + units));
    }

    fn report(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.progress.lock();
        change(&mut progress);
        if let Some(listener) = self.listener {
            listener(*progress);
        }
    }
}
