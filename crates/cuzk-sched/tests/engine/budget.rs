//! Host memory, and keys coming and going.

use std::sync::Arc;

use cuzk_gpu::backend::{Footprint, Keep};
use cuzk_sched::Class::{Bulk, Deadline, Urgent};
use cuzk_sched::PartitionState::{Pending, Synthesizing};
use cuzk_sched::{Config, Engine, Error};

use crate::fake::{Fake, Step};
use crate::fixture::{Latch, Rig, config, count, job, key, options, succeed};

/// The budget is 800 of these, and 100 are for urgent work.
const MIB: u64 = 1 << 20;

fn holding_keys(bytes: u64) -> Arc<Fake> {
    Fake::sized(Some(Footprint { key: bytes, ..Footprint::default() }), |_| None)
}

#[test]
fn what_can_never_fit_is_refused_with_both_numbers() {
    let footprint = Footprint { key: 100 * MIB, call: 50 * MIB, copies_witnesses: true };
    let fake = Fake::sized(Some(footprint), |_| None);
    let (rig, key) = (Rig::new(&[&fake], Config { pinned: 200 * MIB, ..config() }), key());
    let Err(Error::TooLarge { needed, budget }) = rig.prove(job(&key, 1, 1).weighing(200 * MIB))
    else {
        panic!("it is not refused");
    };
    assert_eq!((needed / MIB, budget / MIB), (550, 500));
    assert!(matches!(rig.prove(job(&key, 1, 1).weighing(u64::MAX)), Err(Error::TooLarge { .. })));
    succeed([&rig.send(job(&key, 1, 1).weighing(200 * MIB), Urgent)]);
    rig.prove(job(&key, 1, 3).weighing(170 * MIB)).unwrap();
    assert_eq!(rig.settle().memory.used / MIB, 300);
    let all_pinned = Engine::new(vec![fake], Config { pinned: 801 * MIB, ..config() });
    assert!(matches!(all_pinned, Err(Error::TooLarge { .. })));
}

#[test]
fn what_does_not_fit_yet_waits_and_urgent_work_has_its_share() {
    let (witness, key) = (Latch::default(), key());
    let rig = Rig::new(&[&Fake::sound()], config());
    let bulk = rig.send(job(&key, 1, 3).weighing(699 * MIB).held(0, &witness), Bulk);
    assert_eq!((count(&bulk, Synthesizing), count(&bulk, Pending)), (1, 2));
    succeed([&rig.send(job(&key, 2, 1).weighing(100 * MIB), Urgent)]);
    witness.open();
    succeed([&bulk]);
    rig.settle();
}

#[test]
fn nobody_takes_the_memory_that_a_higher_class_waits_for() {
    let (first, second, key) = (Latch::default(), Latch::default(), key());
    let rig = Rig::new(&[&Fake::sound()], config());
    let running = rig.send(job(&key, 1, 1).weighing(400 * MIB).held(0, &first), Bulk);
    let large = rig.send(job(&key, 2, 1).weighing(600 * MIB).held(0, &second), Deadline);
    let small = rig.send(job(&key, 3, 1).weighing(200 * MIB), Bulk);
    assert_eq!((count(&large, Pending), count(&small, Pending)), (1, 1));
    first.open();
    succeed([&running]);
    assert_eq!((count(&large, Synthesizing), count(&small, Pending)), (1, 1));
    second.open();
    succeed([&large, &small]);
}

#[test]
fn idle_keys_give_way_oldest_first_and_reserved_ones_never() {
    let (fake, [reserved, a, b, c]) = (holding_keys(200 * MIB), [(); 4].map(|()| key()));
    let rig = Rig::new(&[&fake], config());
    rig.preload(&reserved, "Urgent", Keep::Reserved).unwrap();
    for key in [&a, &b, &a, &c] {
        rig.prove(job(key, 1, 1)).unwrap();
        rig.until(|snapshot| snapshot.memory.partitions == 0);
    }
    let held = [&reserved, &a, &b, &c].map(|key| fake.holds(key));
    assert_eq!(held, [Some(Keep::Reserved), Some(Keep::Cached), None, Some(Keep::Cached)]);
    succeed([&rig.send(job(&reserved, 1, 1), Urgent)]);
    assert_eq!(fake.visits(Step::Load).len(), 4);
    let too_large = rig.prove(job(&a, 1, 1).weighing(400 * MIB));
    assert!(matches!(too_large, Err(Error::TooLarge { budget, .. }) if budget / MIB == 499));
}

