//! Sets of positions, with constant-time ranks.

use bytemuck::{Pod, Zeroable};

/// Thirty-two positions of a [`Bitmap`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct RankedWord {
    /// One bit a position, lowest first.
    pub bits: u32,
    /// How many bits are set in all earlier words.
    pub rank: u32,
}

/// A set of positions that can count the members below any position in constant time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bitmap {
    words: Vec<RankedWord>,
}

impl FromIterator<u32> for Bitmap {
    /// Collects words of 32 positions each.
    fn from_iter<I: IntoIterator<Item = u32>>(words: I) -> Self {
        let mut count = 0;
        let ranked = words.into_iter().map(|bits| {
            let rank = count;
            count += bits.count_ones();
            RankedWord { bits, rank }
        });
        Self { words: ranked.collect() }
    }
}

impl Bitmap {
    /// The set of all positions below `len`.
    pub fn full(len: usize) -> Self {
        (0..len).step_by(32).map(|at| u32::MAX >> (32 - (len - at).min(32))).collect()
    }

    /// The words, with their ranks.
    pub fn words(&self) -> &[RankedWord] {
        &self.words
    }

    /// The number of members.
    pub fn count(&self) -> usize {
        self.words.last().map_or(0, |word| (word.rank + word.bits.count_ones()) as usize)
    }

    /// Whether `position` is a member.
    #[inline]
    pub fn contains(&self, position: usize) -> bool {
        self.words.get(position / 32).is_some_and(|word| word.bits >> (position % 32) & 1 == 1)
    }

    /// The number of members below `position`.
    #[inline]
    pub fn rank(&self, position: usize) -> usize {
        match self.words.get(position / 32) {
            Some(word) => {
                (word.rank + (word.bits & !(!0 << (position % 32))).count_ones()) as usize
            }
            None => self.count(),
        }
    }

    /// The member that has `rank` members below it.
    pub fn select(&self, rank: usize) -> Option<usize> {
        let word = self.words.partition_point(|word| word.rank as usize <= rank).checked_sub(1)?;
        self.members_of(word).nth(rank - self.words[word].rank as usize)
    }

    /// The members, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.words.len()).flat_map(|word| self.members_of(word))
    }

    /// The members in ascending order, leaving out the lowest `skipped`.
    pub fn iter_from(&self, skipped: usize) -> impl Iterator<Item = usize> + '_ {
        let first = self.select(skipped).unwrap_or(self.words.len() * 32);
        let members = (first / 32..self.words.len()).flat_map(|word| self.members_of(word));
        members.skip_while(move |&member| member < first)
    }

    fn members_of(&self, word: usize) -> impl Iterator<Item = usize> + use<> {
        let mut bits = self.words[word].bits;
        std::iter::from_fn(move || {
            let lowest = (bits != 0).then(|| bits.trailing_zeros())?;
            bits &= bits - 1;
            Some(word * 32 + lowest as usize)
        })
    }
}
