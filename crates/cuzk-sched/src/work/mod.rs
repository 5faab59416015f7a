//! Carries out what the [`State`] decides, outside its lock.

mod device;
mod host;

use std::sync::Arc;

use cuzk_gpu::Backend;
use cuzk_gpu::backend::DeviceInfo;
use parking_lot::{Condvar, Mutex};
use rayon::ThreadPool;

use crate::config::Config;
use crate::error::{Result, contain};
use crate::interlock::Interlock;
use crate::job::Class;
use crate::pools::{HostPools, worker_pool};
use crate::state::task::Task;
use crate::state::{self, State};
use crate::timeline::Recorder;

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
    pools: Vec<HostPools>,
    pub recorder: Recorder,
}

impl Shared {
    pub fn new(backends: Vec<Arc<dyn Backend>>, config: Config, ram: u64) -> Result<Self> {
        let infos: Vec<_> = backends.iter().map(|backend| backend.info()).collect();
        let (mut devices, mut states) = (Vec::new(), Vec::new());
        for (backend, info) in backends.into_iter().zip(&infos) {
            let interlock = Arc::<Interlock>::default();
            let state = state::device::Device::new(info, interlock.clone(), &config);
            let workers = (0..state.worker_count()).map(|_| worker_pool(info, infos.len()));
            devices.push(Device { backend, interlock, workers: workers.collect::<Result<_>>()? });
            states.push(state);
        }
        let pools = Class::ALL.map(|class| HostPools::new(class, &config));
        let names = infos.iter().map(DeviceInfo::to_string).collect();
        Ok(Self {
            state: Mutex::new(State::new(config.clone(), ram, states)),
            changed: Condvar::new(),
            devices,
            pools: pools.into_iter().collect::<Result<_>>()?,
            recorder: Recorder::new(config.timeline_events, names),
            config,
        })
    }

    pub fn backends(&self) -> impl Iterator<Item = &dyn Backend> {
        self.devices.iter().map(|device| &*device.backend)
    }

    /// Applies an event, and starts all that follows from it.
    pub fn update(self: &Arc<Self>, event: impl FnOnce(&mut State)) {
        let infallible = |state: &mut State| {
            event(state);
            Ok(())
        };
        // The only error is a panic, which every job has then been given.
        self.try_update(infallible).ok();
    }

    /// [`update`](Self::update), for an event that can be refused.
    pub fn try_update<T>(
        self: &Arc<Self>,
        event: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.state.lock();
        let result = contain("the scheduler", || (event(&mut state), state.dispatch()).0);
        if let Err(panic) = &result {
            state.abandon(panic);
        }
        let mut tasks = std::mem::take(&mut state.tasks);
        drop(state);
        self.changed.notify_all();
        // These run on this thread and may block, so they go last, and answers before the log.
        tasks
            .sort_by_key(|task| (matches!(task, Task::Later(_)), matches!(task, Task::Deliver(_))));
        tasks.into_iter().for_each(|task| self.start(task));
        result?
    }

    /// Blocks until `poll` gives something. It may change the state, but not so that work can start.
    pub fn wait_for<T>(&self, mut poll: impl FnMut(&mut State) -> Option<T>) -> T {
        let mut state = self.state.lock();
        loop {
            match poll(&mut state) {
                Some(found) => return found,
                None => self.changed.wait(&mut state),
            }
        }
    }

    pub fn wait_until(&self, holds: impl Fn(&State) -> bool) {
        self.wait_for(|state| holds(state).then_some(()));
    }

    fn start(self: &Arc<Self>, task: Task) {
        let (shared, pools) = (self.clone(), |class: Class| &self.pools[class as usize]);
        match task {
            Task::Synthesize { job, index, lease } => {
                pools(job.rank.class)
                    .synthesis
                    .spawn(move || shared.synthesize(&job, index, lease));
            }
            Task::Device(id, call) => {
                self.devices[id.device].workers[id.worker].spawn(move || shared.call(id, call));
            }
            Task::Finish(group, proofs) => {
                pools(group.job.rank.class).finish.spawn(move || shared.finish(group, proofs));
            }
            Task::Free(class, partitions) => pools(class).finish.spawn(move || {
                let leases = partitions.into_iter().map(|partition| partition.lease).collect();
                shared.update(|state| state.freed(leases));
            }),
            // The panic hook reports a panic in a callback, and nobody else is left to tell.
            Task::Later(action) => drop(contain("a callback", action)),
            Task::Deliver(answer) => {
                drop(contain("a callback", answer));
                self.state.lock().undelivered -= 1;
                self.changed.notify_all();
            }
        }
    }
}
