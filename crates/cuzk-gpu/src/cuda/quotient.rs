//! The scalars that multiply the H query, from one witness and two vectors of memory.

use blstrs::Scalar;
use cuzk_pce::Matrix;
use ff::Field;

use super::circuit::Outputs;
use super::context::Region;
use super::load::Loaded;
use super::msm::Scalars;
use super::ntt::{self, Output, Scale};
use super::run::Run;
use crate::Result;
use crate::backend::Direction::Inverse;

/// Leaves the scalars in `x`, and garbage in `y`. Constant factors wait for the result's `factor`.
pub fn quotient(
    run: &mut Run,
    loaded: &Loaded,
    witness: &[u64],
    x: Region,
    y: Region,
) -> Result<Scalars> {
    let circuit = loaded.key.circuit();
    let n = Scalar::from(circuit.domain_len() as u64);
    let over = |divisor: Scalar| divisor.invert().unwrap_or(Scalar::ZERO);
    let evaluate = |run: &mut Run, matrix, without, outputs| {
        loaded.circuit.evaluate(run, matrix, witness, without, outputs)
    };
    let set = |vector| Outputs { value: Some(vector), ..Outputs::default() };
    let through_coefficients = |run: &mut Run, vector, scale, output| {
        ntt::to_reversed(run, vector, Inverse, scale, Output::InPlace)?;
        ntt::from_reversed(run, vector, output)
    };

    if loaded.key.is_prepared() {
        // â∘Db + b∘Dâ, where â is a without the constant column: see docs/quotient.md.
        let constant = Some(circuit.aux_len());
        evaluate(run, Matrix::A, constant, set(x))?;
        through_coefficients(run, x, Scale::Index, Output::InPlace)?;
        evaluate(run, Matrix::B, None, Outputs { product: Some(x), ..set(y) })?;
        through_coefficients(run, y, Scale::Index, Output::InPlace)?;
        evaluate(
            run,
            Matrix::A,
            constant,
            Outputs { value: None, product: Some(x), factor: Some(y) },
        )?;
        Ok(Scalars { values: x, is_reversed: false, factor: Scalar::from(1 << 32) * over(n) })
    } else {
        // Write AB = low + Xⁿ·h. Then C = low + h, while on a coset with gⁿ = −1 the product
        // interpolates to low − h. Each inverse transform leaves a factor n.
        evaluate(run, Matrix::A, None, set(x))?;
        through_coefficients(run, x, Scale::Coset, Output::InPlace)?;
        evaluate(run, Matrix::B, None, set(y))?;
        through_coefficients(run, y, Scale::Coset, Output::Multiplies(x))?;
        ntt::to_reversed(run, x, Inverse, Scale::CosetInverse, Output::InPlace)?;
        evaluate(run, Matrix::C, None, set(y))?;
        ntt::to_reversed(run, y, Inverse, Scale::Constant(n.square()), Output::SubtractsFrom(x))?;
        Ok(Scalars { values: x, is_reversed: true, factor: -over(n.cube().double()) })
    }
}
