//! How a card's memory is divided. Everything here is a pure function of sizes, in bytes.
//!
//! In order of precedence the memory goes to reserved keys with their workspace, to the shared
//! workspace, to witnesses, and to the points of other keys. Points that find no room stream.

use crate::arith::Curve;
use crate::backend::cuda::card::Card;
use crate::backend::cuda::kernels::msm::Planner;

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
const SCALAR_BYTES: usize = 32;

/// What a CUDA context, the kernels' code and their stacks take, beside all allocations.
const CONTEXT_BYTES: usize = 768 * MIB;
/// Left free unless a proof needs it: enough for another process to open the card and reserve a
/// small key, as a daemon's successor does.
const COURTESY_BYTES: usize = 2 * CONTEXT_BYTES;
/// An idle back end frees all that it can until this much of the card is free.
pub const IDLE_FREE_BYTES: usize = 24 * GIB;
/// The buckets of a full group's bit patterns, and small arrays.
const SLACK_BYTES: usize = 32 * MIB;
/// The entries that an MSM should be able to sort at once, even at the cost of a resident key.
const ENOUGH_ENTRIES: usize = 1 << 24;

/// For each point of a streamed H query, what lets its MSM keep its widest windows: 36 bytes of
/// buckets, and slots and entries for a seventh of the points.
const STREAMED_BYTES: usize = 68;

/// How much a back end may allocate in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// For what a proof cannot do without.
    pub hard: usize,
    /// For what only makes it faster.
    pub soft: usize,
}

/// The most that a back end can ever allocate on `card`, under an optional `limit`.
pub fn capacity(card: &Card, limit: Option<u64>) -> usize {
    let total = card.memory.min(limit.unwrap_or(u64::MAX)) as usize;
    total - CONTEXT_BYTES.min(total / 8)
}

impl Budget {
    /// For a back end that has `allocated` bytes of a card on which `free` are unused.
    pub fn new(card: &Card, limit: Option<u64>, allocated: usize, free: usize) -> Self {
        let memory = card.memory as usize;
        // The context is already out of the free memory, but the kernels' stacks may not be.
        let hard = allocated + free.saturating_sub((CONTEXT_BYTES / 2).min(memory / 32));
        let soft = (allocated + free).saturating_sub(COURTESY_BYTES.min(memory / 8));
        let capacity = capacity(card, limit);
        Self { hard: hard.min(capacity), soft: soft.min(capacity) }
    }

    pub fn without(self, bytes: usize) -> Self {
        Self { hard: self.hard.saturating_sub(bytes), soft: self.soft.saturating_sub(bytes) }
    }
}

/// The sizes of a key that its memory depends on.
#[derive(Clone, Copy, Debug)]
pub struct KeySizes {
    pub domain_len: usize,
    pub aux_len: usize,
    /// The points of the B query.
    pub g2_len: usize,
    pub point_bytes: usize,
    pub circuit_bytes: usize,
    /// The largest group of witnesses seen so far.
    pub group_bytes: usize,
}

/// What proving with one key asks of a card.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub sizes: KeySizes,
    /// The smallest workspace that proves.
    pub least: usize,
    /// A larger workspace than this gains less than a resident key does.
    enough: usize,
    /// A larger workspace than this gains nothing.
    pub most: usize,
}

/// How the memory beside the reserved keys is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shares {
    pub workspace: usize,
    /// What points leave for witnesses.
    pub witnesses: usize,
}

impl Demand {
    pub fn new(planner: Planner, sizes: KeySizes) -> Self {
        let (vector, longest) =
            (sizes.domain_len * SCALAR_BYTES, sizes.domain_len.max(sizes.aux_len));
        // The shortest range is one chunk. Each of its G2 points is in two streaming slots and
        // gathered once, and has its digits and its place in the sort.
        let base = 3 * Curve::G2.point_bytes() + SCALAR_BYTES + 16;
        let range = longest.min(planner.overrides.chunk_len()) * base;
        // The quotient takes two vectors. Then one holds its digits, and the other is free.
        let least = vector + vector.max(range) + SLACK_BYTES;
        let sorting = |entries: usize| {
            let entries = entries.min(Planner::batch_entries(longest));
            let msm = (entries * planner.bytes_per_base(Curve::G1))
                .max(sizes.domain_len * STREAMED_BYTES);
            least.max(longest * SCALAR_BYTES + msm + SLACK_BYTES)
        };
        // Each further range of the B query would reduce its own buckets.
        let g2_in_one_range =
            sizes.g2_len.next_multiple_of(planner.overrides.chunk_len().min(longest))
                * (SCALAR_BYTES + planner.bytes_per_base(Curve::G2));
        Self {
            sizes,
            least,
            enough: sorting(longest.max(ENOUGH_ENTRIES)),
            most: sorting(usize::MAX).max(g2_in_one_range + SLACK_BYTES),
        }
    }

    /// The least memory that proves.
    pub fn needed(&self) -> usize {
        self.least + self.sizes.circuit_bytes
    }

