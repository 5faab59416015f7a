//! The engine's threads.
//!
//! No two classes share a pool, so none waits in another's queue. Each device worker has a pool to
//! itself: it blocks on the interlock, and a thread that stole one worker's call while inside
//! another's would wait for itself.

use cuzk_gpu::backend::DeviceInfo;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::config::{Config, cores};
use crate::error::{Error, Result};
use crate::job::Class;

/// The host threads of one class.
pub(crate) struct HostPools {
    pub synthesis: ThreadPool,
    pub finish: ThreadPool,
}

impl HostPools {
    pub fn new(class: Class, config: &Config) -> Result<Self> {
        // Witnesses give way to the threads that feed devices, and to those of higher classes.
        let niceness = 3 * class as i32;
        Ok(Self {
            synthesis: pool("cuzk-witness", config.synthesis_threads, niceness)?,
            finish: pool("cuzk-finish", config.gpu_threads, 0)?,
        })
    }
}

/// The threads of one worker of a device, which is one of `devices`.
pub(crate) fn worker_pool(info: &DeviceInfo, devices: usize) -> Result<ThreadPool> {
    let threads = if info.gpu.is_some() { (cores() / devices).min(16) } else { cores() };
    pool("cuzk-device", threads.max(2), 0)
}

fn pool(name: &'static str, threads: usize, niceness: i32) -> Result<ThreadPool> {
    ThreadPoolBuilder::new()
        .num_threads(threads)
        .stack_size(8 << 20)
        .thread_name(move |_| name.into())
        .start_handler(move |_| lower_priority(niceness))
        // The panic hook has reported it, and without a handler rayon would abort the process.
        .panic_handler(drop)
        .build()
        .map_err(|error| Error::Start { reason: format!("no threads for {name}: {error}") })
}

/// On Linux niceness belongs to the thread; elsewhere it would reach the whole process. A refusal
/// only costs latency.
fn lower_priority(niceness: i32) {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(niceness);
    #[cfg(not(target_os = "linux"))]
    let _ = niceness;
}
