//! Everything that the engine decides, as a state machine behind one lock.
//!
//! Nothing here blocks, computes, logs or calls a back end. An event changes the state, `dispatch`
//! starts what can now start, and the resulting [`Task`]s run once the lock is released.

// The data, each module using only those above it.
pub(crate) mod ledger;

pub(crate) mod job;

pub(crate) mod task;

pub(crate) mod device;

// The methods of `State`, by subject.
mod admission;
mod background;
mod charges;
mod dispatch;
mod faults;
mod idle;
mod keys;
mod placement;
mod progress;
mod retries;
mod snapshot;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use self::device::{Device, Duty};
use self::job::{Entry, Partition};
use self::ledger::{KeyId, Lease, Ledger};
use self::task::{Alarm, BackgroundWork, ChargeRequest, Preload, Task, WorkerId};
use crate::config::Config;
use crate::job::Class;
use crate::rank::Rank;
use crate::status::Counters;

/// Whether lower ranks may take RAM. They may not while a better rank waits for some.
#[derive(Clone, Copy, PartialEq)]
enum Ram {
    Free,
    Awaited,
}

pub(crate) struct State {
    config: Config,
    ledger: Ledger,
    devices: Vec<Device>,
    jobs: BTreeMap<Rank, Entry>,
    /// Loads that wait for a worker.
    preloads: Vec<Preload>,
    /// The keys that a caller has preloaded, which stay however long they are idle.
    preloaded: BTreeSet<KeyId>,
    /// Requests for RAM outside jobs: those that wait, and those granted.
    charge_requests: BTreeMap<Rank, ChargeRequest>,
    charges: BTreeMap<Rank, Lease>,
    background: BTreeMap<u64, BackgroundWork>,
    /// The witnesses being made, by class. Those of cancelled jobs count until they end.
    synthesizing: [usize; 3],
    counters: BTreeMap<String, Counters>,
    pub devices_lost: Alarm,
    pub restart_needed: Alarm,
    pub draining: bool,
    /// Answers that have been decided, but whose callbacks have not returned.
    pub undelivered: usize,
    pub tasks: Vec<Task>,
}

impl State {
    pub fn new(config: Config, ram: u64, devices: Vec<Device>) -> Self {
        Self {
            ledger: Ledger::new(ram, &config),
            config,
            devices,
            jobs: BTreeMap::new(),
            preloads: Vec::new(),
            preloaded: BTreeSet::new(),
            charge_requests: BTreeMap::new(),
            charges: BTreeMap::new(),
            background: BTreeMap::new(),
            synthesizing: [0; 3],
            counters: BTreeMap::new(),
            devices_lost: Alarm::default(),
            restart_needed: Alarm::default(),
            draining: false,
            undelivered: 0,
            tasks: Vec::new(),
        }
    }

    /// Whether no call is inside a back end, hung ones aside.
    pub fn devices_are_idle(&self) -> bool {
        !self.devices.iter().any(Device::is_working)
    }

    /// Whether every job has its answer and has returned its memory.
    pub fn is_drained(&self) -> bool {
        let awaited = self.preloads.iter().any(|preload| preload.reply.is_some());
        self.jobs.is_empty() && !awaited && self.undelivered == 0 && !self.ledger.has_key_in_use()
    }

    /// Has witnesses dropped on another thread. Their memory counts until that is done.
    fn free(&mut self, class: Class, partitions: Vec<Partition>) {
        if !partitions.is_empty() {
            self.tasks.push(Task::Free(class, partitions));
        }
    }

    /// Has `action` run outside the lock, where it can block or panic without harm to other jobs.
    fn later(&mut self, action: impl FnOnce() + Send + 'static) {
        self.tasks.push(Task::Later(Box::new(action)));
    }

    /// Drops `value` outside the lock: it may be large, or hold the caller's own code.
    fn discard(&mut self, value: impl Send + 'static) {
        self.later(move || drop(value));
    }

    fn assign(&mut self, id: WorkerId, duty: Duty) {
        let device = &mut self.devices[id.device];
        if device.is_idle() {
            device.interlock.beat();
        }
        device.workers[id.worker].duty = Some((Instant::now(), duty));
    }

    /// Frees a worker whose call has returned, and gives what it was doing.
    fn relieve(&mut self, id: WorkerId) -> Option<Duty> {
        let device = &mut self.devices[id.device];
        let (_, duty) = device.workers[id.worker].duty.take()?;
        match duty {
            Duty::Hung(bytes) => self.ledger.held_by_hung_calls -= bytes,
            Duty::Prove(..) | Duty::Load(..) => device.last_used = Instant::now(),
            Duty::Evict(_) | Duty::Shrink | Duty::Recover => {}
        }
        Some(duty)
    }
}
