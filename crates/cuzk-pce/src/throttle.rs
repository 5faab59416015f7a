//! Lets memory-heavy work slow the matrix products down.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// How long one poll gives way. A poll comes about every 50 µs of work.
const YIELD: Duration = Duration::from_micros(200);

/// A count of the callers that want the memory bus to themselves. Clones share the count.
#[derive(Clone, Debug, Default)]
pub struct Throttle {
    holders: Arc<AtomicUsize>,
    yields: Arc<AtomicUsize>,
}

impl Throttle {
    /// Slows every product that polls this throttle, until the guard is dropped.
    #[must_use = "the throttle is released when the guard is dropped"]
    pub fn hold(&self) -> ThrottleGuard<'_> {
        self.holders.fetch_add(1, Ordering::Relaxed);
        ThrottleGuard(self)
    }

    /// Whether any guard is alive.
    pub fn is_held(&self) -> bool {
        self.holders.load(Ordering::Relaxed) != 0
    }

    /// How often a product has given way, for a benchmark to show that the throttle acted.
    pub fn yields(&self) -> usize {
        self.yields.load(Ordering::Relaxed)
    }

    /// Sleeps briefly if the throttle is held. It never waits for the release, because the holder
    /// may need this very thread of the pool to finish.
    pub(crate) fn poll(&self) {
        if self.is_held() {
            self.yields.fetch_add(1, Ordering::Relaxed);
            std::thread::sleep(YIELD);
        }
    }
}

/// One hold on a [`Throttle`].
#[derive(Debug)]
pub struct ThrottleGuard<'a>(&'a Throttle);

impl Drop for ThrottleGuard<'_> {
    fn drop(&mut self) {
        self.0.holders.fetch_sub(1, Ordering::Relaxed);
    }
}
