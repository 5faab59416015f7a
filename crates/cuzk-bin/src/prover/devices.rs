//! From settings to back ends, and to the engine that runs them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cuzk_gpu::Backend;
use cuzk_gpu::backend::DeviceInfo;
use cuzk_gpu::cpu::Cpu;
use cuzk_gpu::cuda::{self, DriverKind, Limits};
use tracing::{info, warn};

use super::kind::kind_name;
use super::trials;
use crate::config::{BackendChoice, Config, GpuName, Period, Size};

/// What a CUDA context and its staging buffers take, beside pinned keys.
const HOST_BYTES_PER_GPU: u64 = 1 << 29;

/// How long the other GPUs may take to open once one has.
const OPEN_PATIENCE: Duration = Duration::from_secs(20);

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
            ensure!(!config.gpus.simulation.is_set(), "only a GPU can simulate other hardware");
            let cpu = Cpu::new().with_cache((budget / 4).min(2 << 30));
            let cpu = Arc::new(cpu.with_throttle(settings.throttle.clone()));
            return Ok(Self { backends: vec![cpu], settings });
        }
        settings.pinned = pinned + gpus.len() as u64 * HOST_BYTES_PER_GPU;
        let infos: Vec<_> = gpus.iter().map(|gpu| gpu.info()).collect();
        for (name, kinds) in &config.gpus.reserve {
            let index =
                find(name, &infos).context("gpus.reserve names a GPU that is not in use")?;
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

/// The place among `gpus` of the one with this name.
fn find(name: &GpuName, gpus: &[DeviceInfo]) -> Result<usize> {
    let has_name = |info: &DeviceInfo| match (name, &info.gpu) {
        (GpuName::Ordinal(ordinal), Some(gpu)) => gpu.ordinal == *ordinal,
        (GpuName::Uuid(start), Some(gpu)) => gpu.uuid.iter().any(|uuid| uuid.starts_with(start)),
        (_, None) => false,
    };
    let found: Vec<_> = (0..gpus.len()).filter(|&index| has_name(&gpus[index])).collect();
    let describe = |info: &DeviceInfo| {
        format!("{info} {}", info.gpu.as_ref().and_then(|gpu| gpu.uuid.as_deref()).unwrap_or(""))
    };
    let all = gpus.iter().map(describe).collect::<Vec<_>>().join(", ");
    ensure!(found.len() == 1, "{name} matches {} of these GPUs: {all}", found.len());
    Ok(found[0])
}

/// Opens the chosen GPUs. One that was not named and does not work is left out.
fn open_gpus(config: &Config, driver: DriverKind, pinned: u64) -> Result<Vec<Arc<dyn Backend>>> {
    let (named, present) = (&config.gpus.devices, cuda::devices(driver)?);
    ensure!(!present.is_empty(), "the driver lists no GPU");
    let ordinals: BTreeSet<_> = match named.is_empty() {
        true => (0..present.len()).collect(),
        false => named.iter().map(|name| find(name, &present)).collect::<Result<_>>()?,
    };
    let limits = Limits { vram: config.gpus.vram_limit.0, pinned: cuda::PinnedPool::new(pinned) };
    let simulation = config.gpus.simulation.clone();
    let (cache, cards) = (config.srs.cache_dir(), present.clone());
    let open = move |ordinal: usize| {
        let card = &cards[ordinal].name;
        let open = |_| trials::open(&cache, driver, ordinal, card, &limits, simulation.overrides());
        (0..simulation.copies()).map(open).collect::<Result<Vec<_>>>()
    };
    let (mut gpus, mut failure) = (Vec::new(), None);
    for (ordinal, opened) in side_by_side(&ordinals, OPEN_PATIENCE, open) {
        let device = present[ordinal].to_string();
        match opened {
            Ok(copies) => {
                info!(device, name = copies[0].info().name, "opened a GPU");
                gpus.extend(copies.into_iter().map(|gpu| Arc::new(gpu) as Arc<dyn Backend>));
            }
            Err(error) if named.is_empty() => {
                warn!(device, "leaving out a GPU: {error:#}");
                failure = Some(error.context(device));
            }
            Err(error) => return Err(error.context(device)),
        }
    }
    failure.filter(|_| gpus.is_empty()).map_or(Ok(gpus), Err)
}

/// Opens each device on a thread of its own. Once one is open, the others have `patience` each, so
/// that a GPU that hangs in its driver does not keep the sound ones from proving.
fn side_by_side<T: Send + 'static>(
    ordinals: &BTreeSet<usize>,
    patience: Duration,
    open: impl Fn(usize) -> Result<T> + Clone + Send + 'static,
) -> BTreeMap<usize, Result<T>> {
    let (report, reports) = mpsc::channel();
    let mut opened = BTreeMap::new();
    for &ordinal in ordinals {
        let (report, open) = (report.clone(), open.clone());
        std::thread::spawn(move || drop(report.send((ordinal, open(ordinal)))));
        opened.insert(ordinal, Err(anyhow!("its driver does not answer")));
    }
    drop(report);
    let wait = |any_open| if any_open { patience } else { Duration::MAX };
    while let Ok((ordinal, result)) = reports.recv_timeout(wait(opened.values().any(Result::is_ok)))
    {
        opened.insert(ordinal, result);
    }
    opened
}

