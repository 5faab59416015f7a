//! How a pass over a query is cut into ranges of chunks. Everything here is a pure function of sizes.

use crate::arith::Curve;
use crate::backend::cuda::kernels::msm::{Load, Plan, Planner, TABLE_BYTES, Windows};
use crate::backend::cuda::memory::padded;
use crate::error::{Error, Result};

/// The numbers of ranges that are tried for an MSM that is not done in one.
const SPLITS: [usize; 3] = [2, 4, 16];
/// Waiting for one byte to cross the bus, in the planner's unit of cost.
const BUS_BYTE: f64 = 0.6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub range_chunks: usize,
    /// The two slots that ranges stream through in turn.
    pub slots: [usize; 2],
}

impl Cut {
    /// The fewest equal ranges that fit in `bytes`, or else single chunks. `streamed` has the size of
    /// each chunk that is not resident, and 0 for the others. Summing takes `working` for each chunk.
    fn new(streamed: &[usize], working: usize, most_chunks: usize, bytes: usize) -> Self {
        let cut = |range_chunks: usize| {
            let mut slots = [0; 2];
            for (index, range) in streamed.chunks(range_chunks).enumerate() {
                slots[index % 2] =
                    range.iter().copied().map(padded).sum::<usize>().max(slots[index % 2]);
            }
            Self { range_chunks, slots }
        };
        let ranges = streamed.len().div_ceil(most_chunks).max(1)..=streamed.len();
        (ranges.map(|ranges| cut(streamed.len().div_ceil(ranges))))
            .find(|cut| cut.slots[0] + cut.slots[1] + cut.range_chunks * working <= bytes)
            .unwrap_or_else(|| cut(1))
    }

    /// Whether the first range can stream in while `busy` of the `bytes` are in use.
    pub fn can_prefetch(&self, busy: usize, bytes: usize) -> bool {
        self.slots[0] == 0 || padded(busy) + self.slots[0] + padded(1) <= bytes
    }

    /// What is left of `bytes` beside the slots and the table of chunks.
    fn leaves(&self, bytes: usize) -> usize {
        // Arrays are aligned, so an uneven end may be lost.
        let taken = [self.slots[0], self.slots[1], TABLE_BYTES, 1].map(padded);
        bytes.saturating_sub(taken.iter().sum())
    }
}

/// The chunks that hold the first `len` points of a query.
pub struct Chunks<'a> {
    pub planner: Planner<'a>,
    pub curve: Curve,
    /// The size of each chunk that is not resident, and 0 for the others.
    pub streamed: Vec<usize>,
    pub len: usize,
}

impl Chunks<'_> {
    /// At least about `ranges` of them, in `bytes` of workspace. Each base of a range gets `extra`
    /// bytes beside the MSM's own.
    pub fn cut(&self, extra: usize, bytes: usize, ranges: usize) -> Cut {
        let overrides = self.planner.overrides;
        let working =
            self.len.min(overrides.chunk_len()) * (extra + self.planner.bytes_per_base(self.curve));
        let most_chunks = self.streamed.len().div_ceil(ranges).clamp(1, overrides.range_chunks);
        Cut::new(&self.streamed, working, most_chunks, bytes)
    }

    /// Plans one MSM over all of them, where about `density` of the scalars are not zero. Several
    /// ranges must leave room for the buckets that are kept. The first should be short enough to
    /// stream in beside other work, which takes `busy` of the `bytes`.
    pub fn plan_msm(&self, density: f64, busy: usize, bytes: usize) -> Result<(Plan, Cut)> {
        let (planner, chunks) = (self.planner, self.streamed.len());
        let whole = Some(self.cut(0, bytes, 1)).filter(|cut| cut.range_chunks >= chunks);
        let cuts = |windows: Windows| match whole {
            Some(cut) if cut.can_prefetch(busy, bytes) => vec![cut],
            _ => {
                let left = bytes.saturating_sub(windows.bucket_bytes(self.curve));
                whole.into_iter().chain(SPLITS.map(|ranges| self.cut(0, left, ranges))).collect()
            }
        };
        let plan = |windows, cut: Cut| {
            let len = self.len.min(cut.range_chunks * planner.overrides.chunk_len());
            let (used, ranges) =
                ((len as f64 * density) as usize, chunks.div_ceil(cut.range_chunks));
            let load = Load { curve: self.curve, len, used, ranges };
            let plan = planner.choose(load, [windows].into_iter(), cut.leaves(bytes)).ok()?;
            let awaited = if cut.can_prefetch(busy, bytes) { 0 } else { cut.slots[0] };
            Some((planner.cost(&plan) + awaited as f64 * BUS_BYTE, (plan, cut)))
        };
        let plans = Windows::signed(1).flat_map(|windows| {
            cuts(windows).into_iter().filter_map(move |cut| plan(windows, cut))
        });
        let no_room = Error::OutOfMemory { what: "the buckets of an MSM", bytes: bytes as u64 };
        plans.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, cheapest)| cheapest).ok_or(no_room)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::backend::cuda::card::{Card, Overrides};

    const MIB: usize = 1 << 20;
    /// One of the two vectors of a 32 GiB PoRep's quotient.
    const VECTOR: usize = 4096 * MIB;

    /// For the H query of a 32 GiB PoRep.
    fn plan(card: &str, chunk_bytes: usize, bytes: usize) -> (Plan, Cut) {
        let planner =
            Planner { card: &Card::preset(card).unwrap(), overrides: &Overrides::default() };
        let chunks =
            Chunks { planner, curve: Curve::G1, streamed: vec![chunk_bytes; 125], len: 125 << 20 };
        chunks.plan_msm(0.69, VECTOR, bytes).unwrap()
    }

    #[test]
    fn a_resident_query_is_one_range() {
        assert_eq!(plan("h100", 0, 3 * VECTOR).1, Cut { range_chunks: 125, slots: [0; 2] });
    }

    #[test]
    fn a_streamed_query_is_cut_so_that_its_first_range_arrives_under_the_transforms() {
        for bytes in (6..=16).map(|gib| gib * 1024 * MIB) {
            let (plan, cut) = plan("3090", 96 * MIB, bytes);
            assert!(cut.can_prefetch(VECTOR, bytes), "{cut:?} in {bytes}");
            assert!(plan.bytes() + cut.slots[0] + cut.slots[1] + TABLE_BYTES <= bytes);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_range_fits_its_slot(
            streamed in prop::collection::vec(prop::sample::select(&[0, 96 << 10][..]), 1..300),
            (most, bytes) in (1..=256usize, 0..40 * MIB),
        ) {
            let Cut { range_chunks, slots } = Cut::new(&streamed, 24 << 10, most, bytes);
            prop_assert!(range_chunks <= most);
            prop_assert!(range_chunks == 1 || slots[0] + slots[1] + range_chunks * (24 << 10) <= bytes);
            for (index, range) in streamed.chunks(range_chunks).enumerate() {
                prop_assert!(range.iter().sum::<usize>() <= slots[index % 2]);
            }
        }
    }
}
