//! The configuration file. It takes every key of Curio's daemon, and refuses unknown ones.

mod simulation;
mod values;

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use cuzk_pce::filecoin::{CircuitId, Kind};
use serde::Deserialize;
use serde::de::IgnoredAny;
pub use simulation::Simulation;
pub use values::{Address, Budget, GpuName, Named, Network, Period, Size, StatusAddress};

/// With no file named, the first of these that exists is read: that of Curio's daemon, then that
/// of the systemd unit.
pub const DEFAULT_PATHS: [&str; 2] = ["/data/zk/cuzk.toml", "/etc/cuzk/cuzk.toml"];

/// A key of Curio's daemon that means nothing here.
type Unused = Option<IgnoredAny>;

/// All settings. `docs/configuration.md` describes each.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Sockets and limits.
    pub daemon: Daemon,
    /// Mutual TLS on the gRPC socket.
    pub tls: Option<Tls>,
    /// Where keys are.
    pub srs: Srs,
    /// Host memory.
    pub memory: Memory,
    /// Devices.
    pub gpus: Gpus,
    /// Making witnesses.
    pub synthesis: Synthesis,
    /// The queue between witnesses and devices.
    pub pipeline: Pipeline,
    /// The log.
    pub logging: Logging,
    scheduler: Scheduler,
    /// The file that this was read from.
    #[serde(skip)]
    pub path: Option<PathBuf>,
}

/// `[daemon]`
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Daemon {
    /// Where gRPC is served.
    pub listen: Address,
    /// Where the status page and the metrics are served.
    pub status_listen: StatusAddress,
    /// The networks that may connect, loopback aside.
    pub allow: Vec<Network>,
    /// The permissions of a unix socket.
    #[serde(deserialize_with = "values::mode")]
    pub socket_mode: u32,
    /// The largest request.
    pub max_request_size: Size,
    /// The most request bytes that uploads and unfinished jobs may hold.
    pub max_queued: Budget,
    /// How long a finished job can be awaited.
    pub result_ttl: Period,
    /// How long sealing is still taken after a signal to stop, for a balancer to notice.
    pub drain_delay: Period,
    /// How many failed requests are kept as files.
    pub keep_failed: usize,
}

impl Default for Daemon {
    fn default() -> Self {
        Self {
            listen: Address::Unix("/run/curio/cuzk.sock".into()),
            status_listen: StatusAddress(None),
            allow: Vec::new(),
            socket_mode: 0o660,
            max_request_size: Size(1 << 30),
            max_queued: Budget(None),
            result_ttl: Period(Duration::from_secs(600)),
            drain_delay: Period(Duration::ZERO),
            keep_failed: 8,
        }
    }
}

/// `[tls]`: three PEM files.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The daemon's certificate chain.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
    /// The authority that signs callers' certificates.
    pub client_ca: PathBuf,
}

/// `[srs]`
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Srs {
    /// The directory of the parameter files.
    pub param_cache: Option<PathBuf>,
    /// The directory of prepared keys, if it is another.
    pub prepared_dir: Option<PathBuf>,
    /// Prove without prepared keys, even where they exist.
    pub ignore_prepared: bool,
    /// Which keys a daemon prepares by itself.
    pub auto_prepare: AutoPrepare,
    /// The directory of compiled circuits and remembered digests.
    pub cache_dir: Option<PathBuf>,
    /// Admit keys that are not in Filecoin's manifest.
    pub allow_unofficial: bool,
    /// Circuits whose keys the daemon loads at its start.
    pub preload: Vec<Named<CircuitId>>,
}

/// `srs.auto_prepare`
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected true, false, or a list of porep, snap, wpost or winning")]
pub enum AutoPrepare {
    /// Whether to prepare the keys of PoRep and SnapDeals, if there is a GPU.
    Switch(bool),
    /// The keys of these kinds, on any device.
    Kinds(Vec<Named<Kind>>),
}

impl Default for AutoPrepare {
    fn default() -> Self {
        Self::Switch(true)
    }
}

impl Srs {
    /// The directory for files that can be made again.
    pub fn cache_dir(&self) -> PathBuf {
        let var = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        (self.cache_dir.clone())
            .or_else(|| var("CACHE_DIRECTORY"))
            .or_else(|| Some(var("XDG_CACHE_HOME")?.join("cuzk")))
            .unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache/cuzk"))
    }
}

