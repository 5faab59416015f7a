//! Chooses an MSM's windows, its affine rounds, and the windows in a batch.
//!
//! It is a pure function of a card's description. Costs are in products of the curve's field, on a
//! full device.

use super::shape::{BIN_BUCKET_BITS, Load, MAX_BUCKET_BITS, Plan, Tiling, Windows};
use crate::arith::Curve;
use crate::backend::cuda::card::{Card, Overrides};
use crate::backend::cuda::kernels::args::MAX_ROUNDS;
use crate::error::{Error, Result};

/// Bounds the results of one batch.
const MAX_BATCH_WINDOWS: usize = 256;
/// More entries at a time gain nothing, and keep urgent work waiting.
const MAX_BATCH_ENTRIES: usize = 1 << 27;
/// A bucket counts as this many entries towards that bound.
const BUCKET_ENTRIES: usize = 8;

const MIXED_ADDITION: f64 = 10.5;
const FULL_ADDITION: f64 = 15.0;
/// What each thread pays for a round, whatever its share: an inversion, mostly.
const ROUND: f64 = 40.0;
/// Sorting one entry, in products of Fp.
const SORT: f64 = 0.4;
/// Reading and writing a bucket that is kept between ranges.
const KEPT_BUCKET: f64 = 2.0;
/// Below this `affine_cost`, affine rounds are worth the memory that their levels take.
const WORTH_LEVELS: f64 = 0.9;
/// The threads that keep one processor's multipliers busy.
const BUSY_THREADS: usize = 256;

/// The time of a product in the curve's field, in products of Fp.
fn fp_products(curve: Curve) -> f64 {
    if curve == Curve::G1 { 1.0 } else { 2.9 }
}

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub card: &'a Card,
    pub overrides: &'a Overrides,
}

