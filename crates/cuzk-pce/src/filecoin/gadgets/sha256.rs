//! The bits of bellperson's SHA-256 gadget, a word at a time.
//!
//! The gadget allocates nothing for an operation on a constant, so each word carries a mask of
//! the bits that are variables. Its general rules are simple for Filecoin's messages, where
//!
//! - the first word has variables, so every state word but the initial ones is all variables;
//! - a word that mixes constants and variables has only zeros for constants, so no negated
//!   variable reaches an XOR, and an XOR's variable is its value.

use blstrs::Scalar;

use crate::Packer;

const INITIAL_STATE: [u32; 8] = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];

const ROUND_CONSTANTS: [u32; 64] = [
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
];

/// Thirty-two bits of a message or a state.
#[derive(Clone, Copy)]
pub struct Word {
    value: u32,
    variables: u32,
}

impl Word {
    pub fn constant(value: u32) -> Self {
        Self { value, variables: 0 }
    }

    pub fn variable(value: u32) -> Self {
        Self { value, variables: u32::MAX }
    }

    fn rotate(self, by: u32) -> Self {
        Self { value: self.value.rotate_right(by), variables: self.variables.rotate_right(by) }
    }

    fn shift(self, by: u32) -> Self {
        Self { value: self.value >> by, variables: self.variables >> by }
    }
}

/// Writes the 255 bits of `value`, and returns its little-endian bytes as a message's words.
pub fn push_bits(out: &mut Packer, value: Scalar) -> [Word; 8] {
    let bytes = value.to_bytes_le();
    std::array::from_fn(|at| {
        let bits = u32::from_le_bytes(bytes.as_chunks().0[at]);
        let count = if at == 7 { 31 } else { 32 };
        out.push_bits(bits, count);
        Word { value: bits.swap_bytes(), variables: (u32::MAX >> (32 - count)).swap_bytes() }
    })
}

/// Writes the hash of two tree nodes, their bits included, and returns it.
pub fn push_pair(out: &mut Packer, left: Scalar, right: Scalar) -> Scalar {
    let message = [push_bits(out, left), push_bits(out, right)];
    push_hash(out, message.as_flattened().iter().copied())
}

/// Writes the hash of `message`, and returns its first 254 bits as a field element.
pub fn push_hash(out: &mut Packer, message: impl IntoIterator<Item = Word>) -> Scalar {
    let mut words: Vec<Word> = message.into_iter().collect();
    let bit_len = words.len() as u32 * 32;
    words.push(Word::constant(1 << 31));
    words.resize((words.len() + 2).next_multiple_of(16) - 1, Word::constant(0));
    words.push(Word::constant(bit_len));

    let mut state = INITIAL_STATE.map(Word::constant);
    for block in words.as_chunks().0 {
        state = compress(out, state, block);
    }
    let digest = truncate(bytemuck::cast(state.map(|word| word.value.to_be_bytes())));
    out.push_wide(digest);
    digest
}

/// The field element that Filecoin makes of a digest.
pub fn truncate(mut digest: [u8; 32]) -> Scalar {
    digest[31] &= 0x3f;
    Scalar::from_bytes_le(&digest).expect("254 bits are below the modulus")
}

