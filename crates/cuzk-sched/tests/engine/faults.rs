//! Each fault at each stage, and who gets the blame.

use std::sync::Arc;
use std::time::Duration;

use cuzk_gpu::backend::Keep;
use cuzk_sched::Class::{Bulk, Urgent};
use cuzk_sched::{Config, Error, Health};
use tracing_subscriber::prelude::*;

use crate::fake::Step::{self, Download, Kernel, Load, Upload};
use crate::fake::{Fake, Trouble};
use crate::fixture::{Latch, Rig, altered_key, answer, config, job, key, options, succeed, until};

const STEPS: [Step; 6] = [Load, Upload, Kernel(0), Kernel(1), Kernel(2), Download];

fn is_set_aside(health: &Health, words: &str) -> bool {
    matches!(health, Health::SetAside(reason) if reason.contains(words))
}

#[test]
fn each_passing_fault_at_each_step_costs_only_a_retry() {
    let key = key();
    for trouble in [Trouble::Panic, Trouble::Fault, Trouble::OutOfMemory, Trouble::Wrong] {
        for step in STEPS.into_iter().filter(|&step| (step, trouble) != (Load, Trouble::Wrong)) {
            let rig = Rig::new(&[&Fake::failing(step, trouble, 1)], config());
            succeed(&[1, 2].map(|tag| rig.send(job(&key, tag, 2), Bulk)));
            rig.until(|snapshot| snapshot.devices[0].health == Health::Ready);
            let device = rig.settle().devices.remove(0);
            let expected = match trouble {
                Trouble::OutOfMemory => (0, 0),
                Trouble::Wrong => (1, 0),
                _ => (1, 1),
            };
            assert_eq!((device.faults, device.resets), expected, "{trouble:?} at {step:?}");
            assert_eq!(device.proofs, 4);
        }
    }
}

#[test]
fn a_job_that_always_fails_harms_no_other_and_costs_a_device_one_strike() {
    let key = key();
    for trouble in [Trouble::Panic, Trouble::Fault] {
        let fake = Fake::new(move |v| (v.tag == 1 && v.step == Kernel(1)).then_some(trouble))
            .numbered(Some(2));
        let rig = Rig::new(&[&fake], config());
        let error = rig.prove(job(&key, 1, 2)).unwrap_err().to_string();
        assert!(error.contains("3 attempts; the last, on GPU 2 (0000:41:00.0)"), "{error}");
        rig.prove(job(&key, 2, 2)).unwrap();
        assert_eq!(rig.settle().devices[0].faults, 1);
    }
}

#[test]
fn bad_input_is_named_and_never_blamed_on_a_device() {
    let (fake, key) = (Fake::sound(), key());
    let rig = Rig::new(&[&fake], Config { max_faults: 1, ..config() });
    let message = |job| rig.prove(job).unwrap_err().to_string();
    let refuses =
        job(&key, 1, 3).with(|k, _| if k == 2 { Err("a bad path".into()) } else { Ok(()) });
    assert_eq!(message(refuses), "bad input in partition 2: a bad path");
    let panics = job(&key, 1, 1).with(|_, _| panic!("an index"));
    assert_eq!(message(panics), "panic in synthesis: an index");
    let other_statement = job(&key, 1, 1).with(|_, circuit| {
        *circuit = crate::fixture::Root::of(2, 0);
        Ok(())
    });
    assert!(
        message(other_statement).contains("public input 0 of the witness is not the request's")
    );
    assert_eq!(fake.kernels(), []);
    let unsatisfied = job(&key, 1, 3).with(|k, circuit| {
        circuit.root += u64::from(k == 1);
        Ok(())
    });
    assert!(matches!(rig.prove(unsatisfied), Err(Error::Input { partition: 1, .. })));
    let ticket = rig.submit_with(job(&key, 1, 1), options(Bulk), |_| panic!("a callback")).unwrap();
    until(|| ticket.progress().is_none());
    rig.prove(job(&key, 1, 2)).unwrap();
    let snapshot = rig.settle();
    assert_eq!((snapshot.devices[0].faults, snapshot.counters["Bulk"].retries), (0, 0));
}

