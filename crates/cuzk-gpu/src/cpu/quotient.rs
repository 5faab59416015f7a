//! The scalars of the H query, from a witness. `docs/quotient.md` derives both forms.

use blstrs::Scalar;
use cuzk_pce::{CompiledCircuit, Matrix, Packer, Throttle, Witness};
use ff::{Field, PrimeField};
use rayon::prelude::*;

use super::Breather;
use super::ntt::{Powers, from_reversed, reciprocal, reverse, to_reversed, update};
use crate::backend::Direction::{self, Forward, Inverse};
use crate::{ProvingKey, Result};

/// The row values that a key's quotient starts from.
pub(super) enum Rows {
    /// a, b and c.
    Usual([Vec<Scalar>; 3]),
    /// â and b.
    Sparse([Vec<Scalar>; 2]),
}

impl Rows {
    pub fn evaluate(key: &ProvingKey, witness: &Witness, throttle: &Throttle) -> Result<Self> {
        let rows = |matrix| key.circuit().evaluate(matrix, witness, throttle);
        let (mut a, b) = (rows(Matrix::A)?, rows(Matrix::B)?);
        if !key.is_prepared() {
            return Ok(Self::Usual([a, b, rows(Matrix::C)?]));
        }
        let shift = constant_column(key.circuit(), throttle)?;
        update(&mut a, |row, a| a - shift[row]);
        Ok(Self::Sparse([a, b]))
    }

    /// One scalar for each point of the domain.
    pub fn quotient(self, breathe: Breather) -> Result<Vec<Scalar>> {
        match self {
            Self::Usual(rows) => usual(rows, breathe),
            Self::Sparse(rows) => sparse(rows, breathe),
        }
    }
}

/// The shift u: A's column for the constant one, over the whole domain.
pub(crate) fn constant_column(
    circuit: &CompiledCircuit,
    throttle: &Throttle,
) -> Result<Vec<Scalar>> {
    let mut aux = Packer::default();
    for at in (0..circuit.aux_len()).step_by(32) {
        aux.push_bits(0, (circuit.aux_len() - at).min(32));
    }
    let only_one = Witness::new(aux, &vec![Scalar::ZERO; circuit.input_len() - 1]);
    Ok(circuit.evaluate(Matrix::A, &only_one, throttle)?)
}

/// Applies `D = NTT · diag(k) · iNTT` if `first` is the inverse direction, and otherwise `Dᵀ`.
pub(crate) fn differentiate(
    values: &mut [Scalar],
    first: Direction,
    breathe: Breather,
) -> Result<()> {
    let (len, scale) = (values.len(), reciprocal(values.len()));
    to_reversed(values, first, breathe)?;
    update(values, |index, value| value * scale * Scalar::from(reverse(index, len) as u64));
    from_reversed(values, if first == Inverse { Forward } else { Inverse }, breathe)
}

/// The coefficients of `h = (A·B − C) / (x^n − 1)`, in six transforms.
///
/// Interpolating `A·B` over the coset of g gives it modulo `x^n − g^n`, which is
/// `C + (g^n − 1)·h`. So C never goes to the coset.
fn usual([mut a, mut b, mut c]: [Vec<Scalar>; 3], breathe: Breather) -> Result<Vec<Scalar>> {
    let (len, generator) = (a.len(), Scalar::MULTIPLICATIVE_GENERATOR);
    let to_coset = Powers::new(reciprocal(len), generator, len);
    for values in [&mut a, &mut b] {
        to_reversed(values, Inverse, breathe)?;
        update(values, |index, value| value * to_coset.get(reverse(index, len)));
        from_reversed(values, Forward, breathe)?;
    }
    update(&mut a, |index, a| a * b[index]);
    to_reversed(&mut a, Inverse, breathe)?;
    to_reversed(&mut c, Inverse, breathe)?;

    let invert = |value: Scalar| value.invert().expect("g generates the whole group");
    let scale = reciprocal(len) * invert(generator.pow_vartime([len as u64]) - Scalar::ONE);
    let from_coset = Powers::new(Scalar::ONE, invert(generator), len);
    update(&mut a, |index, a| (a * from_coset.get(reverse(index, len)) - c[index]) * scale);
    update(&mut b, |k, _| a[reverse(k, len)]);
    Ok(b)
}

/// `â∘Db + b∘Dâ`, in four transforms.
fn sparse([mut a, b]: [Vec<Scalar>; 2], breathe: Breather) -> Result<Vec<Scalar>> {
    let mut scalars: Vec<Scalar> = b.par_iter().copied().collect();
    differentiate(&mut scalars, Inverse, breathe)?;
    update(&mut scalars, |row, db| a[row] * db);
    differentiate(&mut a, Inverse, breathe)?;
    update(&mut scalars, |row, scalar| scalar + b[row] * a[row]);
    Ok(scalars)
}