impl Planner<'_> {
    /// The working memory for each base that lets one window be summed at full speed.
    pub fn bytes_per_base(self, curve: Curve) -> usize {
        // Its entry, its place in a sorted tile, and its share of the pairs.
        const INDICES: usize = 12;
        // The first two levels have 1/2 and 1/4 of the points. Buckets take the rest.
        let sixteenths =
            if self.card.variants.on(curve).affine_cost < WORTH_LEVELS { 13 } else { 2 };
        INDICES + curve.point_bytes() * sixteenths / 16
    }

    /// The entries that a batch has at most, for vectors of `len` scalars.
    pub fn batch_entries(len: usize) -> usize {
        let windows = Windows::signed(1).map(Windows::count).max().unwrap_or(1);
        (len * windows).min(MAX_BATCH_ENTRIES)
    }

    /// The cheapest plan with one of these `choices` that fits in `memory` bytes.
    pub fn choose(
        self,
        load: Load,
        choices: impl Iterator<Item = Windows>,
        memory: usize,
    ) -> Result<Plan> {
        let Overrides { windows, rounds, .. } = *self.overrides;
        let is_allowed = |choice: &Windows| {
            (BIN_BUCKET_BITS..=MAX_BUCKET_BITS).contains(&choice.bucket_bits())
                && choice.per_scalar().zip(windows).is_none_or(|(a, b)| a == b)
        };
        let rounds = rounds.map_or(0..=MAX_ROUNDS, |rounds| rounds..=rounds);
        let plans = |windows: Windows| {
            // Keeping the buckets saves the idle time at the end of each batch's reduction.
            let is_possible = move |&keeps: &bool| match keeps {
                true => windows.count() <= MAX_BATCH_WINDOWS,
                false => load.ranges == 1,
            };
            let fit = move |(rounds, keeps)| self.fit(load, windows, rounds, keeps, memory);
            let keeps = [false, true].into_iter().filter(is_possible);
            rounds
                .clone()
                .flat_map(move |rounds| keeps.clone().map(move |keeps| (rounds, keeps)))
                .filter_map(fit)
        };
        (choices.filter(is_allowed).flat_map(plans).map(|plan| (self.cost(&plan), plan)))
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, plan)| plan)
            .ok_or(Error::OutOfMemory { what: "the buckets of an MSM", bytes: memory as u64 })
    }

    /// With as many windows at a time as fit, in batches of equal size.
    fn fit(
        self,
        load: Load,
        windows: Windows,
        rounds: usize,
        keeps_buckets: bool,
        memory: usize,
    ) -> Option<Plan> {
        let (tiling, variants) =
            (Tiling::new(self.card, load, windows), self.card.variants.on(load.curve));
        let plan = |batch_windows| Plan {
            load,
            windows,
            rounds,
            batch_windows,
            keeps_buckets,
            tiling,
            variants,
        };
        let window_entries = load.len.max(BUCKET_ENTRIES << windows.bucket_bits());
        let kept = if keeps_buckets { windows.bucket_bytes(load.curve) } else { 0 };
        let most = (MAX_BATCH_ENTRIES / window_entries)
            .min(memory.checked_sub(kept)? / (plan(1).bytes() - kept));
        let batches = windows.count().div_ceil(most.clamp(1, MAX_BATCH_WINDOWS));
        Some(plan(windows.count().div_ceil(batches))).filter(|plan| plan.bytes() <= memory)
    }

    /// The expected time of the whole MSM.
    pub fn cost(self, plan: &Plan) -> f64 {
        let (curve, used, buckets) =
            (plan.load.curve, plan.load.used as f64, plan.windows.buckets());
        let (windows, bits) = (plan.windows.count() as f64, plan.windows.bucket_bits());
        let batches = plan.windows.count().div_ceil(plan.batch_windows) as f64;
        let point_threads = curve.point_bytes() / Curve::G1.point_bytes();
        let threads = (self.card.processors * BUSY_THREADS / point_threads) as f64;

        let affine: f64 = (1..=plan.rounds).map(|round| plan.level_len(round)).sum();
        // Too few tasks leave the device partly idle, for as long as the longest takes: about three
        // standard deviations above the mean. A bucket's first point is nearly free.
        let (ranges, longest) =
            (plan.load.ranges as f64, plan.task_len() + 3.0 * plan.task_len().sqrt());
        let mixed = (windows * (plan.task_len() - 0.9 / ranges).max(0.0) * buckets)
            .max(batches * threads * longest);
        let sorted = used + 4.0 * (1 << bits) as f64;
        let for_each_window = affine * plan.variants.affine_cost * MIXED_ADDITION
            + if plan.load.ranges > 1 { buckets * KEPT_BUCKET } else { 0.0 }
            + sorted * SORT / fp_products(curve);
        let for_each_range = windows * for_each_window
            + mixed * MIXED_ADDITION
            + batches * threads * 2.0 * plan.rounds as f64 * ROUND;
        // Each step of a reduction takes at least one addition's time, however few its buckets.
        let reductions = if plan.keeps_buckets { 1.0 } else { batches };
        let reduction = 2.0 * windows * buckets + reductions * threads * bits as f64;
        ranges * for_each_range + reduction * FULL_ADDITION
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn plan(card: &str, curve: Curve, len: usize, memory: usize) -> Result<Plan> {
        let planner =
            Planner { card: &Card::preset(card).unwrap(), overrides: &Overrides::default() };
        planner.choose(Load { curve, len, used: len, ranges: 1 }, Windows::signed(1), memory)
    }

    #[test]
    fn short_ranges_keep_the_windows_of_the_whole_msm_if_their_buckets_fit() {
        let planner =
            Planner { card: &Card::preset("3090").unwrap(), overrides: &Overrides::default() };
        let load = Load { curve: Curve::G1, len: 1 << 24, used: 1 << 24, ranges: 8 };
        let windows =
            |memory| planner.choose(load, Windows::signed(1), memory).unwrap().windows.count();
        assert_eq!([8 << 30, 2 << 30].map(windows), [12, 13]);
    }

    #[test]
    fn only_cards_with_the_bandwidth_get_affine_rounds_on_g1() {
        for card in Card::PRESETS {
            let rounds = plan(card, Curve::G1, 1 << 26, 16 << 30).unwrap().rounds;
            assert_eq!(rounds > 0, card == "h100", "{card}");
        }
    }

    #[test]
    fn more_bases_get_wider_windows() {
        let windows = [16, 20, 24, 27]
            .map(|log| plan("h100", Curve::G1, 1 << log, 16 << 30).unwrap().windows.count());
        assert!(windows.is_sorted_by(|a, b| a > b), "{windows:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_plan_fits_its_memory_and_its_card(
            name in prop::sample::select(&Card::PRESETS[..]),
            curve in prop::sample::select(&[Curve::G1, Curve::G2][..]),
            (len, shorter) in (0..28u32).prop_flat_map(|log| (1usize << log..2 << log, 0usize..1 << log)),
            extra in (0..34u32).prop_flat_map(|log| 0..1usize << log),
        ) {
            let card = Card::preset(name).unwrap();
            let planner = Planner { card: &card, overrides: &Overrides::default() };
            let memory = len * planner.bytes_per_base(curve) + (1 << 20) + extra;
            let plan = plan(name, curve, len, memory).unwrap();
            prop_assert!(plan.bytes() <= memory && plan.for_len(shorter).bytes() <= plan.bytes());
            let Tiling { bin_bits, tile_len, capacity } = plan.tiling;
            prop_assert!((tile_len + (1 << bin_bits)).max(capacity) * 4 < card.shared_memory);
            prop_assert!((5..=10).contains(&(plan.windows.bucket_bits() - bin_bits)));
        }
    }
}
