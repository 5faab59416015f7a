//! From settings to back ends, and to the engine that runs them.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use cuzk_gpu::Backend;
use cuzk_gpu::cpu::Cpu;
use cuzk_gpu::cuda::{self, DriverKind, Limits};
use tracing::{info, warn};

use super::kind::kind_name;
use crate::config::{BackendChoice, Config, Size};

/// What a CUDA context and its staging buffers take, beside pinned keys.
const HOST_BYTES_PER_GPU: u64 = 1 << 29;

const MIN_BUDGET: Size = Size(128 << 20);

/// The host memory that this process may use.
pub fn ram_budget(config: &Config) -> Result<u64> {
    let most = cuzk_sched::ram_budget(config.memory.total_budget.0)?;
    let budget = match (config.memory.total_budget.0, config.memory.safety_margin) {
        // With no limit, `most` is nine tenths of the machine.
        (None, Some(margin)) => most.min((most / 9 * 10).saturating_sub(margin.0)),
        _ => most,
    };
    ensure!(
        budget >= MIN_BUDGET.0,
        "the memory budget is {}, and nothing fits in less than {MIN_BUDGET}: check the units of \
         --ram-limit, memory.total_budget and memory.safety_margin",
        Size(budget)
    );
    Ok(budget)
}

/// Opened back ends, and the engine's settings for them.
pub struct Devices {
    /// At least one.
    pub backends: Vec<Arc<dyn Backend>>,
    /// What to give [`Engine::new`](cuzk_sched::Engine::new) with them.
    pub settings: cuzk_sched::Config,
}

impl Devices {
    /// Opens the devices that `config` chooses. With the automatic choice and no GPU that works,
    /// it takes the CPU if `cpu_will_do`.
    pub fn open(config: &Config, cpu_will_do: bool) -> Result<Self> {
        let budget = ram_budget(config)?;
        let pinned = config.memory.pinned_budget.0.map_or(budget / 2, |to| to.min(budget / 4 * 3));
        let on = |driver| open_gpus(config, driver, pinned);
        let gpus = match config.gpus.backend {
            BackendChoice::Cpu => Vec::new(),
            BackendChoice::Cudarc => on(DriverKind::Cudarc)?,
            BackendChoice::CudaFfi => on(DriverKind::Ffi)?,
            BackendChoice::Auto => {
                match on(DriverKind::Cudarc).or_else(|first| on(DriverKind::Ffi).or(Err(first))) {
                    Ok(gpus) => gpus,
                    Err(why) if cpu_will_do => {
                        warn!("using the CPU: {why:#}");
                        Vec::new()
                    }
                    Err(why) => bail!(
                        "no GPU works: {why:#}. The CPU is too slow for full-size proofs; to use \
                         it anyway, pass --backend cpu or set backend = \"cpu\" under [gpus]"
                    ),
                }
            }
        };
        let mut settings = engine_settings(config, budget);
        if gpus.is_empty() {
            let cpu = Cpu::new().with_cache((budget / 4).min(2 << 30));
            let cpu = Arc::new(cpu.with_throttle(settings.throttle.clone()));
            return Ok(Self { backends: vec![cpu], settings });
        }
        settings.pinned = pinned + gpus.len() as u64 * HOST_BYTES_PER_GPU;
        for (ordinal, kinds) in &config.gpus.reserve {
            let Some(index) = gpus
                .iter()
                .position(|gpu| gpu.info().gpu.is_some_and(|gpu| gpu.ordinal == ordinal.0))
            else {
                bail!("gpus.reserve names GPU {}, which is not in use", ordinal.0);
            };
            let kinds = kinds.iter().map(|kind| kind_name(kind.0).to_owned());
            settings.reserved_devices.insert(index, kinds.collect());
        }
        Ok(Self { backends: gpus, settings })
    }

    /// The first of them alone, for work on keys.
    pub fn first(config: &Config) -> Result<Arc<dyn Backend>> {
        Self::open(config, true)?.backends.into_iter().next().context("no device")
    }
}

/// Opens the GPUs side by side. One that was not named and does not work is left out.
fn open_gpus(config: &Config, driver: DriverKind, pinned: u64) -> Result<Vec<Arc<dyn Backend>>> {
    let named = &config.gpus.devices;
    let mut ordinals: BTreeSet<_> = named.iter().copied().collect();
    if named.is_empty() {
        ordinals.extend(0..cuda::devices(driver)?.len());
    }
    ensure!(!ordinals.is_empty(), "the driver lists no GPU");
    let limits = Limits { vram: config.gpus.vram_limit.0, pinned: pinned / ordinals.len() as u64 };
    let opened: Vec<_> = std::thread::scope(|scope| {
        let open = |&ordinal| scope.spawn(move || cuda::open(driver, ordinal, &limits));
        ordinals.iter().map(open).collect::<Vec<_>>().into_iter().map(|it| it.join()).collect()
    });
    let (mut gpus, mut failure) = (Vec::new(), None);
    for (ordinal, result) in ordinals.into_iter().zip(opened) {
        match result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            Ok(gpu) => {
                info!(ordinal, name = gpu.info().name, "opened a GPU");
                gpus.push(gpu);
            }
            Err(error) if named.is_empty() => {
                warn!(ordinal, "leaving out a GPU: {error}");
                failure = Some(error);
            }
            Err(error) => return Err(error).context(format!("GPU {ordinal}")),
        }
    }
    match failure {
        Some(error) if gpus.is_empty() => Err(error.into()),
        _ => Ok(gpus),
    }
}

fn engine_settings(config: &Config, budget: u64) -> cuzk_sched::Config {
    let auto = cuzk_sched::Config::default();
    let or = |set: usize, auto: usize| if set == 0 { auto } else { set };
    let Config { synthesis, gpus, pipeline, .. } = config;
    cuzk_sched::Config {
        partition_workers: or(synthesis.partition_workers, auto.partition_workers),
        synthesis_threads: or(synthesis.threads, auto.synthesis_threads),
        synthesis_lookahead: pipeline.synthesis_lookahead.unwrap_or(auto.synthesis_lookahead),
        gpu_workers_per_device: or(gpus.gpu_workers_per_device, auto.gpu_workers_per_device),
        gpu_threads: or(gpus.gpu_threads, auto.gpu_threads),
        ram_limit: Some(budget),
        ..auto
    }
}