    /// An upper bound on a witness, if all its values are wide.
    pub fn dense_witness_bytes(&self) -> usize {
        self.sizes.aux_len * (SCALAR_BYTES + 1)
    }

    /// Divides `bytes`, of which witnesses already hold `staged`.
    pub fn shares(&self, bytes: usize, staged: usize) -> Shares {
        let KeySizes { point_bytes, circuit_bytes, group_bytes, .. } = self.sizes;
        let bytes = bytes.saturating_sub(circuit_bytes);
        // One group uploads while another is summed, if that takes no more than a fifth. One group
        // comes before a larger workspace, as kernels read it slowly from the host.
        let one = if self.least + group_bytes <= bytes { group_bytes } else { 0 };
        let witnesses = (2 * group_bytes).min(bytes / 5).max(one).max(staged);
        let left = bytes.saturating_sub(witnesses);
        let wanted = left.saturating_sub(point_bytes).clamp(self.enough, self.most);
        Shares { workspace: wanted.min(left).max(self.least), witnesses }
    }

    /// The workspace of a reserved key. It is held for good, so it is a small part of the budget.
    pub fn reserved_workspace(&self, budget: Budget) -> usize {
        self.most.min(budget.soft / 32).max(self.least)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::backend::cuda::card::Overrides;

    /// A 32 GiB PoRep, with a group of ten witnesses.
    const POREP: KeySizes = KeySizes {
        domain_len: 1 << 27,
        aux_len: 130_000_000,
        g2_len: 33_000_000,
        point_bytes: 44_000_000_000,
        circuit_bytes: 200 * MIB,
        group_bytes: 1500 * MIB,
    };

    fn demand(card: &Card, sizes: KeySizes) -> Demand {
        Demand::new(Planner { card, overrides: &Overrides::default() }, sizes)
    }

    fn alone(card: &Card) -> Budget {
        Budget::new(card, None, 0, card.memory as usize - 500 * MIB)
    }

    #[test]
    fn a_full_size_key_proves_on_every_preset_and_is_resident_on_an_h100() {
        for name in Card::PRESETS {
            let card = Card::preset(name).unwrap();
            let (demand, budget) = (demand(&card, POREP), alone(&card));
            assert!(demand.needed() <= budget.hard, "{name}");
            let Shares { workspace, witnesses } = demand.shares(budget.soft, 0);
            let is_resident = workspace + witnesses + POREP.point_bytes < budget.soft;
            assert_eq!(is_resident, name == "h100");
        }
    }

    #[test]
    fn the_budget_follows_a_neighbour_and_the_capacity_does_not() {
        let card = Card::preset("3090").unwrap();
        let [crowded, free] = [7 * GIB, 23 * GIB].map(|free| Budget::new(&card, None, 0, free));
        let needed = demand(&card, POREP).needed();
        assert!(crowded.hard < needed && needed < free.hard && free.hard <= capacity(&card, None));
        assert_eq!(Budget::new(&card, None, 20 * GIB, 3 * GIB), free);
        assert_eq!(free.soft, 23 * GIB - COURTESY_BYTES);
    }

    #[test]
    fn an_idle_back_end_holds_2_gib_or_leaves_24_free() {
        let card = Card::preset("h100").unwrap();
        let winning = KeySizes {
            domain_len: 1 << 19,
            aux_len: 370_000,
            g2_len: 270_000,
            point_bytes: 200 * MIB,
            circuit_bytes: 20 * MIB,
            group_bytes: 12 * MIB,
        };
        for free in (4..80).map(|gib| gib * GIB) {
            let workspace =
                demand(&card, winning).reserved_workspace(Budget::new(&card, None, 0, free));
            let held = CONTEXT_BYTES + workspace + winning.point_bytes + winning.circuit_bytes;
            assert!(held <= 2 * GIB || free - held >= IDLE_FREE_BYTES, "{held} of {free}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn shares_fit_whenever_the_key_does_and_never_shrink_below_what_proves(
            name in prop::sample::select(&Card::PRESETS[..]),
            (log, aux, group) in (0..=28usize, 0.0..2.0, 0.0..1.0),
            bytes in 0..80 * GIB,
        ) {
            let aux_len = ((1 << log) as f64 * aux) as usize;
            let group_bytes = (aux_len as f64 * 33.0 * group) as usize;
            let sizes = KeySizes { domain_len: 1 << log, aux_len, g2_len: aux_len, point_bytes: 400 << log, circuit_bytes: aux_len, group_bytes };
            let demand = demand(&Card::preset(name).unwrap(), sizes);
            let Shares { workspace, witnesses } = demand.shares(bytes, 0);
            prop_assert!((demand.least..=demand.most).contains(&workspace));
            prop_assert!(demand.needed() > bytes || workspace + sizes.circuit_bytes <= bytes);
            if demand.needed() + group_bytes <= bytes {
                prop_assert!(witnesses >= group_bytes && workspace + group_bytes + sizes.circuit_bytes <= bytes);
            }
        }
    }
}
