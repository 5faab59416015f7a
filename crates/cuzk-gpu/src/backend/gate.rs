//! How the callers of a back end share its device.

use std::time::{Duration, Instant};

use crate::Result;

/// How firmly a device holds a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// It gives way to other keys, least recently used first.
    Cached,
    /// It stays until evicted and has working memory of its own, so it can run in any [`Pause`].
    Reserved,
}

/// A point at which a back end can let other work use its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Between slices of kernels. The shared working memory is in use, so until the holder is back
    /// only work on [reserved](Keep::Reserved) keys may run.
    Slice,
    /// Between stages. Nothing shared is in use, so any work may run.
    Stage,
}

/// A stretch of work on a device, timed by that device.
#[derive(Clone, Copy, Debug)]
pub struct TraceEvent {
    /// The stage, such as `ntt` or `h msm`.
    pub name: &'static str,
    /// Whether it kept the processors busy, as kernels do and copies do not.
    pub computes: bool,
    /// When it began.
    pub start: Instant,
    /// How long it took.
    pub duration: Duration,
}

/// One caller's lock on a device, which a back end holds while it computes. A scheduler implements
/// this over the device's interlock.
pub trait Gate {
    /// Waits for the device. Fails with [`Cancelled`](crate::Error::Cancelled), not holding it.
    ///
    /// `keep` says whose working memory the holder will use: that of reserved keys, or the shared.
    fn acquire(&mut self, keep: Keep) -> Result<()>;

    /// Lets the device go.
    fn release(&mut self);

    /// Whether [`pause`](Self::pause) has anything to do. The holder asks at every pause, so a
    /// long silence means a hung device.
    fn should_pause(&mut self, pause: Pause) -> bool;

    /// Lets more urgent work run and returns holding the device again, or fails with
    /// [`Cancelled`](crate::Error::Cancelled). The holder calls it with no work in flight, and
    /// still calls [`release`](Self::release) after a failure.
    fn pause(&mut self, pause: Pause) -> Result<()>;

    /// Reports finished work.
    fn record(&mut self, event: TraceEvent);
}

/// The gate of a caller that has the device to itself. It keeps the trace.
#[derive(Debug, Default)]
pub struct OpenGate {
    /// What the device did, in order.
    pub events: Vec<TraceEvent>,
}

impl Gate for OpenGate {
    fn acquire(&mut self, _: Keep) -> Result<()> {
        Ok(())
    }

    fn release(&mut self) {}

    fn should_pause(&mut self, _: Pause) -> bool {
        false
    }

    fn pause(&mut self, _: Pause) -> Result<()> {
        Ok(())
    }

    fn record(&mut self, event: TraceEvent) {
        self.events.push(event);
    }
}
