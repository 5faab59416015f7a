//! Sharing a GPU and the host with other programs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cuzk_gpu::backend::Keep;
use cuzk_sched::Class::{Bulk, Urgent};
use cuzk_sched::{Config, Health};

use crate::fake::{Fake, Step, Trouble, Visit};
use crate::fixture::{Rig, config, job, key, succeed, until};

/// A device that has no memory for the steps that `needs_memory` picks, until the flag is cleared.
fn crowded(needs_memory: fn(Visit) -> bool) -> (Arc<Fake>, Arc<AtomicBool>) {
    let is_full = Arc::new(AtomicBool::new(true));
    let flag = is_full.clone();
    let script = move |v| (needs_memory(v) && flag.load(SeqCst)).then_some(Trouble::OutOfMemory);
    (Fake::new(script), is_full)
}

#[test]
fn groups_shrink_until_they_fit() {
    let (fake, _) = crowded(|visit| visit.step == Step::Upload && visit.group > 3);
    Rig::new(&[&fake], config()).prove(job(&key(), 1, 10)).unwrap();
    assert_eq!(fake.groups().iter().max(), Some(&2));
}

#[test]
fn work_waits_for_a_neighbour_s_memory_and_holds_up_no_urgent_job() {
    let ((fake, is_full), key) = (crowded(|v| v.step == Step::Upload && v.tag == 1), key());
    let rig = Rig::new(&[&fake], config());
    let waiting = rig.send(job(&key, 1, 1), Bulk);
    until(|| fake.visits(Step::Upload).len() > config().max_attempts as usize);
    succeed([&rig.send(job(&key, 2, 1), Urgent)]);
    assert!(waiting.wait_timeout(Duration::ZERO).is_none());
    is_full.store(false, SeqCst);
    succeed([&waiting]);
    let device = rig.settle().devices.remove(0);
    assert_eq!((device.faults, device.resets), (0, 0));
}

#[test]
fn work_leaves_a_full_device_for_one_that_has_memory() {
    let ((full, _), free) = (crowded(|visit| visit.step == Step::Upload), Fake::sound());
    Rig::new(&[&full, &free], config()).prove(job(&key(), 1, 4)).unwrap();
    assert_eq!(free.groups().iter().sum::<usize>(), 4);
}

#[test]
fn a_card_that_is_full_at_the_start_stays_in_use_and_gets_its_reserved_key_later() {
    let ((fake, is_full), key) = (crowded(|_| true), key());
    let rig = Rig::new(&[&fake], config());
    assert_eq!(rig.snapshot().devices[0].health, Health::Ready);
    let error = rig.preload(&key, "Urgent", Keep::Reserved).unwrap_err();
    assert!(error.to_string().contains("out of memory"), "{error}");
    is_full.store(false, SeqCst);
    until(|| fake.holds(&key) == Some(Keep::Reserved));
}

#[test]
fn idle_memory_goes_back_but_for_preloaded_keys() {
    let (fake, [reserved, preloaded, other]) = (Fake::sound(), [key(), key(), key()]);
    let soon = Some(Duration::from_millis(1));
    let rig = Rig::new(&[&fake], Config { shrink_after: soon, evict_after: soon, ..config() });
    rig.preload(&reserved, "Urgent", Keep::Reserved).unwrap();
    rig.preload(&preloaded, "Bulk", Keep::Cached).unwrap();
    rig.prove(job(&other, 1, 1)).unwrap();
    until(|| fake.holds(&other).is_none() && !fake.visits(Step::Shrink).is_empty());
    assert!(fake.holds(&reserved).is_some() && fake.holds(&preloaded).is_some());
    rig.prove(job(&other, 2, 1)).unwrap();
}
