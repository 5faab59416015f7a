//! Keeps the device, the host and the disk busy at once.
//!
//! These are plain threads. A rayon task that holds a device's lock could steal another that
//! wants it.

use std::thread::{self, ScopedJoinHandle};

use parking_lot::Mutex;

use crate::Result;

/// Waits for a thread, and passes its panic on.
pub(crate) fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Runs two jobs at once.
pub(crate) fn both<A: Send, B>(
    first: impl FnOnce() -> Result<A> + Send,
    second: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        Ok((join(first)?, second?))
    })
}

/// Works through `batches` on `threads` threads, each with scratch memory of its own. After a
/// failure no batch is begun.
pub(crate) fn on_threads<T, S: Default>(
    threads: usize,
    batches: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut S, T) -> Result<()> + Sync,
) -> Result<()> {
    let queue = Mutex::new(Some(batches));
    let worker = || {
        let mut scratch = S::default();
        std::iter::from_fn(|| queue.lock().as_mut()?.next())
            .try_for_each(|batch| work(&mut scratch, batch))
            .inspect_err(|_| *queue.lock() = None)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        threads.into_iter().try_for_each(join)
    })
}
