//! Everything that the engine decides, as a state machine behind one lock.
//!
//! Nothing here blocks, computes or calls a back end. An event changes the state, `dispatch` starts
//! what can now start, and the resulting [`Task`]s run once the lock is released.

mod dispatch;
mod faults;
mod keys;
mod ledger;
mod placement;
mod progress;
mod snapshot;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use blstrs::Scalar;
use cuzk_gpu::ProvingKey;
use cuzk_gpu::groth16::Proof;
use cuzk_pce::Witness;

pub(crate) use self::keys::Preload;
use self::ledger::Ledger;
pub(crate) use self::ledger::{Fit, KeyId, Lease};
use crate::interlock::Interlock;
use crate::timeline::covered;
use crate::work::{Task, Unfinished};
use crate::{
    Class, Config, Counters, Error, Health, Job, Options, PartitionStatus, Proved, Result, Timings,
};

/// A job's place in every queue: lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub class: Class,
    priority: Reverse<i32>,
    pub id: u64,
}

impl Rank {
    pub fn new(class: Class, priority: i32, id: u64) -> Self {
        Self { class, priority: Reverse(priority), id }
    }
}

/// The part of a job that its tasks see.
pub(crate) struct Admitted {
    pub rank: Rank,
    pub job: Box<dyn Job>,
    pub key: Arc<ProvingKey>,
    /// Set when the job is answered, in any way, so that its remaining work stops.
    pub answered: Arc<AtomicBool>,
}

pub(crate) type Reply = Box<dyn FnOnce(Result<Proved>) + Send>;

/// A job as it arrives.
pub(crate) struct Submission {
    pub admitted: Arc<Admitted>,
    pub options: Options,
    pub fit: Fit,
    pub partitions: usize,
    pub witness_bytes: u64,
    pub submitted: Instant,
    pub reply: Reply,
}

/// An unanswered job.
struct Entry {
    job: Submission,
    status: Vec<PartitionStatus>,
    proofs: BTreeMap<usize, Proof>,
    /// The partitions before this one have been started.
    started: usize,
    synthesizing: usize,
    ready: VecDeque<Part>,
    /// Halved when a device runs out of memory.
    max_group: usize,
    /// The devices that have failed it, which it avoids if it can.
    failed_on: BTreeSet<usize>,
    /// Those of them that have been held to account for it.
    blamed: BTreeSet<usize>,
    stages: Stages,
}

/// When a job's partitions were in each stage.
#[derive(Default)]
struct Stages {
    synthesis: Vec<Range<Instant>>,
    key_load: Vec<Range<Instant>>,
    device: Vec<Range<Instant>>,
    finish: Vec<Range<Instant>>,
}

/// A partition with its witness. It keeps both until its proof has verified, for a retry.
pub(crate) struct Part {
    pub index: usize,
    pub witness: Arc<Witness>,
    pub public_inputs: Vec<Scalar>,
    pub lease: Lease,
    attempts: u32,
    /// The device of each attempt that gave an invalid proof.
    wrong_on: Vec<usize>,
}

/// A group that has left its device, on its way to being verified.
pub(crate) struct Computed {
    pub job: Arc<Admitted>,
    pub parts: Vec<Part>,
    device: usize,
    /// The device's count of resets at the time.
    resets: u64,
}

/// A worker's address.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub device: usize,
    pub worker: usize,
}

struct Worker {
    /// `None` for the one that tests, resets and evicts.
    class: Option<Class>,
    duty: Option<(Instant, Duty)>,
}

enum Duty {
    Prove(Arc<Admitted>, Vec<Part>),
    Load(Preload, Lease),
    Evict(KeyId),
    Recover,
    /// A call on a hung device, which keeps this much memory for as long as it lasts.
    Abandoned(u64),
}

struct Device {
    interlock: Arc<Interlock>,
    health: Health,
    workers: Vec<Worker>,
    /// When it was last found at fault, oldest first.
    strikes: VecDeque<Instant>,
    faults: u64,
    resets: u64,
    proofs: u64,
}

