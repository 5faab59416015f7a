//! Groups, overlap, back-pressure, cancelling and draining.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cuzk_gpu::backend::{Keep, Tuning};
use cuzk_gpu::cpu::Cpu;
use cuzk_sched::Class::Bulk;
use cuzk_sched::PartitionState::{Done, Pending, Proving, Ready};
use cuzk_sched::{Config, Engine, Error, Health, Timings, Track};

use crate::fake::{Fake, Step};
use crate::fixture::{Latch, Rig, answer, config, count, job, key, options, succeed, until};

#[test]
fn every_setting_gives_valid_proofs_on_the_cpu() {
    let tuning = Tuning { early_upload: false, deferred_sync: false, g2_on_cpu: true };
    let key = key();
    for config in [
        Config::default(),
        Config { tuning: tuning.clone(), ..config() },
        Config { tuning, split_api: false, preempt: false, self_test: false, ..config() },
        Config { synthesis_lookahead: 0, gpu_workers_per_device: 1, max_group: 1, ..config() },
        Config { partition_workers: 1, synthesis_threads: 1, gpu_threads: 1, ..config() },
    ] {
        let rig = Rig(Engine::new(vec![Arc::new(Cpu::new())], config).unwrap());
        let timings = rig.prove(job(&key, 1, 5)).unwrap().timings;
        let Timings { queue, key_load, synthesis, wait, device, finish, total } = timings;
        assert!(!device.is_zero() && !key_load.is_zero());
        assert_eq!(queue + key_load + synthesis + wait + device + finish, total);
        assert_eq!(rig.settle().counters["Bulk"].completed, 1);
    }
}

#[test]
fn bad_settings_and_empty_jobs_are_refused_by_name() {
    let refusal = |config| Engine::new(vec![Fake::sound()], config).err().unwrap().to_string();
    assert!(
        refusal(Config { max_group: 17, ..config() }).contains("max_group is 17; expected 1 to 16")
    );
    assert!(refusal(Config { gpu_threads: 0, ..config() }).contains("gpu_threads is 0"));
    let reserved_devices = [(1, vec![])].into();
    assert!(refusal(Config { reserved_devices, ..config() }).contains("index is 1"));
    assert!(matches!(Engine::new(vec![], config()), Err(Error::Start { .. })));
    let rig = Rig::new(&[&Fake::sound()], config());
    for partitions in [0, usize::MAX] {
        assert!(matches!(rig.prove(job(&key(), 1, partitions)), Err(Error::Partitions { .. })));
    }
}

#[test]
fn a_job_goes_to_one_device_as_one_group_with_fresh_blinding() {
    let (fake, key) = (Fake::sound(), key());
    let rig = Rig::new(&[&fake], config());
    let proofs = [10, 10, 20].map(|partitions| rig.prove(job(&key, 1, partitions)).unwrap().proofs);
    assert_eq!(fake.groups().iter().max(), Some(&16));
    assert_eq!((&fake.groups()[..2], fake.groups().len()), (&[10, 10][..], 4));
    assert_eq!(fake.visits(Step::Load).len(), 1);
    assert!(proofs[0][0] != proofs[1][0]);
    let events = rig.timeline().events().to_vec();
    let on = |track| events.iter().filter(|event| event.track == track && event.computes).count();
    assert_eq!([on(Track::Synthesis), on(Track::Device(0)), on(Track::Finish)], [40, 12, 4]);
}

#[test]
fn an_idle_device_with_the_key_starts_on_the_first_witness() {
    let (fake, key, rest) = (Fake::sound(), key(), Latch::default());
    let rig = Rig::new(&[&fake], Config { head_start: true, ..config() });
    rig.preload(&key, "Bulk", Keep::Cached).unwrap();
    let handle = rig.send(job(&key, 1, 3).held(1, &rest), Bulk);
    until(|| count(&handle, Done) == 1);
    rest.open();
    succeed([&handle]);
    assert_eq!(fake.groups()[0], 1);
}

