//! The scalars that multiply the H query, from one witness and two vectors of memory.
//! `docs/quotient.md` derives both ways to the QAP's quotient.

use blstrs::Scalar;
use cuzk_pce::Matrix;
use ff::Field;

use crate::arith::Direction::Inverse;
use crate::backend::cuda::kernels::Queue;
use crate::backend::cuda::kernels::msm::Scalars;
use crate::backend::cuda::kernels::ntt::{self, Output, Scale};
use crate::backend::cuda::kernels::r1cs::{DeviceCircuit, Outputs, Shifted};
use crate::backend::cuda::kernels::witness::DeviceWitness;
use crate::backend::cuda::memory::SliceMut;
use crate::error::Result;
use crate::key::ProvingKey;

/// Leaves the scalars in `x`, and garbage in `y`. Constant factors wait for the result's `factor`.
pub fn quotient<'a>(
    queue: &mut Queue,
    key: &ProvingKey,
    circuit: &DeviceCircuit,
    witness: DeviceWitness,
    mut x: SliceMut<'a, Scalar>,
    mut y: SliceMut<Scalar>,
) -> Result<Scalars<'a>> {
    let n = Scalar::from(x.len() as u64);
    let over = |divisor: Scalar| divisor.invert().unwrap_or(Scalar::ZERO);
    let spmv = |queue: &mut Queue, matrix, shifted, outputs: Outputs| {
        circuit.spmv(queue, matrix, witness, shifted, outputs)
    };

    if let Some(shift) = key.shift() {
        // b̂∘Da + â∘Db. A key of format 1 has no baseline, and Dâ in place of Da.
        let first =
            if shift.differentiates_shifted { Shifted::WithoutConstant } else { Shifted::No };
        spmv(queue, Matrix::A, first, set(&mut x))?;
        through_coefficients(queue, &mut x, Scale::Index, Output::InPlace)?;
        spmv(
            queue,
            Matrix::B,
            Shifted::ByBaseline,
            Outputs { product: Some(x.reborrow()), ..set(&mut y) },
        )?;
        through_coefficients(queue, &mut y, Scale::Index, Output::InPlace)?;
        let add = Outputs { value: None, product: Some(x.reborrow()), factor: Some(y.as_slice()) };
        spmv(queue, Matrix::A, Shifted::WithoutConstant, add)?;
        Ok(Scalars {
            values: x.into_slice(),
            is_reversed: false,
            factor: Scalar::from(1 << 32) * over(n),
        })
    } else {
        // Write AB = low + Xⁿ·h. Then C = low + h, while on a coset with gⁿ = −1 the product
        // interpolates to low − h. Each inverse transform leaves a factor n.
        spmv(queue, Matrix::A, Shifted::No, set(&mut x))?;
        through_coefficients(queue, &mut x, Scale::Coset, Output::InPlace)?;
        spmv(queue, Matrix::B, Shifted::No, set(&mut y))?;
        through_coefficients(queue, &mut y, Scale::Coset, Output::Multiplies(x.reborrow()))?;
        ntt::to_reversed(queue, x.reborrow(), Inverse, Scale::CosetInverse, Output::InPlace)?;
        spmv(queue, Matrix::C, Shifted::No, set(&mut y))?;
        ntt::to_reversed(
            queue,
            y,
            Inverse,
            Scale::Constant(n.square()),
            Output::SubtractsFrom(x.reborrow()),
        )?;
        Ok(Scalars { values: x.into_slice(), is_reversed: true, factor: -over(n.cube().double()) })
    }
}

fn set<'a>(vector: &'a mut SliceMut<Scalar>) -> Outputs<'a> {
    Outputs { value: Some(vector.reborrow()), ..Outputs::default() }
}

/// Interpolates, scales the coefficients, and evaluates again.
fn through_coefficients(
    queue: &mut Queue,
    vector: &mut SliceMut<Scalar>,
    scale: Scale,
    output: Output,
) -> Result<()> {
    ntt::to_reversed(queue, vector.reborrow(), Inverse, scale, Output::InPlace)?;
    ntt::from_reversed(queue, vector.reborrow(), output)
}
