//! One card among several jobs, back ends and programs.

use cuzk_gpu::backend::{Keep, OpenGate, Pause, Proving};
use cuzk_gpu::cuda::{Limits, Overrides, PinnedPool};
use cuzk_gpu::key::Query;
use cuzk_gpu::{Backend, Error};

use crate::support::{Call, Gpu, Job, MIB, Watcher, wait_until};

pub fn urgent_work_runs_in_pauses(gpu: &Gpu) {
    let (urgent, other, long) = (Job::new(20, false), Job::new(30, false), Job::new(100, true));
    let backend = gpu.open_default();
    backend.load(&urgent.key, Keep::Reserved, &mut OpenGate::default()).unwrap();
    let (mut slices, mut stages) = (0, 0);
    let interrupt = |call| match call {
        Call::Pause(Pause::Slice) => {
            slices += 1;
            if [1, 7, 14].contains(&slices) {
                urgent.assert_right(&backend);
            }
        }
        Call::Pause(Pause::Stage) if stages < 4 => {
            stages += 1;
            other.assert_right(&backend);
        }
        _ => {}
    };
    long.run(&backend, &mut Watcher(interrupt)).unwrap();
    assert!(slices >= 14 && stages == 4);
    assert_eq!(backend.residency(&urgent.key).device, urgent.key.bytes());
}

/// The disk takes half a second for the H query alone, and the first kernel comes after that.
pub fn urgent_work_runs_while_a_slow_disk_is_read(gpu: &Gpu) {
    let (urgent, bulk) = (Job::new(2, false), Job::new(100, false));
    let read_rate = Some(2 * 96 * bulk.key.len(Query::H) as u64);
    let backend = gpu.open(&Limits::default(), Overrides { read_rate, ..Overrides::default() });
    backend.load(&urgent.key, Keep::Reserved, &mut OpenGate::default()).unwrap();
    let (mut pauses, mut pauses_in_read) = (0, None);
    let interrupt = |call| match call {
        Call::Record("load circuit") => pauses = 0,
        Call::Record("load key") => _ = pauses_in_read.get_or_insert(pauses),
        Call::Pause(Pause::Slice) if pauses_in_read.is_none() => {
            pauses += 1;
            urgent.assert_right(&backend);
        }
        _ => {}
    };
    bulk.run(&backend, &mut Watcher(interrupt)).unwrap();
    assert!(pauses_in_read > Some(0));
}

/// The first job keeps the shared workspace, as it told its gate, so the second finds its own free.
pub fn a_key_reserved_under_a_running_job_can_preempt_it(gpu: &Gpu) {
    let (job, backend, mut keeps) = (Job::new(20, false), gpu.open_default(), Vec::new());
    let mut has_begun = false;
    let interrupt = |call| match call {
        Call::Acquire(keep) => {
            keeps.push(keep);
            backend.load(&job.key, Keep::Reserved, &mut OpenGate::default()).unwrap();
        }
        Call::Record("spmv") => has_begun = true,
        Call::Pause(Pause::Slice) if has_begun && keeps.len() == 1 => {
            let note =
                |call| keeps.extend(if let Call::Acquire(keep) = call { Some(keep) } else { None });
            job.run(&backend, &mut Watcher(note)).unwrap();
        }
        _ => {}
    };
    job.run(&backend, &mut Watcher(interrupt)).unwrap();
    assert_eq!(keeps, [Keep::Cached, Keep::Reserved]);
}

pub fn two_back_ends_share_one_pinned_copy(gpu: &Gpu) {
    let (job, pool) = (Job::new(500, true), PinnedPool::new(16 * MIB));
    let backends = [(); 2].map(|()| gpu.open_capped(job.least_budget(gpu), &pool));
    let prove_on_both = || {
        std::thread::scope(|scope| {
            backends.iter().for_each(|backend| _ = scope.spawn(|| job.assert_right(backend)));
        });
    };
    let is_all_held = |index: usize| {
        let held = backends[index].residency(&job.key);
        held.device + held.host == job.key.bytes() && held.host > held.device
    };
    prove_on_both();
    wait_until("the key is pinned", || is_all_held(0) && is_all_held(1));
    assert!(pool.used() <= job.key.bytes(), "{pool:?} for a key of {}", job.key.bytes());
    prove_on_both();

    // What the first pinned goes with its context, and the second pins it again.
    backends[0].reset().unwrap();
    job.assert_right(&backends[1]);
    wait_until("the key is pinned again", || is_all_held(1));
    backends[0].evict(&job.key);
    assert!(is_all_held(1));
    backends[1].evict(&job.key);
    assert_eq!(pool.used(), 0);
}

pub fn a_full_card_refuses_work_only_while_it_is_full(gpu: &Gpu) {
    let (urgent, job, backend) = (Job::new(20, false), Job::new(100, false), gpu.open_default());
    backend.load(&urgent.key, Keep::Reserved, &mut OpenGate::default()).unwrap();
    gpu.while_full(|| {
        backend.footprint(&job.key).unwrap();
        let outcome = job.run(&backend, &mut OpenGate::default());
        assert!(matches!(outcome, Err(Error::OutOfMemory { .. })), "{outcome:?}");
        urgent.assert_right(&backend);
    });
    job.assert_right(&backend);
    assert_eq!(backend.residency(&job.key).device, job.key.bytes());
}

pub fn a_gpu_is_named_as_nvidia_smi_names_it(gpu: &Gpu) {
    let info = gpu.open_default().info().gpu.unwrap();
    // nvidia-smi writes the PCI domain with eight digits.
    let name = format!("{}, 0000{}", info.uuid.unwrap(), info.bus_id.unwrap()).to_lowercase();
    let listing = if gpu.is_real() {
        let query = ["--query-gpu=uuid,pci.bus_id", "--format=csv,noheader"];
        String::from_utf8(
            std::process::Command::new("nvidia-smi").args(query).output().unwrap().stdout,
        )
        .unwrap()
    } else {
        "GPU-00000000-0000-0000-0000-000000000000, 00000000:01:00.0".into()
    };
    assert!(listing.to_lowercase().contains(&name), "{name} is not in {listing}");
}
