//! Several devices. All of this is a simulation: the devices are fakes that sleep.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cuzk_gpu::backend::Keep;
use cuzk_sched::Class::{Bulk, Deadline, Urgent};
use cuzk_sched::{Config, Engine, Error, Health};

use crate::fake::{Fake, Step, Trouble};
use crate::fixture::{Latch, Rig, config, job, key, succeed, until};

fn taking(millis_a_partition: u64) -> Arc<Fake> {
    Fake::new(move |visit| {
        if visit.step == Step::Kernel(0) {
            std::thread::sleep(Duration::from_millis(millis_a_partition * visit.group as u64));
        }
        None
    })
}

fn partitions(fake: &Fake) -> usize {
    fake.groups().iter().sum()
}

#[test]
fn eight_devices_compute_one_job_at_once() {
    let device = Latch::default();
    let fakes = [(); 8].map(|()| Fake::new(device.at(Step::Kernel(0))));
    let rig = Rig::new(&fakes.each_ref(), config());
    let handle = rig.send(job(&key(), 1, 16), Bulk);
    until(|| fakes.iter().all(|fake| fake.kernels().len() == 1));
    device.open();
    succeed([&handle]);
    assert!(fakes.iter().all(|fake| fake.groups() == [2]));
}

#[test]
fn a_slow_device_gets_the_smaller_share_once_it_has_been_timed() {
    let (key, start, fast_is_done) = (key(), Instant::now(), Latch::default());
    let (fast, latch) = (Fake::sound(), fast_is_done.clone());
    // However loaded the machine, this holds its interlock 20 times as long as the fast one can have.
    let slow = Fake::new(move |visit| {
        if (visit.step, visit.tag) == (Step::Kernel(0), 1) {
            latch.wait();
            std::thread::sleep(20 * start.elapsed());
        }
        None
    });
    let rig = Rig::new(&[&slow, &fast], Config { self_test: false, ..config() });
    let first = rig.send(job(&key, 1, 2), Bulk);
    until(|| partitions(&fast) == 1);
    fast_is_done.open();
    succeed([&first]);
    rig.prove(job(&key, 2, 10)).unwrap();
    assert_eq!((partitions(&slow), partitions(&fast)), (1, 11));
}

#[test]
fn a_device_that_hangs_in_its_self_test_holds_up_no_key_and_no_job() {
    let (never, key) = (Latch::default(), key());
    let (stuck, sound) = (Fake::new(never.at(Step::SelfTest)), Fake::sound());
    let rig = Rig(Engine::new(vec![stuck.clone(), sound.clone()], config()).unwrap());
    rig.start_preload(&key, "Urgent", Keep::Reserved).unwrap().wait_for_one().unwrap();
    succeed(&[Urgent, Bulk].map(|class| rig.send(job(&key, 1, 2), class)));
    assert_eq!(rig.snapshot().devices[0].health, Health::Starting);
    assert!(rig.check_devices().is_ok());
    never.open();
    until(|| stuck.holds(&key) == Some(Keep::Reserved));
}

#[test]
fn a_device_that_hangs_does_not_keep_the_engine_from_being_dropped() {
    let (never, has_returned) = (Latch::default(), Arc::new(AtomicBool::new(false)));
    let (wait, flag) = (never.at(Step::SelfTest), has_returned.clone());
    let stuck = Fake::new(move |visit| (wait(visit), flag.store(true, SeqCst)).0);
    drop(Engine::new(vec![stuck], config()).unwrap());
    assert!(!has_returned.load(SeqCst));
    never.open();
}

/// With `--nocapture` it prints the table in the scheduling guide.
#[test]
fn simulated_queues_reach_every_one_of_up_to_eight_devices() {
    let key = key();
    for paces in [&[60][..], &[60; 2], &[60; 4], &[60; 8], &[60, 180]] {
        let fakes: Vec<_> = paces.iter().map(|&pace| taking(pace)).collect();
        let rig =
            Rig::new(&fakes.iter().collect::<Vec<_>>(), Config { head_start: true, ..config() });
        let (jobs, start) = (3 * paces.len(), Instant::now());
        let handles: Vec<_> =
            (0..jobs).map(|tag| rig.send(job(&key, tag as u64, 10), Bulk)).collect();
        succeed(&handles);
        let rate = (jobs * 10) as f64 / start.elapsed().as_secs_f64();
        let ideal: f64 = paces.iter().map(|&pace| 1000.0 / pace as f64).sum();
        println!("simulation, ms a partition {paces:?}: {rate:.1} partitions/s of {ideal:.1}");
        assert!(fakes.iter().all(|fake| partitions(fake) > 0 && fake.collisions.load(SeqCst) == 0));
        assert_eq!(fakes.iter().map(|fake| partitions(fake)).sum::<usize>(), jobs * 10);
    }
}

#[test]
fn a_reserved_device_takes_only_its_kinds_until_no_other_is_left() {
    let fails =
        |v: crate::fake::Visit| (v.tag == 7 || v.step == Step::Reset).then_some(Trouble::Fault);
    let (general, reserved, key) = (Fake::new(fails), Fake::sound(), key());
    let reserved_devices = [(1, vec!["Urgent".to_owned()])].into();
    let rig = Rig::new(&[&general, &reserved], Config { reserved_devices, ..config() });
    succeed(&[Bulk, Deadline, Bulk].map(|class| rig.send(job(&key, 1, 4), class)));
    succeed([&rig.send(job(&key, 2, 1), Urgent)]);
    assert_eq!((partitions(&general), partitions(&reserved)), (12, 1));
    rig.prove(job(&key, 7, 2)).unwrap();
    assert_eq!(partitions(&reserved), 3);
}

#[test]
fn a_job_goes_only_where_it_fits_and_is_allowed() {
    let (small, large, key) = (Fake::sized(None, |_| None), Fake::sound(), key());
    Rig::new(&[&small, &large], config()).prove(job(&key, 1, 4)).unwrap();
    assert_eq!((small.groups(), large.groups()), (vec![], vec![4]));
    let refusal = Rig::new(&[&small], config()).prove(job(&key, 1, 1)).unwrap_err().to_string();
    assert!(refusal.contains("needs 12 bytes") && refusal.contains("offers 8"), "{refusal}");
    let reserved_devices = [(0, vec!["Urgent".to_owned()])].into();
    let rig = Rig::new(&[&large], Config { reserved_devices, ..config() });
    assert!(matches!(rig.prove(job(&key, 1, 1)), Err(Error::NoDevice { .. })));
}
