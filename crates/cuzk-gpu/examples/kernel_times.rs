//! Times resident MSMs and NTTs step by step, for tuning kernels and the planner.
//!
//! Each argument is `g1:LOG`, `g2:LOG`, `ntt:LOG` or `g1-ntt:LOG` (in runs of 2^13 points). An MSM
//! may go on with `:WINDOWS:ROUNDS:BATCH:REDUCTION` (`integer` or `tensor`), where `-` leaves the choice to the back end. Every MSM's result is checked.

use std::error::Error;
use std::time::{Duration, Instant};

use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_gpu::backend::{Direction, KeyWork, OpenGate};
use cuzk_gpu::cuda::{Cuda, DriverKind, Limits, Overrides, Reduction};
use cuzk_gpu::key::Curve;
use ff::Field;
use group::UncompressedEncoding;
use group::prime::PrimeCurveAffine;
use rand::SeedableRng;
use rayon::prelude::*;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn random(len: usize, seed: u64) -> Vec<Scalar> {
    let mut values: Vec<_> = rayon::iter::repeat_n(Scalar::ZERO, len).collect();
    values.par_chunks_mut(1 << 16).enumerate().for_each(|(index, values)| {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed << 32 | index as u64);
        values.fill_with(|| Scalar::random(&mut rng));
    });
    values
}

fn multiples<P: UncompressedEncoding + Send>(
    gpu: &Cuda,
    curve: Curve,
    logs: &[Scalar],
) -> Outcome<Vec<P>> {
    let mut bytes = vec![0; logs.len() * curve.point_bytes()];
    gpu.multiply_generator(curve, logs, &mut bytes)?;
    let decode = |bytes: &[u8]| {
        let mut encoded = P::Uncompressed::default();
        encoded.as_mut().copy_from_slice(bytes);
        P::from_uncompressed_unchecked(&encoded).expect("the device writes valid points")
    };
    Ok(bytes.par_chunks(curve.point_bytes()).map(decode).collect())
}

/// Prints the second of two runs.
fn report(job: &str, mut run: impl FnMut(&mut OpenGate) -> Outcome<Duration>) -> Outcome {
    run(&mut OpenGate::default())?;
    let mut gate = OpenGate::default();
    let time = run(&mut gate)?;
    let mut steps: Vec<(&str, Duration, usize)> = Vec::new();
    for span in gate.events {
        match steps.iter_mut().find(|step| step.0 == span.name) {
            Some(step) => *step = (span.name, step.1 + span.duration, step.2 + 1),
            None => steps.push((span.name, span.duration, 1)),
        }
    }
    let steps: Vec<_> = steps
        .iter()
        .map(|(name, time, count)| {
            format!("{} {time:.1?}/{count}", name.trim_start_matches("msm "))
        })
        .collect();
    println!("{job:16} {time:9.3?}  {}", steps.join(", "));
    Ok(())
}

fn main() -> Outcome {
    let jobs: Vec<String> = std::env::args().skip(1).collect();
    let field =
        |job: &str, index| job.split(':').nth(index).and_then(|text| text.parse::<usize>().ok());
    let longest = |kind| {
        jobs.iter()
            .filter(|job| job.starts_with(kind))
            .filter_map(|job| field(job, 1))
            .max()
            .map_or(0, |log| 1 << log)
    };
    let open = |overrides| Cuda::open(DriverKind::Cudarc, 0, &Limits::default(), overrides);
    // Holds the context, so that opening again is quick.
    let first = open(Overrides::default())?;
    let tried = first.variants().ok_or("the card had no room for a trial")?;
    println!("{tried:.2?}");
    let (logs, mut scalars) = (random(longest("g"), 0), random(longest(""), 1));
    let g1: Vec<G1Affine> = multiples(&first, Curve::G1, &logs[..longest("g1")])?;
    let g2: Vec<G2Affine> = multiples(&first, Curve::G2, &logs[..longest("g2")])?;

    for job in &jobs {
        let len = 1 << field(job, 1).ok_or("expected KIND:LOG")?;
        let affine_batch = field(job, 4).unwrap_or(Overrides::default().affine_batch);
        let mut variants = tried;
        if let Some(name) = job.split(':').nth(5) {
            let reduction = if name == "tensor" { Reduction::Tensor } else { Reduction::Integer };
            for curve in [&mut variants.g1, &mut variants.g2] {
                (curve.affine, curve.xyzz) = (reduction, reduction);
            }
        }
        let gpu = open(Overrides {
            variants: Some(variants),
            windows: field(job, 2),
            rounds: field(job, 3),
            affine_batch,
            times_steps: true,
            ..Overrides::default()
        })?;
        let scalars = &mut scalars[..len];
        let log: Scalar = logs.par_iter().zip(&*scalars).map(|(log, scalar)| log * scalar).sum();
        let checked =
            |is_right: bool, time| if is_right { Ok(time) } else { Err("wrong sum".into()) };
        report(job, |gate| match job.split(':').next().unwrap_or_default() {
            "g1-ntt" => {
                let (mut points, start) = (g1[..len].to_vec(), Instant::now());
                gpu.transform_points(&mut points, len.min(1 << 13), Direction::Forward)?;
                Ok(start.elapsed())
            }
            "g1" => gpu
                .timed_msm_g1(&g1[..len], scalars, gate)
                .map(|(sum, time)| checked(sum == G1Affine::generator() * log, time))?,
            "g2" => gpu
                .timed_msm_g2(&g2[..len], scalars, gate)
                .map(|(sum, time)| checked(sum == G2Affine::generator() * log, time))?,
            _ => Ok(gpu.timed_ntt(scalars, Direction::Forward, gate)?),
        })?;
    }
    Ok(())
}
