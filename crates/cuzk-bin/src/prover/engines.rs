//! The engine on the chosen devices and, beside GPUs, a second one on the CPU for WinningPoSt.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cuzk_gpu::ProvingKey;
use cuzk_gpu::backend::Keep;
use cuzk_gpu::cpu::Cpu;
use cuzk_pce::filecoin::Kind;
use cuzk_sched::{Class, Config, Engine, Error, Job, Loading, Options, Proved, Ticket};
use futures_util::FutureExt;
use futures_util::future::select_ok;
use tokio::sync::oneshot;
use tracing::warn;

use super::devices::Devices;
use super::kind::kind_name;

/// How long the GPUs have an urgent job to themselves.
const GPU_PATIENCE: Duration = Duration::from_secs(2);
/// The standby's part of the RAM budget, at most. It holds both full-size WinningPoSt keys.
const STANDBY_RAM: u64 = 1 << 30;

pub(super) struct Engines {
    pub main: Engine,
    /// It shares no lock, thread or memory with `main`, so nothing that stops a GPU stops it.
    standby: Option<Engine>,
}

impl Engines {
    pub fn new(Devices { backends, mut settings }: Devices) -> Result<Self> {
        let mut standby = None;
        if backends.iter().any(|backend| backend.info().gpu.is_some()) {
            let budget = cuzk_sched::ram_budget(settings.ram_limit)?;
            let ram = STANDBY_RAM.min(budget / 8);
            settings.ram_limit = Some(budget - ram);
            let config = Config {
                ram_limit: Some(ram),
                synthesis_threads: settings.synthesis_threads.min(8),
                gpu_threads: 1,
                gpu_workers_per_device: 1,
                self_test: false,
                timeline_events: 0,
                ..Config::default()
            };
            standby =
                Some(Engine::new(vec![Arc::new(Cpu::new().with_cache(ram / 8 * 3))], config)?);
        }
        Ok(Self { main: Engine::new(backends, settings)?, standby })
    }

    fn all(&self) -> impl Iterator<Item = &Engine> {
        [&self.main].into_iter().chain(&self.standby)
    }

    /// Starts to load a key. One for WinningPoSt is reserved, on the standby too.
    pub fn preload(&self, key: &Arc<ProvingKey>, kind: Kind) -> Result<Loading, Error> {
        if kind != Kind::WinningPost {
            return self.main.start_preload(key, kind_name(kind), Keep::Cached);
        }
        let reserve = |engine: &Engine| engine.start_preload(key, kind_name(kind), Keep::Reserved);
        if let Some(Err(error)) = self.standby.as_ref().map(reserve) {
            warn!("the CPU cannot stand by for WinningPoSt: {error}");
        }
        reserve(&self.main)
    }

    /// Lets other work have the memory of a key that is about to be replaced.
    pub fn demote(&self, key: &ProvingKey) {
        self.all().for_each(|engine| engine.demote(key));
    }

    /// Starts to free a key that no job uses.
    pub fn evict(&self, key: &ProvingKey) {
        self.all().for_each(|engine| drop(engine.start_eviction(key)));
    }

    /// Proves a job. An urgent one that the GPUs fail, or are slow with, goes to the CPU as well,
    /// and the first proof wins. `submitted` is given the main engine's ticket.
    pub async fn prove(
        &self,
        job: impl Job + Clone,
        options: &Options,
        submitted: impl FnOnce(&Arc<Ticket>) + Send,
    ) -> Result<Proved, Error> {
        let on_gpus = run(&self.main, job.clone(), options, submitted);
        let Some(standby) = self.standby.as_ref().filter(|_| options.class == Class::Urgent) else {
            return on_gpus.await;
        };
        let mut attempts = vec![on_gpus.boxed()];
        let cause = match tokio::time::timeout(GPU_PATIENCE, &mut attempts[0]).await {
            Ok(outcome @ (Ok(_) | Err(Error::Input { .. }))) => return outcome,
            Ok(Err(error)) => {
                attempts.clear();
                error.to_string()
            }
            Err(_) => format!("no GPU has proved it within {GPU_PATIENCE:?}"),
        };
        warn!(job = options.label, cause, "proving WinningPoSt on the CPU");
        attempts.push(run(standby, job, options, |_| ()).boxed());
        select_ok(attempts).await.map(|(proved, _)| proved)
    }
}

/// Dropping the future cancels the job.
async fn run(
    engine: &Engine,
    job: impl Job,
    options: &Options,
    submitted: impl FnOnce(&Arc<Ticket>),
) -> Result<Proved, Error> {
    let (reply, answer) = oneshot::channel();
    let ticket = engine.submit_with(job, options.clone(), |result| drop(reply.send(result)))?;
    let ticket = Arc::new(ticket);
    submitted(&ticket);
    answer.await.unwrap_or(Err(Error::Cancelled))
}