#[test]
fn one_worker_computes_while_the_next_prepares_and_the_queue_is_bounded() {
    let (device, key) = (Latch::default(), key());
    let fake = Fake::new(device.at(Step::Kernel(0)));
    let rig = Rig::new(&[&fake], config());
    let handles: Vec<_> = (1..=5).map(|tag| rig.send(job(&key, tag, 3), Bulk)).collect();
    until(|| count(&handles[2], Ready) == 3 && fake.visits(Step::Upload).len() == 2);
    until(|| fake.kernels().len() == 1);
    for (handle, state) in handles.iter().zip([Proving, Proving, Ready, Pending, Pending]) {
        assert_eq!(count(handle, state), 3);
    }
    let workers = rig.snapshot().devices.remove(0).workers;
    assert_eq!(workers.iter().filter(|worker| worker.partitions.len() == 3).count(), 2);
    device.open();
    succeed(&handles);
    assert_eq!(fake.collisions.load(SeqCst), 0);
}

#[test]
fn time_behind_another_job_counts_as_waiting_and_not_as_the_device_s() {
    let (device, key) = (Latch::default(), key());
    let fake = Fake::new(device.at(Step::Kernel(0)));
    let rig = Rig::new(&[&fake], config());
    let first = rig.send(job(&key, 1, 1), Bulk);
    until(|| fake.kernels().len() == 1);
    let second = rig.send(job(&key, 2, 1), Bulk);
    rig.until_waiting(Bulk);
    let blocked = Duration::from_millis(50);
    std::thread::sleep(blocked);
    device.open();
    assert!(answer(&first).unwrap().timings.device >= blocked);
    assert!(answer(&second).unwrap().timings.wait >= blocked);
}

#[test]
fn cancelling_answers_at_once_and_stops_work_at_every_stage() {
    let (device, witness, key) = (Latch::default(), Latch::default(), key());
    let fake = Fake::new(device.at(Step::Kernel(0)));
    let rig = Rig::new(&[&fake], Config { synthesis_lookahead: 2, ..config() });
    let mut handles = vec![rig.send(job(&key, 1, 2), Bulk)];
    until(|| fake.kernels().len() == 1);
    handles.extend((2..=3).map(|tag| rig.send(job(&key, tag, 2), Bulk)));
    until(|| count(&handles[2], Ready) == 2 && fake.visits(Step::Upload).len() == 2);
    handles.extend((4..=5).map(|tag| rig.send(job(&key, tag, 2).held(0, &witness), Bulk)));
    for handle in handles.iter().rev() {
        handle.ticket().cancel();
        assert!(matches!(answer(handle), Err(Error::Cancelled)));
    }
    witness.open();
    device.open();
    assert_eq!(rig.settle().counters["Bulk"].cancelled, 5);
    assert_eq!(fake.kernels(), [(1, 0)]);
}

#[test]
fn dropping_a_handle_or_the_engine_cancels() {
    let (witness, key) = (Latch::default(), key());
    let rig = Rig::new(&[&Fake::sound()], config());
    drop(rig.send(job(&key, 1, 1).held(0, &witness), Bulk));
    assert_eq!(rig.snapshot().counters["Bulk"].cancelled, 1);
    let handle = rig.send(job(&key, 2, 1).held(0, &witness), Bulk);
    drop(rig);
    assert!(matches!(handle.wait(), Err(Error::Cancelled)));
    witness.open();
}

#[test]
fn jobs_sent_during_start_up_survive_a_drain() {
    let (test, key) = (Latch::default(), key());
    let rig = Rig(Engine::new(vec![Fake::new(test.at(Step::SelfTest))], config()).unwrap());
    let handles: Vec<_> = (1..=6).map(|tag| rig.send(job(&key, tag, 1), Bulk)).collect();
    assert_eq!(rig.snapshot().devices[0].health, Health::Starting);
    assert!(rig.check_devices().is_err());
    std::thread::scope(|scope| {
        scope.spawn(|| rig.drain());
        rig.until(|snapshot| snapshot.draining);
        assert!(matches!(rig.submit(job(&key, 9, 1), options(Bulk)), Err(Error::Draining)));
        test.open();
    });
    let at_once = Duration::ZERO;
    assert!(handles.iter().all(|handle| matches!(handle.wait_timeout(at_once), Some(Ok(_)))));
}
