//! Whose turn it is to compute on a device.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use cuzk_gpu::Error::Cancelled;
use cuzk_gpu::backend::{Gate, Keep, Pause, TraceEvent};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::state::Rank;
use crate::timeline::{Recorder, Track};

/// One device's lock. It goes to the best rank that may run, and a holder lends it to a higher
/// class at a pause.
#[derive(Default)]
pub(crate) struct Interlock {
    line: Mutex<Line>,
    changed: Condvar,
    pulse: AtomicU64,
}

/// A worker's place in the line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Claim {
    pub rank: Rank,
    pub worker: usize,
    /// Its key has working memory of its own.
    pub reserved: bool,
}

#[derive(Default)]
struct Line {
    held: bool,
    closed: bool,
    waiting: Vec<Claim>,
    /// Holders that have lent their turn. Each is of a higher class than the one before it.
    paused: Vec<(Claim, Pause)>,
}

impl Line {
    /// The best waiter that may run while the holders in `paused` stand aside.
    fn best_waiter(&self) -> Option<Claim> {
        let may_run = |waiter: &Claim| {
            self.paused.iter().all(|(holder, pause)| {
                waiter.rank.class < holder.rank.class
                    && (*pause == Pause::Stage || waiter.reserved && !holder.reserved)
            })
        };
        self.waiting.iter().copied().filter(may_run).min()
    }

    fn is_next(&self, claim: Claim) -> bool {
        let resumed = || self.paused.last().map(|(holder, _)| *holder);
        !self.held && self.best_waiter().or_else(resumed) == Some(claim)
    }
}

impl Interlock {
    /// While closed, every waiter and holder is called off.
    pub fn set_closed(&self, closed: bool) {
        self.line.lock().closed = closed;
        self.changed.notify_all();
    }

    /// Has the waiters look at their cancellation flags.
    pub fn wake(&self) {
        let _line = self.line.lock();
        self.changed.notify_all();
    }

    pub fn is_held(&self) -> bool {
        self.line.lock().held
    }

    /// A count that rises for as long as the device makes progress.
    pub fn pulse(&self) -> u64 {
        self.pulse.load(Ordering::Relaxed)
    }

    pub fn beat(&self) {
        self.pulse.fetch_add(1, Ordering::Relaxed);
    }
}

/// A worker's [`Gate`]. Dropping it ends its turn, so a panic cannot keep the device.
pub(crate) struct Turn<'a> {
    pub interlock: &'a Interlock,
    pub recorder: &'a Recorder,
    pub device: usize,
    pub claim: Claim,
    pub cancelled: &'a AtomicBool,
    pub preempt: bool,
    /// When the present turn began.
    pub since: Option<Instant>,
    /// The turns that have ended.
    pub held: Vec<Range<Instant>>,
}

impl Turn<'_> {
    fn called_off(&self, line: &Line) -> bool {
        line.closed || self.cancelled.load(Ordering::Relaxed)
    }

    fn take(&mut self, line: &mut Line) {
        line.held = true;
        self.since = Some(Instant::now());
        self.interlock.beat();
    }

    fn give_up(&mut self, line: &mut MutexGuard<Line>) {
        if let Some(since) = self.since.take() {
            self.held.push(since..Instant::now());
            line.held = false;
            self.interlock.beat();
            self.interlock.changed.notify_all();
        }
    }
}

impl Gate for Turn<'_> {
    fn acquire(&mut self, _: Keep) -> cuzk_gpu::Result<()> {
        let (interlock, claim) = (self.interlock, self.claim);
        let mut line = interlock.line.lock();
        line.waiting.push(claim);
        interlock
            .changed
            .wait_while(&mut line, |line| !self.called_off(line) && !line.is_next(claim));
        line.waiting.retain(|waiter| *waiter != claim);
        if self.called_off(&line) {
            interlock.changed.notify_all();
            return Err(Cancelled);
        }
        self.take(&mut line);
        Ok(())
    }

    fn release(&mut self) {
        self.give_up(&mut self.interlock.line.lock());
    }

    fn should_pause(&mut self, pause: Pause) -> bool {
        self.interlock.beat();
        let mut line = self.interlock.line.lock();
        line.paused.push((self.claim, pause));
        let wanted = self.preempt && line.best_waiter().is_some();
        line.paused.pop();
        wanted || self.called_off(&line)
    }

    fn pause(&mut self, pause: Pause) -> cuzk_gpu::Result<()> {
        let (interlock, claim) = (self.interlock, self.claim);
        let mut line = interlock.line.lock();
        if self.preempt && !self.called_off(&line) {
            line.paused.push((claim, pause));
            self.give_up(&mut line);
            // A holder that is cancelled meanwhile still comes back for its turn: it has working
            // memory to hand in before the next one starts.
            interlock.changed.wait_while(&mut line, |line| !line.closed && !line.is_next(claim));
            line.paused.retain(|(holder, _)| *holder != claim);
            if !line.held {
                self.take(&mut line);
            }
        }
        if self.called_off(&line) { Err(Cancelled) } else { Ok(()) }
    }

    fn record(&mut self, span: TraceEvent) {
        self.interlock.beat();
        self.recorder.record(Track::Device(self.device), self.claim.rank.id, span);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class::{self, Bulk, Deadline, Urgent};

    fn claim(class: Class, reserved: bool) -> Claim {
        Claim { rank: Rank::new(class, 0, 1), worker: 0, reserved }
    }

    fn next(paused: &[(Claim, Pause)], waiting: &[Claim]) -> Option<(Class, bool)> {
        let line = Line { paused: paused.into(), waiting: waiting.into(), ..Line::default() };
        line.best_waiter().map(|claim| (claim.rank.class, claim.reserved))
    }

    #[test]
    fn a_slice_goes_only_to_a_higher_class_with_memory_of_its_own() {
        let bulk = [(claim(Bulk, false), Pause::Slice)];
        assert_eq!(next(&bulk, &[claim(Urgent, false), claim(Bulk, true)]), None);
        let both = [claim(Urgent, false), claim(Deadline, true)];
        assert_eq!(next(&bulk, &both), Some((Deadline, true)));
        let reserved = [(claim(Bulk, true), Pause::Slice)];
        assert_eq!(next(&reserved, &[claim(Urgent, true)]), None);
    }

    #[test]
    fn a_stage_goes_to_any_higher_class_unless_a_slice_is_open_below() {
        let stage = (claim(Deadline, true), Pause::Stage);
        assert_eq!(next(&[stage], &[claim(Deadline, true), claim(Bulk, true)]), None);
        assert_eq!(next(&[stage], &[claim(Urgent, false)]), Some((Urgent, false)));
        let nested = [(claim(Bulk, false), Pause::Slice), stage];
        assert_eq!(next(&nested, &[claim(Urgent, false)]), None);
        assert_eq!(next(&nested, &[claim(Urgent, true)]), Some((Urgent, true)));
    }
}
