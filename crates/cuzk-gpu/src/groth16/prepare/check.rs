//! Checks a prepared key against the H and L queries that the usual quotient uses.
//!
//! Whatever the assignment z and the scalars ρ, a right prepared key has
//!
//! ```text
//! ⟨ρ, Λ⟩ + ⟨z, L + F⟩ = ⟨iNTT(ρ + u∘Db + v∘Da − Dc) / n, H⟩ + ⟨z, L⟩
//! ```
//!
//! With the sparse quotient's scalars for ρ, these are the two ways to a proof's point. Here z and ρ
//! are the powers of a random scalar, so a wrong point passes with a probability under 2^−220 (the
//! Schwartz-Zippel lemma).

use blstrs::{G1Projective, Scalar};
use cuzk_pce::{Matrix, Witness, zeros};
use ff::Field;
use group::Group;
use parking_lot::Mutex;
use rand::rngs::OsRng;
use rayon::prelude::*;

use super::points::{Vector, Worker};
use crate::arith::Direction::Inverse;
use crate::arith::domain::{Powers, reciprocal, reverse};
use crate::arith::ntt::{to_reversed, update};
use crate::arith::quotient::{differentiate, shifted_matrices, update_with_shift};
use crate::error::{Error, Result};
use crate::key::params::Params;
use crate::query::Query;

/// Fails unless `lagrange` and `sum` are Λ and `L + F`. With `differentiates_shifted`, F is that of
/// format 1, which has `b∘Du` too.
pub(super) fn check(
    worker: &Worker,
    params: &Params,
    (baseline, differentiates_shifted): (Option<&Witness>, bool),
    [lagrange, sum]: [Vector; 2],
) -> Result<()> {
    let (circuit, pause) = (&*params.circuit, &mut || (worker.pause)());
    let (len, columns) = (circuit.domain_len(), circuit.column_len());
    let powers = Powers::new(Scalar::ONE, Scalar::random(OsRng), columns + len);
    let (z, rho) = (|column| powers.get(column), |row| powers.get(columns + row));
    let rows = |matrix| {
        let mut values = zeros(len);
        circuit.update_rows_with(matrix, z, &mut values, |_, _, value| value);
        values
    };

    let mut scalars = zeros(len);
    update(&mut scalars, |row, _| rho(row));
    for (shifted, other) in shifted_matrices(baseline) {
        let mut derivative = rows(other);
        differentiate(&mut derivative, Inverse, pause)?;
        let add = |row: usize, sum, shift| sum + derivative[row] * shift;
        update_with_shift(circuit, shifted, baseline, &mut scalars, add)?;
    }
    if differentiates_shifted {
        let mut du = zeros(len);
        update_with_shift(circuit, Matrix::A, baseline, &mut du, |_, _, u| u)?;
        differentiate(&mut du, Inverse, pause)?;
        circuit.update_rows_with(Matrix::B, z, &mut scalars, |row, sum, b| sum + b * du[row]);
    }
    let (mut c, scale) = (rows(Matrix::C), reciprocal(len).square());
    to_reversed(&mut c, Inverse, pause)?;
    to_reversed(&mut scalars, Inverse, pause)?;
    let index = |at| Scalar::from(reverse(at, len) as u64);
    update(&mut scalars, |at, value| (value - index(at) * c[at]) * scale);
    drop(c);

    let usual = |query| Vector { file: &params.file, extent: params.layout.aux(query) };
    let expected = msm(worker, usual(Query::H), len, |k| scalars[reverse(k, len)])?
        + msm(worker, usual(Query::L), columns, z)?;
    if msm(worker, lagrange, len, rho)? + msm(worker, sum, columns, z)? != expected {
        let reason = "its quotient differs from the usual one".into();
        return Err(Error::BadPrepared { path: lagrange.file.path.clone(), reason });
    }
    Ok(())
}

fn msm(
    worker: &Worker,
    points: Vector,
    len: usize,
    scalar: impl Fn(usize) -> Scalar + Sync,
) -> Result<G1Projective> {
    let total = Mutex::new(G1Projective::identity());
    worker.in_batches(len, |batch| {
        let scalars: Vec<_> = batch.clone().into_par_iter().map(&scalar).collect();
        let sum = worker.device.msm_g1(&points.read(batch)?, &scalars)?;
        *total.lock() += sum;
        Ok(())
    })?;
    Ok(total.into_inner())
}
