//! The CPU's side of a [`Gate`].

use std::time::Instant;

use crate::Result;
use crate::arith::YieldPoint;
use crate::backend::{Gate, Keep, Pause, TraceEvent};

/// A held gate. Dropping it releases the gate.
pub(super) struct GateGuard<'a>(&'a mut dyn Gate);

impl<'a> GateGuard<'a> {
    pub fn acquire(gate: &'a mut dyn Gate, keep: Keep) -> Result<Self> {
        gate.acquire(keep)?;
        Ok(Self(gate))
    }

    /// Runs `work`, and reports its time outside pauses as events called `name`.
    ///
    /// Calls share no working memory on the CPU, so every pause is a [`Pause::Stage`].
    pub fn stage<T>(
        &mut self,
        name: &'static str,
        work: impl FnOnce(YieldPoint) -> Result<T>,
    ) -> Result<T> {
        let since =
            |start: Instant| TraceEvent { name, computes: true, start, duration: start.elapsed() };
        let mut start = Instant::now();
        let result = work(&mut || {
            if self.0.should_pause(Pause::Stage) {
                self.0.record(since(start));
                self.0.pause(Pause::Stage)?;
                start = Instant::now();
            }
            Ok(())
        })?;
        self.0.record(since(start));
        Ok(result)
    }
}

impl Drop for GateGuard<'_> {
    fn drop(&mut self) {
        self.0.release();
    }
}
