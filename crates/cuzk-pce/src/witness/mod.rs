//! The values of a circuit's variables.

mod bitmap;
pub mod packed;
mod pages;

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use ff::Field;

pub use self::bitmap::{Bitmap, RankedWord};
use self::packed::{Packed, Packer};
use crate::Result;

/// A full assignment. Its columns are the aux variables, the constant one, then the public inputs.
#[derive(Clone, Debug, PartialEq)]
pub struct Witness {
    columns: Packed,
    aux_len: usize,
}

impl Witness {
    /// Joins aux values with the public inputs, which leave out the constant one.
    pub fn new(mut aux: Packer, public_inputs: &[Scalar]) -> Self {
        let aux_len = aux.len();
        aux.push(Scalar::ONE);
        public_inputs.iter().for_each(|&input| aux.push(input));
        Self { columns: aux.finish(), aux_len }
    }

    /// Takes a value for every column. `None` unless column `aux_len` holds the constant one.
    pub fn from_columns(columns: Packed, aux_len: usize) -> Option<Self> {
        let has_one = aux_len < columns.len() && Scalar::from(columns.get(aux_len)) == Scalar::ONE;
        has_one.then_some(Self { columns, aux_len })
    }

    /// Runs any circuit's `synthesize` for its values alone.
    pub fn synthesize(circuit: impl Circuit<Scalar>) -> Result<Self> {
        let mut system = ValuesOnly::default();
        circuit.synthesize(&mut system)?;
        Ok(Self::new(system.aux, &system.public_inputs))
    }

    /// Every value, by column.
    pub fn columns(&self) -> &Packed {
        &self.columns
    }

    /// The number of aux variables, which is also the constant one's column.
    pub fn aux_len(&self) -> usize {
        self.aux_len
    }

    /// The constant one, then the public inputs.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (self.aux_len..self.columns.len()).map(|column| self.columns.get(column).into())
    }
}

/// Keeps values and never builds a constraint. It is not extensible: Filecoin's PoSt circuit
/// allocates an extra input for each parallel chunk in systems that are.
#[derive(Default)]
struct ValuesOnly {
    aux: Packer,
    public_inputs: Vec<Scalar>,
}

impl ConstraintSystem<Scalar> for ValuesOnly {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        self.aux.push(value()?);
        Ok(Variable::new_unchecked(Index::Aux(self.aux.len() - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        self.public_inputs.push(value()?);
        Ok(Variable::new_unchecked(Index::Input(self.public_inputs.len())))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, _: LA, _: LB, _: LC)
    where
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
