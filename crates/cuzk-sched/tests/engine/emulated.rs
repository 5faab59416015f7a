//! The engine on the CUDA back end, whose kernels run in the emulator. This is a simulation: it
//! shows that the two agree on preemption, memory and faults, and nothing of speed.

use std::sync::Arc;
use std::time::Duration;

use blstrs::Scalar;
use cuzk_gpu::backend::Keep;
use cuzk_gpu::cuda::{Emulator, Fault, Limits, Overrides, PinnedPool};
use cuzk_gpu::testing::{Fixture, RandomCircuit, Values};
use cuzk_gpu::{Backend, ProvingKey};
use cuzk_pce::Witness;
use cuzk_sched::Class::{self, Bulk, Deadline, Urgent};
use cuzk_sched::{Config, Engine, Event, Handle, Health, InputError, Job, Track};

use crate::fixture::{Rig, config, job, key, options, succeed, until};

const MIB: u64 = 1 << 20;

/// Proofs of a random circuit, which takes many slices of kernels.
#[derive(Clone)]
struct Long {
    fixture: Arc<Fixture>,
    key: Arc<ProvingKey>,
}

impl Long {
    fn new(rows: usize) -> Self {
        let fixture = Arc::new(Fixture::new(RandomCircuit::new(rows, Values::Mixed)).unwrap());
        Self { key: fixture.key(true).unwrap(), fixture }
    }

    fn send(&self, rig: &Rig, class: Class) -> Handle {
        rig.submit(self.clone(), options(class)).unwrap()
    }
}

impl Job for Long {
    fn key(&self) -> Arc<ProvingKey> {
        self.key.clone()
    }

    fn partitions(&self) -> usize {
        2
    }

    fn witness(&self, partition: usize) -> Result<Witness, InputError> {
        Ok(Witness::synthesize(self.fixture.assigned(partition))?)
    }

    fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>, InputError> {
        Ok(self.witness(partition)?.inputs().skip(1).collect())
    }
}

fn small_chunks() -> Overrides {
    Overrides { chunk_bits: 7, range_chunks: 3, ..Overrides::default() }
}

/// An engine on `gpus`, with a reserved key, which is returned too.
fn start(gpus: &[&Emulator], overrides: &Overrides, config: Config) -> (Rig, Arc<ProvingKey>) {
    let limits = Limits { vram: None, pinned: PinnedPool::new(16 * MIB) };
    let open = |gpu: &&Emulator| {
        Arc::new(gpu.open(&limits, overrides.clone()).unwrap()) as Arc<dyn Backend>
    };
    let (rig, reserved) =
        (Rig(Engine::new(gpus.iter().map(open).collect(), config).unwrap()), key());
    rig.preload(&reserved, "Urgent", Keep::Reserved).unwrap();
    (rig, reserved)
}

fn is_answered(handle: &Handle) -> bool {
    handle.ticket().progress().is_none()
}

#[test]
fn each_higher_class_runs_between_the_kernels_of_a_bulk_job() {
    let (rig, reserved) = start(&[&Emulator::new(0, 1 << 30)], &small_chunks(), config());
    let (long, cached) = (Long::new(300), key());
    for (class, key) in [(Urgent, &reserved), (Deadline, &cached)] {
        let has_preempted = || {
            let bulk = long.send(&rig, Bulk);
            let slices = || {
                let is_its = |event: &&Event| event.job == bulk.ticket().id() && event.computes;
                let timeline = rig.timeline();
                timeline
                    .events()
                    .iter()
                    .filter(is_its)
                    .filter(|e| e.track == Track::Device(0))
                    .count()
            };
            until(|| slices() > 0);
            succeed([&rig.send(job(key, 1, 1), class)]);
            let before = slices();
            succeed([&bulk]);
            slices() > before
        };
        // On a loaded machine the bulk job may end before the other is ready.
        until(has_preempted);
    }
    assert_eq!(rig.settle().devices[0].faults, 0);
}

