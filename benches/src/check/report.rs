//! Runs checks, prints each as it ends, and counts them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Error, Result, anyhow, ensure};

#[derive(Default)]
pub struct Report {
    filter: String,
    passed: AtomicUsize,
    failed: AtomicUsize,
    skipped: AtomicUsize,
}

impl Report {
    pub fn new(filter: &str) -> Self {
        Self { filter: filter.into(), ..Self::default() }
    }

    pub fn wants(&self, name: &str) -> bool {
        name.contains(&self.filter)
    }

    /// Says whether `check` passed, unless the filter left it out. A panic is a failure.
    pub fn check(&self, name: &str, check: impl FnOnce() -> Result<()>) -> Option<bool> {
        let start = self.wants(name).then(Instant::now)?;
        let result =
            catch_unwind(AssertUnwindSafe(check)).unwrap_or_else(|_| Err(anyhow!("panicked")));
        match &result {
            Ok(()) => {
                println!("ok       {name} ({:.2} s)", start.elapsed().as_secs_f64());
                self.passed.fetch_add(1, Relaxed);
            }
            Err(why) => self.fail(name, why),
        }
        Some(result.is_ok())
    }

    pub fn fail(&self, name: &str, why: &Error) {
        println!("FAILED   {name}: {why:#}");
        self.failed.fetch_add(1, Relaxed);
    }

    pub fn skip(&self, name: &str, why: &Error) {
        println!("skipped  {name}: {why:#}");
        self.skipped.fetch_add(1, Relaxed);
    }

    pub fn verdict(self) -> Result<()> {
        let [passed, failed, skipped] =
            [self.passed, self.failed, self.skipped].map(AtomicUsize::into_inner);
        println!("{passed} passed, {failed} failed, {skipped} back ends skipped");
        ensure!(failed == 0, "{failed} checks failed");
        ensure!(passed > 0, "no check ran");
        Ok(())
    }
}

#[test]
fn a_failure_a_panic_or_an_empty_run_is_no_pass() {
    let verdict = |name, check: fn() -> Result<()>| {
        let report = Report::new("wanted");
        (report.check(name, check), report.verdict().is_ok())
    };
    assert_eq!(verdict("wanted", || Ok(())), (Some(true), true));
    assert_eq!(verdict("wanted", || Err(anyhow!("wrong"))), (Some(false), false));
    assert_eq!(verdict("wanted", || panic!("wrong")), (Some(false), false));
    assert_eq!(verdict("other", || Ok(())), (None, false));
}
