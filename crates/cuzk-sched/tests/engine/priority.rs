//! Who overtakes whom.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use cuzk_gpu::backend::Keep;
use cuzk_sched::Class::{self, Bulk, Deadline, Urgent};
use cuzk_sched::PartitionState::{Ready, Synthesizing};
use cuzk_sched::{Config, Options};

use crate::fake::{Fake, Step};
use crate::fixture::{Latch, Rig, config, count, job, key, options, succeed, until};

/// Holds bulk job 1 in its first kernel, with every later stage full, while job 9 of `class` comes
/// up. Returns how many kernels ran before job 9's first.
fn kernels_before(class: Class, keep: Keep, config: Config) -> usize {
    let (device, witness) = (Latch::default(), Latch::default());
    let (fake, bulk, own) = (Fake::new(device.at(Step::Kernel(0))), key(), key());
    let rig = Rig::new(&[&fake], config);
    rig.preload(&own, "", keep).unwrap();
    let mut handles = vec![rig.send(job(&bulk, 1, 4), Bulk)];
    until(|| fake.kernels().len() == 1);
    handles.push(rig.send(job(&bulk, 2, 4), Bulk));
    handles.push(rig.send(job(&bulk, 3, 4).held(0, &witness), Bulk));
    until(|| count(&handles[2], Synthesizing) == 2);
    let overtaker = rig.send(job(&own, 9, 1), class);
    rig.until_waiting(class);
    device.open();
    succeed([&overtaker]);
    witness.open();
    succeed(&handles);
    assert_eq!(fake.collisions.load(SeqCst), 0);
    assert_eq!(fake.visits(Step::Load).len(), 2);
    fake.kernels().iter().position(|&(tag, _)| tag == 9).unwrap()
}

#[test]
fn urgent_work_on_a_reserved_key_waits_for_one_slice() {
    assert_eq!(kernels_before(Urgent, Keep::Reserved, config()), 1);
}

#[test]
fn other_higher_work_waits_for_one_stage() {
    assert_eq!(kernels_before(Urgent, Keep::Cached, config()), 2);
    assert_eq!(kernels_before(Deadline, Keep::Cached, config()), 2);
}

#[test]
fn without_preemption_it_waits_for_one_group() {
    assert_eq!(kernels_before(Urgent, Keep::Reserved, Config { preempt: false, ..config() }), 3);
}

#[test]
fn a_job_placed_while_its_key_is_being_reserved_does_not_lend_that_workspace() {
    let (upload, kernel, key) = (Latch::default(), Latch::default(), key());
    let (at_upload, at_kernel) = (upload.at(Step::Upload), kernel.at(Step::Kernel(0)));
    let fake = Fake::new(move |visit| at_upload(visit).or(at_kernel(visit)));
    let rig = Rig::new(&[&fake], config());
    let bulk = rig.send(job(&key, 1, 1), Bulk);
    until(|| fake.visits(Step::Upload).len() == 1);
    rig.preload(&key, "Urgent", Keep::Reserved).unwrap();
    upload.open();
    until(|| fake.kernels().len() == 1);
    let urgent = rig.send(job(&key, 9, 1), Urgent);
    rig.until_waiting(Urgent);
    kernel.open();
    succeed([&bulk, &urgent]);
    assert_eq!(fake.kernels()[..3], [(1, 0), (1, 1), (9, 0)], "it waits for the stage to end");
}

#[test]
fn a_class_goes_by_priority_and_then_by_arrival() {
    let (device, key) = (Latch::default(), key());
    let fake = Fake::new(device.at(Step::Kernel(0)));
    let config = Config { gpu_workers_per_device: 1, synthesis_lookahead: 9, ..config() };
    let rig = Rig::new(&[&fake], config);
    let first = rig.send(job(&key, 1, 1), Bulk);
    until(|| fake.kernels().len() == 1);
    let rest = [(2, 0), (3, 5), (4, -1), (5, 5)].map(|(tag, priority)| {
        rig.submit(job(&key, tag, 1), Options { priority, ..options(Bulk) }).unwrap()
    });
    until(|| rest.iter().all(|handle| count(handle, Ready) == 1));
    device.open();
    succeed(rest.iter().chain([&first]));
    let order: Vec<_> = fake.visits(Step::Upload).iter().map(|visit| visit.tag).collect();
    assert_eq!(order, [1, 3, 5, 2, 4]);
}

#[test]
fn no_class_waits_for_a_lower_one_s_threads() {
    let (stuck, key) = (Latch::default(), key());
    let rig =
        Rig::new(&[&Fake::sound()], Config { synthesis_threads: 1, gpu_threads: 1, ..config() });
    let entered = Arc::new(AtomicUsize::new(0));
    let mut held = Vec::new();
    for (round, (lower, higher)) in [(Bulk, Deadline), (Deadline, Urgent)].into_iter().enumerate() {
        // The callback occupies the class's one finishing thread, and the next job its other one.
        let (start, latch, seen) = (Latch::default(), stuck.clone(), entered.clone());
        let block = move |_| {
            seen.fetch_add(1, SeqCst);
            latch.wait();
        };
        let ticket = rig.submit_with(job(&key, 1, 1).held(0, &start), options(lower), block);
        start.open();
        until(|| entered.load(SeqCst) == round + 1);
        held.push((ticket, rig.send(job(&key, 2, 2).held(0, &stuck), lower)));
        succeed([&rig.send(job(&key, 3, 2), higher)]);
    }
    assert!(held.iter().all(|(_, handle)| count(handle, Synthesizing) == 2));
    stuck.open();
    succeed(held.iter().map(|(_, handle)| handle));
}
