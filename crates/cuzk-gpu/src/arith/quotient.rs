//! The quotient of the quadratic arithmetic program (QAP). `docs/quotient.md` derives both forms.

use blstrs::Scalar;
use cuzk_pce::{CompiledCircuit, Matrix, Packer, Throttle, Witness};
use ff::Field;

use super::YieldPoint;
use super::domain::Direction::{self, Forward, Inverse};
use super::domain::{Powers, reciprocal, reverse, root};
use super::ntt::{from_reversed, to_reversed, update};
use crate::Result;

/// Each matrix whose rows the sparse quotient shifts, with the other factor's matrix.
pub fn shifted_matrices(baseline: Option<&Witness>) -> impl Iterator<Item = (Matrix, Matrix)> {
    [(Matrix::A, Matrix::B)].into_iter().chain(baseline.map(|_| (Matrix::B, Matrix::A)))
}

/// Sets `values[row]` to `new(row, values[row], the row's shift)` over the whole domain.
///
/// The shift is u for A and v for B: the matrix times the baseline. With no baseline, u is A's
/// column for the constant one, and v is zero.
pub fn update_with_shift(
    circuit: &CompiledCircuit,
    matrix: Matrix,
    baseline: Option<&Witness>,
    values: &mut [Scalar],
    new: impl Fn(usize, Scalar, Scalar) -> Scalar + Sync,
) -> Result<()> {
    let only_one = (baseline.is_none() && matrix == Matrix::A).then(|| {
        let mut aux = Packer::default();
        aux.push_zeros(circuit.aux_len());
        Witness::new(aux, &vec![Scalar::ZERO; circuit.input_len() - 1])
    });
    let mut done = 0;
    if let Some(assignment) = baseline.or(only_one.as_ref()) {
        circuit.update_rows(matrix, assignment, &Throttle::default(), values, &new)?;
        done = circuit.rows();
    }
    update(&mut values[done..], |at, value| new(done + at, value, Scalar::ZERO));
    Ok(())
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
