//! The values of neptune's Poseidon gadget, for several hashes at a time.
//!
//! The gadget follows the optimised permutation, with sparse matrices in the partial rounds. For
//! each S-box it allocates x, x², x⁴ and x⁵ plus the next round key; last comes the digest. That
//! list is a hash's *trace*. A hash of eight elements costs about 1900 multiplications.

#[cfg(target_arch = "x86_64")]
mod ifma;

use std::sync::LazyLock;

use blstrs::Scalar;
use ff::Field;
use filecoin_hashers::{POSEIDON_CONSTANTS_2, POSEIDON_CONSTANTS_8, POSEIDON_CONSTANTS_11};
use neptune::Arity;
use neptune::poseidon::PoseidonConstants;
use storage_proofs_update::constants::POSEIDON_CONSTANTS_GEN_RANDOMNESS;

use crate::Packer;

/// A multiple of this many hashes keeps every lane busy.
pub const BATCH: usize = 8;
/// The widest state: a column of 11 labels and the domain tag.
const MAX_WIDTH: usize = 12;

/// One instance of the hash.
pub struct Poseidon {
    width: usize,
    half_full_rounds: usize,
    /// The domain tag after the first round's S-box.
    tag: Scalar,
    keys: Vec<Scalar>,
    /// By columns, as is the next.
    mds: Vec<Factor>,
    /// Takes the place of `mds` just before the partial rounds.
    pre_sparse: Vec<Factor>,
    /// For each partial round: the matrix's first column, then the rest of its first row.
    sparse: Vec<Factor>,
}

/// A matrix entry, in the form that each kind of [`Lanes`] multiplies by.
struct Factor {
    value: Scalar,
    #[cfg(target_arch = "x86_64")]
    digits: ifma::Digits,
}

impl From<&Scalar> for Factor {
    fn from(&value: &Scalar) -> Self {
        Self {
            value,
            #[cfg(target_arch = "x86_64")]
            digits: ifma::factor(value),
        }
    }
}

/// Field arithmetic on a vector with one element of each of `COUNT` hashes.
trait Lanes: Copy {
    const COUNT: usize;
    type Vector: Copy;

    fn load(self, lane: impl Fn(usize) -> Scalar) -> Self::Vector;
    fn splat(self, value: Scalar) -> Self::Vector;
    /// Appends each lane to its trace. There may be fewer traces than lanes.
    fn store(self, vector: &Self::Vector, traces: &mut [Vec<Scalar>]);
    fn add(self, a: &Self::Vector, b: &Self::Vector) -> Self::Vector;
    fn mul(self, a: &Self::Vector, b: &Self::Vector) -> Self::Vector;
    /// The sum of between 1 and [`MAX_WIDTH`] products.
    fn dot(self, vectors: &[Self::Vector], factors: &[Factor]) -> Self::Vector;
}

/// One hash at a time, on any processor.
#[derive(Clone, Copy)]
struct Portable;

impl Lanes for Portable {
    const COUNT: usize = 1;
    type Vector = Scalar;

    fn load(self, lane: impl Fn(usize) -> Scalar) -> Scalar {
        lane(0)
    }

    fn splat(self, value: Scalar) -> Scalar {
        value
    }

    fn store(self, vector: &Scalar, traces: &mut [Vec<Scalar>]) {
        traces[0].push(*vector);
    }

    fn add(self, a: &Scalar, b: &Scalar) -> Scalar {
        a + b
    }

    fn mul(self, a: &Scalar, b: &Scalar) -> Scalar {
        a * b
    }

    fn dot(self, vectors: &[Scalar], factors: &[Factor]) -> Scalar {
        let mut sum = vectors[0] * factors[0].value;
        for (vector, factor) in vectors.iter().zip(factors).skip(1) {
            sum += vector * factor.value;
        }
        sum
    }
}

