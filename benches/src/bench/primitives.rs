//! The MSM and the NTT alone, on inputs that are already on the device. Results are checked.

use anyhow::{Result, ensure};
use blstrs::{G1Affine, G1Projective, Scalar};
use cuzk_bin::config::BackendChoice;
use cuzk_gpu::Backend;
use cuzk_gpu::backend::{Direction, OpenGate, Primitives};
use cuzk_gpu::cpu::Cpu;
use cuzk_gpu::cuda::{Cuda, DriverKind, Limits};
use ff::{Field, PrimeField};
use group::{Curve, Group};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::report::{Report, timed};
use super::{Args, Prover};

/// The bases repeat after this many. Each copy is in memory of its own.
const DISTINCT: usize = 1 << 20;
const CHUNK: usize = 1 << 12;

/// The last run's result, and the seconds of each run.
type Runs<T> = Result<(T, Vec<f64>)>;

enum Device {
    Cpu(Cpu),
    Cuda(Box<Cuda>),
    #[cfg(feature = "peers")]
    Sppark,
}

impl Device {
    fn open(args: &Args, prover: Prover) -> Result<Self> {
        let on = |driver| {
            Cuda::open(driver, 0, &Limits::default(), args.environment.simulation.overrides())
                .map(Box::new)
                .map(Self::Cuda)
        };
        Ok(match (prover, args.backend) {
            #[cfg(feature = "peers")]
            (Prover::Sppark, _) => Self::Sppark,
            (_, BackendChoice::Cpu) => Self::Cpu(Cpu::new()),
            (_, BackendChoice::Cudarc) => on(DriverKind::Cudarc)?,
            (_, BackendChoice::CudaFfi) => on(DriverKind::Ffi)?,
            (_, BackendChoice::Auto) => on(DriverKind::Cudarc).unwrap_or(Self::Cpu(Cpu::new())),
        })
    }

    fn note(&self) -> String {
        let info = match self {
            Self::Cpu(cpu) => cpu.info(),
            Self::Cuda(cuda) => cuda.info(),
            #[cfg(feature = "peers")]
            Self::Sppark => return "resident".into(),
        };
        format!("{}, {}", info.kind, info.name)
    }

    fn sizes(&self, args: &Args, on_gpu: &[u32], on_cpu: u32) -> Vec<u32> {
        if matches!(self, Self::Cpu(_)) { args.sizes_or(&[on_cpu]) } else { args.sizes_or(on_gpu) }
    }

    fn msm(&self, bases: &[G1Affine], scalars: &[Scalar], runs: usize) -> Runs<G1Projective> {
        match self {
            Self::Cpu(cpu) => last_of(runs, || timed(|| Ok(cpu.msm_g1(bases, scalars)?))),
            Self::Cuda(cuda) => last_of(runs, || {
                let (sum, time) = cuda.timed_msm_g1(bases, scalars, &mut OpenGate::default())?;
                Ok((sum, time.as_secs_f64()))
            }),
            #[cfg(feature = "peers")]
            Self::Sppark => crate::peers::sppark_msm(bases, scalars, runs),
        }
    }

    /// The transform in natural order. sppark also gives `unordered` the seconds of each run
    /// without its final reordering; cuzk's last pass writes either order at the same cost.
    #[cfg_attr(not(feature = "peers"), allow(unused_variables, clippy::ptr_arg))]
    fn ntt(&self, input: &[Scalar], runs: usize, unordered: &mut Vec<f64>) -> Runs<Vec<Scalar>> {
        let copy = || input.par_iter().copied().collect::<Vec<_>>();
        match self {
            Self::Cpu(cpu) => last_of(runs, || {
                let mut values = copy();
                timed(|| Ok(cpu.ntt(&mut values, Direction::Forward).map(|()| values)?))
            }),
            Self::Cuda(cuda) => last_of(runs, || {
                let mut values = copy();
                let time =
                    cuda.timed_ntt(&mut values, Direction::Forward, &mut OpenGate::default())?;
                Ok((values, time.as_secs_f64()))
            }),
            #[cfg(feature = "peers")]
            Self::Sppark => {
                unordered.extend(crate::peers::sppark_ntt(copy(), false, runs)?.1);
                crate::peers::sppark_ntt(copy(), true, runs)
            }
        }
    }
}

