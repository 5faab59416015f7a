//! One conformance suite for every [`Backend`], and the fixtures that it is built from.
//!
//! ```
//! use cuzk_gpu::{cpu::Cpu, testing};
//!
//! for case in testing::cases(4).iter().filter(|case| case.name().starts_with("ntt")) {
//!     case.run(&Cpu::new()).expect(case.name());
//! }
//! ```

mod fixture;
mod primitives;
mod proofs;

pub use cuzk_pce::testing::{RandomCircuit, Values};

pub use self::fixture::Fixture;
pub(crate) use self::fixture::baseline_of;
pub use self::proofs::prepared_key_matches_trapdoor;
use crate::Backend;

/// Success, or what was wrong.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

type Check = dyn Fn(&dyn Backend) -> Outcome + Send + Sync;

/// One check. It shares nothing with the others, and is the same in every run.
pub struct Case {
    name: String,
    check: Box<Check>,
}

impl Case {
    fn new(
        name: impl Into<String>,
        check: impl Fn(&dyn Backend) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), check: Box::new(check) }
    }

    /// A path such as `msm/g1/opposite-points`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs the check on `backend`.
    pub fn run(&self, backend: &dyn Backend) -> Outcome {
        (self.check)(backend)
    }
}

/// The whole suite, simplest first. Its largest vectors and circuits have about `2^scale`
/// elements; `scale` is brought into the range 4 to 24.
pub fn cases(scale: u32) -> Vec<Case> {
    let size = 1 << scale.clamp(4, 24);
    primitives::cases(size).into_iter().chain(proofs::cases(size)).collect()
}

/// Runs the cases whose names contain `filter`, one at each step of the iterator.
pub fn run(
    backend: &dyn Backend,
    scale: u32,
    filter: &str,
) -> impl Iterator<Item = (String, Outcome)> {
    let chosen = cases(scale).into_iter().filter(move |case| case.name.contains(filter));
    chosen.map(move |case| (case.name.clone(), case.run(backend)))
}

fn ensure(condition: bool, fault: impl Into<String>) -> Outcome {
    if condition { Ok(()) } else { Err(fault.into().into()) }
}

/// Fails with where and how often two lists differ.
fn ensure_equal<T: PartialEq>(what: &str, found: &[T], expected: &[T]) -> Outcome {
    let lens = (found.len(), expected.len());
    ensure(lens.0 == lens.1, format!("{what}: {} instead of {}", lens.0, lens.1))?;
    let mut wrong = (0..lens.0).filter(|&index| found[index] != expected[index]);
    let Some(first) = wrong.next() else { return Ok(()) };
    Err(format!("{what}: {} of {} differ, first at {first}", wrong.count() + 1, lens.0).into())
}
