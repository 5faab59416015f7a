//! What each mechanism of the pipeline is worth. All variants share the back ends and the loaded
//! key; only the engine is new.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use cuzk_bin::prover::{Devices, Job, options};
use cuzk_gpu::ProvingKey;
use cuzk_gpu::backend::Keep;
use cuzk_pce::filecoin::{Data, Statement, sample};
use cuzk_pce::{Scalar, Throttle, Witness};
use cuzk_sched::{Config, Engine, InputError};

use self::Needs::{Gpu, Groups, HostSpmv, Jobs, ManyWitnesses, Nothing, ResidentKey};
use super::Args;
use super::report::Report;

/// What a run must be like for a variant to differ from the defaults at all.
#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    /// The CPU back end has no uploads and no queue of kernels.
    Gpu,
    /// Only a GPU passes over the key once for several partitions.
    Groups,
    /// A head start is for a group, on a GPU that holds the whole key.
    ResidentKey,
    /// The throttle slows SpMV on the host, and a GPU does its own.
    HostSpmv,
    /// This many jobs at least.
    Jobs(u16),
    /// More partitions in all than the defaults make at once.
    ManyWitnesses,
}

type Variant = (&'static str, Needs, fn(&mut Config));

/// The defaults come last as well, to show the noise.
const VARIANTS: [Variant; 19] = [
    ("defaults", Nothing, |_| ()),
    ("no pipeline", Jobs(2), |c| {
        (c.partition_workers, c.synthesis_lookahead, c.gpu_workers_per_device) = (1, 0, 1);
        (c.max_group, c.split_api) = (1, false);
    }),
    ("no interlock (gpu_workers_per_device 1)", Jobs(2), |c| c.gpu_workers_per_device = 1),
    ("no early upload", Gpu, |c| c.tuning.early_upload = false),
    ("no deferred sync", Gpu, |c| c.tuning.deferred_sync = false),
    ("no split API", Jobs(3), |c| c.split_api = false),
    ("no split API, one worker", Jobs(2), |c| (c.split_api, c.gpu_workers_per_device) = (false, 1)),
    ("no groups", Groups, |c| c.max_group = 1),
    ("no head start", ResidentKey, |c| c.head_start = false),
    ("G2 on the CPU", Nothing, |c| c.tuning.g2_on_cpu = true),
    ("G2 on the CPU, no throttle", HostSpmv, |c| {
        (c.tuning.g2_on_cpu, c.throttle) = (true, Throttle::default())
    }),
    ("gpu_workers_per_device 3", Jobs(3), |c| c.gpu_workers_per_device = 3),
    ("gpu_threads 1", Nothing, |c| c.gpu_threads = 1),
    ("gpu_threads 4", Nothing, |c| c.gpu_threads = 4),
    ("partition_workers 1", Jobs(2), |c| c.partition_workers = 1),
    ("partition_workers 16", ManyWitnesses, |c| c.partition_workers = 16),
    ("synthesis_lookahead 0", Jobs(3), |c| c.synthesis_lookahead = 0),
    ("synthesis_lookahead 2", Jobs(4), |c| c.synthesis_lookahead = 2),
    ("defaults again", Nothing, |_| ()),
];

/// A job cut short, or with its partitions repeated, to a given length.
struct Resized(Job, usize);

impl cuzk_sched::Job for Resized {
    fn key(&self) -> Arc<ProvingKey> {
        self.0.key()
    }

    fn partitions(&self) -> usize {
        self.1
    }

    fn witness(&self, partition: usize) -> Result<Witness, InputError> {
        self.0.witness(partition % self.0.partitions())
    }

    fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>, InputError> {
        self.0.public_inputs(partition % self.0.partitions())
    }

    fn witness_bytes(&self) -> u64 {
        self.0.witness_bytes()
    }
}

pub(super) fn run(args: &Args, report: &Report) -> Result<()> {
    let Devices { backends, settings } =
        Devices::open(&args.environment.config(args.backend, false), true)?;
    let partitions = usize::from(args.partitions.unwrap_or(2));
    for &id in &args.circuit {
        let key = args.environment.key(id, args.prepared, || Ok(backends[0].clone()))?;
        let statement = Arc::new(Statement::decode(&sample(id, 1, Data::Real))?);
        // Seconds for a queue of jobs, and the first device's busy share.
        let queue = |config, jobs, partitions| -> Result<(f64, f64)> {
            let engine = Engine::new(backends.clone(), Config { self_test: false, ..config })?;
            let options = options(id.kind, "ablation", 0);
            engine.preload(&key, &options.kind, Keep::Cached)?;
            let job = || Resized(Job::new(statement.clone(), key.clone()), partitions);
            let start = Instant::now();
            let handles: Vec<_> =
                (0..jobs).map(|_| engine.submit(job(), options.clone())).collect();
            handles.into_iter().try_for_each(|handle| handle?.wait().map(drop))?;
            let seconds = start.elapsed().as_secs_f64();
            Ok((seconds, engine.timeline().since(start).busy(0).context("no kernel ran")?))
        };
        queue(settings.clone(), 1, 1)?;
        let work = &format!("{} jobs of {id} × {partitions}", args.runs);
        let is_gpu = backends[0].info().gpu.is_some();
        let is_resident = backends[0].residency(&key).device >= key.bytes();
        let lacks = |needs| match needs {
            Gpu | Groups | ResidentKey if !is_gpu => Some("a GPU".to_owned()),
            Groups | ResidentKey if partitions < 2 => Some("--partitions 2 or more".into()),
            ResidentKey if !is_resident => Some("a key that fits on the GPU".into()),
            HostSpmv if is_gpu => Some("--backend cpu".into()),
            Jobs(least) if args.runs < least => Some(format!("--runs {least} or more")),
            ManyWitnesses if usize::from(args.runs) * partitions <= settings.partition_workers => {
                Some(format!("over {} partitions in all", settings.partition_workers))
            }
            _ => None,
        };
        for (name, needs, vary) in VARIANTS {
            let asked = args.variants.iter().any(|part| name.contains(part));
            if !(args.variants.is_empty() || asked || name.starts_with("defaults")) {
                continue;
            }
            if let Some(lacking) = lacks(needs) {
                println!("   skipped  {name}: it changes nothing without {lacking}");
                continue;
            }
            let (mut config, yields) = (settings.clone(), settings.throttle.yields());
            vary(&mut config);
            let counts_yields = config.tuning.g2_on_cpu && !is_gpu;
            report.attempt(name, || {
                let (seconds, busy) = queue(config, args.runs, partitions)?;
                let mut note = format!("{} {:.1}% busy", backends[0].info().kind, busy * 100.0);
                if counts_yields {
                    note +=
                        &format!(", SpMV gave way {} times", settings.throttle.yields() - yields);
                }
                report.add(work, name, vec![seconds], &note)
            });
        }
        backends.iter().for_each(|backend| backend.evict(&key));
    }
    Ok(())
}
