//! Where keys and witnesses go when memory is short.

use cuzk_gpu::Backend;
use cuzk_gpu::backend::{Keep, OpenGate, Proving};
use cuzk_gpu::cuda::{Card, Limits, Overrides, PinnedPool};
use cuzk_gpu::key::Query;
use cuzk_gpu::testing::{RandomCircuit, Values};

use crate::support::{Call, Gpu, Job, MIB, Watcher, memory_used, wait_until};

pub fn streams_what_does_not_fit(gpu: &Gpu) {
    for (prepared, pinned) in [(false, 0), (true, 100_000), (false, MIB)] {
        let (job, pool) = (Job::new(1000, prepared), PinnedPool::new(pinned));
        let backend = gpu.open_capped(job.least_budget(gpu), &pool);
        job.assert_right(&backend);
        let held = || backend.residency(&job.key);
        assert!(held().device < job.key.bytes() / 2, "{:?}", held());
        wait_until("the pool fills", || held().host >= pinned.min(job.key.bytes()) / 2);
        job.assert_right(&backend);
        assert!(pool.used() <= pinned);
        backend.evict(&job.key);
        wait_until("the pool empties", || pool.used() == 0);
    }
}

pub fn a_key_that_does_not_fit_leaves_room_for_witnesses(gpu: &Gpu) {
    let job = Job::new(1000, true);
    let half = job.key.bytes() / 2;
    let backend = gpu.open_capped(job.budget_with(gpu, half), &PinnedPool::default());
    job.assert_right(&backend);
    let group: u64 = job.witnesses.iter().map(|witness| witness.columns().bytes() as u64).sum();
    let held = backend.residency(&job.key).device;
    assert!((half / 2..=half - group).contains(&held), "{held} bytes are resident, of {half}");
}

pub fn keys_displace_each_other(gpu: &Gpu) {
    let [first, second] = [false, true].map(|prepared| Job::new(1000, prepared));
    let backend =
        gpu.open_capped(first.budget_with(gpu, first.key.bytes() * 3 / 2), &PinnedPool::default());
    for (job, other) in [(&first, &second), (&second, &first), (&first, &second)] {
        job.assert_right(&backend);
        assert_eq!(backend.residency(&job.key).device, job.key.bytes());
        assert!(backend.residency(&other.key).device < other.key.bytes());
    }
}

/// The card holds a few dense witnesses, so the footprint foresees no copy; the group is larger.
pub fn witnesses_without_room_are_split_or_charged(gpu: &Gpu) {
    let job = Job::of(RandomCircuit::new(200, Values::Dense), false, 6);
    let witness = job.witnesses[0].columns().bytes() as u64;
    for (pinned, groups) in [(0, 2), (7 * witness, 1)] {
        let pool = PinnedPool::new(pinned);
        let backend = gpu.open_capped(job.least_budget(gpu) + 5 * witness, &pool);
        assert!(!backend.footprint(&job.key).unwrap().copies_witnesses);
        let (mut summed, mut charged, mut is_new) = (0, 0, false);
        let watch = |call| match call {
            Call::Acquire(_) => is_new = true,
            Call::Record("spmv") if std::mem::take(&mut is_new) => {
                (summed, charged) = (summed + 1, pool.used())
            }
            _ => {}
        };
        job.run(&backend, &mut Watcher(watch)).unwrap();
        assert_eq!((summed, charged >= 6 * witness), (groups, pinned > 0));
    }
}

pub fn proving_starts_before_the_key_has_arrived(gpu: &Gpu) {
    let (job, backend) = (Job::new(100, false), gpu.open_default());
    let mut resident = Vec::new();
    let watch = |call| {
        resident.extend((call == Call::Record("spmv")).then(|| backend.residency(&job.key).device))
    };
    job.run(&backend, &mut Watcher(watch)).unwrap();
    assert_eq!(resident[0], job.key.len(Query::H) as u64 * 96);
}

pub fn an_idle_back_end_keeps_only_reserved_keys(gpu: &Gpu) {
    let (urgent, bulk) = (Job::new(20, false), Job::new(100, true));
    let backend = gpu
        .open(&Limits::default(), Overrides { card: Card::preset("3090"), ..Overrides::default() });
    backend.load(&urgent.key, Keep::Reserved, &mut OpenGate::default()).unwrap();
    let reserved = memory_used(&backend);
    bulk.assert_right(&backend);
    assert!(memory_used(&backend) > reserved + bulk.key.bytes());
    backend.shrink();
    assert_eq!(memory_used(&backend), reserved);
    let held = backend.residency(&urgent.key);
    assert!(held.reserved && held.device == urgent.key.bytes());
    urgent.assert_right(&backend);
    bulk.assert_right(&backend);
}

pub fn proves_after_a_reset(gpu: &Gpu) {
    let (job, [backend, other]) = (Job::new(20, false), [gpu.open_default(), gpu.open_default()]);
    job.assert_right(&backend);
    job.assert_right(&other);
    backend.reset().unwrap();
    assert_eq!(
        [&backend, &other].map(|backend| backend.residency(&job.key).device),
        [0, job.key.bytes()]
    );
    job.assert_right(&backend);
    job.assert_right(&other);
}