/// `[memory]`
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    /// A limit on host memory.
    pub total_budget: Budget,
    /// What an automatic budget leaves to other programs.
    pub safety_margin: Option<Size>,
    /// The part of the budget that may be pinned, to hold keys that do not fit on a device.
    pub pinned_budget: Budget,
    /// How long a key may go unused before its memory is freed.
    pub eviction_min_idle: Option<Period>,
    working_memory_budget: Unused,
}

/// Which back end proves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum BackendChoice {
    /// A GPU if one works; else the CPU, but never for the daemon
    #[default]
    Auto,
    /// The CPU
    Cpu,
    /// NVIDIA GPUs, through the driver found at run time
    Cudarc,
    /// NVIDIA GPUs, through the CUDA runtime
    CudaFfi,
}

/// `[gpus]`
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gpus {
    /// Which back end proves.
    pub backend: BackendChoice,
    /// Empty for all.
    pub devices: Vec<GpuName>,
    /// No other program needs the GPUs, so nothing is freed for being idle.
    pub dedicated: bool,
    /// How long a GPU may have no work before it gives memory back to other programs.
    pub release_after: Option<Period>,
    /// A limit on each device's memory.
    pub vram_limit: Budget,
    /// Devices that take only some kinds of proof.
    pub reserve: BTreeMap<GpuName, Vec<Named<Kind>>>,
    /// The threads that finish proofs; 0 for automatic.
    pub gpu_threads: usize,
    /// The workers that take turns at a device; 0 for automatic.
    pub gpu_workers_per_device: usize,
    /// For benchmarks and checks.
    #[serde(skip)]
    pub simulation: Simulation,
}

/// `[synthesis]`
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Synthesis {
    /// The threads that make witnesses; 0 for all.
    pub threads: usize,
    /// The most witnesses made at once; 0 for automatic.
    pub partition_workers: usize,
}

/// `[pipeline]`
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pipeline {
    /// How many groups of witnesses wait for each device.
    pub synthesis_lookahead: Option<usize>,
    enabled: Unused,
    synthesis_concurrency: Unused,
    max_parallel_synthesis: Unused,
    slot_size: Unused,
    max_gpu_queue_depth: Unused,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scheduler {
    max_batch_size: Unused,
    max_batch_wait_ms: Unused,
    sort_by_type: Unused,
}

/// The form of log lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    /// Text
    #[default]
    #[serde(alias = "text", alias = "pretty")]
    Plain,
    /// One JSON object a line
    Json,
}

/// `[logging]`
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Logging {
    /// A level such as `info`, or a filter as in `RUST_LOG`.
    pub level: Option<String>,
    /// The form of log lines.
    pub format: LogFormat,
}

impl Config {
    /// Reads the named file, which must exist; or else one of [`DEFAULT_PATHS`], which need not.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        let default = || DEFAULT_PATHS.into_iter().map(Path::new).find(|path| path.exists());
        let Some(path) = named.or_else(default) else {
            return Ok(Self::default());
        };
        let text = std::fs::read_to_string(path);
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        let config = Self::parse(&text).with_context(|| path.display().to_string())?;
        Ok(Self { path: Some(path.into()), ..config })
    }

    /// Parses a file's text. The error gives the line and the column.
    pub fn parse(text: &str) -> Result<Self, toml::de::Error> {
        toml::from_str(text)
    }

    /// One sentence for each key that is set and has no effect.
    pub fn notices(&self) -> Vec<String> {
        let Self { memory, pipeline, scheduler, .. } = self;
        let grouped = "partitions are grouped as they become ready";
        let workers = "see synthesis.partition_workers";
        [
            (memory.working_memory_budget, "memory.working_memory_budget", "see total_budget"),
            (pipeline.enabled, "pipeline.enabled", "the pipeline proves every size"),
            (pipeline.synthesis_concurrency, "pipeline.synthesis_concurrency", workers),
            (pipeline.max_parallel_synthesis, "pipeline.max_parallel_synthesis", workers),
            (pipeline.slot_size, "pipeline.slot_size", grouped),
            (
                pipeline.max_gpu_queue_depth,
                "pipeline.max_gpu_queue_depth",
                "see synthesis_lookahead",
            ),
            (scheduler.max_batch_size, "scheduler.max_batch_size", grouped),
            (scheduler.max_batch_wait_ms, "scheduler.max_batch_wait_ms", grouped),
            (scheduler.sort_by_type, "scheduler.sort_by_type", "jobs go by urgency and arrival"),
        ]
        .into_iter()
        .filter(|(value, ..)| value.is_some())
        .map(|(_, key, why)| format!("{key} has no effect: {why}"))
        .collect()
    }
}
