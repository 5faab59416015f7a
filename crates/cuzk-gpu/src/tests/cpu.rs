use super::fixture;
use crate::backend::{Keep, OpenGate, Proving};
use crate::cpu::Cpu;
use crate::{Backend, testing};

fn assert_conforms(backend: &Cpu, scale: u32, filter: &str) {
    let results: Vec<_> = testing::run(backend, scale, filter).collect();
    let failures: Vec<_> = results.iter().filter(|(_, outcome)| outcome.is_err()).collect();
    assert!(!results.is_empty() && failures.is_empty(), "{failures:#?}");
}

#[test]
fn conforms() {
    assert_conforms(&Cpu::new(), 8, "");
}

#[test]
fn conforms_at_the_smallest_scale_with_no_cache() {
    assert_conforms(&Cpu::new().with_cache(0), 4, "");
}

/// The choice is made once for a process, so this runs tests in another.
#[test]
fn conforms_without_ifma() {
    let tests = ["tests::cpu::conforms_at_the_smallest", "tests::cpu::long_sums_and_transforms"];
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command.args(tests).env("CUZK_NO_IFMA", "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 2 passed"), "{report}");
}

/// With one thread a slice is 2^17 points, so this circuit's queries take several.
#[test]
fn streams_a_key_in_slices() {
    let fixture = testing::Fixture::new(testing::RandomCircuit {
        blocks: 40,
        ..testing::RandomCircuit::new(140_000, testing::Values::Bits)
    });
    let fixture = fixture.unwrap();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let (backend, key) = (Cpu::new().with_cache(0), fixture.key(true).unwrap());
    pool.install(|| crate::groth16::prove(&backend, &key, fixture.source)).unwrap();
}

#[test]
fn long_sums_and_transforms_conform_on_many_threads() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(50).build().unwrap();
    pool.install(|| assert_conforms(&Cpu::new(), 13, "msm/g1"));
    pool.install(|| assert_conforms(&Cpu::new(), 15, "ntt/32768"));
}

#[test]
fn the_cache_drops_the_least_recently_used_key_that_is_not_reserved() {
    let fixture = fixture(20);
    let keys: Vec<_> = (0..4).map(|_| fixture.key(false).unwrap()).collect();
    let backend = Cpu::new().with_cache(3 * keys[0].bytes());
    let held_after = |index: usize, keep| {
        backend.load(&keys[index], keep, &mut OpenGate::default()).unwrap();
        (0..4).filter(|&i| backend.residency(&keys[i]).host == keys[i].bytes()).collect::<Vec<_>>()
    };
    assert_eq!(held_after(0, Keep::Reserved), [0]);
    assert_eq!(held_after(1, Keep::Cached), [0, 1]);
    assert_eq!(held_after(2, Keep::Cached), [0, 1, 2]);
    assert_eq!(held_after(1, Keep::Cached), [0, 1, 2]);
    assert_eq!(held_after(3, Keep::Reserved), [0, 1, 3]);
    assert_eq!(held_after(1, Keep::Reserved), [0, 1, 3]);
    assert_eq!(held_after(2, Keep::Cached), [0, 1, 3]);
    backend.reset().unwrap();
    assert_eq!(held_after(2, Keep::Cached), [2]);
}
