//! From one witness to the scalars of the H query.

use blstrs::Scalar;
use cuzk_pce::{Matrix, Throttle, Witness};
use rayon::prelude::*;

use crate::Result;
use crate::arith::Direction::Inverse;
use crate::arith::YieldPoint;
use crate::arith::quotient::{differentiate, update_with_shift, usual};
use crate::key::ProvingKey;
use crate::key::prepared::Shift;

/// The row values that a key's quotient starts from.
pub(crate) enum Rows<'a> {
    /// a, b and c.
    Usual([Vec<Scalar>; 3]),
    /// a and b.
    Sparse(&'a ProvingKey, &'a Shift, [Vec<Scalar>; 2]),
}

impl<'a> Rows<'a> {
    pub fn evaluate(key: &'a ProvingKey, witness: &Witness, throttle: &Throttle) -> Result<Self> {
        let rows = |matrix| key.circuit().evaluate(matrix, witness, throttle);
        let (a, b) = (rows(Matrix::A)?, rows(Matrix::B)?);
        Ok(match key.shift() {
            Some(shift) => Self::Sparse(key, shift, [a, b]),
            None => Self::Usual([a, b, rows(Matrix::C)?]),
        })
    }

    /// One scalar for each point of the domain. The sparse ones are `b̂∘Da + â∘Db`.
    pub fn quotient(self, yield_point: YieldPoint) -> Result<Vec<Scalar>> {
        let (key, shift, [a, mut b]) = match self {
            Self::Usual(rows) => return usual(rows, yield_point),
            Self::Sparse(key, shift, rows) => (key, shift, rows),
        };
        let (circuit, baseline) = (key.circuit(), shift.baseline.as_ref());
        let mut x: Vec<Scalar> = a.par_iter().copied().collect();
        if shift.differentiates_shifted {
            update_with_shift(circuit, Matrix::A, baseline, &mut x, |_, a, u| a - u)?;
        }
        differentiate(&mut x, Inverse, yield_point)?;
        update_with_shift(circuit, Matrix::B, baseline, &mut x, |row, da, v| (b[row] - v) * da)?;
        differentiate(&mut b, Inverse, yield_point)?;
        update_with_shift(circuit, Matrix::A, baseline, &mut x, |row, x, u| {
            x + (a[row] - u) * b[row]
        })?;
        Ok(x)
    }
}
