//! The engine's public face.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cuzk_gpu::backend::{Keep, KeyWork};
use cuzk_gpu::{Backend, ProvingKey};

use crate::background::Background;
use crate::config::Config;
use crate::error::{Error, MAX_PARTITIONS, Result, contain};
use crate::handle::{Charge, Handle, Loading, Ticket};
use crate::job::{Class, Job, Options, Proved};
use crate::ram::ram_budget;
use crate::rank::Rank;
use crate::state::State;
use crate::state::job::{Admitted, Submission};
use crate::state::ledger::KeyNeeds;
use crate::state::task::{ChargeRequest, Preload};
use crate::status::Snapshot;
use crate::timeline::Timeline;
use crate::work::Shared;

/// Cancelled calls return within a slice, so one that takes this long is stuck.
const DROP_PATIENCE: Duration = Duration::from_secs(10);

/// Takes jobs from any thread, and proves them on its devices.
///
/// Dropping it cancels all jobs, and waits up to 10 s for their calls to leave the devices.
pub struct Engine {
    shared: Arc<Shared>,
    next_job: AtomicU64,
    /// Numbers charges and background work.
    next_other: AtomicU64,
    _stops_the_clock: crossbeam_channel::Sender<()>,
}

impl Engine {
    /// Starts an engine. It takes jobs at once, while the devices run their self-tests.
    pub fn new(backends: Vec<Arc<dyn Backend>>, config: Config) -> Result<Self> {
        config.validate(backends.len())?;
        let ram = ram_budget(config.ram_limit)?;
        if config.pinned > ram {
            return Err(Error::TooLarge { needed: config.pinned, budget: ram });
        }
        let hang_timeout = config.hang_timeout;
        let shared = Arc::new(Shared::new(backends, config, ram)?);
        let ((_stops_the_clock, stop), weak) =
            (crossbeam_channel::bounded(0), Arc::downgrade(&shared));
        std::thread::Builder::new()
            .name("cuzk-clock".into())
            .spawn(move || crate::clock::run(weak, hang_timeout, stop))
            .map_err(|error| Error::Start { reason: format!("no watchdog thread: {error}") })?;
        shared.update(|_| ());
        Ok(Self { shared, next_job: 1.into(), next_other: 1.into(), _stops_the_clock })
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
        let describe = || (self.needs(job.key()), job.partitions(), job.witness_bytes());
        let (needs, partitions, witness_bytes) = contain("admission", describe)?;
        if !(1..=MAX_PARTITIONS).contains(&partitions) {
            return Err(Error::Partitions { found: partitions });
        }
        let id = self.next_job.fetch_add(1, Ordering::Relaxed);
        let rank = Rank::new(options.class, options.priority, id);
        let answered = Arc::<AtomicBool>::default();
        let (key, job, reply) = (needs.key.clone(), Box::new(job), Box::new(done));
        let admitted = Arc::new(Admitted {
            rank,
            label: options.label.as_str().into(),
            job,
            key,
            answered: answered.clone(),
        });
        let job =
            Submission { admitted, options, needs, partitions, witness_bytes, submitted, reply };
        self.shared.try_update(|state| state.admit(job))?;
        Ok(Ticket { shared: Arc::downgrade(&self.shared), rank, answered })
    }

    /// Loads `key` on each device that takes jobs of `kind`, and blocks until that is done. It
    /// fails if no device could load it. The key then stays however long it is idle.
    ///
    /// A [reserved](Keep::Reserved) key is never evicted for other work, is loaded again after a
    /// reset, and lets its jobs run between two slices of a lower class's kernels.
    pub fn preload(&self, key: &Arc<ProvingKey>, kind: &str, keep: Keep) -> Result<()> {
        self.start_preload(key, kind, keep)?.wait_for_all()
    }

    /// Like [`preload`](Self::preload), without blocking.
    pub fn start_preload(&self, key: &Arc<ProvingKey>, kind: &str, keep: Keep) -> Result<Loading> {
        let (reply, outcomes) = std::sync::mpsc::channel();
        let needs = contain("admission", || self.needs(key.clone()))?;
        let (kind, not_before, reply) = (kind.into(), Instant::now(), Some(reply));
        let preload = Preload { needs, kind, keep, device: 0, not_before, reply };
        self.shared.try_update(|state| state.preload(preload))?;
        Ok(Loading { outcomes })
    }

    /// Undoes a preload's hold on `key`, so that work may wait for its memory rather than be
    /// refused. Call it before the key's successor is reserved.
    pub fn demote(&self, key: &ProvingKey) {
        self.shared.update(|state| state.demote(key.id()));
    }

    /// Frees all that the engine and its devices hold of `key`, and blocks until that is done.
    pub fn evict(&self, key: &Arc<ProvingKey>) -> Result<()> {
        self.start_eviction(key)?;
        self.shared.wait_until(|state| !state.is_evicting(key.id()));
        Ok(())
    }

