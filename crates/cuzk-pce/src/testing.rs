//! Seeded random circuits, for testing provers.

use bellperson::{Circuit, ConstraintSystem, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use ff::Field;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{CompiledCircuit, Matrix, Result};

/// A gate takes its operands from this many of the latest variables, or from the first few.
const REACH: usize = 48;

/// What a random circuit's variables hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// All are 0.
    Zero,
    /// All are 1.
    One,
    /// Bits, joined by boolean gates.
    Bits,
    /// Mostly bits, with packed words and field products among them.
    Mixed,
    /// Random field elements.
    Dense,
}

/// A satisfiable circuit with one assignment. Its rows have zero coefficients, terms that cancel,
/// and variables that A or B never uses.
#[derive(Clone, Copy, Debug)]
pub struct RandomCircuit {
    /// The rows, counting one for each input and one for the constant.
    pub rows: usize,
    /// The public inputs, as far as the rows allow.
    pub inputs: usize,
    /// What the variables hold.
    pub values: Values,
    /// How many equal top-level namespaces end the circuit. They hold most of its rows.
    pub blocks: usize,
    /// The most terms on one side of a row.
    pub row_terms: usize,
    /// A matrix that gets no terms but those that Groth16 adds. It is A or B.
    pub empty: Option<Matrix>,
    /// Chooses the constraints.
    pub wiring_seed: u64,
    /// Chooses the assignment.
    pub witness_seed: u64,
}

impl RandomCircuit {
    /// A circuit with short rows, three inputs and no namespaces.
    pub fn new(rows: usize, values: Values) -> Self {
        let (wiring_seed, witness_seed) = (rows as u64, 0);
        Self {
            rows,
            inputs: 3,
            values,
            blocks: 0,
            row_terms: 3,
            empty: None,
            wiring_seed,
            witness_seed,
        }
    }

    /// Records the circuit, with a block for each namespace however small it is.
    pub fn compile(self) -> Result<CompiledCircuit> {
        CompiledCircuit::record_in_blocks(self, [1; 2])
    }
}

impl Circuit<Scalar> for RandomCircuit {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let one = (CS::one(), Scalar::ONE);
        let mut builder = Builder {
            circuit: self,
            wiring: ChaCha8Rng::seed_from_u64(self.wiring_seed),
            secrets: ChaCha8Rng::seed_from_u64(!self.witness_seed),
            all: vec![one],
            bits: vec![one],
        };
        let inputs = self.inputs.min(self.rows.saturating_sub(1) / 2);
        for _ in 0..inputs {
            let value = builder.free_value();
            builder.all.push((cs.alloc_input(|| "input", || Ok(value))?, value));
        }
        let gates = self.rows.saturating_sub(1 + inputs);
        let block_gates = gates / (self.blocks + 1);
        (0..gates - self.blocks * block_gates).try_for_each(|_| builder.gate(cs))?;
        let block_wiring = builder.wiring.clone();
        for block in 0..self.blocks {
            builder.wiring = block_wiring.clone();
            let mut cs = cs.namespace(|| format!("block {block}"));
            (0..block_gates).try_for_each(|_| builder.gate(&mut cs))?;
        }
        Ok(())
    }
}

type Wire = (Variable, Scalar);
/// Coefficients with their variables.
type Side = Vec<(Scalar, Wire)>;

fn value_of(side: &Side) -> Scalar {
    side.iter().map(|(coefficient, (_, value))| coefficient * value).sum()
}

struct Builder {
    circuit: RandomCircuit,
    wiring: ChaCha8Rng,
    secrets: ChaCha8Rng,
    all: Vec<Wire>,
    /// The variables that are bits in every assignment.
    bits: Vec<Wire>,
}

