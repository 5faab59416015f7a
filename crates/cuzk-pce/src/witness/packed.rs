//! Vectors of field elements that are mostly bits.
//!
//! Each position is 0, 1 or *wide*. Two bitmaps say which, and the wide values follow in order,
//! so a bit costs 3 bits and a field element 32 bytes and 3 bits.

use std::ops::Range;

use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use super::Bitmap;
use super::pages::extend_in_parts;
pub use crate::field::{Limbs, from_limbs, to_limbs};

/// One position of a [`Packed`] vector.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    /// Stored as a bit.
    Bit(bool),
    /// Stored whole. It may still equal 0 or 1.
    Wide(Scalar),
}

impl From<Value> for Scalar {
    fn from(value: Value) -> Self {
        match value {
            Value::Bit(false) => Scalar::ZERO,
            Value::Bit(true) => Scalar::ONE,
            Value::Wide(value) => value,
        }
    }
}

/// A packed vector. Two are equal when their values are, however each is stored.
#[derive(Clone, Default)]
pub struct Packed {
    len: usize,
    ones: Vec<u32>,
    is_wide: Bitmap,
    wide: Vec<Limbs>,
}

impl Packed {
    /// The number of values.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The value at `position`.
    ///
    /// # Panics
    /// May panic if `position` is not below [`len`](Self::len).
    #[inline]
    pub fn get(&self, position: usize) -> Value {
        if self.is_wide.contains(position) {
            Value::Wide(from_limbs(self.wide[self.is_wide.rank(position)]))
        } else {
            Value::Bit(self.ones[position / 32] >> (position % 32) & 1 == 1)
        }
    }

    /// All values, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len).map(|position| self.get(position).into())
    }

    /// The positions stored as the bit 1, 32 to a word. Wide positions are clear.
    pub fn ones(&self) -> &[u32] {
        &self.ones
    }

    /// The positions stored whole.
    pub fn is_wide(&self) -> &Bitmap {
        &self.is_wide
    }

    /// The values stored whole, in order.
    pub fn wide(&self) -> &[Limbs] {
        &self.wide
    }

    /// Whether every value in `positions` is stored as the bit 0.
    pub fn is_clear(&self, positions: Range<usize>) -> bool {
        let has_one = |word: usize| {
            let below = |end: usize| !u32::MAX.unbounded_shl(end.saturating_sub(32 * word) as u32);
            self.ones[word] & below(positions.end) & !below(positions.start) != 0
        };
        self.is_wide.rank(positions.start) == self.is_wide.rank(positions.end)
            && !(positions.start / 32..positions.end.div_ceil(32)).any(has_one)
    }

    /// For each 32 positions, the bitmaps of the ones and of the wide values; then the wide values.
    /// All are little-endian.
    pub fn to_bytes(&self) -> Vec<u8> {
        let words = self.ones.iter().zip(self.is_wide.words());
        let words = words.flat_map(|(&ones, wide)| [ones, wide.bits]).flat_map(u32::to_le_bytes);
        words.chain(self.wide.iter().flat_map(|&limbs| from_limbs(limbs).to_bytes_le())).collect()
    }

    /// Parses what [`to_bytes`](Self::to_bytes) gave for `len` values. `None` for any other bytes.
    pub fn from_bytes(len: usize, bytes: &[u8]) -> Option<Self> {
        let (words, wide) = bytes.split_at_checked(len.div_ceil(32) * 8)?;
        let (words, (wide, rest)) = (words.as_chunks::<4>().0, wide.as_chunks::<32>());
        let bitmap = |which| words.iter().skip(which).step_by(2).map(|&w| u32::from_le_bytes(w));
        let value = |bytes| Scalar::from_bytes_le(bytes).into_option().map(to_limbs);
        let wide = wide.iter().map(value).collect::<Option<_>>()?;
        let packed = Self { len, ones: bitmap(0).collect(), is_wide: bitmap(1).collect(), wide };
        let is_sound = rest.is_empty()
            && packed.is_wide.count() == packed.wide.len()
            && bitmap(0).zip(bitmap(1)).all(|(ones, wide)| ones & wide == 0)
            && packed.is_clear(len..len.next_multiple_of(32));
        is_sound.then_some(packed)
    }

    /// The memory that the values take.
    pub fn bytes(&self) -> usize {
        size_of_val(self.ones()) + size_of_val(self.is_wide.words()) + size_of_val(self.wide())
    }
}

impl PartialEq for Packed {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl std::fmt::Debug for Packed {
    /// Leaves the values out: a witness is secret, and can be gigabytes long.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Packed({} values, {} wide)", self.len, self.wide.len())
    }
}

/// Builds a [`Packed`] vector from front to back.
#[derive(Clone, Default)]
pub struct Packer {
    len: usize,
    /// For each 32 positions: which are 1, and which are wide.
    words: Vec<[u32; 2]>,
    wide: Vec<Limbs>,
    drops_blocks: bool,
}

