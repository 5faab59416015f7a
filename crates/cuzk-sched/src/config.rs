//! The engine's settings.

use std::collections::BTreeMap;
use std::time::Duration;

use cuzk_gpu::backend::{MAX_GROUP, Tuning};
use cuzk_pce::Throttle;

use crate::error::{Error, Result};

/// How an [`Engine`](crate::Engine) works. The defaults suit the machine, and are the fast ones.
#[derive(Clone, Debug)]
pub struct Config {
    /// The most witnesses of one class that are made at once.
    pub partition_workers: usize,
    /// The threads that those witnesses share.
    pub synthesis_threads: usize,
    /// How many groups for each device are synthesised before a worker is free to take them.
    pub synthesis_lookahead: usize,
    /// The workers that share a device's interlock, in each class but the urgent one, which has
    /// one. While one computes, the others prepare.
    pub gpu_workers_per_device: usize,
    /// The threads of one class that finish and verify proofs.
    pub gpu_threads: usize,
    /// The most partitions that go to a device together, up to [`MAX_GROUP`].
    pub max_group: usize,
    /// An idle device that holds the whole key starts on the first witness, not the whole group.
    pub head_start: bool,
    /// Proofs are finished on other threads, so that a worker can take its next group.
    pub split_api: bool,
    /// Held while a G2 sum runs on the CPU. SpMV yields to it in a CPU back end that was
    /// [given a clone](cuzk_gpu::cpu::Cpu::with_throttle).
    pub throttle: Throttle,
    /// A higher class takes a device from running work.
    pub preempt: bool,
    /// Early upload, deferred sync and the place of the G2 sum.
    pub tuning: Tuning,
    /// A limit on host memory, in bytes. See [`ram_budget`](crate::ram_budget).
    pub ram_limit: Option<u64>,
    /// The host memory that the back ends may pin, all together. It counts as always in use.
    pub pinned: u64,
    /// The host memory that only urgent work may use; at most an eighth of the budget is kept.
    pub urgent_ram: u64,
    /// A GPU that has had no work for this long gives memory back to other programs.
    pub shrink_after: Option<Duration>,
    /// A key that has had no work for this long is evicted, unless it was preloaded.
    pub evict_after: Option<Duration>,
    /// Devices, by index, that take only these [kinds](crate::Options::kind) of job.
    pub reserved_devices: BTreeMap<usize, Vec<String>>,
    /// How often a partition is tried before its job fails.
    pub max_attempts: u32,
    /// A device that fails this many jobs within an hour is set aside.
    pub max_faults: usize,
    /// A GPU that holds its interlock for this long with no sign of life is set aside. A call
    /// outside the interlock, such as an upload or a reset, gets ten times as long.
    pub hang_timeout: Duration,
    /// Test each device before its first job, and after each reset.
    pub self_test: bool,
    /// How many of the latest events the timeline keeps.
    pub timeline_events: usize,
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Default for Config {
    fn default() -> Self {
        Self {
            partition_workers: (cores() / 4).max(2),
            synthesis_threads: cores(),
            synthesis_lookahead: 1,
            gpu_workers_per_device: 2,
            gpu_threads: cores().min(32),
            max_group: MAX_GROUP,
            head_start: true,
            split_api: true,
            throttle: Throttle::default(),
            preempt: true,
            tuning: Tuning::default(),
            ram_limit: None,
            pinned: 0,
            urgent_ram: 1 << 30,
            shrink_after: Some(Duration::from_secs(30)),
            evict_after: Some(Duration::from_secs(300)),
            reserved_devices: BTreeMap::new(),
            max_attempts: 3,
            max_faults: 3,
            hang_timeout: Duration::from_secs(60),
            self_test: true,
            timeline_events: 1 << 16,
        }
    }
}

impl Config {
    pub(crate) fn validate(&self, devices: usize) -> Result<()> {
        let ranges = [
            ("the number of devices", devices, 1..=256),
            ("partition_workers", self.partition_workers, 1..=4096),
            ("synthesis_threads", self.synthesis_threads, 1..=4096),
            ("synthesis_lookahead", self.synthesis_lookahead, 0..=4096),
            ("gpu_workers_per_device", self.gpu_workers_per_device, 1..=16),
            ("gpu_threads", self.gpu_threads, 1..=4096),
            ("max_group", self.max_group, 1..=MAX_GROUP),
            ("max_attempts", self.max_attempts as usize, 1..=100),
            ("max_faults", self.max_faults, 1..=1_000_000),
            ("hang_timeout, in ms,", self.hang_timeout.as_millis() as usize, 10..=86_400_000),
        ];
        let reserved = (self.reserved_devices.keys())
            .map(|&index| ("a reserved device's index", index, 0..=devices.saturating_sub(1)));
        match ranges.into_iter().chain(reserved).find(|(_, found, range)| !range.contains(found)) {
            None => Ok(()),
            Some((name, found, range)) => Err(Error::Start {
                reason: format!("{name} is {found}; expected {} to {}", range.start(), range.end()),
            }),
        }
    }
}
