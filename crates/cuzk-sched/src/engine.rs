//! The engine's public face.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use cuzk_gpu::backend::Keep;
use cuzk_gpu::{Backend, ProvingKey};

use crate::error::contain;
use crate::state::{Admitted, Fit, Preload, Rank, State, Submission};
use crate::work::Shared;
use crate::{Config, Error, Handle, Job, Options, Proved, Result, Snapshot, Ticket, Timeline};

/// The most partitions that one job may have.
pub const MAX_PARTITIONS: usize = 1 << 16;

/// Takes jobs from any thread, and proves them on its devices.
///
/// Dropping it cancels all jobs, and waits until no call is left in a working device.
pub struct Engine {
    shared: Arc<Shared>,
    next_id: AtomicU64,
    _watchdog: crossbeam_channel::Sender<()>,
}

impl Engine {
    /// Starts an engine. It takes jobs at once, while the devices run their self-tests.
    pub fn new(backends: Vec<Arc<dyn Backend>>, config: Config) -> Result<Self> {
        config.validate(backends.len())?;
        let ram = crate::ram_budget(config.ram_limit)?;
        if config.pinned > ram {
            return Err(Error::TooLarge { needed: config.pinned, budget: ram });
        }
        let timeout = config.hang_timeout;
        let shared = Arc::new(Shared::new(backends, config, ram)?);
        let (watchdog, stop) = crossbeam_channel::bounded(0);
        let watched = Arc::downgrade(&shared);
        std::thread::Builder::new()
            .name("cuzk-watchdog".into())
            .spawn(move || crate::watchdog::watch(watched, timeout, stop))
            .map_err(|error| Error::Start { reason: format!("no watchdog thread: {error}") })?;
        shared.update(|_| ());
        Ok(Self { shared, next_id: AtomicU64::new(1), _watchdog: watchdog })
    }

    /// Queues a job without blocking, or refuses one that can never run.
    pub fn submit(&self, job: impl Job, options: Options) -> Result<Handle> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        // Nobody listens if the handle has been dropped.
        let ticket = self.submit_with(job, options, move |result| drop(reply.send(result)))?;
        Ok(Handle { ticket, answer })
    }

    /// Like [`submit`](Self::submit), for callers that must not block. Unless the job is refused,
    /// `done` is called exactly once, on any thread and perhaps before this returns. It should be
    /// quick, and must not wait for the engine.
    pub fn submit_with(
        &self,
        job: impl Job,
        options: Options,
        done: impl FnOnce(Result<Proved>) + Send + 'static,
    ) -> Result<Ticket> {
        let submitted = Instant::now();
        let describe = || (self.fit(job.key()), job.partitions(), job.witness_bytes());
        let (fit, partitions, witness_bytes) = contain("admission", describe)?;
        if !(1..=MAX_PARTITIONS).contains(&partitions) {
            return Err(Error::Partitions { found: partitions });
        }
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let rank = Rank::new(options.class, options.priority, id);
        let answered = Arc::<AtomicBool>::default();
        let (key, job, reply) = (fit.key.clone(), Box::new(job), Box::new(done));
        let admitted = Arc::new(Admitted { rank, job, key, answered: answered.clone() });
        let job =
            Submission { admitted, options, fit, partitions, witness_bytes, submitted, reply };
        self.shared.update(|state| state.admit(job))?;
        Ok(Ticket { shared: Arc::downgrade(&self.shared), rank, answered })
    }

    /// Loads `key` on each device that takes jobs of `kind`, and blocks until that is done. It
    /// fails if no device could load it.
    ///
    /// A [reserved](Keep::Reserved) key is never evicted to make room, is loaded again after a
    /// reset, and lets its jobs run between two slices of a lower class's kernels.
    pub fn preload(&self, key: &Arc<ProvingKey>, kind: &str, keep: Keep) -> Result<()> {
        let (reply, replies) = std::sync::mpsc::channel();
        let preload =
            Preload { fit: self.fit(key.clone()), kind: kind.into(), keep, device: 0, reply };
        self.shared.update(|state| state.preload(preload))?;
        replies.iter().reduce(Result::or).unwrap_or(Err(Error::Cancelled))
    }

    /// Frees all that the engine and its devices hold of `key`, and blocks until that is done.
    pub fn evict(&self, key: &Arc<ProvingKey>) -> Result<()> {
        let id = key.id();
        self.shared.update(|state| state.evict(id))?;
        self.shared.wait_until(|state| !state.is_leaving(id));
        Ok(())
    }

    /// The present state. It never waits for a device, not even a hung one.
    pub fn snapshot(&self) -> Snapshot {
        let infos = self.backends().map(Backend::info).collect();
        let mut snapshot = self.shared.state.lock().snapshot(self.shared.recorder.uptime(), infos);
        for status in &mut snapshot.keys {
            status.residency = self.backends().map(|b| b.residency(&status.key)).collect();
        }
        snapshot
    }

    /// The latest [events](Config::timeline_events).
    pub fn timeline(&self) -> Timeline {
        self.shared.recorder.timeline()
    }

    /// Has `report` called, with the reasons, when the last device is set aside, or at once if it
    /// has been. From then on every job fails, and only a new process can help.
    pub fn on_devices_lost(&self, report: impl FnOnce(String) + Send + 'static) {
        self.shared.update(|state| state.on_devices_lost(Box::new(report)));
    }

    /// Refuses new jobs from now on, and blocks until all the others have had their answers.
    pub fn drain(&self) {
        self.shared.update(|state| state.draining = true);
        self.shared.wait_until(State::is_drained);
    }

    fn backends(&self) -> impl Iterator<Item = &dyn Backend> {
        self.shared.devices.iter().map(|device| &*device.backend)
    }

    fn fit(&self, key: Arc<ProvingKey>) -> Fit {
        Fit::new(key, self.backends())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shared.update(State::cancel_all);
        self.shared.wait_until(State::devices_are_idle);
    }
}