fn engine_settings(config: &Config, budget: u64) -> cuzk_sched::Config {
    let auto = cuzk_sched::Config::default();
    let or = |set: usize, auto: usize| if set == 0 { auto } else { set };
    let Config { synthesis, gpus, pipeline, memory, .. } = config;
    let idle = |set: Option<Period>, auto| set.map(|it| it.0).or(auto).filter(|_| !gpus.dedicated);
    cuzk_sched::Config {
        partition_workers: or(synthesis.partition_workers, auto.partition_workers),
        synthesis_threads: or(synthesis.threads, auto.synthesis_threads),
        synthesis_lookahead: pipeline.synthesis_lookahead.unwrap_or(auto.synthesis_lookahead),
        gpu_workers_per_device: or(gpus.gpu_workers_per_device, auto.gpu_workers_per_device),
        gpu_threads: or(gpus.gpu_threads, auto.gpu_threads),
        ram_limit: Some(budget),
        shrink_after: idle(gpus.release_after, auto.shrink_after),
        evict_after: idle(memory.eviction_min_idle, auto.evict_after),
        ..auto
    }
}

#[cfg(test)]
mod tests {
    use cuzk_gpu::backend::{BackendKind, GpuInfo};

    use super::*;

    #[test]
    fn a_gpu_is_found_by_its_ordinal_or_its_uuid_and_a_miss_lists_them_all() {
        let gpus = [(2, "GPU-5d1e-aa"), (3, "GPU-5d2f-bb")].map(|(ordinal, uuid)| {
            let (bus_id, uuid) = (Some(format!("0000:4{ordinal}:00.0")), Some(uuid.into()));
            let gpu = Some(GpuInfo { ordinal, bus_id, uuid, ..GpuInfo::default() });
            DeviceInfo { kind: BackendKind::Emulator, name: String::new(), gpu }
        });
        let config =
            Config::parse("gpus.devices = [3, '2', 'gpu-5D2F-BB', 'GPU-5d1', 'GPU-5d', 0]");
        let found: Vec<_> =
            config.unwrap().gpus.devices.iter().map(|it| find(it, &gpus).ok()).collect();
        assert_eq!(found, [Some(1), Some(0), Some(1), Some(0), None, None]);
        let error = find(&GpuName::Ordinal(0), &gpus).unwrap_err().to_string();
        assert!(error.contains("GPU 3 (0000:43:00.0) GPU-5d2f-bb"), "{error}");
    }

    #[test]
    fn a_gpu_that_never_opens_is_left_behind() {
        let open = |ordinal| {
            std::thread::sleep(Duration::from_secs(3600) * ordinal as u32);
            Ok(())
        };
        let opened = side_by_side(&[0, 1].into(), Duration::from_millis(1), open);
        assert_eq!(opened.values().map(Result::is_ok).collect::<Vec<_>>(), [true, false]);
    }

    #[test]
    fn idle_memory_goes_back_unless_the_gpus_are_dedicated() {
        let idle = |text| {
            let settings = engine_settings(&Config::parse(text).unwrap(), 0);
            [settings.shrink_after, settings.evict_after].map(|time| time.map(|it| it.as_secs()))
        };
        assert_eq!(idle(""), [Some(30), Some(300)]);
        assert_eq!(
            idle("gpus.release_after = '1m'\nmemory.eviction_min_idle = 90"),
            [Some(60), Some(90)]
        );
        assert_eq!(idle("gpus.dedicated = true\nmemory.eviction_min_idle = '5m'"), [None, None]);
    }
}
