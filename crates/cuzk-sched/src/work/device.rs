//! The calls that a worker makes of its back end.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cuzk_gpu::backend::Keep;
use cuzk_gpu::{ProvingKey, groth16};
use cuzk_pce::Witness;

use super::{Shared, Unfinished};
use crate::error::contain;
use crate::interlock::{Claim, Turn};
use crate::selftest::self_test;
use crate::state::{Admitted, Attempt, Failure, Rank, Slot};
use crate::timeline::Timed;
use crate::{Class, Error, Track};

pub(crate) enum Call {
    Prove {
        job: Arc<Admitted>,
        witnesses: Vec<Arc<Witness>>,
        /// How to load the key first, if the device does not have it.
        load: Option<Keep>,
        /// Whether the device has it reserved.
        reserved: bool,
    },
    Load {
        key: Arc<ProvingKey>,
        keep: Keep,
        class: Class,
    },
    Evict(Arc<ProvingKey>),
    Recover {
        reset: bool,
        reserved: Vec<Arc<ProvingKey>>,
    },
}

impl Shared {
    pub(super) fn call(self: &Arc<Self>, slot: Slot, call: Call) {
        let backend = &self.devices[slot.device].backend;
        match call {
            Call::Prove { job, witnesses, load, reserved } => {
                let attempt = self.prove(slot, &job, witnesses, load, reserved);
                self.update(|state| state.attempted(slot, attempt));
            }
            Call::Load { key, keep, class } => {
                let result = self.preload(slot, &key, keep, class);
                let result = result.map(|()| self.is_resident(slot, &key));
                self.update(|state| state.preloaded(slot, result));
            }
            Call::Evict(key) => {
                let result = contain("the back end", move || backend.evict(&key));
                self.update(|state| state.evicted(slot, result.map_err(|panic| panic.to_string())));
            }
            Call::Recover { reset, reserved } => {
                let result = contain("the self-test", || self.recover(slot, reset, &reserved));
                let result = result.unwrap_or_else(|panic| Err(panic.to_string()));
                self.update(|state| state.recovered(slot, result));
            }
        }
    }

    fn prove(
        &self,
        slot: Slot,
        job: &Admitted,
        witnesses: Vec<Arc<Witness>>,
        load: Option<Keep>,
        reserved: bool,
    ) -> Attempt {
        let backend = &*self.devices[slot.device].backend;
        let mut turn = self.turn(slot, job.rank, reserved, &job.answered);
        let mut resident = false;
        let result = guard(|| {
            if let Some(keep) = load {
                let (result, when) = self.load(&job.key, keep, &mut turn);
                result?;
                self.state.lock().key_loaded(slot, keep, when);
                turn.held.clear();
            }
            let mut pending =
                groth16::start(backend, &job.key, &witnesses, &self.config.tuning, &mut turn)?;
            pending.drop_witnesses();
            resident = self.is_resident(slot, &job.key);
            Ok(match self.config.split_api {
                true => Unfinished::Pending(pending),
                false => Unfinished::Assembled(pending.finish(&self.config.throttle)?),
            })
        });
        Attempt { held: std::mem::take(&mut turn.held), resident, result }
    }

    fn preload(
        &self,
        slot: Slot,
        key: &Arc<ProvingKey>,
        keep: Keep,
        class: Class,
    ) -> Result<(), Failure> {
        let never = AtomicBool::new(false);
        guard(|| {
            self.load(key, keep, &mut self.turn(slot, Rank::new(class, 0, 0), false, &never)).0
        })
    }

    fn recover(
        &self,
        slot: Slot,
        reset: bool,
        reserved: &[Arc<ProvingKey>],
    ) -> Result<Vec<u64>, String> {
        let backend = &*self.devices[slot.device].backend;
        if reset {
            backend.reset().map_err(|error| format!("it could not be reset: {error}"))?;
        }
        if self.config.self_test {
            self_test(backend)?;
        }
        let reloads =
            |key: &&Arc<_>| self.preload(slot, key, Keep::Reserved, Class::Urgent).is_ok();
        Ok(reserved.iter().filter(reloads).map(|key| key.id()).collect())
    }

    fn load(
        &self,
        key: &Arc<ProvingKey>,
        keep: Keep,
        turn: &mut Turn,
    ) -> Timed<cuzk_gpu::Result<()>> {
        let (device, job) = (turn.device, turn.claim.rank.id);
        let backend = &self.devices[device].backend;
        self.recorder
            .time((Track::Device(device), "key load"), job, || backend.load(key, keep, turn))
    }

    fn is_resident(&self, slot: Slot, key: &ProvingKey) -> bool {
        self.devices[slot.device].backend.residency(key).device >= key.bytes()
    }

    fn turn<'a>(
        &'a self,
        slot: Slot,
        rank: Rank,
        reserved: bool,
        cancelled: &'a AtomicBool,
    ) -> Turn<'a> {
        Turn {
            interlock: &self.devices[slot.device].interlock,
            recorder: &self.recorder,
            device: slot.device,
            claim: Claim { rank, worker: slot.worker, reserved },
            cancelled,
            preempt: self.config.preempt,
            since: None,
            held: Vec::new(),
        }
    }
}

/// Calls a back end, and says whose fault a failure is. After a panic its state is unknown.
fn guard<T>(call: impl FnOnce() -> cuzk_gpu::Result<T>) -> Result<T, Failure> {
    use cuzk_gpu::Error::{Cancelled, Device, OutOfMemory, TooLarge, Unavailable};
    let result =
        contain("the back end", call).map_err(|panic| Failure::Fault(panic.to_string()))?;
    result.map_err(|error| match error {
        Cancelled => Failure::CalledOff,
        OutOfMemory { .. } | TooLarge { .. } => Failure::NoRoom(error.to_string()),
        Device { .. } | Unavailable { .. } => Failure::Fault(error.to_string()),
        _ => Failure::Hopeless(Error::Key(error.into())),
    })
}
