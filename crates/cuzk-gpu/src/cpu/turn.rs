//! The CPU's side of a [`Gate`].

use std::time::Instant;

use super::Breather;
use crate::Result;
use crate::backend::{Gate, Pause, Span};

/// A held gate. Dropping it releases the gate.
pub(super) struct Turn<'a>(&'a mut dyn Gate);

impl<'a> Turn<'a> {
    pub fn take(gate: &'a mut dyn Gate) -> Result<Self> {
        gate.acquire()?;
        Ok(Self(gate))
    }

    /// Runs `work`, and reports its time outside pauses as spans called `name`.
    ///
    /// Calls share no working memory on the CPU, so every pause is a [`Pause::Stage`].
    pub fn stage<T>(
        &mut self,
        name: &'static str,
        work: impl FnOnce(Breather) -> Result<T>,
    ) -> Result<T> {
        let span = |start: Instant| Span { name, computes: true, start, duration: start.elapsed() };
        let mut start = Instant::now();
        let result = work(&mut || {
            if self.0.should_pause(Pause::Stage) {
                self.0.record(span(start));
                self.0.pause(Pause::Stage)?;
                start = Instant::now();
            }
            Ok(())
        })?;
        self.0.record(span(start));
        Ok(result)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.release();
    }
}