impl Builder {
    /// Adds one row, with the variables that it defines.
    fn gate(&mut self, cs: &mut impl ConstraintSystem<Scalar>) -> Result<(), SynthesisError> {
        let (one, unit) = (self.all[0], Scalar::ONE);
        let kind = match self.circuit.values {
            _ if self.circuit.empty.is_some() => 15,
            Values::Bits => self.wiring.gen_range(0..14),
            Values::Mixed => self.wiring.gen_range(0..16),
            Values::Zero | Values::One | Values::Dense => 15,
        };
        let (x, y) = (pick(&mut self.wiring, &self.bits), pick(&mut self.wiring, &self.bits));
        let [mut a, mut b, c] = match kind {
            0..5 => {
                let value = Scalar::from(self.secrets.gen_range(0..2));
                let bit = self.allocate(cs, value, true)?;
                [vec![(unit, one), (-unit, bit)], vec![(unit, bit)], vec![]]
            }
            5..11 => {
                let xor = self.allocate(cs, (x.1 - y.1).square(), true)?;
                [
                    vec![(unit.double(), x)],
                    vec![(unit, y)],
                    vec![(unit, x), (unit, y), (-unit, xor)],
                ]
            }
            11..14 => {
                let and_not = self.allocate(cs, x.1 * (unit - y.1), true)?;
                [vec![(unit, x)], vec![(unit, one), (-unit, y)], vec![(unit, and_not)]]
            }
            14 => {
                let weights = std::iter::successors(Some(unit), |weight| Some(weight.double()));
                let weights = weights.take(self.circuit.row_terms);
                let word = weights.map(|w| (w, pick(&mut self.wiring, &self.bits))).collect();
                let packed = self.allocate(cs, value_of(&word), false)?;
                [word, vec![(unit, one)], vec![(unit, packed)]]
            }
            _ => self.product(cs)?,
        };
        let newest = self.all[self.all.len() - 1];
        match self.wiring.gen_range(0..8) {
            0 => a.push((Scalar::ZERO, newest)),
            1 => b.extend([(unit, newest), (-unit, newest)]),
            _ => {}
        }
        let combine = |side: Side| {
            |lc: LinearCombination<Scalar>| side.into_iter().fold(lc, |lc, (k, (v, _))| lc + (k, v))
        };
        cs.enforce(|| "gate", combine(a), combine(b), combine(c));
        Ok(())
    }

    /// A row of three random sides, which a new variable or C's constant makes true.
    fn product(
        &mut self,
        cs: &mut impl ConstraintSystem<Scalar>,
    ) -> Result<[Side; 3], SynthesisError> {
        let [a, b, mut c] = Matrix::ALL.map(|matrix| {
            let terms = self.wiring.gen_range(1..=self.circuit.row_terms.max(1));
            let terms = if self.circuit.empty == Some(matrix) { 0 } else { terms };
            (0..terms)
                .map(|_| (self.coefficient(), pick(&mut self.wiring, &self.all)))
                .collect::<Side>()
        });
        let is_constant = matches!(self.circuit.values, Values::Zero | Values::One);
        // A variable that is new to this row cannot cancel out of it.
        if is_constant || self.wiring.gen_ratio(1, 8) {
            let value = self.free_value();
            c.push((Scalar::ONE, self.allocate(cs, value, false)?));
        }
        let rest = value_of(&a) * value_of(&b) - value_of(&c);
        c.push(match is_constant {
            true => (rest, self.all[0]),
            false => (Scalar::ONE, self.allocate(cs, rest, false)?),
        });
        Ok([a, b, c])
    }

    fn coefficient(&mut self) -> Scalar {
        let magnitude = match self.wiring.gen_range(0..8) {
            0..4 => Scalar::ONE,
            4 => Scalar::from(self.wiring.gen_range(2..300)),
            // Around the limits of 32-bit and 64-bit integers.
            5 => {
                let power = Scalar::ONE.shl([31, 32, 63, 64][self.wiring.gen_range(0..4)]);
                power - Scalar::from(self.wiring.gen_range(0..2))
            }
            _ => Scalar::random(ChaCha8Rng::seed_from_u64(self.wiring.gen_range(0..500))),
        };
        if self.wiring.gen_ratio(1, 3) { -magnitude } else { magnitude }
    }

    fn free_value(&mut self) -> Scalar {
        match self.circuit.values {
            Values::Zero => Scalar::ZERO,
            Values::One => Scalar::ONE,
            Values::Bits => Scalar::from(self.secrets.gen_range(0..2)),
            Values::Mixed | Values::Dense => Scalar::random(&mut self.secrets),
        }
    }

    fn allocate(
        &mut self,
        cs: &mut impl ConstraintSystem<Scalar>,
        value: Scalar,
        is_bit: bool,
    ) -> Result<Wire, SynthesisError> {
        let wire = (cs.alloc(|| "variable", || Ok(value))?, value);
        self.all.push(wire);
        self.bits.extend(is_bit.then_some(wire));
        Ok(wire)
    }
}

/// It draws the same numbers whatever the pool's size, so that equal blocks stay in step.
fn pick(wiring: &mut ChaCha8Rng, pool: &[Wire]) -> Wire {
    match wiring.gen_range(0..REACH + 6) {
        back @ ..REACH => pool[pool.len() - 1 - back % pool.len()],
        first => pool[(first - REACH) % pool.len()],
    }
}