#[test]
fn a_damaged_key_is_never_blamed_on_a_device() {
    let rig = Rig::new(&[&Fake::failing(Load, Trouble::BadPoint, 1)], config());
    assert!(matches!(rig.prove(job(&key(), 1, 2)), Err(Error::Key(_))));
    let wrong = altered_key(|parameters| parameters.l = Arc::new(vec![parameters.vk.alpha_g1]));
    for tag in 1..=4 {
        let result = rig.prove(job(&wrong, tag, 3));
        assert!(matches!(result, Err(Error::Unverifiable { attempts: 3, .. })), "{result:?}");
    }
    rig.prove(job(&key(), 1, 2)).unwrap();
    let device = rig.settle().devices.remove(0);
    assert_eq!((device.health, device.faults, device.resets), (Health::Ready, 0, 1));
}

#[test]
fn a_retry_that_verifies_after_the_key_was_repaired_blames_no_device() {
    let rig = Rig::new(&[&Fake::failing(Download, Trouble::Wrong, 1)], config());
    rig.prove(job(&key(), 1, 1).with_changed_key()).unwrap();
    let snapshot = rig.settle();
    assert_eq!((snapshot.counters["Bulk"].retries, snapshot.devices[0].faults), (1, 0));
}

#[test]
fn a_corrupt_copy_of_the_key_is_cured_by_a_reset() {
    let rig = Rig::new(&[&Fake::failing(Download, Trouble::Wrong, 2)], config());
    rig.prove(job(&key(), 1, 1)).unwrap();
    let device = rig.settle().devices.remove(0);
    assert_eq!((device.faults, device.resets), (1, 1));
}

#[test]
fn a_device_that_is_wrong_now_and_then_is_caught_and_set_aside() {
    let flaky = Fake::new(|v| (v.step == Download && v.tag % 2 == 0).then_some(Trouble::Wrong));
    let (sound, key) = (Fake::sound(), key());
    let rig = Rig::new(&[&flaky, &sound], config());
    for tag in 1..=8 {
        rig.prove(job(&key, tag, 2)).unwrap();
        // Forgets the paces, so that both devices get a partition of each job.
        rig.evict(&key).unwrap();
    }
    let devices = rig.settle().devices;
    assert!(is_set_aside(&devices[0].health, "3 jobs within an hour"));
    assert_eq!((devices[0].faults, devices[1].faults), (3, 0));
}

#[test]
fn a_device_that_fails_its_self_test_gets_no_work() {
    for trouble in [Trouble::Wrong, Trouble::Fault, Trouble::Panic] {
        let broken = Fake::failing(Step::SelfTest, trouble, 1);
        let rig = Rig::new(&[&broken, &Fake::sound()], config());
        rig.prove(job(&key(), 1, 4)).unwrap();
        assert!(is_set_aside(&rig.snapshot().devices[0].health, "self-test"));
        assert_eq!(broken.kernels(), []);
    }
}

#[test]
fn a_reset_brings_reserved_keys_back() {
    let (fake, [reserved, other]) = (Fake::failing(Kernel(1), Trouble::Fault, 1), [key(), key()]);
    let rig = Rig::new(&[&fake], config());
    rig.preload(&reserved, "Urgent", Keep::Reserved).unwrap();
    rig.prove(job(&other, 1, 1)).unwrap();
    until(|| fake.holds(&reserved) == Some(Keep::Reserved));
    succeed([&rig.send(job(&reserved, 2, 1), Urgent)]);
    assert_eq!((fake.visits(Load).len(), fake.visits(Step::SelfTest).len()), (4, 2));
}

#[test]
fn a_failed_preload_says_why_and_can_be_repeated() {
    for trouble in [Trouble::Panic, Trouble::Fault, Trouble::BadPoint] {
        let (rig, key) = (Rig::new(&[&Fake::failing(Load, trouble, 1)], config()), key());
        let result = rig.preload(&key, "Urgent", Keep::Reserved);
        assert!(matches!(result, Err(Error::Device { .. } | Error::Key(_))));
        assert!(!rig.snapshot().keys[0].reserved);
        rig.preload(&key, "Urgent", Keep::Reserved).unwrap();
        assert!(rig.settle().keys[0].reserved);
    }
}

