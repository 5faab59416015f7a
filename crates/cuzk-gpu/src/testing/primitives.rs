//! Cases for the calls that need no key.
//!
//! Every point is a known multiple of the generator, so field arithmetic gives the answers.

use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_pce::packed::from_limbs;
use ff::{Field, PrimeField};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{Case, Outcome, ensure, ensure_equal};
use crate::arith::point::Point;
use crate::backend::{Direction, Primitives};
use crate::cpu::Cpu;
use crate::{Backend, Error, Result};

type Generator = fn(usize) -> Vec<Scalar>;
type MsmCall<P> =
    fn(&dyn Backend, &[P], &[Scalar]) -> Result<<P as group::prime::PrimeCurveAffine>::Curve>;

pub(super) fn cases(size: usize) -> Vec<Case> {
    let mut cases = vec![
        Case::new("multiply-generator/g1", move |b| multiply_generator::<G1Affine>(b, size)),
        Case::new("multiply-generator/g2", move |b| multiply_generator::<G2Affine>(b, size / 2)),
    ];
    for len in (0..=size.ilog2()).map(|bits| 1 << bits) {
        cases.push(Case::new(format!("ntt/{len}"), move |backend| ntt(backend, len)));
    }
    cases.extend(msm_cases::<G1Affine>("g1", size, |backend, p, k| backend.msm_g1(p, k)));
    cases.extend(msm_cases::<G2Affine>("g2", size / 2, |backend, p, k| backend.msm_g2(p, k)));
    let scalars: [(_, Generator); 3] = [("random", random), ("small", small), ("edge", edges)];
    for (name, scalars) in scalars {
        let check = move |backend: &dyn Backend| scale_points(backend, &scalars(size / 2 + 3));
        cases.push(Case::new(format!("scale-points/{name}"), check));
    }
    let longest = (size / 4).min(1 << 16);
    let mut lens = vec![1, 2, 4, (longest / 2).max(4), longest];
    lens.dedup();
    for len in lens {
        cases.push(Case::new(format!("transform-points/{len}"), move |b| {
            transform_points(b, len, 3)
        }));
    }
    // Enough transforms for a GPU's warp to share each twiddle.
    cases.push(Case::new("transform-points/many", |backend| transform_points(backend, 16, 32)));
    cases.push(Case::new("wrong-sizes", wrong_sizes));
    cases
}

fn seeded(len: usize, seed: u64, draw: impl Fn(&mut ChaCha8Rng) -> Scalar) -> Vec<Scalar> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..len).map(|_| draw(&mut rng)).collect()
}

fn random(len: usize) -> Vec<Scalar> {
    seeded(len, 1, |rng| Scalar::random(rng))
}

fn other_random(len: usize) -> Vec<Scalar> {
    seeded(len, 2, |rng| Scalar::random(rng))
}

