//! The flags that override the configuration file, and the log that both set up.

use std::path::PathBuf;

use anyhow::Result;

use crate::config::{Address, BackendChoice, Config, LogFormat, Network, Size};
use crate::logging::Log;

/// Flags of every command.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Common options")]
pub(super) struct Common {
    /// The configuration file [default: /data/zk/cuzk.toml or else /etc/cuzk/cuzk.toml, if there]
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The directory of the parameter files
    #[arg(long, global = true, value_name = "DIR")]
    pub params: Option<PathBuf>,
    /// Admit keys that are not in Filecoin's manifest, such as test keys
    #[arg(long, global = true)]
    allow_unofficial_params: bool,
    /// The directory of prepared keys [default: that of the parameter files]
    #[arg(long, global = true, value_name = "DIR")]
    prepared_dir: Option<PathBuf>,
    /// Prove without prepared keys, even where they exist
    #[arg(long, global = true)]
    ignore_prepared: bool,
    /// The directory of compiled circuits and remembered digests [default: ~/.cache/cuzk]
    #[arg(long, global = true, value_name = "DIR", env = "CUZK_CACHE_DIR")]
    cache_dir: Option<PathBuf>,
    /// What proves [default: auto]
    #[arg(
        long,
        global = true,
        hide_possible_values = true,
        value_name = "auto|cpu|cudarc|cuda-ffi"
    )]
    backend: Option<BackendChoice>,
    /// The GPUs to use, by number or UUID, such as 0,2 [default: all]
    #[arg(long, global = true, value_name = "LIST", value_delimiter = ',')]
    devices: Vec<crate::config::GpuName>,
    /// The most memory to use on each GPU, such as 16GiB
    #[arg(long, global = true, value_name = "SIZE")]
    vram_limit: Option<Size>,
    /// The most host memory to use
    #[arg(long, global = true, value_name = "SIZE")]
    ram_limit: Option<Size>,
    /// The most of that to pin, for keys that do not fit on a GPU [default: half]
    #[arg(long, global = true, value_name = "SIZE")]
    pinned_limit: Option<Size>,
    #[arg(long, global = true, hide = true, env = "CUZK_GPU_THREADS")]
    gpu_threads: Option<usize>,
    /// error, warn, info, debug or trace; RUST_LOG overrides it
    #[arg(long, global = true, value_name = "LEVEL")]
    log_level: Option<String>,
    /// The form of log lines [default: plain]
    #[arg(long, global = true, hide_possible_values = true, value_name = "plain|json")]
    log_format: Option<LogFormat>,
    /// Print results as JSON, one object a line
    #[arg(long, global = true)]
    pub json: bool,
}

/// Flags of the daemon.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Daemon options")]
pub(super) struct Serve {
    /// unix:///PATH or IP:PORT [default: unix:///run/curio/cuzk.sock]
    #[arg(short, long, value_name = "ADDRESS")]
    listen: Option<Address>,
    /// Where to serve the status page and the metrics [default: nowhere]
    #[arg(long, value_name = "ADDRESS")]
    status_listen: Option<Address>,
    /// Networks that may connect beside loopback, such as 10.0.0.0/8
    #[arg(long, value_name = "NETWORKS", value_delimiter = ',')]
    allow: Vec<Network>,
}

fn set<T: Clone>(setting: &mut T, flag: &Option<T>) {
    if let Some(value) = flag {
        *setting = value.clone();
    }
}

impl Serve {
    pub fn apply(&self, config: &mut Config) {
        set(&mut config.daemon.listen, &self.listen);
        set(&mut config.daemon.status_listen.0, &self.status_listen.clone().map(Some));
        config.daemon.allow.extend(&self.allow);
    }
}

impl Common {
    /// The configuration file with the flags applied.
    pub fn config(&self) -> Result<Config> {
        let mut config = Config::load(self.config.as_deref())?;
        let Config { srs, gpus, memory, logging, .. } = &mut config;
        let bytes = |size: Option<Size>| size.map(|size| Some(size.0));
        set(&mut srs.param_cache, &self.params.clone().map(Some));
        set(&mut srs.prepared_dir, &self.prepared_dir.clone().map(Some));
        set(&mut srs.cache_dir, &self.cache_dir.clone().map(Some));
        srs.allow_unofficial |= self.allow_unofficial_params;
        srs.ignore_prepared |= self.ignore_prepared;
        set(&mut gpus.backend, &self.backend);
        set(&mut gpus.devices, &Some(self.devices.clone()).filter(|list| !list.is_empty()));
        set(&mut gpus.vram_limit.0, &bytes(self.vram_limit));
        set(&mut gpus.gpu_threads, &self.gpu_threads);
        set(&mut memory.total_budget.0, &bytes(self.ram_limit));
        set(&mut memory.pinned_budget.0, &bytes(self.pinned_limit));
        set(&mut logging.level, &self.log_level.clone().map(Some));
        set(&mut logging.format, &self.log_format);
        Ok(config)
    }

    /// Points `config` at test keys, in a directory of their own unless a flag names one.
    pub fn for_trials(&self, mut config: Config) -> Config {
        let own = config.srs.cache_dir().join("test-keys");
        config.srs.param_cache = Some(self.params.clone().unwrap_or(own));
        config.srs.prepared_dir = self.prepared_dir.clone();
        config.srs.allow_unofficial = true;
        config
    }

    /// Logs to standard error. The file's level is the daemon's; other commands only warn.
    pub fn start_log(&self, config: &Config, daemon: bool) -> Result<Log> {
        let level = match daemon {
            true => config.logging.level.as_deref().unwrap_or("info"),
            false => self.log_level.as_deref().unwrap_or("warn"),
        };
        Log::start(level, config.logging.format, daemon)
    }
}