#[test]
fn work_leaves_a_hung_device_and_status_keeps_answering() {
    let key = key();
    for step in [Kernel(0), Upload] {
        let never = Latch::default();
        // The watchdog leaves the second alone, which a loaded machine might make look hung too.
        let (hung, sound) = (Fake::new(never.at(step)), Fake::sound().numbered(None));
        let hang_timeout = Duration::from_millis(100);
        let rig = Rig::new(&[&hung, &sound], Config { hang_timeout, self_test: false, ..config() });
        succeed(&[1, 2, 3].map(|tag| rig.send(job(&key, tag, 2), Bulk)));
        rig.drain();
        let has_hung = !hung.visits(step).is_empty();
        let snapshot = rig.snapshot();
        assert!(is_set_aside(&snapshot.devices[0].health, "no sign of life"));
        assert!(!has_hung || snapshot.memory.partitions > 0, "a hung call keeps its witnesses");
        never.open();
        assert_eq!(rig.settle().devices[1].proofs, 6);
    }
}

#[test]
fn after_a_fatal_error_work_moves_on_and_a_new_process_is_asked_for() {
    let (fatal, sound) = (Fake::failing(Kernel(1), Trouble::Fatal, 1), Fake::sound());
    let rig = Rig::new(&[&fatal.clone().numbered(Some(3)), &sound], config());
    let (report, reports) = std::sync::mpsc::channel();
    let lost = report.clone();
    rig.on_restart_needed(move |reason| report.send(reason).unwrap());
    rig.on_devices_lost(move |_| lost.send("all are lost".into()).unwrap());
    rig.prove(job(&key(), 1, 4)).unwrap();
    assert!(reports.recv().unwrap().starts_with("GPU 3 (0000:41:00.0) needs a new process"));
    assert!(is_set_aside(&rig.settle().devices[0].health, "launch failure"));
    assert!(fatal.visits(Step::Reset).is_empty() && reports.try_recv().is_err());
}

#[test]
fn a_fatal_error_in_the_first_self_test_asks_for_no_new_process() {
    let rig =
        Rig::new(&[&Fake::failing(Step::SelfTest, Trouble::Fatal, 1), &Fake::sound()], config());
    let (report, reports) = std::sync::mpsc::channel();
    rig.on_restart_needed(move |reason| report.send(reason).unwrap());
    assert!(is_set_aside(&rig.settle().devices[0].health, "launch failure"));
    assert!(reports.try_recv().is_err());
}

/// A log that panics at every line, as one on a full disk may.
struct BrokenLog;

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for BrokenLog {
    fn on_event(&self, _: &tracing::Event, _: tracing_subscriber::layer::Context<S>) {
        std::panic::resume_unwind(Box::new("the log is broken"));
    }
}

/// From here on the other tests have that log too, and must not mind it either.
#[test]
fn a_log_that_panics_strands_no_job() {
    tracing_subscriber::registry().with(BrokenLog).init();
    let rig = Rig::new(&[&Fake::failing(Kernel(1), Trouble::Fault, 1)], config());
    succeed(&[1, 2, 3].map(|tag| rig.send(job(&key(), tag, 2), Bulk)));
    assert_eq!(rig.settle().devices[0].resets, 1);
}

#[test]
fn when_no_device_remains_the_jobs_fail_and_the_owner_is_told() {
    let (device, key) = (Latch::default(), key());
    let wait = device.at(Kernel(0));
    let fake = Fake::new(move |visit| {
        wait(visit).or(matches!(visit.step, Kernel(0) | Step::Reset).then_some(Trouble::Fault))
    });
    let rig = Rig::new(&[&fake], config());
    let (report, reports) = std::sync::mpsc::channel();
    let late = report.clone();
    rig.on_devices_lost(move |reason| report.send(reason).unwrap());
    let handles: Vec<_> = (1..=6).map(|tag| rig.send(job(&key, tag, 2), Bulk)).collect();
    device.open();
    assert!(handles.iter().all(|handle| matches!(answer(handle), Err(Error::NoDevice { .. }))));
    rig.on_devices_lost(move |reason| late.send(reason).unwrap());
    assert_eq!(reports.iter().filter(|reason| reason.contains("could not be reset")).count(), 2);
    assert!(matches!(rig.prove(job(&key, 1, 1)), Err(Error::NoDevice { .. })));
    rig.settle();
}
