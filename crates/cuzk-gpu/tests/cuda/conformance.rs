//! The suite that every back end passes, under plans that small inputs would not choose.

use cuzk_gpu::cuda::{Card, CurveVariants, Limits, Overrides, Reduction, Variants};
use cuzk_gpu::testing;

use crate::support::Gpu;

fn scale(gpu: &Gpu) -> u32 {
    let usual = if gpu.is_real() { 14 } else { 8 };
    std::env::var("CUZK_TEST_SCALE").map_or(usual, |scale| scale.parse().unwrap())
}

fn conforms(gpu: &Gpu, overrides: Overrides, scale: u32, filters: &[&str]) {
    let backend = gpu.open(&Limits::default(), overrides);
    let mut failures = Vec::new();
    for filter in filters {
        let outcomes: Vec<_> = testing::run(&backend, scale, filter).collect();
        assert!(!outcomes.is_empty(), "{filter:?} matches no case");
        let failure = |(name, outcome): &(_, testing::Outcome)| {
            Some(format!("{name}: {}", outcome.as_ref().err()?))
        };
        failures.extend(outcomes.iter().filter_map(failure));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

pub fn default_plans(gpu: &Gpu) {
    conforms(gpu, Overrides::default(), scale(gpu), &[""]);
}

/// In the emulator both reductions are the same code.
fn with_each_reduction(gpu: &Gpu) -> impl Iterator<Item = Overrides> {
    let count = if gpu.is_real() { 2 } else { 1 };
    [Reduction::Tensor, Reduction::Integer].into_iter().take(count).map(|reduction| {
        let both = CurveVariants { affine: reduction, xyzz: reduction, affine_cost: 0.7 };
        let variants = Some(Variants { g1: both, g2: both });
        Overrides { variants, affine_batch: 8, ..Overrides::default() }
    })
}

pub fn each_reduction_with_affine_rounds(gpu: &Gpu) {
    for overrides in with_each_reduction(gpu) {
        for (rounds, windows) in [(0, 21), (1, 24), (3, 22), (6, 23)] {
            let overrides =
                Overrides { rounds: Some(rounds), windows: Some(windows), ..overrides.clone() };
            if gpu.is_real() || rounds > 0 {
                conforms(gpu, overrides, scale(gpu), &["msm/", "usual/group-of-10"]);
            }
        }
        conforms(gpu, overrides, scale(gpu), &["-points/"]);
    }
}

/// Few enough launches to run under `compute-sanitizer`.
pub fn each_kernel_briefly(gpu: &Gpu) {
    for overrides in with_each_reduction(gpu) {
        let cases = ["colliding-points", "scale-points/edge", "transform-points/8"];
        conforms(gpu, Overrides { rounds: Some(2), ..overrides }, 6, &cases);
    }
    let integer = with_each_reduction(gpu).last().unwrap_or_default();
    conforms(gpu, integer.clone(), 6, &["usual/blocks", "baseline/group-of-3"]);
    conforms(gpu, integer, 11, &["generator/", "ntt/2048", "equal-scalars"]);
}

/// A trial needs a real card, with room for it.
pub fn variants_come_from_a_trial_unless_given(gpu: &Gpu) {
    let tried = gpu.open_default().variants();
    assert_eq!(tried.is_some(), gpu.is_real());
    assert!(
        tried
            .iter()
            .all(|Variants { g1, g2 }| g1.affine_cost.is_normal() && g2.affine_cost.is_normal())
    );
    let small = Limits { vram: Some(512 << 20), ..Limits::default() };
    assert_eq!(gpu.open(&small, Overrides::default()).variants(), None);
    let variants = Card::preset("4090").map(|card| card.variants);
    assert_eq!(
        gpu.open(&small, Overrides { variants, ..Overrides::default() }).variants(),
        variants
    );
}

pub fn transforms_in_several_passes(gpu: &Gpu) {
    conforms(gpu, Overrides::default(), 12, &["ntt/", "usual/bits", "prepared/blocks"]);
}

/// More bases than a tile holds, and bins that outgrow the least shared memory.
pub fn sorts_across_tiles(gpu: &Gpu) {
    let card = Card::preset("h100").map(|card| Card { shared_memory: 48 << 10, ..card });
    conforms(
        gpu,
        Overrides { card, rounds: Some(2), ..Overrides::default() },
        scale(gpu).max(15),
        &["msm/g1/"],
    );
}

/// The emulator takes a few cases only: at its sizes the plans hardly differ.
pub fn as_other_cards(gpu: &Gpu) {
    let filters: &[_] = if gpu.is_real() { &[""] } else { &["prepared/blocks"] };
    for name in ["2080ti", "3090", "4090"] {
        conforms(
            gpu,
            Overrides { card: Card::preset(name), ..Overrides::default() },
            scale(gpu),
            filters,
        );
    }
}
