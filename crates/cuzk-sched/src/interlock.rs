//! The lock that decides which worker computes on a device, with preemption by class.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cuzk_gpu::Error::Cancelled;
use cuzk_gpu::backend::{Gate, Keep, Pause, TraceEvent};
use parking_lot::{Condvar, Mutex};

use crate::rank::Rank;
use crate::timeline::{Recorder, Source};

/// One device's lock. It goes to the best rank that may run, and at a pause its holder lends it to
/// a higher class.
#[derive(Default)]
pub(crate) struct Interlock {
    queue: Mutex<Queue>,
    changed: Condvar,
    heartbeats: AtomicU64,
}

/// A worker that wants the interlock. The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Waiter {
    rank: Rank,
    worker: usize,
    /// Whether it computes in the workspace of reserved keys, as its back end has said.
    reserved: bool,
}

#[derive(Default)]
struct Queue {
    held: bool,
    closed: bool,
    waiting: Vec<Waiter>,
    /// Holders that have been preempted. Each is of a higher class than the one before it.
    paused: Vec<(Waiter, Pause)>,
}

impl Queue {
    /// The best waiter that may preempt all the holders in `paused`. One that paused between slices
    /// still has data in its workspace, so only the other workspace is free.
    fn best_waiter(&self) -> Option<Waiter> {
        let may_run = |waiter: &Waiter| {
            self.paused.iter().all(|(holder, pause)| {
                waiter.rank.class < holder.rank.class
                    && (*pause == Pause::Stage || waiter.reserved && !holder.reserved)
            })
        };
        self.waiting.iter().copied().filter(may_run).min()
    }

    fn is_next(&self, waiter: Waiter) -> bool {
        let resumed = || self.paused.last().map(|(holder, _)| *holder);
        !self.held && self.best_waiter().or_else(resumed) == Some(waiter)
    }
}

impl Interlock {
    /// While it is closed, every waiter and holder is cancelled.
    pub fn set_closed(&self, closed: bool) {
        self.queue.lock().closed = closed;
        self.changed.notify_all();
    }

    /// Has the waiters look at their cancellation flags.
    pub fn wake(&self) {
        let _queue = self.queue.lock();
        self.changed.notify_all();
    }

    pub fn is_held(&self) -> bool {
        self.queue.lock().held
    }

    pub fn is_awaited_by(&self, worker: usize) -> bool {
        self.queue.lock().waiting.iter().any(|waiter| waiter.worker == worker)
    }

    /// A count that rises for as long as the device makes progress.
    pub fn heartbeats(&self) -> u64 {
        self.heartbeats.load(Ordering::Relaxed)
    }

    pub fn beat(&self) {
        self.heartbeats.fetch_add(1, Ordering::Relaxed);
    }
}

/// Where one call of a back end spent its time.
#[derive(Default)]
pub(crate) struct Usage {
    /// Waiting for the interlock, in order.
    pub waits: Vec<Range<Instant>>,
    /// Holding it.
    pub held: Duration,
    /// Copying to the device while no kernel ran.
    pub copies: Vec<Range<Instant>>,
}

/// The [`Gate`] of one call. Dropping it releases the interlock, so a panic cannot keep the device.
pub(crate) struct WorkerGate<'a> {
    interlock: &'a Interlock,
    recorder: &'a Recorder,
    source: Source,
    waiter: Waiter,
    cancelled: &'a AtomicBool,
    preempt: bool,
    held_since: Option<Instant>,
    pub usage: Usage,
}

