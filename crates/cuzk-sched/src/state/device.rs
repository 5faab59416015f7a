//! What the engine keeps of a device and its workers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use cuzk_gpu::backend::DeviceInfo;

use super::job::{Admitted, Partition};
use super::ledger::{KeyId, Lease};
use super::task::Preload;
use crate::config::Config;
use crate::error::Error;
use crate::interlock::Interlock;
use crate::job::Class;
use crate::status::Health;

pub(super) struct Worker {
    /// `None` for the maintenance worker, which tests, resets, evicts and shrinks.
    pub class: Option<Class>,
    /// What it is doing, and since when.
    pub duty: Option<(Instant, Duty)>,
}

pub(super) enum Duty {
    Prove(Arc<Admitted>, Vec<Partition>),
    Load(Preload, Lease),
    Evict(KeyId),
    Shrink,
    Recover,
    /// A call that the engine has given up on. It keeps this much RAM for as long as it lasts.
    Hung(u64),
}

pub(crate) struct Device {
    /// How messages name it.
    pub(super) name: String,
    pub(super) is_gpu: bool,
    pub(super) interlock: Arc<Interlock>,
    pub(super) health: Health,
    pub(super) workers: Vec<Worker>,
    /// The calls of background work that are inside it. They run on their callers' threads.
    pub(super) background_calls: usize,
    pub(super) last_used: Instant,
    pub(super) last_shrunk: Instant,
    /// When it was lately found at fault, oldest first.
    pub(super) recent_faults: VecDeque<Instant>,
    pub(super) faults: u64,
    pub(super) resets: u64,
    pub(super) proofs: u64,
}

impl Device {
    pub fn new(info: &DeviceInfo, interlock: Arc<Interlock>, config: &Config) -> Self {
        let sharing =
            [Class::Deadline, Class::Bulk].map(|c| vec![Some(c); config.gpu_workers_per_device]);
        let classes = [None, Some(Class::Urgent)].into_iter().chain(sharing.concat());
        Self {
            name: info.to_string(),
            is_gpu: info.gpu.is_some(),
            interlock,
            health: if config.self_test { Health::Starting } else { Health::Ready },
            workers: classes.map(|class| Worker { class, duty: None }).collect(),
            background_calls: 0,
            last_used: Instant::now(),
            last_shrunk: Instant::now(),
            recent_faults: VecDeque::new(),
            faults: 0,
            resets: 0,
            proofs: 0,
        }
    }

    pub fn worker_count(&self) -> usize {
        self.workers.len()
    }

    pub(super) fn is_alive(&self) -> bool {
        !matches!(self.health, Health::SetAside(_))
    }

    pub(super) fn why_set_aside(&self) -> Option<String> {
        let Health::SetAside(reason) = &self.health else { return None };
        Some(format!("{} was set aside: {reason}", self.name))
    }

    /// The error for work whose last attempt failed here.
    pub(super) fn error(&self, attempts: u32, cause: &str) -> Error {
        Error::Device { device: self.name.clone(), attempts, cause: cause.into() }
    }

    pub(super) fn duties(&self) -> impl Iterator<Item = &Duty> {
        self.workers.iter().flat_map(|worker| &worker.duty).map(|(_, duty)| duty)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.duties().next().is_none() && self.background_calls == 0
    }

    /// Whether a call is inside it that the engine has not given up on.
    pub(super) fn is_working(&self) -> bool {
        self.duties().any(|duty| !matches!(duty, Duty::Hung(_)))
            || self.background_calls > 0 && self.is_alive()
    }

    /// Whether work of `class` can start now. On a GPU a background call has the shared workspace,
    /// and work that waited for that would do so while it held the interlock.
    pub(super) fn takes(&self, class: Class) -> bool {
        let blocked = self.is_gpu && self.background_calls > 0 && class != Class::Urgent;
        self.health == Health::Ready && !blocked
    }

    pub(super) fn free_workers(&self, class: Option<Class>) -> impl Iterator<Item = usize> {
        let free = move |worker: &Worker| worker.class == class && worker.duty.is_none();
        (0..self.workers.len()).filter(move |&index| free(&self.workers[index]))
    }
}
