//! The scalars of the H query, from a witness. `docs/quotient.md` derives both forms.

use blstrs::Scalar;
use cuzk_pce::{CompiledCircuit, Matrix, Packer, Throttle, Witness};
use ff::Field;
use rayon::prelude::*;

use super::YieldPoint;
use super::domain::Direction::{self, Forward, Inverse};
use super::domain::{Powers, reciprocal, reverse, root};
use super::ntt::{from_reversed, to_reversed, update};
use crate::Result;

/// The shift u: A's column for the constant one, over the whole domain.
pub fn constant_column(circuit: &CompiledCircuit, throttle: &Throttle) -> Result<Vec<Scalar>> {
    let mut aux = Packer::default();
    for at in (0..circuit.aux_len()).step_by(32) {
        aux.push_bits(0, (circuit.aux_len() - at).min(32));
    }
    let only_one = Witness::new(aux, &vec![Scalar::ZERO; circuit.input_len() - 1]);
    Ok(circuit.evaluate(Matrix::A, &only_one, throttle)?)
}

/// Applies `D = NTT · diag(k) · iNTT` if `first` is the inverse direction, and otherwise `Dᵀ`.
pub fn differentiate(
    values: &mut [Scalar],
    first: Direction,
    yield_point: YieldPoint,
) -> Result<()> {
    let (len, scale) = (values.len(), reciprocal(values.len()));
    to_reversed(values, first, yield_point)?;
    update(values, |index, value| value * scale * Scalar::from(reverse(index, len) as u64));
    from_reversed(values, if first == Inverse { Forward } else { Inverse }, yield_point)
}

/// The coefficients of `h = (A·B − C) / (x^n − 1)`, in six transforms.
///
/// Write `A·B = low + x^n·h`. Then `C = low + h`, while on the coset of a g with `g^n = −1` the
/// product interpolates to `low − h`. So C never goes to the coset. The steps and the coset are
/// those of the CUDA back end.
pub fn usual(
    [mut a, mut b, mut c]: [Vec<Scalar>; 3],
    yield_point: YieldPoint,
) -> Result<Vec<Scalar>> {
    let len = a.len();
    let to_coset = Powers::new(reciprocal(len), root(2 * len, Forward), len);
    for values in [&mut a, &mut b] {
        to_reversed(values, Inverse, yield_point)?;
        update(values, |index, value| value * to_coset.get(reverse(index, len)));
        from_reversed(values, Forward, yield_point)?;
    }
    update(&mut a, |index, a| a * b[index]);
    to_reversed(&mut a, Inverse, yield_point)?;
    to_reversed(&mut c, Inverse, yield_point)?;

    let (from_coset, scale) =
        (Powers::new(Scalar::ONE, root(2 * len, Inverse), len), reciprocal(2 * len));
    update(&mut a, |index, a| (c[index] - a * from_coset.get(reverse(index, len))) * scale);
    update(&mut b, |k, _| a[reverse(k, len)]);
    Ok(b)
}

/// `â∘Db + b∘Dâ`, in four transforms.
pub fn sparse([mut a, b]: [Vec<Scalar>; 2], yield_point: YieldPoint) -> Result<Vec<Scalar>> {
    let mut scalars: Vec<Scalar> = b.par_iter().copied().collect();
    differentiate(&mut scalars, Inverse, yield_point)?;
    update(&mut scalars, |row, db| a[row] * db);
    differentiate(&mut a, Inverse, yield_point)?;
    update(&mut scalars, |row, scalar| scalar + b[row] * a[row]);
    Ok(scalars)
}
