use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;

use parking_lot::Mutex;

use super::{fixture, names_beside};
use crate::cpu::Cpu;
use crate::key::prepared_path;
use crate::prepare::prepare;
use crate::testing::{Fixture, RandomCircuit, Values};
use crate::{Error, Progress};

/// Prepares, unless the stage `kill_at` begins, and returns the numbers of the transforms begun.
fn attempt(fixture: &Fixture, out: &Path, kill_at: &str) -> String {
    let reports = Mutex::new(Vec::new());
    let listen = |progress: Progress| match progress.stage == kill_at {
        true => resume_unwind(Box::new(())),
        false => reports.lock().push(progress),
    };
    let key = fixture.key(false).unwrap();
    let run = || prepare(&Cpu::new(), &key, out, Some(&listen)).unwrap();
    let is_killed = catch_unwind(AssertUnwindSafe(run)).is_err();
    assert_eq!(is_killed, !kill_at.is_empty());
    let mut reports = reports.into_inner();
    if !is_killed {
        assert!(reports.last().is_none_or(|last| last.done == last.total));
        assert!(fs::read(out).unwrap() == fs::read(prepared_path(&fixture.params)).unwrap());
    }
    reports.dedup_by_key(|report| report.stage);
    reports.iter().filter_map(|report| report.stage.strip_prefix("transform ")?.get(..1)).collect()
}

#[test]
fn resumes_after_a_kill_in_any_stage() {
    let fixture = fixture(30);
    let out = fixture.params.with_extension("out");
    let kills = [
        ("transform 1 of 4", "1234"),
        ("transform 2 of 4", "234"),
        ("folding B", "34"),
        ("transform 4 of 4", "4"),
        ("writing the prepared key", "4"),
    ];
    for (stage, left) in kills {
        attempt(&fixture, &out, stage);
        assert!(!out.exists());
        assert_eq!(attempt(&fixture, &out, ""), left);
        assert_eq!(names_beside(&out), ["test.out", "test.params", "test.prepared"]);
        assert_eq!(attempt(&fixture, &out, ""), "");
        fs::remove_file(&out).unwrap();
    }
    // Killed just before the rename.
    fs::copy(prepared_path(&fixture.params), out.with_added_extension("partial")).unwrap();
    assert_eq!(attempt(&fixture, &out, ""), "");
}

#[test]
fn trusts_no_checkpoint_that_is_damaged_or_from_another_key() {
    let (fixture, other) = (fixture(30), fixture(100));
    let out = fixture.params.with_extension("out");
    for (suffix, left) in [("partial", "14"), ("half", "234")] {
        attempt(&fixture, &out, "folding C");
        assert!(fs::read(out.with_added_extension("spectrum")).unwrap().is_empty());
        let mut bytes = fs::read(out.with_added_extension(suffix)).unwrap();
        bytes[200] ^= 1;
        fs::write(out.with_added_extension(suffix), bytes).unwrap();
        assert_eq!(attempt(&fixture, &out, ""), left);
        fs::remove_file(&out).unwrap();
    }
    attempt(&other, &out, "folding C");
    assert_eq!(attempt(&fixture, &out, ""), "1234");
}

#[test]
fn replaces_a_stale_prepared_key_but_no_other_file() {
    let (fixture, other) = (fixture(10), fixture(11));
    assert_eq!(attempt(&fixture, &prepared_path(&other.params), ""), "1234");
    let result = prepare(&Cpu::new(), &fixture.key(false).unwrap(), &fixture.params, None);
    assert!(matches!(result, Err(Error::Exists { .. })));
}

/// The matrices have enough entries here for tasks to share a column.
#[test]
fn long_rows_and_columns_fold_as_the_trapdoor_says() {
    let source = RandomCircuit { row_terms: 200, ..RandomCircuit::new(250, Values::Dense) };
    let fixture = Fixture::new(source).unwrap();
    assert_eq!(attempt(&fixture, &fixture.params.with_extension("out"), ""), "1234");
}