impl Poseidon {
    /// The hash of Merkle trees, columns and commitments, for 2, 8 or 11 elements.
    pub fn of(arity: usize) -> &'static Self {
        static TWO: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_2));
        static EIGHT: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_8));
        static ELEVEN: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_11));
        match arity {
            2 => &TWO,
            8 => &EIGHT,
            11 => &ELEVEN,
            _ => unreachable!("no circuit hashes {arity} elements"),
        }
    }

    /// The hash of two elements from which SnapDeals draws its randomness.
    pub fn randomness() -> &'static Self {
        static HASH: LazyLock<Poseidon> =
            LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_GEN_RANDOMNESS));
        &HASH
    }

    fn new<A: Arity<Scalar>>(constants: &PoseidonConstants<Scalar, A>) -> Self {
        let (width, keys) = (constants.width(), constants.compressed_round_constants.clone());
        let by_columns = |matrix: &[Vec<Scalar>]| {
            (0..width * width).map(|at| Factor::from(&matrix[at % width][at / width])).collect()
        };
        let sparse = constants.sparse_matrixes.iter().flat_map(|m| m.w_hat.iter().chain(&m.v_rest));
        Self {
            width,
            half_full_rounds: constants.half_full_rounds,
            tag: (constants.domain_tag + keys[0]).pow_vartime([5]) + keys[width],
            keys,
            mds: by_columns(&constants.mds_matrices.m),
            pre_sparse: by_columns(&constants.pre_sparse_matrix),
            sparse: sparse.map(Factor::from).collect(),
        }
    }

    /// The number of values in one trace.
    pub fn trace_len(&self) -> usize {
        let partial_rounds = self.sparse.len() / (2 * self.width - 1);
        let later_sboxes = (2 * self.half_full_rounds - 1) * self.width + partial_rounds;
        3 * (self.width - 1) + 4 * later_sboxes + 1
    }

    /// Appends a hash to each of `traces`. `inputs` holds their inputs, one hash after another.
    pub fn extend_traces(&self, inputs: &[Scalar], traces: &mut [Vec<Scalar>]) {
        #[cfg(target_arch = "x86_64")]
        if let Some(lanes) = ifma::Ifma::detect() {
            return lanes.run(self, inputs, traces);
        }
        self.run(Portable, inputs, traces);
    }

    /// The traces of hashes whose inputs follow one another.
    pub fn traces(&self, inputs: &[Scalar]) -> Vec<Vec<Scalar>> {
        let empty = |_| Vec::with_capacity(self.trace_len());
        let mut traces: Vec<_> = inputs.chunks(self.width - 1).map(empty).collect();
        self.extend_traces(inputs, &mut traces);
        traces
    }

    /// The digests of hashes whose inputs follow one another.
    pub fn digests(&self, inputs: &[Scalar]) -> Vec<Scalar> {
        let traces = inputs.chunks(BATCH * (self.width - 1)).flat_map(|batch| self.traces(batch));
        traces.map(|trace| digest(&trace)).collect()
    }

    /// The digest of one hash.
    pub fn hash(&self, inputs: &[Scalar]) -> Scalar {
        self.digests(inputs)[0]
    }

    /// Writes one hash, and returns its digest.
    pub fn push(&self, out: &mut Packer, inputs: &[Scalar]) -> Scalar {
        push_trace(out, &self.traces(inputs)[0])
    }

    /// Always inlined, so that it is compiled for the processor features of its caller.
    #[inline(always)]
    fn run<L: Lanes>(&self, lanes: L, inputs: &[Scalar], traces: &mut [Vec<Scalar>]) {
        let (width, half) = (self.width, self.half_full_rounds);
        let arity = width - 1;
        for (inputs, traces) in inputs.chunks(L::COUNT * arity).zip(traces.chunks_mut(L::COUNT)) {
            let mut buffers = [[lanes.splat(self.tag); MAX_WIDTH]; 2];
            let [state, boxed] = &mut buffers;
            let (state, boxed) = (&mut state[..width], &mut boxed[..width]);

            // The first round's inputs are allocated already, and its tag is a constant.
            for at in 1..width {
                let input = lanes.load(|lane| inputs[lane.min(traces.len() - 1) * arity + at - 1]);
                let x = lanes.add(&input, &lanes.splat(self.keys[at]));
                boxed[at] = sbox(lanes, &x, self.keys[width + at], traces);
            }
            // The last round has no keys.
            let mut keys = self.keys[2 * width..].iter().copied();
            let mut next_key = || keys.next().unwrap_or(Scalar::ZERO);

            for round in 1..2 * half {
                let matrix = if round == half { &self.pre_sparse } else { &self.mds };
                for (x, column) in state.iter_mut().zip(matrix.chunks(width)) {
                    *x = lanes.dot(boxed, column);
                }
                let partial_rounds = if round == half { self.sparse.as_slice() } else { &[] };
                for matrix in partial_rounds.chunks(width + arity) {
                    lanes.store(&state[0], traces);
                    let y = [sbox(lanes, &state[0], next_key(), traces)];
                    state[0] = y[0];
                    state[0] = lanes.dot(state, &matrix[..width]);
                    for (x, factor) in state[1..].iter_mut().zip(matrix[width..].chunks(1)) {
                        *x = lanes.add(x, &lanes.dot(&y, factor));
                    }
                }
                for (y, x) in boxed.iter_mut().zip(&*state) {
                    lanes.store(x, traces);
                    *y = sbox(lanes, x, next_key(), traces);
                }
            }
            lanes.store(&lanes.dot(boxed, &self.mds[width..2 * width]), traces);
        }
    }
}

