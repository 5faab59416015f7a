//! Reading keys, which may take any time, without holding up urgent work.

use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::error::{Error, Result};
use crate::key::{ProvingKey, Query};

/// The keys' files, as one device reads them.
pub struct Disk {
    /// A simulated speed, in bytes a second.
    rate: Option<u64>,
    /// When the simulated disk has done the reads so far.
    busy_until: Mutex<Instant>,
}

impl Disk {
    pub fn new(rate: Option<u64>) -> Self {
        Self { rate, busy_until: Mutex::new(Instant::now()) }
    }

    /// Fills `out` with the points of `query` from `first` on, as the file holds them.
    pub fn read(&self, key: &ProvingKey, query: Query, first: usize, out: &mut [u8]) -> Result<()> {
        if let Some(rate) = self.rate {
            let mut busy_until = self.busy_until.lock();
            let time = Duration::from_secs_f64(out.len() as f64 / rate as f64);
            *busy_until = Instant::now().max(*busy_until) + time;
            let wait = busy_until.saturating_duration_since(Instant::now());
            drop(busy_until);
            std::thread::sleep(wait);
        }
        let points: Range<usize> = first..first + out.len() / query.curve().point_bytes();
        key.read(query, points, out)
    }
}

/// The yield points of threads that read and pin. Each short piece of such work is a *step*.
#[derive(Default)]
pub struct Pace {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    holds: usize,
    is_cancelled: bool,
    in_step: usize,
    has_stepped: bool,
}

/// While this lives, no step begins.
pub struct Hold<'a>(&'a Pace);

impl Pace {
    /// Does `work` once nothing holds it back.
    pub fn step<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.holds > 0 && !state.is_cancelled);
        if state.is_cancelled {
            return Err(Error::Cancelled);
        }
        state.in_step += 1;
        drop(state);
        let outcome = work();
        let mut state = self.state.lock();
        (state.in_step, state.has_stepped) = (state.in_step - 1, true);
        outcome
    }

    pub fn hold(&self) -> Hold<'_> {
        self.state.lock().holds += 1;
        Hold(self)
    }

    /// Fails every later step.
    pub fn cancel(&self) {
        self.state.lock().is_cancelled = true;
        self.changed.notify_all();
    }

    /// Whether a step is under way, or has ended since the last call. If not, the threads are
    /// waiting for the GPU.
    pub fn is_stepping(&self) -> bool {
        let mut state = self.state.lock();
        std::mem::take(&mut state.has_stepped) || state.in_step > 0
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.state.lock().holds -= 1;
        self.0.changed.notify_all();
    }
}
