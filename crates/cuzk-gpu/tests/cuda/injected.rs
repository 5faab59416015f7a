//! Failures and neighbours that only the emulator can be given on cue. These are simulations.

use cuzk_gpu::backend::{OpenGate, Pause, Proving};
use cuzk_gpu::cuda::{Emulator, Fault, Limits};
use cuzk_gpu::{Backend, Error};
use rand::{Rng, SeedableRng};

use crate::support::{Call, Gpu, Job, MIB, Watcher, small_chunks};

#[test]
fn each_kind_of_failure_has_its_own_error_and_its_own_way_back() {
    let (job, emulator) = (Job::new(20, false), Emulator::new(0, 128 * MIB));
    let backend = emulator.open(&Limits::default(), small_chunks()).unwrap();
    let fails = |fault, launches| {
        emulator.inject(fault, launches);
        job.run(&backend, &mut OpenGate::default()).unwrap_err()
    };
    for launches in [0, 3, 20, 60] {
        assert!(matches!(fails(Fault::OutOfMemory, launches), Error::OutOfMemory { .. }));
    }
    job.assert_right(&backend);

    assert!(matches!(fails(Fault::Device, 20), Error::Device { .. }));
    assert!(matches!(job.run(&backend, &mut OpenGate::default()), Err(Error::Device { .. })));
    backend.reset().unwrap();
    job.assert_right(&backend);

    assert!(matches!(fails(Fault::Fatal, 20), Error::Fatal { .. }));
    assert!(matches!(backend.reset(), Err(Error::Fatal { .. })));
    assert_eq!(emulator.allocated(), 0);
}

#[test]
fn work_shrinks_beside_a_neighbour_and_grows_when_it_leaves() {
    let (job, emulator) = (Job::new(300, true), Emulator::new(0, 128 * MIB));
    let least = job.least_budget(&Gpu::Simulated(emulator.clone()));
    // A thirty-second of so small a card is left for stacks, and 1 MiB for witnesses.
    emulator.set_neighbour(123 * MIB - least);
    let backend = emulator.open(&Limits::default(), small_chunks()).unwrap();
    job.assert_right(&backend);
    let crowded = emulator.allocated();
    assert_eq!(backend.residency(&job.key).device, 0);
    emulator.set_neighbour(0);
    job.assert_right(&backend);
    assert_eq!(backend.residency(&job.key).device, job.key.bytes());
    assert!(emulator.allocated() > crowded);
}

#[test]
fn a_neighbour_that_comes_and_goes_costs_at_most_a_retry() {
    let (job, emulator) = (Job::new(50, false), Emulator::new(0, 128 * MIB));
    let backend = emulator.open(&Limits::default(), small_chunks()).unwrap();
    let (mut rng, mut outcomes) = (rand_chacha::ChaCha8Rng::seed_from_u64(1), [0; 2]);
    while outcomes.iter().any(|&count| count < 2) {
        backend.shrink();
        emulator.set_neighbour(0);
        let change = |call| {
            if call == Call::Pause(Pause::Stage) {
                emulator.set_neighbour(rng.gen_range(60..110) * MIB);
            }
        };
        match job.run(&backend, &mut Watcher(change)) {
            Ok(()) => outcomes[0] += 1,
            Err(Error::OutOfMemory { .. }) => outcomes[1] += 1,
            Err(error) => panic!("{error}"),
        }
        assert!(outcomes[0] + outcomes[1] < 100, "{outcomes:?}");
    }
}