#[inline(always)]
fn sbox<L: Lanes>(lanes: L, x: &L::Vector, key: Scalar, traces: &mut [Vec<Scalar>]) -> L::Vector {
    let square = lanes.mul(x, x);
    let fourth = lanes.mul(&square, &square);
    let result = lanes.add(&lanes.mul(&fourth, x), &lanes.splat(key));
    for value in [&square, &fourth, &result] {
        lanes.store(value, traces);
    }
    result
}

/// The digest that ends a trace.
pub fn digest(trace: &[Scalar]) -> Scalar {
    trace[trace.len() - 1]
}

/// Writes a trace, and returns its digest.
pub fn push_trace(out: &mut Packer, trace: &[Scalar]) -> Scalar {
    out.extend_wide(trace);
    digest(trace)
}

/// comm_r, the commitment to a replica's two trees.
pub fn comm_r(comm_c: Scalar, comm_r_last: Scalar) -> Scalar {
    Poseidon::of(2).hash(&[comm_c, comm_r_last])
}

#[cfg(test)]
mod tests {
    use crate::Witness;
    use bellperson::gadgets::num::AllocatedNum;
    use bellperson::{Circuit, ConstraintSystem, SynthesisError};
    use neptune::circuit::poseidon_hash;
    use rand::seq::SliceRandom;
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::field::from_limbs;

    struct Gadget<'a>(&'a [Scalar]);

    impl Circuit<Scalar> for Gadget<'_> {
        fn synthesize<CS: ConstraintSystem<Scalar>>(
            self,
            cs: &mut CS,
        ) -> Result<(), SynthesisError> {
            let allocate = |&input| AllocatedNum::alloc(&mut *cs, || Ok(input));
            let inputs = self.0.iter().map(allocate).collect::<Result<Vec<_>, _>>()?;
            let digest = match inputs.len() {
                2 => poseidon_hash(cs, inputs, &POSEIDON_CONSTANTS_2),
                8 => poseidon_hash(cs, inputs, &POSEIDON_CONSTANTS_8),
                _ => poseidon_hash(cs, inputs, &POSEIDON_CONSTANTS_11),
            };
            digest.map(drop)
        }
    }

    fn neptunes_trace(inputs: &[Scalar]) -> Vec<Scalar> {
        let witness = Witness::synthesize(Gadget(inputs)).unwrap();
        witness.columns().iter().take(witness.aux_len()).skip(inputs.len()).collect()
    }

    #[test]
    fn every_kind_of_lanes_gives_the_values_of_neptunes_gadget() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let (low, high) = (from_limbs([1, 0, 0, 0]), from_limbs([!0, !0, !0, 0]));
        let edges = [Scalar::ZERO, Scalar::ONE, -Scalar::ONE, low, -low, high];
        for (arity, count) in [(2, 1), (2, 30), (8, 7), (8, 8), (8, 33), (11, 9)] {
            let hash = Poseidon::of(arity);
            let mut input = |at: usize| match rng.r#gen() {
                true => Scalar::random(&mut rng),
                // The edge is what the first S-box sees.
                false => edges.choose(&mut rng).unwrap() - hash.keys[1 + at % arity],
            };
            let inputs: Vec<_> = (0..arity * count).map(&mut input).collect();
            let mut portable = vec![Vec::new(); count];
            hash.run(Portable, &inputs, &mut portable);
            let expected: Vec<_> = inputs.chunks(arity).map(neptunes_trace).collect();
            assert_eq!(portable, expected);
            // These are IFMA's, where the processor has it.
            assert_eq!(hash.traces(&inputs), expected);
            assert_eq!(expected[0].len(), hash.trace_len());
        }
    }
}