impl<'a> WorkerGate<'a> {
    pub fn new(
        interlock: &'a Interlock,
        (recorder, source): (&'a Recorder, Source),
        (rank, worker): (Rank, usize),
        cancelled: &'a AtomicBool,
        preempt: bool,
    ) -> Self {
        let (waiter, usage) = (Waiter { rank, worker, reserved: false }, Usage::default());
        Self { interlock, recorder, source, waiter, cancelled, preempt, held_since: None, usage }
    }

    fn is_cancelled(&self, queue: &Queue) -> bool {
        queue.closed || self.cancelled.load(Ordering::Relaxed)
    }

    fn take(&mut self, queue: &mut Queue) {
        queue.held = true;
        self.held_since = Some(Instant::now());
        self.interlock.beat();
    }

    fn give_up(&mut self, queue: &mut Queue) {
        if let Some(since) = self.held_since.take() {
            self.usage.held += since.elapsed();
            queue.held = false;
            self.interlock.beat();
            self.interlock.changed.notify_all();
        }
    }
}

impl Gate for WorkerGate<'_> {
    fn acquire(&mut self, keep: Keep) -> cuzk_gpu::Result<()> {
        self.waiter.reserved = keep == Keep::Reserved;
        let (Interlock { queue, changed, .. }, waiter) = (self.interlock, self.waiter);
        let (start, mut queue) = (Instant::now(), queue.lock());
        queue.waiting.push(waiter);
        changed.wait_while(&mut queue, |queue| !self.is_cancelled(queue) && !queue.is_next(waiter));
        queue.waiting.retain(|other| *other != waiter);
        self.usage.waits.push(start..Instant::now());
        if self.is_cancelled(&queue) {
            changed.notify_all();
            return Err(Cancelled);
        }
        self.take(&mut queue);
        Ok(())
    }

    fn release(&mut self) {
        self.give_up(&mut self.interlock.queue.lock());
    }

    fn should_pause(&mut self, pause: Pause) -> bool {
        self.interlock.beat();
        let mut queue = self.interlock.queue.lock();
        queue.paused.push((self.waiter, pause));
        let is_wanted = self.preempt && queue.best_waiter().is_some();
        queue.paused.pop();
        is_wanted || self.is_cancelled(&queue)
    }

    fn pause(&mut self, pause: Pause) -> cuzk_gpu::Result<()> {
        let (Interlock { queue, changed, .. }, waiter) = (self.interlock, self.waiter);
        let (start, mut queue) = (Instant::now(), queue.lock());
        if self.preempt && !self.is_cancelled(&queue) {
            queue.paused.push((waiter, pause));
            self.give_up(&mut queue);
            // A holder that is cancelled meanwhile still waits for the interlock: it must leave
            // its workspace before the next holder starts.
            changed.wait_while(&mut queue, |queue| !queue.closed && !queue.is_next(waiter));
            queue.paused.retain(|(holder, _)| *holder != waiter);
            self.usage.waits.push(start..Instant::now());
            if !queue.held {
                self.take(&mut queue);
            }
        }
        if self.is_cancelled(&queue) { Err(Cancelled) } else { Ok(()) }
    }

    fn record(&mut self, event: TraceEvent) {
        self.interlock.beat();
        if !event.computes {
            self.usage.copies.push(event.start..event.start + event.duration);
        }
        self.recorder.record(self.source.clone(), event);
    }
}

impl Drop for WorkerGate<'_> {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Class::{self, Bulk, Deadline, Urgent};

    fn waiter(class: Class, reserved: bool) -> Waiter {
        Waiter { rank: Rank::new(class, 0, 1), worker: 0, reserved }
    }

    fn next(paused: &[(Waiter, Pause)], waiting: &[Waiter]) -> Option<(Class, bool)> {
        let queue = Queue { paused: paused.into(), waiting: waiting.into(), ..Queue::default() };
        queue.best_waiter().map(|waiter| (waiter.rank.class, waiter.reserved))
    }

    #[test]
    fn a_slice_goes_only_to_a_higher_class_with_memory_of_its_own() {
        let bulk = [(waiter(Bulk, false), Pause::Slice)];
        assert_eq!(next(&bulk, &[waiter(Urgent, false), waiter(Bulk, true)]), None);
        let both = [waiter(Urgent, false), waiter(Deadline, true)];
        assert_eq!(next(&bulk, &both), Some((Deadline, true)));
        let reserved = [(waiter(Bulk, true), Pause::Slice)];
        assert_eq!(next(&reserved, &[waiter(Urgent, true)]), None);
    }

    #[test]
    fn a_stage_goes_to_any_higher_class_unless_a_slice_is_open_below() {
        let stage = (waiter(Deadline, true), Pause::Stage);
        assert_eq!(next(&[stage], &[waiter(Deadline, true), waiter(Bulk, true)]), None);
        assert_eq!(next(&[stage], &[waiter(Urgent, false)]), Some((Urgent, false)));
        let nested = [(waiter(Bulk, false), Pause::Slice), stage];
        assert_eq!(next(&nested, &[waiter(Urgent, false)]), None);
        assert_eq!(next(&nested, &[waiter(Urgent, true)]), Some((Urgent, true)));
    }
}