impl Device {
    fn is_alive(&self) -> bool {
        !matches!(self.health, Health::SetAside(_))
    }

    fn duties(&self) -> impl Iterator<Item = &Duty> {
        self.workers.iter().flat_map(|worker| &worker.duty).map(|(_, duty)| duty)
    }

    fn is_idle(&self) -> bool {
        self.duties().next().is_none()
    }

    fn free_workers(&self, class: Option<Class>) -> impl Iterator<Item = usize> {
        let free = move |worker: &Worker| worker.class == class && worker.duty.is_none();
        (0..self.workers.len()).filter(move |&index| free(&self.workers[index]))
    }
}

/// The classes of one device's workers.
pub(crate) fn worker_classes(config: &Config) -> Vec<Option<Class>> {
    let shared =
        [Class::Deadline, Class::Bulk].map(|c| vec![Some(c); config.gpu_workers_per_device]);
    [vec![None, Some(Class::Urgent)], shared.concat()].concat()
}

pub(crate) struct State {
    config: Config,
    ledger: Ledger,
    devices: Vec<Device>,
    jobs: BTreeMap<Rank, Entry>,
    preloads: Vec<Preload>,
    /// By class. Cancelled jobs count until their witnesses end.
    synthesizing: [usize; 3],
    counters: BTreeMap<String, Counters>,
    on_devices_lost: Vec<Box<dyn FnOnce(String) + Send>>,
    pub draining: bool,
    /// Answers that have been decided, but whose callbacks have not returned.
    pub undelivered: usize,
    pub tasks: Vec<Task>,
}

impl State {
    pub fn new(config: Config, ram: u64, interlocks: &[Arc<Interlock>]) -> Self {
        let device = |interlock: &Arc<Interlock>| Device {
            interlock: interlock.clone(),
            health: if config.self_test { Health::Starting } else { Health::Ready },
            workers: (worker_classes(&config).into_iter())
                .map(|class| Worker { class, duty: None })
                .collect(),
            strikes: VecDeque::new(),
            faults: 0,
            resets: 0,
            proofs: 0,
        };
        Self {
            ledger: Ledger::new(ram, &config),
            devices: interlocks.iter().map(device).collect(),
            config,
            jobs: BTreeMap::new(),
            preloads: Vec::new(),
            synthesizing: [0; 3],
            counters: BTreeMap::new(),
            on_devices_lost: Vec::new(),
            draining: false,
            undelivered: 0,
            tasks: Vec::new(),
        }
    }

    /// Queues a job, unless it can never run.
    pub fn admit(&mut self, job: Submission) -> Result<()> {
        let (rank, lease) = (job.admitted.rank, job.fit.partition_bytes(job.witness_bytes));
        if let Err(error) = self.may_enter(&job.fit, &job.options.kind, rank.class, lease) {
            self.discard(job);
            return Err(error);
        }
        let entry = Entry {
            status: vec![PartitionStatus::default(); job.partitions],
            job,
            proofs: BTreeMap::new(),
            started: 0,
            synthesizing: 0,
            ready: VecDeque::new(),
            max_group: self.config.max_group,
            failed_on: BTreeSet::new(),
            blamed: BTreeSet::new(),
            stages: Stages::default(),
        };
        self.jobs.insert(rank, entry);
        Ok(())
    }

    fn may_enter(&self, fit: &Fit, kind: &str, class: Class, lease: u64) -> Result<()> {
        if self.draining {
            return Err(Error::Draining);
        }
        self.devices_for(fit, kind)?;
        self.ledger.could_ever_fit(fit, class, lease)
    }

