//! The calls that a worker makes of its back end.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use cuzk_gpu::groth16;
use cuzk_pce::Witness;

use super::Shared;
use crate::interlock::{Usage, WorkerGate};
use crate::rank::Rank;
use crate::selftest::self_test;
use crate::state::job::Admitted;
use crate::state::task::{Attempt, Call, Failure, Unfinished, WorkerId};
use crate::timeline::{Source, Track};

impl Shared {
    pub(super) fn call(self: &Arc<Self>, id: WorkerId, call: Call) {
        let backend = &self.devices[id.device].backend;
        match call {
            Call::Prove { job, witnesses } => {
                let attempt = self.prove(id, &job, witnesses);
                self.update(|state| state.attempted(id, attempt));
            }
            Call::Load { key, keep, class } => {
                let (rank, never) = (Rank::new(class, 0, 0), AtomicBool::new(false));
                let source = Source { track: Track::Device(id.device), job: 0, label: "".into() };
                let mut gate = self.gate(id, rank, source.clone(), &never);
                let load = move || Failure::catch(|| backend.load(&key, keep, &mut gate));
                let (result, _) = self.recorder.time(source, "key load", load);
                self.update(|state| state.loaded(id, result));
            }
            Call::Evict(key) => self.maintain(id, move || backend.evict(&key)),
            Call::Shrink => self.maintain(id, || backend.shrink()),
            Call::Recover { reset } => {
                let result = self.recover(id, reset);
                self.update(|state| state.recovered(id, result));
            }
        }
    }

    fn prove(&self, id: WorkerId, job: &Admitted, witnesses: Vec<Arc<Witness>>) -> Attempt {
        let backend = &*self.devices[id.device].backend;
        let (start, source) = (Instant::now(), job.source(Track::Device(id.device)));
        let mut gate = self.gate(id, job.rank, source, &job.answered);
        let mut was_cold = false;
        let result = Failure::catch(|| {
            let residency = backend.residency(&job.key);
            was_cold = residency.device + residency.host == 0;
            let mut pending =
                groth16::start(backend, &job.key, &witnesses, &self.config.tuning, &mut gate)?;
            pending.drop_witnesses();
            Ok(match self.config.split_api {
                true => Unfinished::Pending(pending),
                false => Unfinished::Assembled(pending.finish(&self.config.throttle)?),
            })
        });
        let Usage { waits, held, copies } = std::mem::take(&mut gate.usage);
        let active = gaps(start..Instant::now(), &waits);
        // A back end loads a key before it first asks for the interlock, or in copies later on.
        let key_load = if was_cold { [&active[..1], &copies].concat() } else { Vec::new() };
        Attempt { active, key_load, held, result }
    }

    fn maintain(self: &Arc<Self>, id: WorkerId, work: impl FnOnce()) {
        let result = Failure::catch(|| {
            work();
            Ok(())
        });
        self.update(|state| state.maintained(id, result));
    }

    fn recover(&self, id: WorkerId, reset: bool) -> Result<(), Failure> {
        let backend = &*self.devices[id.device].backend;
        if reset {
            Failure::catch(|| backend.reset()).map_err(|failure| match failure {
                Failure::Fatal(_) => failure,
                _ => Failure::Fault(format!("it could not be reset: {failure}")),
            })?;
        }
        match Failure::catch(|| if self.config.self_test { self_test(backend) } else { Ok(None) }) {
            Ok(None) => Ok(()),
            Ok(Some(what)) => Err(Failure::Fault(format!("its self-test gave a wrong {what}"))),
            Err(Failure::Fault(why)) => Err(Failure::Fault(format!("its self-test failed: {why}"))),
            Err(failure) => Err(failure),
        }
    }

    fn gate<'a>(
        &'a self,
        id: WorkerId,
        rank: Rank,
        source: Source,
        cancelled: &'a AtomicBool,
    ) -> WorkerGate<'a> {
        let interlock = &self.devices[id.device].interlock;
        let timeline = (&self.recorder, source);
        WorkerGate::new(interlock, timeline, (rank, id.worker), cancelled, self.config.preempt)
    }
}

/// The parts of `whole` outside `holes`, which lie inside it and in order.
fn gaps(whole: Range<Instant>, holes: &[Range<Instant>]) -> Vec<Range<Instant>> {
    let starts = [whole.start].into_iter().chain(holes.iter().map(|hole| hole.end));
    let ends = holes.iter().map(|hole| hole.start).chain([whole.end]);
    starts.zip(ends).map(|(start, end)| start..end).collect()
}