    /// Like [`evict`](Self::evict), without blocking.
    pub fn start_eviction(&self, key: &ProvingKey) -> Result<()> {
        self.shared.try_update(|state| state.evict(key.id()))
    }

    /// Asks for RAM from the budget, ahead of the partitions of `class`; or refuses what can never
    /// fit. Unless it is refused or dropped first, `granted` is called once, as `done` is for
    /// [`submit_with`](Self::submit_with).
    ///
    /// Jobs may wait for this RAM, so its holder must not wait for a job.
    pub fn charge(
        &self,
        class: Class,
        bytes: u64,
        granted: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<Charge> {
        let rank = Rank::new(class, 0, self.next_other.fetch_add(1, Ordering::Relaxed));
        let request = ChargeRequest { bytes, granted: Box::new(granted) };
        self.shared.try_update(|state| state.request_charge(rank, request))?;
        Ok(Charge { shared: Arc::downgrade(&self.shared), rank })
    }

    /// Runs `work` on this thread, behind every class and with `ram` bytes of the budget.
    ///
    /// It starts once no job is queued and the RAM is free. Each call of the back end that it is
    /// given waits until no job is queued. The calls fail with
    /// [`Cancelled`](cuzk_gpu::Error::Cancelled) once a job needs that RAM, or the engine drains:
    /// `work` should then return, and can be run again.
    pub fn background<T>(&self, ram: u64, work: impl FnOnce(&dyn KeyWork) -> T) -> Result<T> {
        let id = self.next_other.fetch_add(1, Ordering::Relaxed);
        Ok(work(&Background::begin(&self.shared, id, ram)?))
    }

    /// The present state. It never waits for a device, not even a hung one.
    pub fn snapshot(&self) -> Snapshot {
        let infos = self.shared.backends().map(Backend::info).collect();
        let mut snapshot = self.shared.state.lock().snapshot(self.shared.recorder.uptime(), infos);
        for status in &mut snapshot.keys {
            status.residency = self.shared.backends().map(|b| b.residency(&status.key)).collect();
        }
        snapshot
    }

    /// Fails, with the reasons, unless some device has passed its self-test and is not set aside.
    pub fn check_devices(&self) -> Result<()> {
        self.shared.state.lock().check_devices()
    }

    /// The latest [events](Config::timeline_events).
    pub fn timeline(&self) -> Timeline {
        self.shared.recorder.timeline()
    }

    /// Has `report` called, with the reasons, when the last device is set aside, or at once if it
    /// has been. From then on every job fails, and only a new process can help.
    pub fn on_devices_lost(&self, report: impl FnOnce(String) + Send + 'static) {
        self.shared.update(|state| state.devices_lost.listen(report));
    }

    /// Like [`on_devices_lost`](Self::on_devices_lost), but also as soon as one device has an error
    /// that only a new process can clear. The other devices then prove on.
    pub fn on_restart_needed(&self, report: impl FnOnce(String) + Send + 'static) {
        self.shared.update(|state| state.restart_needed.listen(report));
    }

    /// Refuses new jobs from now on, and blocks until all the others have had their answers.
    pub fn drain(&self) {
        self.shared.update(|state| state.draining = true);
        self.shared.wait_until(State::is_drained);
    }

    fn needs(&self, key: Arc<ProvingKey>) -> KeyNeeds {
        KeyNeeds::new(key, self.shared.backends())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shared.update(|state| state.stop(&Error::Cancelled));
        // The clock's ticks have this looked at again.
        let began = Instant::now();
        self.shared.wait_until(|state| state.devices_are_idle() || began.elapsed() > DROP_PATIENCE);
    }
}

#[cfg(test)]
mod tests {
    use cuzk_gpu::cpu::Cpu;

    use super::*;

    #[test]
    fn a_panic_in_the_state_machine_answers_all_that_wait_and_asks_for_a_new_process() {
        let config = Config { ram_limit: Some(800), self_test: false, ..Config::default() };
        let engine = Engine::new(vec![Arc::new(Cpu::new())], config).unwrap();
        let (report, reports) = std::sync::mpsc::channel();
        let _held = engine.charge(Class::Bulk, 600, drop).unwrap();
        let refusal = report.clone();
        let refused =
            move |result: Result<()>| refusal.send(result.unwrap_err().to_string()).unwrap();
        let _waiting = engine.charge(Class::Bulk, 600, refused).unwrap();
        engine.on_restart_needed(move |reason| report.send(reason).unwrap());
        engine.shared.update(|_| panic!("a bug"));
        let told = reports.try_iter().filter(|text| text.contains("panic in the scheduler: a bug"));
        assert_eq!(told.count(), 2);
    }
}
