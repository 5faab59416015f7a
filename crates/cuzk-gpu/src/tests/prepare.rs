use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_pce::{Throttle, Witness};
use ff::Field;
use parking_lot::Mutex;

use super::{fixture, names_beside, swap_points};
use crate::backend::cpu::Rows;
use crate::backend::{Direction, KeyWork, Primitives};
use crate::cpu::Cpu;
use crate::key::{FileSizes, Query, Quotient, prepared_path};
use crate::prepare::{Options, prepare, prepare_with};
use crate::testing::{Fixture, RandomCircuit, Values, baseline_of};
use crate::{Error, Progress, ProvingKey, Result, groth16};

const ALL_STAGES: &str =
    "reading the key, transforming H, folding C, folding B, checking the prepared key";

/// Prepares, and cancels at the first pause after `stop` says so. Returns the stages begun.
fn attempt(
    (fixture, baseline): (&Fixture, Option<&Witness>),
    out: &Path,
    stop: impl Fn(Progress) -> bool + Sync,
) -> (Result<bool>, String) {
    let reports = Mutex::new(Vec::new());
    let listen = |progress| reports.lock().push(progress);
    let pause = || match reports.lock().last() {
        Some(&last) if stop(last) => Err(Error::Cancelled),
        _ => Ok(()),
    };
    let options = Options { baseline, progress: Some(&listen), pause: Some(&pause) };
    let result = prepare_with(&Cpu::new(), &fixture.key(false).unwrap(), out, &options);
    let mut reports = reports.into_inner();
    assert!(reports.is_sorted_by_key(|report| report.done));
    if result.is_ok() {
        assert!(reports.last().is_none_or(|last| last.done == last.total));
        assert!(fs::read(out).unwrap() == fs::read(prepared_path(&fixture.params)).unwrap());
    }
    reports.dedup_by_key(|report| report.stage);
    (result, reports.iter().map(|report| report.stage).collect::<Vec<_>>().join(", "))
}

/// Prepares to the end, and returns the stages begun.
fn finish(fixture: &Fixture, out: &Path) -> String {
    let (result, stages) = attempt((fixture, None), out, |_| false);
    result.map(|_| stages).unwrap()
}

fn stop_at(fixture: &Fixture, out: &Path, stage: &str) {
    let (result, _) = attempt((fixture, None), out, |now| now.stage == stage);
    assert!(matches!(result, Err(Error::Cancelled)) && !out.exists());
}

#[test]
fn resumes_in_every_step_within_the_stated_disk_space() {
    let source = RandomCircuit { blocks: 3, ..RandomCircuit::new(30, Values::Mixed) };
    let baseline = baseline_of(source).unwrap();
    let fixture = Fixture::with_baseline(&Cpu::new(), source, Some(&baseline)).unwrap();
    let (out, sizes) = (fixture.params.with_extension("out"), FileSizes::of(&fixture.circuit));
    let room = sizes.while_preparing + baseline.columns().to_bytes().len() as u64;
    // Each call gets a little further than the last, and repeats at most one step.
    for limit in (0..).step_by(12) {
        let (result, stages) = attempt((&fixture, Some(&baseline)), &out, |now| now.done >= limit);
        assert!(limit < 120 || !stages.contains("transforming H"), "{stages}");
        if result.is_ok() {
            break;
        }
        assert!(matches!(result, Err(Error::Cancelled)) && !out.exists());
        let len = |suffix| out.with_added_extension(suffix).metadata().unwrap().len();
        assert!(len("partial") + len("work") <= room);
    }
    assert_eq!(names_beside(&out), ["test.out", "test.params", "test.prepared"]);
    // Killed just after the rename.
    fs::write(out.with_added_extension("work"), [0; 100]).unwrap();
    assert_eq!(finish(&fixture, &out), "");
    assert_eq!(names_beside(&out), ["test.out", "test.params", "test.prepared"]);
}

#[test]
fn trusts_no_checkpoint_that_is_damaged_or_from_another_key() {
    let (fixture, other) = (fixture(30), fixture(100));
    let out = fixture.params.with_extension("out");
    let damages: [fn(&mut Vec<u8>, usize); 3] = [
        |bytes, points| bytes[points + 5] ^= 1,
        |bytes, points| bytes[points..][..96 * 8].rotate_left(96),
        |bytes, points| bytes.truncate(points),
    ];
    // Λ is in one file, and the sum so far at the end of the other.
    for (suffix, points) in
        [("partial", 68), ("work", 17 + 96 * fixture.circuit.column_len().max(32))]
    {
        for damage in damages {
            stop_at(&fixture, &out, "folding B");
            let mut bytes = fs::read(out.with_added_extension(suffix)).unwrap();
            damage(&mut bytes, points);
            fs::write(out.with_added_extension(suffix), bytes).unwrap();
            assert!(finish(&fixture, &out).contains("transforming H"));
            fs::remove_file(&out).unwrap();
        }
    }
    stop_at(&other, &out, "folding B");
    assert_eq!(finish(&fixture, &out), ALL_STAGES);
}

