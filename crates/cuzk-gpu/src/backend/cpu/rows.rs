//! The row values of one witness, from which its quotient starts.

use blstrs::Scalar;
use cuzk_pce::{Matrix, Throttle, Witness};

use crate::Result;
use crate::arith::YieldPoint;
use crate::arith::ntt::update;
use crate::arith::quotient::{constant_column, sparse, usual};
use crate::key::ProvingKey;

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
    pub fn quotient(self, yield_point: YieldPoint) -> Result<Vec<Scalar>> {
        match self {
            Self::Usual(rows) => usual(rows, yield_point),
            Self::Sparse(rows) => sparse(rows, yield_point),
        }
    }
}