#[test]
fn a_queued_job_that_no_longer_fits_fails_and_does_not_wait_for_ever() {
    let (witness, [own, reserved]) = (Latch::default(), [key(), key()]);
    let rig = Rig::new(&[&holding_keys(200 * MIB)], Config { partition_workers: 1, ..config() });
    let running = rig.send(job(&own, 1, 1).held(0, &witness), Bulk);
    let queued = rig.send(job(&own, 2, 1).weighing(400 * MIB), Bulk);
    rig.preload(&reserved, "Urgent", Keep::Reserved).unwrap();
    witness.open();
    succeed([&running]);
    assert!(matches!(queued.wait(), Err(Error::TooLarge { .. })));
}

#[test]
fn a_job_waits_while_a_reserved_key_is_replaced_and_is_not_refused() {
    let (witness, [old, new, own]) = (Latch::default(), [key(), key(), key()]);
    let rig = Rig::new(&[&holding_keys(200 * MIB)], config());
    rig.preload(&old, "Urgent", Keep::Reserved).unwrap();
    let on_old = rig.send(job(&old, 1, 1).held(0, &witness), Urgent);
    rig.demote(&old);
    rig.preload(&new, "Urgent", Keep::Reserved).unwrap();
    let waiting = rig.send(job(&own, 2, 1).weighing(250 * MIB), Bulk);
    assert_eq!(count(&waiting, Pending), 1);
    witness.open();
    succeed([&on_old, &waiting]);
}

#[test]
fn a_charge_takes_its_turn_for_ram_and_holds_it_until_it_is_dropped() {
    let (witness, key, (grant, grants)) = (Latch::default(), key(), std::sync::mpsc::channel());
    let rig = Rig::new(&[&Fake::sound()], config());
    let charge = |class, mib: u64| {
        let grant = grant.clone();
        rig.charge(class, mib * MIB, move |result| grant.send(result.map(|()| mib)).unwrap())
    };
    assert!(
        matches!(charge(Bulk, 701), Err(Error::TooLarge { budget, .. }) if budget == 700 * MIB)
    );
    let running = rig.send(job(&key, 1, 1).weighing(400 * MIB).held(0, &witness), Bulk);
    let [withdrawn, large, urgent] =
        [(Bulk, 600), (Bulk, 500), (Urgent, 50)].map(|(class, mib)| charge(class, mib).unwrap());
    assert_eq!(grants.try_iter().flatten().collect::<Vec<_>>(), [50]);
    drop((withdrawn, urgent));
    witness.open();
    succeed([&running]);
    assert_eq!(grants.recv().unwrap().unwrap(), 500);
    let waiting = rig.send(job(&key, 2, 1).weighing(400 * MIB), Bulk);
    assert_eq!(count(&waiting, Pending), 1);
    drop(large);
    succeed([&waiting]);
    rig.settle();
}

#[test]
fn evicting_frees_every_device_unless_a_job_needs_the_key() {
    let (fakes, key, witness) = ([holding_keys(MIB), holding_keys(MIB)], key(), Latch::default());
    let rig = Rig::new(&fakes.each_ref(), config());
    rig.preload(&key, "Urgent", Keep::Reserved).unwrap();
    let status = rig.snapshot().keys.remove(0);
    assert!(status.reserved && status.ram / MIB == 2 && status.residency[1].device == key.bytes());
    let handle = rig.submit(job(&key, 1, 1).held(0, &witness), options(Urgent)).unwrap();
    assert!(matches!(rig.evict(&key), Err(Error::KeyInUse { jobs: 1 })));
    witness.open();
    succeed([&handle]);
    rig.evict(&key).unwrap();
    assert!(fakes.iter().all(|fake| fake.holds(&key).is_none()));
    assert_eq!(rig.snapshot().memory.used, 0);
    rig.prove(job(&key, 1, 1)).unwrap();
}