#[test]
fn replaces_a_stale_prepared_key_but_no_other_file() {
    let (fixture, other) = (fixture(10), fixture(11));
    assert_eq!(finish(&fixture, &prepared_path(&other.params)), ALL_STAGES);
    let result = prepare(&Cpu::new(), &fixture.key(false).unwrap(), &fixture.params, None);
    assert!(matches!(result, Err(Error::Exists { .. })));
}

#[test]
fn a_key_prepared_from_other_points_is_set_aside_and_made_again() {
    let fixture = fixture(12);
    let (out, sound) = (prepared_path(&fixture.params), fs::read(&fixture.params).unwrap());
    for query in [Query::H, Query::L] {
        swap_points(&fixture.params, &fixture.key(false).unwrap(), query);
        prepare(&Cpu::new(), &fixture.key(false).unwrap(), &out, None).unwrap();
        let opened_before = fixture.key(true).unwrap();
        fs::write(&fixture.params, &sound).unwrap();

        let result = groth16::prove(&Cpu::new(), &opened_before, fixture.source);
        assert!(matches!(result, Err(Error::BadPrepared { path, .. }) if path == out));
        let key = ProvingKey::open(&fixture.params, fixture.circuit.clone()).unwrap();
        assert!(matches!(key.quotient(), Quotient::Rejected(why) if why.contains("other points")));
        assert!(prepare_with(&Cpu::new(), &key, &out, &Options::default()).unwrap());
        groth16::prove(&Cpu::new(), &fixture.key(true).unwrap(), fixture.source).unwrap();
    }
}

/// The CPU, but for one call that negates two points.
struct Faulty(AtomicUsize);

impl Primitives for Faulty {
    fn msm_g1(&self, bases: &[G1Affine], scalars: &[Scalar]) -> Result<G1Projective> {
        Cpu::new().msm_g1(bases, scalars)
    }

    fn msm_g2(&self, bases: &[G2Affine], scalars: &[Scalar]) -> Result<G2Projective> {
        Cpu::new().msm_g2(bases, scalars)
    }

    fn ntt(&self, values: &mut [Scalar], direction: Direction) -> Result<()> {
        Cpu::new().ntt(values, direction)
    }
}

impl KeyWork for Faulty {
    fn transform_points(&self, points: &mut [G1Affine], len: usize, to: Direction) -> Result<()> {
        Cpu::new().transform_points(points, len, to)?;
        if self.0.fetch_sub(1, SeqCst) == 0 {
            points[1..3].iter_mut().for_each(|point| *point = -*point);
        }
        Ok(())
    }
}

#[test]
fn a_wrong_result_from_the_device_leaves_no_file() {
    let fixture = fixture(16);
    let (key, out) = (fixture.key(false).unwrap(), fixture.params.with_extension("out"));
    // Four transforms of two passes each.
    for call in 0..8 {
        let result = prepare(&Faulty(call.into()), &key, &out, None);
        assert!(matches!(result, Err(Error::BadPrepared { .. })), "call {call}: {result:?}");
        assert_eq!(names_beside(&out), ["test.params", "test.prepared"]);
    }
    prepare(&Faulty(8.into()), &key, &out, None).unwrap();
}

/// The matrices have enough entries here for tasks to share a column.
#[test]
fn long_rows_and_columns_fold_as_the_trapdoor_says() {
    let source = RandomCircuit { row_terms: 200, ..RandomCircuit::new(250, Values::Dense) };
    let fixture = Fixture::new(source).unwrap();
    assert_eq!(finish(&fixture, &fixture.params.with_extension("out")), ALL_STAGES);
}

#[test]
fn a_witness_that_equals_the_baseline_leaves_the_quotient_no_terms() {
    let source = RandomCircuit::new(50, Values::Mixed);
    let baseline = Witness::synthesize(source).unwrap();
    let fixture = Fixture::with_baseline(&Cpu::new(), source, Some(&baseline)).unwrap();
    let key = fixture.key(true).unwrap();
    for (seed, witness) in fixture.witnesses(2).unwrap().iter().enumerate() {
        let rows = Rows::evaluate(&key, witness, &Throttle::default()).unwrap();
        let scalars = rows.quotient(&mut || Ok(())).unwrap();
        let terms = scalars.iter().filter(|&&scalar| scalar != Scalar::ZERO).count();
        assert_eq!(terms == 0, seed == 0);
        assert!((key.quotient_density(witness) - terms as f64 / 50.0).abs() < 0.03);
        groth16::prove(&Cpu::new(), &key, fixture.assigned(seed)).unwrap();
    }
}
