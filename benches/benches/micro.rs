//! Criterion benchmarks of the parts: `cargo bench -p cuzk-benches --bench micro [FILTER]`.
//!
//! Inputs are made on first use, so that a filter skips their cost too.

use std::cell::LazyCell;
use std::sync::Arc;

use blstrs::{G1Projective, Scalar};
use criterion::{Criterion, Throughput};
use cuzk_gpu::backend::Direction;
use cuzk_gpu::cpu::Cpu;
use cuzk_gpu::cuda::{self, DriverKind, Limits};
use cuzk_gpu::testing::{Fixture, RandomCircuit, Values};
use cuzk_gpu::{Backend, ProvingKey};
use cuzk_pce::filecoin::{CircuitId, Data, Statement, sample};
use cuzk_pce::{Matrix, Throttle, Witness};
use cuzk_sched::{Config, Engine, InputError, Job, Options};
use ff::Field;
use group::{Curve, Group};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

fn statement(name: &str) -> Statement {
    Statement::decode(&sample(name.parse().unwrap(), 1, Data::Real)).unwrap()
}

fn witness(criterion: &mut Criterion) {
    for name in ["porep-2k", "snap-2k", "winning-32g"] {
        let statement = LazyCell::new(|| statement(name));
        criterion.bench_function(&format!("witness/{name}"), |bencher| {
            let statement = &*statement;
            bencher.iter(|| statement.witness(0).unwrap());
        });
    }
}

/// On a witness of bits, and on a dense one.
fn spmv(criterion: &mut Criterion) {
    for name in ["snap-2k", "winning-32g"] {
        let compile = || name.parse::<CircuitId>().unwrap().compile().unwrap();
        let inputs = LazyCell::new(|| (compile(), statement(name).witness(0).unwrap()));
        criterion.bench_function(&format!("spmv/{name}"), |bencher| {
            let ((circuit, witness), throttle) = (&*inputs, Throttle::default());
            bencher.iter(|| Matrix::ALL.map(|m| circuit.evaluate(m, witness, &throttle).unwrap()));
        });
    }
}

/// On the CPU and, if there is one, on the first GPU, transfers included.
fn ntt_and_msm(criterion: &mut Criterion) {
    let gpu = cuda::open(DriverKind::Cudarc, 0, &Limits::default());
    let scalars = LazyCell::new(|| {
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        (0..1 << 20).map(|_| Scalar::random(&mut rng)).collect::<Vec<_>>()
    });
    let bases = LazyCell::new(|| {
        let doubles = std::iter::successors(Some(G1Projective::generator()), |p| Some(p.double()));
        doubles.take(1 << 16).map(|point| point.to_affine()).collect::<Vec<_>>()
    });
    for backend in gpu.into_iter().chain([Arc::new(Cpu::new()) as Arc<dyn Backend>]) {
        let on = backend.info().kind.name();
        for log in [12, 16, 20] {
            criterion.bench_function(&format!("ntt/{on}/2^{log}"), |bencher| {
                let mut values = scalars[..1 << log].to_vec();
                bencher.iter(|| backend.ntt(&mut values, Direction::Forward).unwrap());
            });
        }
        for log in [8, 12, 16] {
            criterion.bench_function(&format!("msm/{on}/2^{log}"), |bencher| {
                let (bases, scalars) = (&bases[..1 << log], &scalars[..1 << log]);
                bencher.iter(|| backend.msm_g1(bases, scalars).unwrap());
            });
        }
    }
}

/// Copies of one tiny witness, so that little is left but scheduling, assembly and verification.
#[derive(Clone)]
struct Copies(Arc<ProvingKey>, Arc<Witness>, usize);

impl Job for Copies {
    fn key(&self) -> Arc<ProvingKey> {
        self.0.clone()
    }

    fn partitions(&self) -> usize {
        self.2
    }

    fn witness(&self, _: usize) -> Result<Witness, InputError> {
        Ok(Witness::clone(&self.1))
    }

    fn public_inputs(&self, _: usize) -> Result<Vec<Scalar>, InputError> {
        Ok(self.1.inputs().skip(1).collect())
    }
}

fn scheduling(criterion: &mut Criterion) {
    let fixture = Fixture::new(RandomCircuit::new(4, Values::Bits)).unwrap();
    let (key, witness) = (fixture.key(false).unwrap(), fixture.witnesses(1).unwrap().remove(0));
    let engine = Engine::new(vec![Arc::new(Cpu::new())], Config::default()).unwrap();
    let mut group = criterion.benchmark_group("scheduling");
    for (jobs, partitions) in [(1, 1), (1, 16), (64, 1)] {
        let job = Copies(key.clone(), witness.clone(), partitions);
        let submit = |_| engine.submit(job.clone(), Options::default()).unwrap();
        group.throughput(Throughput::Elements((jobs * partitions) as u64));
        group.bench_function(format!("{jobs} jobs of {partitions}"), |bencher| {
            bencher.iter(|| {
                let handles: Vec<_> = (0..jobs).map(submit).collect();
                handles.into_iter().for_each(|handle| drop(handle.wait().unwrap()));
            });
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    for part in [witness, spmv, ntt_and_msm, scheduling] {
        part(&mut criterion);
    }
    criterion.final_summary();
}
