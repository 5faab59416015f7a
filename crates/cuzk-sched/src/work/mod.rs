//! Carries out what the [`State`] decides, outside its lock.

mod device;
mod host;

use std::sync::Arc;

use cuzk_gpu::Backend;
use cuzk_gpu::groth16::{Pending, Proof};
use parking_lot::{Condvar, Mutex};
use rayon::ThreadPool;

pub(crate) use self::device::Call;
use crate::error::contain;
use crate::interlock::Interlock;
use crate::pools::{Lane, worker_pool};
use crate::state::{Admitted, Computed, Lease, Part, Slot, State, worker_classes};
use crate::timeline::Recorder;
use crate::{Class, Config, Result};

/// Something to do. Each ends by reporting to the state.
pub(crate) enum Task {
    Synthesize {
        job: Arc<Admitted>,
        index: usize,
        lease: Lease,
    },
    Device(Slot, Call),
    Finish(Computed, Unfinished),
    Free(Class, Vec<Part>),
    /// Gives a job its answer.
    Deliver(Box<dyn FnOnce() + Send>),
    /// Runs other code of the caller's.
    Call(Box<dyn FnOnce() + Send>),
}

/// A group's proofs as they leave a worker.
pub(crate) enum Unfinished {
    Pending(Pending),
    /// Without the split API, the worker has assembled them.
    Assembled(Vec<Proof>),
}

pub(crate) struct Device {
    pub backend: Arc<dyn Backend>,
    pub interlock: Arc<Interlock>,
    workers: Vec<ThreadPool>,
}

/// What the engine and its tasks share.
pub(crate) struct Shared {
    config: Config,
    pub state: Mutex<State>,
    changed: Condvar,
    pub devices: Vec<Device>,
    /// By class.
    lanes: Vec<Lane>,
    pub recorder: Recorder,
}

impl Shared {
    pub fn new(backends: Vec<Arc<dyn Backend>>, config: Config, ram: u64) -> Result<Self> {
        let count = backends.len();
        let device = |backend: Arc<dyn Backend>| {
            let pools = worker_classes(&config).into_iter().map(|_| worker_pool(&*backend, count));
            Ok(Device {
                workers: pools.collect::<Result<_>>()?,
                backend,
                interlock: Arc::default(),
            })
        };
        let devices: Vec<_> = backends.into_iter().map(device).collect::<Result<_>>()?;
        let interlocks: Vec<_> = devices.iter().map(|device| device.interlock.clone()).collect();
        Ok(Self {
            state: Mutex::new(State::new(config.clone(), ram, &interlocks)),
            changed: Condvar::new(),
            devices,
            lanes: Class::ALL
                .iter()
                .map(|&class| Lane::new(class, &config))
                .collect::<Result<_>>()?,
            recorder: Recorder::new(config.timeline_events),
            config,
        })
    }

    /// Applies an event, and starts all that follows from it.
    pub fn update<T>(self: &Arc<Self>, event: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = event(&mut state);
        state.dispatch();
        let mut tasks = std::mem::take(&mut state.tasks);
        drop(state);
        self.changed.notify_all();
        // The caller's code runs on this thread, so it goes last.
        tasks.sort_by_key(|task| matches!(task, Task::Deliver(_) | Task::Call(_)));
        tasks.into_iter().for_each(|task| self.start(task));
        result
    }

    pub fn wait_until(&self, done: impl Fn(&State) -> bool) {
        self.changed.wait_while(&mut self.state.lock(), |state| !done(state));
    }

    fn start(self: &Arc<Self>, task: Task) {
        let (shared, lane) = (self.clone(), |class: Class| &self.lanes[class as usize]);
        match task {
            Task::Synthesize { job, index, lease } => {
                lane(job.rank.class).synthesis.spawn(move || shared.synthesize(&job, index, lease));
            }
            Task::Device(slot, call) => {
                self.devices[slot.device].workers[slot.worker]
                    .spawn(move || shared.call(slot, call));
            }
            Task::Finish(computed, proofs) => {
                lane(computed.job.rank.class).finish.spawn(move || shared.finish(computed, proofs));
            }
            Task::Free(class, parts) => lane(class).finish.spawn(move || {
                let leases = parts.into_iter().map(|part| part.lease).collect();
                shared.update(|state| state.freed(leases));
            }),
            Task::Deliver(callback) => {
                call_back(callback);
                self.state.lock().undelivered -= 1;
                self.changed.notify_all();
            }
            Task::Call(callback) => call_back(callback),
        }
    }
}

fn call_back(callback: impl FnOnce()) {
    if let Err(error) = contain("a callback", callback) {
        tracing::error!("{error}");
    }
}
