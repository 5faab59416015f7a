//! The suite that every back end passes, under plans that small inputs would not choose.

use cuzk_gpu::cuda::{Card, Limits, Overrides};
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

pub fn affine_rounds(gpu: &Gpu) {
    for (rounds, windows) in [(1, 24), (3, 22), (6, 23)] {
        let overrides = Overrides {
            rounds: Some(rounds),
            windows: Some(windows),
            affine_batch: 8,
            ..Overrides::default()
        };
        conforms(gpu, overrides, scale(gpu), &["msm/", "usual/group-of-10"]);
    }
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