impl Packer {
    /// One that keeps no [block](Self::push_blocks), for a caller that only wants the errors.
    #[cfg(feature = "filecoin")]
    pub(crate) fn dropping_blocks() -> Self {
        Self { drops_blocks: true, ..Self::default() }
    }

    /// The number of values so far.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no values yet.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Appends the low `count` bits of `bits`, lowest first. `count` is at most 32.
    #[inline]
    pub fn push_bits(&mut self, bits: u32, count: usize) {
        self.push_word([bits & ((1u64 << count) - 1) as u32, 0], count);
    }

    /// Appends `count` zeros.
    pub fn push_zeros(&mut self, count: usize) {
        (0..count).step_by(32).for_each(|at| self.push_bits(0, (count - at).min(32)));
    }

    /// Appends `value` whole, whatever it is.
    #[inline]
    pub fn push_wide(&mut self, value: Scalar) {
        self.wide.push(to_limbs(value));
        self.push_word([0, 1], 1);
    }

    /// Appends each of `values` whole.
    pub fn extend_wide(&mut self, values: &[Scalar]) {
        self.wide.extend(values.iter().map(|&value| to_limbs(value)));
        for count in values.chunks(32).map(<[_]>::len) {
            self.push_word([0, u32::MAX >> (32 - count)], count);
        }
    }

    /// Appends `value`, as a bit if it is 0 or 1.
    #[inline]
    pub fn push(&mut self, value: Scalar) {
        match to_limbs(value) {
            [0, 0, 0, 0] => self.push_bits(0, 1),
            limbs if limbs == to_limbs(Scalar::ONE) => self.push_bits(1, 1),
            _ => self.push_wide(value),
        }
    }

    /// Appends `count` blocks that `fill` writes in parallel, and returns what it returned for each.
    ///
    /// Blocks that hold as many wide values as the first go straight to their place, so a dense
    /// vector is never held twice.
    pub fn push_blocks<T: Send, E: Send>(
        &mut self,
        count: usize,
        fill: impl Fn(usize, &mut Packer) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        if count == 0 || self.drops_blocks {
            let results = (0..count).into_par_iter().map(|at| fill(at, &mut Packer::default()));
            return results.collect::<Vec<_>>().into_iter().collect();
        }
        let build = |index, capacity| {
            let mut block = Packer { wide: Vec::with_capacity(capacity), ..Packer::default() };
            fill(index, &mut block).map(|result| (result, block))
        };
        // No block has a place until the first is known, so each thread starts with one of its own.
        let early = (0..count.min(rayon::current_num_threads())).into_par_iter().with_max_len(1);
        let mut early: Vec<_> = early.map(|index| Some(build(index, 0))).collect();
        let stride = early[0].iter().flatten().next().map_or(0, |(_, first)| first.wide.len());
        let placed = self.wide.len();
        early.resize_with(count, || None);

        // The spare room is for the public inputs, which would otherwise move the whole vector.
        let total = placed + count * stride;
        let mut wide = Vec::with_capacity(total + total / 64 + 1024);
        wide.extend_from_slice(&self.wide);
        let blocks = extend_in_parts(&mut wide, stride, early, |index, early| {
            match early.unwrap_or_else(|| build(index, stride)) {
                Ok((result, mut block)) if block.wide.len() == stride => {
                    (std::mem::take(&mut block.wide), Ok((result, block, true)))
                }
                other => (Vec::new(), other.map(|(result, block)| (result, block, false))),
            }
        });

        let (mut results, mut end) = (Vec::new(), placed);
        for block in blocks {
            let (result, block, fits) = block?;
            if fits {
                end += stride;
            } else {
                wide.splice(end..end + stride, block.wide.iter().copied());
                end += block.wide.len();
            }
            for (at, word) in (0..block.len).step_by(32).zip(block.words) {
                self.push_word(word, (block.len - at).min(32));
            }
            results.push(result);
        }
        self.wide = wide;
        Ok(results)
    }

    /// The finished vector.
    pub fn finish(self) -> Packed {
        Packed {
            len: self.len,
            ones: self.words.iter().map(|word| word[0]).collect(),
            is_wide: self.words.iter().map(|word| word[1]).collect(),
            wide: self.wide,
        }
    }

    /// `word` has no bit set at or above `count`.
    #[inline]
    fn push_word(&mut self, word: [u32; 2], count: usize) {
        let used = self.len % 32;
        self.len += count;
        match self.words.last_mut() {
            Some(last) if used != 0 => {
                *last = [last[0] | word[0] << used, last[1] | word[1] << used];
                if used + count > 32 {
                    self.words.push(word.map(|bits| bits >> (32 - used)));
                }
            }
            _ if count != 0 => self.words.push(word),
            _ => {}
        }
    }
}
