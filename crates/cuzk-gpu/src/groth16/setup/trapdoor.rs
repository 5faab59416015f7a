//! The discrete logarithms of a test key's points.

use blstrs::Scalar;
use cuzk_pce::{CompiledCircuit, Matrix, Witness, zeros};
use ff::{BatchInverter, Field};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha20Rng;
use rayon::prelude::*;

use crate::arith::Direction::{Forward, Inverse};
use crate::arith::domain::{Powers, reciprocal, root};
use crate::arith::ntt::{transform, update};
use crate::arith::quotient::{differentiate, shifted_matrices, update_with_shift};
use crate::{Error, Result};

/// The values that share one inversion.
const TASK: usize = 1 << 12;

/// Whoever knows these can forge proofs.
pub(crate) struct Trapdoor {
    pub alpha: Scalar,
    pub beta: Scalar,
    pub gamma: Scalar,
    pub delta: Scalar,
    pub tau: Scalar,
}

/// The logarithms for each column, inputs included.
pub(super) struct Columns {
    /// The column's polynomial in A, at τ.
    pub a: Vec<Scalar>,
    /// The same in B.
    pub b: Vec<Scalar>,
    /// `β·a + α·b + c`, over δ for an aux variable and over γ for an input.
    pub l: Vec<Scalar>,
}

/// The logarithms of a prepared key.
pub(super) struct Prepared {
    /// Λ, by row.
    pub lagrange: Vec<Scalar>,
    /// F, by column.
    pub f: Vec<Scalar>,
}

fn inverse(value: Scalar) -> Scalar {
    value.invert().expect("a random field element is not zero")
}

impl Trapdoor {
    pub fn new(seed: Option<u64>) -> Self {
        let mut rng = match seed {
            Some(seed) => ChaCha20Rng::seed_from_u64(seed),
            None => ChaCha20Rng::from_seed(rand::rngs::OsRng.r#gen()),
        };
        let [alpha, beta, gamma, delta, tau] = std::array::from_fn(|_| Scalar::random(&mut rng));
        Self { alpha, beta, gamma, delta, tau }
    }

    /// The H query: `τ^k · Z(τ) / δ`.
    pub(super) fn h(&self, domain_len: usize) -> Powers {
        Powers::new(self.vanishing(domain_len) * inverse(self.delta), self.tau, domain_len)
    }

    pub(super) fn columns(&self, circuit: &CompiledCircuit) -> Result<Columns> {
        let basis = self.lagrange_basis(circuit);
        let [a, b, mut l] = Matrix::ALL.map(|matrix| {
            let mut columns = zeros(circuit.column_len());
            circuit.add_transposed(matrix, &basis, &mut columns);
            columns
        });
        let (for_aux, for_inputs) = (inverse(self.delta), inverse(self.gamma));
        update(&mut l, |column, c| {
            let scale = if column < circuit.aux_len() { for_aux } else { for_inputs };
            (self.beta * a[column] + self.alpha * b[column] + c) * scale
        });
        // bellperson reads no key that has the identity in L.
        match l.par_iter().position_first(|&l| l == Scalar::ZERO) {
            Some(variable) => Err(Error::Unconstrained { variable }),
            None => Ok(Columns { a, b, l }),
        }
    }

    /// The maps of [`prepare`](crate::prepare), over the field instead of the curve.
    pub(super) fn prepared(
        &self,
        circuit: &CompiledCircuit,
        baseline: Option<&Witness>,
    ) -> Result<Prepared> {
        let (len, never_yields) = (circuit.domain_len(), &mut || Ok(()));
        let (h, scale) = (self.h(len), reciprocal(len).square());
        let mut lagrange = zeros(len);
        update(&mut lagrange[..len - 1], |k, _| h.get(k) * scale);
        transform(&mut lagrange, Inverse)?;

        // F = Bᵀ·Dᵀ(u∘Λ) + Aᵀ·Dᵀ(v∘Λ) − Cᵀ·DᵀΛ
        let (mut rows, mut f) = (zeros(len), zeros(circuit.column_len()));
        for (shifted, other) in shifted_matrices(baseline) {
            update_with_shift(circuit, shifted, baseline, &mut rows, |row, _, shift| {
                shift * lagrange[row]
            })?;
            differentiate(&mut rows, Forward, never_yields)?;
            circuit.add_transposed(other, &rows, &mut f);
        }
        update(&mut rows, |row, _| -lagrange[row]);
        differentiate(&mut rows, Forward, never_yields)?;
        circuit.add_transposed(Matrix::C, &rows, &mut f);
        Ok(Prepared { lagrange, f })
    }

    /// Each row's Lagrange polynomial at τ: `Z(τ) / (n · (τ·ω^−row − 1))`.
    fn lagrange_basis(&self, circuit: &CompiledCircuit) -> Vec<Scalar> {
        let len = circuit.domain_len();
        let rotated = Powers::new(self.tau, root(len, Inverse), len);
        let scale = self.vanishing(len) * reciprocal(len);
        let mut basis = zeros(circuit.rows());
        update(&mut basis, |row, _| rotated.get(row) - Scalar::ONE);
        basis.par_chunks_mut(TASK).for_each(|values| {
            BatchInverter::invert_with_external_scratch(values, &mut values.to_vec());
            values.iter_mut().for_each(|value| *value *= scale);
        });
        basis
    }

    fn vanishing(&self, domain_len: usize) -> Scalar {
        self.tau.pow_vartime([domain_len as u64]) - Scalar::ONE
    }
}
