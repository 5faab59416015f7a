//! Reading keys, which may take any time, without holding up urgent work.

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
    pub fn read(
        &self,
        pace: &Pace,
        key: &ProvingKey,
        query: Query,
        first: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let _reading = pace.read()?;
        if let Some(rate) = self.rate {
            let mut busy_until = self.busy_until.lock();
            let time = Duration::from_secs_f64(out.len() as f64 / rate as f64);
            *busy_until = Instant::now().max(*busy_until) + time;
            let wait = busy_until.saturating_duration_since(Instant::now());
            drop(busy_until);
            std::thread::sleep(wait);
        }
        key.read(query, first..first + out.len() / query.curve().point_bytes(), out)
    }
}

/// How long after a step its thread counts as alive. Any step but a read takes far less.
const STEP_TIME: Duration = Duration::from_secs(2);

/// The yield points of threads that read, copy and pin. Each short piece of such work is a *step*.
#[derive(Default)]
pub struct Pace {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    holds: usize,
    is_cancelled: bool,
    reads: usize,
    last_step: Option<Instant>,
}

/// While this lives, no step begins.
pub struct Hold<'a>(&'a Pace);

/// While this lives, its thread waits for the disk.
pub struct Reading<'a>(&'a Pace);

impl Pace {
    /// Begins a step, once nothing holds it back.
    pub fn step(&self) -> Result<()> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.holds > 0 && !state.is_cancelled);
        state.last_step = Some(Instant::now());
        if state.is_cancelled { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Begins a step that may take any time.
    pub fn read(&self) -> Result<Reading<'_>> {
        self.step()?;
        self.state.lock().reads += 1;
        Ok(Reading(self))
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

    /// Whether a thread is reading, or has just begun a step. If not, they are waiting for the GPU.
    pub fn is_alive(&self) -> bool {
        let state = self.state.lock();
        state.reads > 0 || state.last_step.is_some_and(|step| step.elapsed() < STEP_TIME)
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.state.lock().reads -= 1;
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.state.lock().holds -= 1;
        self.0.changed.notify_all();
    }
}