fn last_of<T>(runs: usize, mut run: impl FnMut() -> Result<(T, f64)>) -> Runs<T> {
    let mut seconds = (1..runs).map(|_| Ok(run()?.1)).collect::<Result<Vec<_>>>()?;
    let (result, last) = run()?;
    seconds.push(last);
    Ok((result, seconds))
}

fn random_scalars(len: usize) -> Vec<Scalar> {
    let mut scalars: Vec<_> = rayon::iter::repeat_n(Scalar::ZERO, len).collect();
    scalars.par_chunks_mut(CHUNK).enumerate().for_each(|(seed, chunk)| {
        let mut rng = ChaCha8Rng::seed_from_u64(seed as u64);
        chunk.fill_with(|| Scalar::random(&mut rng));
    });
    scalars
}

/// `G, 2G, 3G, …`
fn multiples(len: usize) -> Vec<G1Affine> {
    let (generator, mut points) = (G1Projective::generator(), vec![G1Affine::default(); len]);
    points.par_chunks_mut(CHUNK).enumerate().for_each(|(index, points)| {
        let first = generator * Scalar::from((index * CHUNK + 1) as u64);
        let run = std::iter::successors(Some(first), |point| Some(point + generator));
        G1Projective::batch_normalize(&run.take(points.len()).collect::<Vec<_>>(), points);
    });
    points
}

/// The first run of each size is a warm-up, here and in [`ntt`].
pub(super) fn msm(args: &Args, prover: Prover, report: &Report) -> Result<()> {
    let (device, runs) = (Device::open(args, prover)?, usize::from(args.runs) + 1);
    let sizes = device.sizes(args, &[20, 22, 24], 16);
    let most = 1 << sizes.iter().max().unwrap_or(&0);
    let (distinct, scalars) = (multiples(DISTINCT.min(most)), random_scalars(most));
    let bases: Vec<_> = (0..most).into_par_iter().map(|at| distinct[at % DISTINCT]).collect();
    for log in sizes {
        let (work, len) = (&format!("G1 MSM, 2^{log}"), 1 << log);
        report.attempt(work, || {
            let (sum, seconds) = device.msm(&bases[..len], &scalars[..len], runs)?;
            let term = |at: usize| scalars[at] * Scalar::from((at % DISTINCT + 1) as u64);
            let exponent: Scalar = (0..len).into_par_iter().map(term).sum();
            ensure!(sum == G1Projective::generator() * exponent, "the sum is wrong");
            report.add(work, "random scalars", seconds[1..].into(), &device.note())
        });
    }
    Ok(())
}

pub(super) fn ntt(args: &Args, prover: Prover, report: &Report) -> Result<()> {
    let (device, runs) = (Device::open(args, prover)?, usize::from(args.runs) + 1);
    for log in device.sizes(args, &[22, 24], 20) {
        let work = &format!("NTT, 2^{log}");
        report.attempt(work, || {
            let (input, mut unordered) = (random_scalars(1 << log), Vec::new());
            let (output, seconds) = device.ntt(&input, runs, &mut unordered)?;
            let root = Scalar::ROOT_OF_UNITY.pow_vartime([1 << (Scalar::S - log)]);
            ensure!(output[1] == evaluate(&input, root), "the transform is wrong");
            report.add(work, "natural order", seconds[1..].into(), &device.note())?;
            let Some((_, seconds)) = unordered.split_first() else { return Ok(()) };
            report.add(work, "bit-reversed output", seconds.into(), &device.note())
        });
    }
    Ok(())
}

fn evaluate(coefficients: &[Scalar], at: Scalar) -> Scalar {
    let part = |(index, chunk): (usize, &[Scalar])| {
        let value =
            chunk.iter().rev().fold(Scalar::ZERO, |sum, coefficient| sum * at + coefficient);
        value * at.pow_vartime([(index * CHUNK) as u64])
    };
    coefficients.par_chunks(CHUNK).enumerate().map(part).sum()
}
