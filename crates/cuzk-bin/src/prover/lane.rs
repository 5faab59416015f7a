//! Work on requests outside the engine.

use std::sync::Arc;

use anyhow::Result;
use cuzk_sched::Class;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

/// The threads that decode, check and aggregate for one class, so that no class waits for another.
pub(super) struct Lane {
    turns: Arc<Semaphore>,
    pool: Arc<rayon::ThreadPool>,
}

impl Lane {
    pub fn new(class: Class) -> Result<Self> {
        let pool =
            rayon::ThreadPoolBuilder::new().thread_name(move |_| format!("decode {class:?}"));
        Ok(Self { turns: Arc::new(Semaphore::new(2)), pool: Arc::new(pool.build()?) })
    }

    /// Runs `work` in order of arrival. A panic in it is an error.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (turn, pool) = (self.turns.clone().acquire_owned().await?, self.pool.clone());
        spawn_blocking(move || (pool.install(work), turn).0).await?
    }
}