fn compress(out: &mut Packer, state: [Word; 8], block: &[Word; 16]) -> [Word; 8] {
    let mut w = [Word::constant(0); 64];
    w[..16].copy_from_slice(block);
    for i in 16..64 {
        let (x, y) = (w[i - 15], w[i - 2]);
        let s0 = xor3(out, x.rotate(7), x.rotate(18), x.shift(3));
        let s1 = xor3(out, y.rotate(17), y.rotate(19), y.shift(10));
        let terms = [w[i - 16], s0, w[i - 7], s1];
        let sum = terms.iter().map(|term| u64::from(term.value)).sum();
        let is_constant = terms.iter().all(|term| term.variables == 0);
        w[i] = if is_constant { Word::constant(sum as u32) } else { push_sum(out, sum, 2) };
    }

    // The gadget allocates a round's two sums where the next round first needs them.
    let [mut a, mut b, mut c, mut d, mut e, mut f, mut g, mut h] = state;
    let (mut a_sum, mut e_sum) = (0, 0);
    for round in 0..64 {
        if round > 0 {
            e = push_sum(out, e_sum, 3);
        }
        let s1 = xor3(out, e.rotate(6), e.rotate(11), e.rotate(25));
        let choice = choose(out, e, f, g);
        if round > 0 {
            a = push_sum(out, a_sum, 3);
        }
        let s0 = xor3(out, a.rotate(2), a.rotate(13), a.rotate(22));
        let majority = majority(out, a, b, c);

        let terms = [h.value, s1.value, choice, ROUND_CONSTANTS[round], w[round].value];
        let shared: u64 = terms.into_iter().map(u64::from).sum();
        e_sum = shared + u64::from(d.value);
        a_sum = shared + u64::from(s0.value) + u64::from(majority);
        (h, g, f, d, c, b) = (g, f, e, c, b, a);
    }

    let term = |word: Word| (u64::from(word.value), 1);
    let sums = [(a_sum, 3), term(b), term(c), term(d), (e_sum, 3), term(f), term(g), term(h)];
    std::array::from_fn(|at| push_sum(out, sums[at].0 + u64::from(state[at].value), sums[at].1))
}

/// A sum of `n` words is allocated with ⌈log₂ n⌉ carry bits.
#[inline]
fn push_sum(out: &mut Packer, sum: u64, carry_bits: usize) -> Word {
    out.push_bits(sum as u32, 32);
    out.push_bits((sum >> 32) as u32, carry_bits);
    Word::variable(sum as u32)
}

#[inline]
fn xor3(out: &mut Packer, x: Word, y: Word, z: Word) -> Word {
    let partial = xor(out, x, y);
    xor(out, partial, z)
}

/// A bit is allocated where both operands are variables.
#[inline]
fn xor(out: &mut Packer, x: Word, y: Word) -> Word {
    let value = x.value ^ y.value;
    let mut allocated = x.variables & y.variables;
    while allocated != 0 {
        let start = allocated.trailing_zeros();
        let count = (allocated >> start).trailing_ones();
        out.push_bits(value >> start, count as usize);
        allocated &= u32::MAX.unbounded_shl(start + count);
    }
    Word { value, variables: x.variables | y.variables }
}

#[inline]
fn choose(out: &mut Packer, e: Word, f: Word, g: Word) -> u32 {
    let value = e.value & f.value ^ !e.value & g.value;
    if g.variables != 0 {
        out.push_bits(value, 32);
    } else {
        push_with_constant(out, value, f, g);
    }
    value
}

#[inline]
fn majority(out: &mut Packer, a: Word, b: Word, c: Word) -> u32 {
    let value = a.value & (b.value ^ c.value) ^ b.value & c.value;
    if c.variables != 0 {
        // Each bit of the result is followed by that of `b & c`.
        let bits = spread(value) | spread(b.value & c.value) << 1;
        out.push_bits(bits as u32, 32);
        out.push_bits((bits >> 32) as u32, 32);
    } else {
        push_with_constant(out, value, b, c);
    }
    value
}

/// With a constant last operand, choice and majority become an AND of the first two, which is
/// the negated result where that constant is 1. With two constants, they allocate nothing.
fn push_with_constant(out: &mut Packer, value: u32, second: Word, last: Word) {
    if second.variables != 0 {
        out.push_bits(value ^ last.value, 32);
    }
}

/// Moves bit `i` to bit `2i`.
#[inline]
fn spread(bits: u32) -> u64 {
    let mut wide = u64::from(bits);
    for by in [16, 8, 4, 2, 1] {
        wide = (wide | wide << by) & (u64::MAX / ((1 << by) + 1));
    }
    wide
}