    /// Gives a job its one answer: `error`, or else its proofs. Tasks that come back later find no
    /// entry, and only hand in their memory.
    pub fn answer(&mut self, rank: Rank, error: Option<Error>) {
        let Some(Entry { job, proofs, ready, stages, .. }) = self.jobs.remove(&rank) else {
            return;
        };
        job.admitted.answered.store(true, Ordering::Relaxed);
        let counters = self.counters.entry(job.options.kind.clone()).or_default();
        match &error {
            None => counters.completed += 1,
            Some(Error::Cancelled) => counters.cancelled += 1,
            Some(_) => counters.failed += 1,
        }
        if error.is_some() {
            self.devices.iter().for_each(|device| device.interlock.wake());
        }
        self.free(rank.class, ready.into());
        self.undelivered += 1;
        self.tasks.push(Task::Deliver(Box::new(move || {
            let proved = || Proved {
                proofs: proofs.into_values().collect(),
                timings: stages.timings(job.submitted),
            };
            let result = error.map_or_else(|| Ok(proved()), Err);
            (job.reply)(result);
            // Naming these moves them here, so that they are dropped outside the lock.
            drop((job.admitted, job.fit));
        })));
    }

    /// Cancels every job and preload.
    pub fn cancel_all(&mut self) {
        self.draining = true;
        while let Some(&rank) = self.jobs.keys().next() {
            self.answer(rank, Some(Error::Cancelled));
        }
        self.preloads.drain(..).for_each(|preload| preload.answer(Err(Error::Cancelled)));
        self.devices.iter().for_each(|device| device.interlock.set_closed(true));
    }

    /// Whether no call is inside a back end, hung ones aside.
    pub fn devices_are_idle(&self) -> bool {
        !(0..self.devices.len()).any(|device| self.is_working(device))
    }

    /// Whether every job has its answer and has handed in its memory.
    pub fn is_drained(&self) -> bool {
        let queues_are_empty = self.jobs.is_empty() && self.preloads.is_empty();
        queues_are_empty && self.undelivered == 0 && !self.ledger.has_leases()
    }

    /// Drops witnesses off the hot path. Their memory counts until that is done.
    fn free(&mut self, class: Class, parts: Vec<Part>) {
        if !parts.is_empty() {
            self.tasks.push(Task::Free(class, parts));
        }
    }

    /// Drops `value` outside the lock: it may be large, or the caller's own code.
    fn discard(&mut self, value: impl Send + 'static) {
        self.tasks.push(Task::Call(Box::new(move || drop(value))));
    }

    fn assign(&mut self, slot: Slot, duty: Duty) {
        let device = &mut self.devices[slot.device];
        if device.is_idle() {
            device.interlock.beat();
        }
        device.workers[slot.worker].duty = Some((Instant::now(), duty));
    }

    /// Frees a worker whose call has returned, and gives what it was doing.
    fn relieve(&mut self, slot: Slot) -> Option<Duty> {
        let (_, duty) = self.devices[slot.device].workers[slot.worker].duty.take()?;
        if let Duty::Abandoned(bytes) = duty {
            self.ledger.stranded -= bytes;
        }
        Some(duty)
    }
}

impl Stages {
    fn timings(self, submitted: Instant) -> Timings {
        let started = self.synthesis.iter().map(|stretch| stretch.start).min();
        Timings {
            queue: started.unwrap_or(submitted) - submitted,
            key_load: covered(self.key_load),
            synthesis: covered(self.synthesis),
            device: covered(self.device),
            finish: covered(self.finish),
            total: submitted.elapsed(),
        }
    }
}

/// What a worker brings back from a device.
pub(crate) struct Attempt {
    pub held: Vec<Range<Instant>>,
    /// Whether the whole key is now in the device's own memory.
    pub resident: bool,
    pub result: Result<Unfinished, Failure>,
}

/// Why a call of a back end failed.
pub(crate) enum Failure {
    /// The job was answered, or the interlock closed.
    CalledOff,
    /// The device is sound, but had no room.
    NoRoom(String),
    /// The device needs a reset.
    Fault(String),
    /// No device could have done it.
    Hopeless(Error),
}
