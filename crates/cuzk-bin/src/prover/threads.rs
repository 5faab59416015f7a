//! Blocking work, kept off the runtime's threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Context, Result};
use cuzk_sched::Class;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// Runs `work` on a new thread. A panic in it is an error.
///
/// This is for work that may hang on a disk or a driver. The runtime waits for the tasks of
/// `spawn_blocking` when it shuts down, so one of those would keep the process alive.
pub(super) async fn detached<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (reply, result) = oneshot::channel();
    std::thread::Builder::new().name("cuzk-io".into()).spawn(move || drop(reply.send(work())))?;
    result.await.context("a thread panicked")?
}

/// The threads that decode, check and aggregate for one class, so that no class waits for another.
pub(super) struct Pool {
    /// Two requests at a time keep the threads busy.
    permits: Arc<Semaphore>,
    threads: rayon::ThreadPool,
}

impl Pool {
    pub fn new(class: Class) -> Result<Self> {
        let threads =
            rayon::ThreadPoolBuilder::new().thread_name(move |_| format!("decode {class:?}"));
        Ok(Self { permits: Arc::new(Semaphore::new(2)), threads: threads.build()? })
    }

    /// Waits for leave to run, in order of arrival.
    pub async fn permit(&self) -> Result<OwnedSemaphorePermit> {
        Ok(self.permits.clone().acquire_owned().await?)
    }

    /// Runs `work` in order of arrival. A panic in it is an error.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_holding(self.permit().await?, work).await
    }

    /// Runs `work` at once, and keeps `held` until it ends, even if the caller leaves.
    pub async fn run_holding<T: Send + 'static>(
        &self,
        held: impl Send + 'static,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        self.threads.spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(work));
            drop(held);
            drop(outcome.map(|outcome| reply.send(outcome)));
        });
        result.await.context("a thread panicked")?
    }
}
