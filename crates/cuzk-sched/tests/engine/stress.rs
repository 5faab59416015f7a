//! Seeded random submitting, cancelling, preloading and evicting, on devices that misbehave.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::channel;
use std::time::Duration;

use cuzk_gpu::backend::{Footprint, Keep};
use cuzk_sched::{Class, Config, Error, Options};
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::fake::{Fake, Step, Trouble};
use crate::fixture::{Rig, assert_valid, config, job, key, options};

const JOBS: u64 = 1000;
const MIB: u64 = 1 << 20;

#[test]
fn a_thousand_jobs_are_each_answered_once_within_the_budget() {
    let fakes = [1, 2, 3].map(|seed| {
        let rng = Mutex::new(ChaCha8Rng::seed_from_u64(seed));
        let footprint = Footprint { key: 50 * MIB, call: 20 * MIB, copies_witnesses: true };
        Fake::sized(Some(footprint), move |visit| {
            std::thread::yield_now();
            let troubles = [Trouble::Panic, Trouble::Fault, Trouble::OutOfMemory, Trouble::Wrong];
            let trouble = troubles.get(rng.lock().gen_range(0..600)).copied();
            trouble.filter(|_| !matches!(visit.step, Step::SelfTest | Step::Reset))
        })
    });
    let config = Config { head_start: true, max_faults: 1000, max_attempts: 8, ..config() };
    let (rig, keys) = (Rig::new(&fakes.each_ref(), config), [(); 5].map(|()| key()));
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let (report, reports) = channel();
    let mut tickets = Vec::new();
    let mut cancelled = Vec::new();
    for tag in 0..JOBS {
        let (key, class) = (keys.choose(&mut rng).unwrap(), *Class::ALL.choose(&mut rng).unwrap());
        let job = job(key, tag, rng.gen_range(1..=3)).weighing(rng.gen_range(1..100) * MIB);
        let (report, options) =
            (report.clone(), Options { priority: rng.gen_range(0..3), ..options(class) });
        tickets
            .push(rig.submit_with(job, options, move |r| report.send((tag, r)).unwrap()).unwrap());
        match rng.gen_range(0..100) {
            0..50 => {
                let victim = tag.saturating_sub(rng.gen_range(0..20));
                tickets[victim as usize].cancel();
                cancelled.push(victim);
            }
            50 => drop(rig.preload(&keys[0], "Urgent", Keep::Reserved)),
            51 => drop(rig.preload(key, "Bulk", Keep::Cached)),
            52..56 => drop(rig.evict(keys.choose(&mut rng).unwrap())),
            _ => {}
        }
        rig.until(|snapshot| {
            assert!(snapshot.memory.used <= snapshot.memory.total);
            snapshot.jobs.len() < 15
        });
    }
    let snapshot = rig.settle();
    let mut answered = Vec::new();
    while let Ok((tag, result)) = reports.recv_timeout(Duration::ZERO) {
        match result {
            Ok(proved) if tag % 10 == 0 => assert_valid(&keys[0], tag, &proved),
            Ok(_) => {}
            Err(Error::Cancelled) => assert!(cancelled.contains(&tag)),
            Err(error) => panic!("job {tag}: {error}"),
        }
        answered.push(tag);
    }
    answered.sort_unstable();
    assert_eq!(answered, Vec::from_iter(0..JOBS));
    assert_eq!(snapshot.counters.values().map(|c| c.completed + c.cancelled).sum::<u64>(), JOBS);
    assert!(fakes.iter().all(|fake| fake.collisions.load(SeqCst) == 0));
    keys.iter().for_each(|key| rig.evict(key).unwrap());
    assert_eq!(rig.snapshot().memory.used, 0);
}
