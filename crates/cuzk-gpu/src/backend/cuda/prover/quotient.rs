//! The scalars that multiply the H query, from one witness and two vectors of memory.
//! `docs/quotient.md` derives both ways to the QAP's quotient.

use blstrs::Scalar;
use cuzk_pce::{Matrix, Witness};
use ff::Field;

use crate::arith::Direction::Inverse;
use crate::backend::cuda::kernels::Queue;
use crate::backend::cuda::kernels::msm::Scalars;
use crate::backend::cuda::kernels::ntt::{self, Output, Scale};
use crate::backend::cuda::kernels::r1cs::{DeviceCircuit, Outputs};
use crate::backend::cuda::kernels::witness::DeviceWitness;
use crate::backend::cuda::memory::SliceMut;
use crate::error::Result;
use crate::key::ProvingKey;

/// The share of the scalars that are not zero, estimated from a sample of the witness's rows.
pub fn density(key: &ProvingKey, witness: &Witness) -> f64 {
    const SAMPLES: usize = 1024;
    /// The golden ratio's fraction, whose multiples fall in step with no repeating circuit.
    const STRIDE: f64 = 0.618_033_988_749_895;
    if !key.is_prepared() {
        return 1.0;
    }
    let circuit = key.circuit();
    let is_used = |sample: &usize| {
        let row = ((*sample as f64 * STRIDE).fract() * circuit.rows() as f64) as usize;
        let blocks = circuit.blocks();
        let block = &blocks[blocks.partition_point(|block| block.first_row as usize <= row) - 1];
        [Matrix::A, Matrix::B].into_iter().any(|matrix| {
            let terms = circuit.template(block).matrix(matrix).row(row - block.first_row as usize);
            let terms =
                terms.iter().map(|term| (circuit.column(block, term.slot), term.coefficient));
            let terms =
                terms.filter(|&(column, _)| matrix == Matrix::B || column != circuit.aux_len());
            let product = |(column, coefficient)| {
                Scalar::from(witness.columns().get(column))
                    * circuit.coefficients()[coefficient as usize]
            };
            terms.map(product).sum::<Scalar>() != Scalar::ZERO
        })
    };
    (0..SAMPLES).filter(is_used).count() as f64 / SAMPLES as f64
}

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
    let spmv = |queue: &mut Queue, matrix, without, outputs: Outputs| {
        circuit.spmv(queue, matrix, witness, without, outputs)
    };

    if key.is_prepared() {
        // â∘Db + b∘Dâ, where â is a without the constant column.
        let constant = Some(key.circuit().aux_len());
        spmv(queue, Matrix::A, constant, set(&mut x))?;
        through_coefficients(queue, &mut x, Scale::Index, Output::InPlace)?;
        spmv(queue, Matrix::B, None, Outputs { product: Some(x.reborrow()), ..set(&mut y) })?;
        through_coefficients(queue, &mut y, Scale::Index, Output::InPlace)?;
        let add = Outputs { value: None, product: Some(x.reborrow()), factor: Some(y.as_slice()) };
        spmv(queue, Matrix::A, constant, add)?;
        Ok(Scalars {
            values: x.into_slice(),
            is_reversed: false,
            factor: Scalar::from(1 << 32) * over(n),
        })
    } else {
        // Write AB = low + Xⁿ·h. Then C = low + h, while on a coset with gⁿ = −1 the product
        // interpolates to low − h. Each inverse transform leaves a factor n.
        spmv(queue, Matrix::A, None, set(&mut x))?;
        through_coefficients(queue, &mut x, Scale::Coset, Output::InPlace)?;
        spmv(queue, Matrix::B, None, set(&mut y))?;
        through_coefficients(queue, &mut y, Scale::Coset, Output::Multiplies(x.reborrow()))?;
        ntt::to_reversed(queue, x.reborrow(), Inverse, Scale::CosetInverse, Output::InPlace)?;
        spmv(queue, Matrix::C, None, set(&mut y))?;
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