fn small(len: usize) -> Vec<Scalar> {
    seeded(len, 3, |rng| Scalar::from(rng.r#gen::<u64>() >> rng.gen_range(30..64)))
}

fn bits(len: usize) -> Vec<Scalar> {
    seeded(len, 4, |rng| Scalar::from(rng.gen_range(0..2)))
}

fn all_equal(len: usize) -> Vec<Scalar> {
    random(1).repeat(len)
}

/// `x, −x, x, −x, …`
fn alternating(len: usize) -> Vec<Scalar> {
    all_equal(len).into_iter().zip([1, -1].into_iter().cycle()).map(signed).collect()
}

fn signed((value, sign): (Scalar, i32)) -> Scalar {
    if sign < 0 { -value } else { value }
}

/// Zero, ±1, ±r/2, the endomorphism's eigenvalues, and values next to powers of two.
fn edges(len: usize) -> Vec<Scalar> {
    let z_squared = Scalar::from(0xd201_0000_0001_0000).square();
    let fixed = [Scalar::ZERO, Scalar::ONE, Scalar::TWO_INV, z_squared, z_squared - Scalar::ONE];
    let powers = (0..255).map(|step| Scalar::from(2).pow_vartime([254 - step * 127 % 255]));
    let values = fixed.into_iter().chain(powers.flat_map(|power| [power, power - Scalar::ONE]));
    values.flat_map(|value| [value, -value]).cycle().take(len).collect()
}

/// Random values, with zeros and neighbours that are equal or opposite.
fn colliding(len: usize) -> Vec<Scalar> {
    let mut values = other_random(len);
    for index in 1..len {
        match index % 7 {
            1 => values[index] = values[index - 1],
            3 => values[index] = -values[index - 1],
            5 => values[index] = Scalar::ZERO,
            _ => {}
        }
    }
    values
}

fn multiples<P: Point>(backend: &dyn Backend, logs: &[Scalar]) -> Outcome<Vec<P>> {
    let size = P::CURVE.point_bytes();
    let mut bytes = vec![0xff; logs.len() * size];
    backend.multiply_generator(P::CURVE, logs, &mut bytes)?;
    let points: Option<_> = bytes.par_chunks(size).map(P::decode).collect();
    Ok(points.ok_or("multiply_generator wrote bytes that are no point")?)
}

fn points<P: Point>(logs: &[Scalar]) -> Outcome<Vec<P>> {
    multiples(&Cpu::new(), logs)
}

fn multiply_generator<P: Point>(backend: &dyn Backend, size: usize) -> Outcome {
    for logs in [vec![], random(1), edges(size.min(1040)), random(size + 1)] {
        let found = multiples::<P>(backend, &logs)?;
        let plain = logs.par_iter().take(1040).map(|log| P::generator() * log);
        let plain: Vec<P::Curve> = plain.collect();
        let head: Vec<_> = found[..plain.len()].iter().map(P::to_curve).collect();
        ensure_equal("multiples, against blst", &head, &plain)?;
        ensure_equal("multiples, against the CPU", &found, &points(&logs)?)?;
    }
    Ok(())
}

fn msm_cases<P: Point>(group: &str, size: usize, msm: MsmCall<P>) -> Vec<Case> {
    let inputs: [(&str, usize, Generator, Generator); 16] = [
        ("empty", 0, random, random),
        ("one-term", 1, other_random, random),
        ("three-terms", 3, other_random, random),
        ("below-a-power", size - 1, other_random, random),
        ("a-power", size, other_random, random),
        ("above-a-power", size / 2 + 1, other_random, random),
        ("repeated-points", size, all_equal, other_random),
        ("opposite-points", size, alternating, all_equal),
        ("identity-points", size, bits, random),
        ("colliding-points", size, colliding, all_equal),
        ("equal-scalars", size, other_random, all_equal),
        ("equal-terms", size - 1, all_equal, all_equal),
        ("small-scalars", size, other_random, small),
        ("zero-scalars", size, random, |len| vec![Scalar::ZERO; len]),
        ("minus-one", size, random, |len| vec![-Scalar::ONE; len]),
        ("edge-scalars", size, random, edges),
    ];
    let case = |(name, len, logs, scalars): (&str, usize, Generator, Generator)| {
        Case::new(format!("msm/{group}/{name}"), move |backend| {
            let (logs, scalars) = (logs(len), scalars(len));
            let log: Scalar = logs.iter().zip(&scalars).map(|(log, scalar)| log * scalar).sum();
            ensure(msm(backend, &points(&logs)?, &scalars)? == P::generator() * log, "wrong sum")
        })
    };
    inputs.map(case).into()
}

/// The polynomial with these coefficients, at point `index` of bellperson's domain.
fn evaluate(coefficients: &[Scalar], index: usize) -> Scalar {
    let step = (1 << Scalar::S) / coefficients.len() as u64;
    let x = Scalar::ROOT_OF_UNITY.pow_vartime([step * index as u64]);
    coefficients.iter().rev().fold(Scalar::ZERO, |sum, coefficient| sum * x + coefficient)
}

fn ntt(backend: &dyn Backend, len: usize) -> Outcome {
    // The last list holds the edge values in Montgomery form, where the limbs see them.
    let in_limbs = |value: &Scalar| from_limbs(bytemuck::cast(value.to_bytes_le()));
    for coefficients in [random(len), edges(len), edges(len).iter().map(in_limbs).collect()] {
        let (mut values, mut expected) = (coefficients.clone(), coefficients.clone());
        backend.ntt(&mut values, Direction::Forward)?;
        // Every value of a short transform, and a spread of a long one's.
        let indexes = (0..len.min(((1 << 16) / len).max(8))).map(|step| step * 0x9e37_79b1 % len);
        let (found, naive): (Vec<_>, Vec<_>) =
            indexes.map(|index| (values[index], evaluate(&coefficients, index))).unzip();
        ensure_equal("forward, against the definition", &found, &naive)?;
        Cpu::new().ntt(&mut expected, Direction::Forward)?;
        ensure_equal("forward, against the CPU", &values, &expected)?;
        backend.ntt(&mut values, Direction::Inverse)?;
        ensure_equal("inverse", &values, &coefficients)?;
    }
    Ok(())
}

fn scale_points(backend: &dyn Backend, scalars: &[Scalar]) -> Outcome {
    let logs = colliding(scalars.len());
    let mut found = points(&logs)?;
    backend.scale_points(&mut found, scalars)?;
    let products: Vec<_> = logs.iter().zip(scalars).map(|(log, scalar)| log * scalar).collect();
    ensure_equal("products", &found, &points(&products)?)
}

fn transform_points(backend: &dyn Backend, len: usize, transforms: usize) -> Outcome {
    // Equal and opposite points make butterflies double and cancel.
    let logs = [colliding((transforms - 2) * len), all_equal(len), alternating(len)].concat();
    for (direction, scale) in [(Direction::Forward, 1), (Direction::Inverse, len as u64)] {
        let mut found = points(&logs)?;
        backend.transform_points(&mut found, len, direction)?;
        let mut expected: Vec<_> = logs.iter().map(|log| log * Scalar::from(scale)).collect();
        expected.chunks_mut(len).try_for_each(|run| Cpu::new().ntt(run, direction))?;
        ensure_equal(&format!("{direction:?}"), &found, &points(&expected)?)?;
    }
    Ok(())
}

fn wrong_sizes(backend: &dyn Backend) -> Outcome {
    let (mut g1, g2, forward) = (points(&random(6))?, points(&random(6))?, Direction::Forward);
    let results = [
        ("msm_g1", backend.msm_g1(&g1, &random(5)).map(drop)),
        ("msm_g2", backend.msm_g2(&g2, &random(7)).map(drop)),
        ("ntt of 6", backend.ntt(&mut random(6), forward)),
        ("ntt of 0", backend.ntt(&mut [], forward)),
        (
            "multiply_generator",
            backend.multiply_generator(G2Affine::CURVE, &random(1), &mut [0; 96]),
        ),
        ("scale_points", backend.scale_points(&mut g1, &random(5))),
        ("transform_points of 3", backend.transform_points(&mut g1, 3, forward)),
        ("transform_points of 0", backend.transform_points(&mut g1, 0, forward)),
        ("transform_points with a rest", backend.transform_points(&mut g1, 4, forward)),
    ];
    results.into_iter().try_for_each(|(call, result)| {
        ensure(matches!(result, Err(Error::Size { .. })), format!("{call} gave {result:?}"))
    })
}
