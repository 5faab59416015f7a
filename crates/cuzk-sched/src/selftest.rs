//! A few milliseconds of MSMs and NTTs with known answers, to catch a device that computes wrongly.

use blstrs::{G1Projective, G2Projective, Scalar};
use cuzk_gpu::Backend;
use cuzk_gpu::backend::Direction;
use ff::{Field, PrimeField};
use group::Curve;
use rand::SeedableRng;
use rand::rngs::StdRng;

const LOG_LEN: u32 = 10;
const G1_POINTS: usize = 128;
const G2_POINTS: usize = 16;

/// The name of the first result that is wrong, if one is.
pub(crate) fn self_test(backend: &dyn Backend) -> cuzk_gpu::Result<Option<&'static str>> {
    let mut rng = StdRng::seed_from_u64(0);
    let scalars: Vec<Scalar> = (0..1 << LOG_LEN).map(|_| Scalar::random(&mut rng)).collect();
    let g1 = msm::<G1Projective>(&scalars[..G1_POINTS], |bases, s| backend.msm_g1(bases, s))?;
    let g2 = msm::<G2Projective>(&scalars[..G2_POINTS], |bases, s| backend.msm_g2(bases, s))?;
    let results = [("G1 MSM", g1), ("G2 MSM", g2), ("NTT", ntt(&scalars, backend)?)];
    Ok(results.into_iter().find(|(_, is_right)| !is_right).map(|(name, _)| name))
}

/// Over the bases `2^i·G` the sum is `G` times the scalars' polynomial at 2.
fn msm<G: Curve<Scalar = Scalar>>(
    scalars: &[Scalar],
    sum: impl Fn(&[G::AffineRepr], &[Scalar]) -> cuzk_gpu::Result<G>,
) -> cuzk_gpu::Result<bool> {
    let doubles = std::iter::successors(Some(G::generator()), |point| Some(point.double()));
    let bases: Vec<_> = doubles.take(scalars.len()).map(|point| point.to_affine()).collect();
    Ok(sum(&bases, scalars)? == G::generator() * evaluate(scalars, Scalar::from(2)))
}

fn ntt(coefficients: &[Scalar], backend: &dyn Backend) -> cuzk_gpu::Result<bool> {
    let root = Scalar::ROOT_OF_UNITY.pow_vartime([1 << (Scalar::S - LOG_LEN)]);
    let mut values = coefficients.to_vec();
    backend.ntt(&mut values, Direction::Forward)?;
    let evaluates = values[1] == evaluate(coefficients, root);
    backend.ntt(&mut values, Direction::Inverse)?;
    Ok(evaluates && values == coefficients)
}

fn evaluate(coefficients: &[Scalar], at: Scalar) -> Scalar {
    coefficients.iter().rev().fold(Scalar::ZERO, |sum, coefficient| sum * at + coefficient)
}