#[test]
fn idle_and_evicted_keys_leave_the_card_and_come_back() {
    let (gpu, soon) = (Emulator::new(0, 1 << 30), Some(Duration::from_millis(1)));
    let config = Config { shrink_after: soon, evict_after: soon, ..config() };
    let ((rig, reserved), long) = (start(&[&gpu], &small_chunks(), config), Long::new(100));
    for _ in 0..2 {
        succeed([&long.send(&rig, Bulk)]);
        rig.until(|snapshot| snapshot.keys.len() == 1);
        let kept = rig.snapshot().keys[0].residency[0];
        assert!(kept.reserved && kept.device == reserved.bytes());
    }
    let before = gpu.allocated();
    rig.evict(&reserved).unwrap();
    assert!(gpu.allocated() < before);
}

#[test]
fn a_job_waits_for_a_neighbour_while_urgent_ones_are_proved() {
    let gpu = Emulator::new(0, 1 << 30);
    let ((rig, reserved), long) = (start(&[&gpu], &small_chunks(), config()), Long::new(100));
    gpu.set_neighbour(u64::MAX);
    let waiting = long.send(&rig, Bulk);
    for tag in 0..3 {
        succeed([&rig.send(job(&reserved, tag, 1), Urgent)]);
    }
    assert!(!is_answered(&waiting));
    gpu.set_neighbour(0);
    succeed([&waiting]);
    let device = rig.settle().devices.remove(0);
    assert_eq!((device.faults, device.resets), (0, 0));
}

#[test]
fn a_slow_disk_is_no_hang_and_holds_up_no_urgent_job() {
    let (gpu, hang_timeout) = (Emulator::new(0, 1 << 30), Duration::from_secs(5));
    // The long job's key takes minutes to read.
    let slow = Overrides { read_rate: Some(500), ..small_chunks() };
    let (rig, reserved) = start(&[&gpu], &slow, Config { hang_timeout, ..config() });
    let reading = Long::new(300).send(&rig, Bulk);
    let busy = |worker: &cuzk_sched::WorkerStatus| worker.busy > Some(hang_timeout * 5 / 4);
    rig.until(|snapshot| snapshot.devices[0].workers.iter().any(busy));
    succeed([&rig.send(job(&reserved, 1, 1), Urgent)]);
    assert!(!is_answered(&reading));
    drop(reading);
    assert_eq!(rig.settle().devices[0].health, Health::Ready);
}

#[test]
fn a_fault_in_any_stage_costs_a_retry_and_the_reserved_key_comes_back() {
    let (gpu, long) = (Emulator::new(0, 1 << 30), Long::new(100));
    let (rig, reserved) = start(&[&gpu], &small_chunks(), Config { max_faults: 9, ..config() });
    let faults =
        [(Fault::OutOfMemory, 3), (Fault::Device, 0), (Fault::Device, 10), (Fault::Device, 40)];
    for (fault, launches) in faults {
        gpu.inject(fault, launches);
        succeed([&long.send(&rig, Bulk)]);
        let is_back = |key: &cuzk_sched::KeyStatus| key.residency[0].reserved && !key.in_use;
        rig.until(|snapshot| snapshot.keys.iter().any(is_back));
    }
    succeed([&rig.send(job(&reserved, 1, 1), Urgent)]);
    let device = rig.settle().devices.remove(0);
    assert_eq!((device.faults, device.resets), (3, 3));
}

#[test]
fn after_a_fatal_error_the_other_gpu_proves_and_a_new_process_is_asked_for() {
    let gpus = [2, 3].map(|ordinal| Emulator::new(ordinal, 1 << 30));
    let ((rig, _), long) = (start(&gpus.each_ref(), &small_chunks(), config()), Long::new(100));
    let (report, reports) = std::sync::mpsc::channel();
    rig.on_restart_needed(move |reason| report.send(reason).unwrap());
    gpus[0].inject(Fault::Fatal, 5);
    succeed([&long.send(&rig, Bulk)]);
    assert!(reports.recv().unwrap().starts_with("GPU 2 ("));
    let devices = rig.settle().devices;
    assert!(matches!(devices[0].health, Health::SetAside(_)));
    assert_eq!((devices[0].resets, devices[1].proofs), (0, 2));
}
