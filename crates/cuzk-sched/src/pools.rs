//! The engine's threads.
//!
//! No two classes share a pool, so none waits in another's queue. Each device worker has a pool to
//! itself: it blocks on the interlock, and a thread that stole one worker's call while inside
//! another's would wait for itself.

use cuzk_gpu::Backend;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::config::cores;
use crate::{Class, Config, Error, Result};

/// The host threads of one class.
pub(crate) struct Lane {
    pub synthesis: ThreadPool,
    pub finish: ThreadPool,
}

impl Lane {
    pub fn new(class: Class, config: &Config) -> Result<Self> {
        // Witnesses give way to the threads that feed devices, and to those of higher classes.
        let niceness = 3 * class as i32;
        Ok(Self {
            synthesis: pool("cuzk-witness", config.synthesis_threads, niceness)?,
            finish: pool("cuzk-finish", config.gpu_threads, 0)?,
        })
    }
}

/// Whether the back end computes on the host's own cores.
pub(crate) fn is_cpu(backend: &dyn Backend) -> bool {
    backend.info().gpu.is_none()
}

/// The threads of one worker of `backend`, which is one of `devices`.
pub(crate) fn worker_pool(backend: &dyn Backend, devices: usize) -> Result<ThreadPool> {
    let threads = if is_cpu(backend) { cores() } else { (cores() / devices).min(16) };
    pool("cuzk-device", threads.max(2), 0)
}

fn pool(name: &'static str, threads: usize, niceness: i32) -> Result<ThreadPool> {
    ThreadPoolBuilder::new()
        .num_threads(threads)
        .stack_size(8 << 20)
        .thread_name(move |_| name.into())
        .start_handler(move |_| lower_priority(niceness))
        .panic_handler(move |_| tracing::error!("a task in the {name} pool panicked"))
        .build()
        .map_err(|error| Error::Start { reason: format!("no threads for {name}: {error}") })
}

/// On Linux niceness belongs to the thread; elsewhere it would reach the whole process.
fn lower_priority(niceness: i32) {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::nice(niceness) {
        tracing::debug!("cannot lower a thread's priority: {error}");
    }
    #[cfg(not(target_os = "linux"))]
    let _ = niceness;
}
