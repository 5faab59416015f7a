//! The measurements that one started engine, or one daemon, can give.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuzk_pce::filecoin::{CircuitId, Request};
use cuzk_sched::{PartitionState, Snapshot};
use futures_util::future::try_join_all;
use rand::Rng;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::front_ends::FrontEnd;
use super::memory::PeakMemory;
use super::stages::Stages;
use super::target::{Target, Timed};
use super::{Bench, median};
use crate::client::{Client, Credentials};
use crate::config::{Address, Size};
use crate::daemon::Sockets;
use crate::files;
use crate::input::Data;
use crate::prover::{Prover, Times};

fn seconds(answers: &[Timed]) -> Vec<f64> {
    answers.iter().map(|answer| answer.seconds).collect()
}

fn breakdown(times: &Times) -> String {
    times.stages().map(|(stage, seconds)| format!("{stage} {seconds:.3}")).join(", ")
}

/// The bytes that are allocated on all GPUs, and those pinned in the pool that they share.
fn memory_held(snapshot: &Snapshot) -> (u64, u64) {
    let gpus = || snapshot.devices.iter().flat_map(|device| &device.info.gpu);
    (gpus().map(|gpu| gpu.memory_used).sum(), gpus().map(|gpu| gpu.pinned_used).max().unwrap_or(0))
}

pub(super) fn measure(name: &str, data: Data) -> String {
    if data == Data::Empty { format!("{name}, empty") } else { name.to_owned() }
}

pub(super) struct Session<'a> {
    bench: &'a Bench<'a>,
    pub target: Target,
    began: Instant,
    memory: PeakMemory,
}

impl<'a> Session<'a> {
    pub fn new(bench: &'a Bench<'a>, target: Target, began: Instant) -> Self {
        Self { bench, target, began, memory: PeakMemory::watch() }
    }

    /// Reports a measurement, with what the devices did for its `proofs` since it `began`.
    fn report(
        &self,
        (subject, measure): (impl ToString, &str),
        (began, proofs): (Instant, usize),
        mut text: String,
        mut json: Value,
    ) -> Result<()> {
        if let Target::Library(prover) = &self.target {
            let timeline = prover.engine().timeline().since(began);
            let stages = Stages::of(&timeline, proofs);
            text += &format!("\n{stages}");
            json["stages"] = json!(stages);
            if let Some(dir) = &self.bench.args.timeline {
                let name = format!("{} {measure}", subject.to_string()).replace(',', "");
                let path = dir.join(name.replace(' ', "-"));
                files::create_dir(dir)?;
                let svg = crate::timeline_svg::draw(&timeline);
                files::write_atomically(&path.with_extension("svg"), svg.as_bytes())?;
                files::write_atomically(
                    &path.with_extension("json"),
                    timeline.perfetto().as_bytes(),
                )?;
            }
        }
        self.bench.report(subject, measure, text, json)
    }

    /// The time from the start, with no device open and no key read, to the first proof.
    pub async fn first(&self, circuit: CircuitId, request: &Request) -> Result<Vec<u8>> {
        let start = self.began.elapsed().as_secs_f64();
        let Timed { proof, times, ended, .. } = self.target.prove(request.clone()).await?;
        let total = (ended - self.began).as_secs_f64();
        let text = format!("{total:9.3} s  start {start:.3}, {}", breakdown(&times));
        let json = json!({ "seconds": total, "start": start, "times": times });
        self.report((circuit, "first proof"), (self.began, 1), text, json)?;
        Ok(proof)
    }

    /// The median time of requests that each have the engine to themselves.
    pub async fn latency(
        &self,
        circuit: CircuitId,
        data: Data,
        lone: &[Request],
    ) -> Result<Option<f64>> {
        let began = Instant::now();
        let answers = self.target.one_by_one(lone).await?;
        let Some(middle) = answers.get(answers.len() / 2) else { return Ok(None) };
        let (all, times) = (seconds(&answers), middle.times);
        let typical = median(&all);
        let text = format!("{typical:9.3} s  median of {all:.3?}; {}", breakdown(&times));
        let json = json!({ "seconds": typical, "all": all, "times": times });
        self.report((circuit, &measure("latency", data)), (began, all.len()), text, json)?;
        Ok(Some(typical))
    }

    /// The median gap between the answers to requests that arrive together. Returns their proofs.
    pub async fn sustained(
        &self,
        circuit: CircuitId,
        data: Data,
        queue: Vec<Request>,
    ) -> Result<Vec<Vec<u8>>> {
        let (began, count) = (Instant::now(), queue.len());
        let answers = try_join_all(queue.into_iter().map(|it| self.target.prove(it))).await?;
        let mut ends: Vec<_> = answers.iter().map(|it| (it.ended - began).as_secs_f64()).collect();
        ends.sort_by(f64::total_cmp);
        let Some(&wall) = ends.last() else { return Ok(Vec::new()) };
        let gaps: Vec<_> = ends.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let (typical, mean) = (median(&gaps), wall / count as f64);
        let text = format!(
            "{typical:9.3} s  median of {gaps:.3?}; {count} proofs in {wall:.3} s, {mean:.3} s each"
        );
        let json = json!({ "seconds": typical, "gaps": gaps, "wall": wall, "mean": mean });
        self.report((circuit, &measure("sustained", data)), (began, count), text, json)?;
        Ok(answers.into_iter().map(|answer| answer.proof).collect())
    }

    /// Runs `work` with the address of the daemon's server, on a unix socket and on `prover`.
    async fn serving<T>(
        &self,
        prover: &Arc<Prover>,
        work: impl AsyncFnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        let (dir, stop) = (tempfile::tempdir()?, CancellationToken::new());
        let mut config = self.bench.config.clone();
        config.daemon = Default::default();
        // A request that is sent again must be proved again.
        config.daemon.result_ttl.0 = Duration::ZERO;
        (config.daemon.listen, config.tls) = (Address::Unix(dir.path().join("socket")), None);
        let sockets = Sockets::open(&config)?;
        let address = sockets.address().to_string();
        let server = tokio::spawn(sockets.serve(prover.clone(), config, stop.clone()));
        let outcome = work(&address).await?;
        stop.cancel();
        server.await??;
        Ok(outcome)
    }

    /// The same requests through each miner's front end, and from there through the daemon's server.
    pub async fn through_front_ends(
        &self,
        circuit: CircuitId,
        (lone, direct): (&[Request], Option<f64>),
        queue: &[Request],
    ) -> Result<()> {
        let Target::Library(prover) = &self.target else { return Ok(()) };
        let measure = async |mut front_end: FrontEnd| {
            let (name, mut all) = (front_end.name(), Vec::new());
            for request in lone.chunks(1) {
                all.push(front_end.time(circuit, request).await?);
            }
            if let Some(direct) = direct {
                let (typical, added) = (median(&all), median(&all) - direct);
                let text =
                    format!("{typical:9.3} s  median of {all:.3?}; {added:+.3} s on the library");
                let json = json!({ "seconds": typical, "all": all, "added": added });
                self.bench.report(circuit, name, text, json)?;
            }
            if !queue.is_empty() {
                let (began, count) = (Instant::now(), queue.len());
                let wall = front_end.time(circuit, queue).await?;
                let text = format!("{wall:9.3} s  for {count} proofs");
                let json = json!({ "seconds": wall, "proofs": count });
                self.report((circuit, &format!("{name}, queue")), (began, count), text, json)?;
            }
            anyhow::Ok(())
        };
        let both = async |address: &str| {
            measure(FrontEnd::lotus(circuit, address).await?).await?;
            match FrontEnd::damocles(circuit, address)? {
                Some(processor) => measure(processor).await,
                None => Ok(()),
            }
        };
        self.serving(prover, both).await
    }

    /// The same lone requests through the daemon's server, on a unix socket.
    pub async fn through_grpc(
        &self,
        circuit: CircuitId,
        lone: &[Request],
        direct: f64,
    ) -> Result<()> {
        let Target::Library(prover) = &self.target else { return Ok(()) };
        let send = async |address: &str| {
            let daemon = Client::connect(address, &Credentials::default()).await?;
            Target::Daemon(daemon).one_by_one(lone).await
        };
        let answers = self.serving(prover, send).await?;

        let all = seconds(&answers);
        let outside: Vec<_> = answers.iter().map(|it| it.seconds - it.times.total).collect();
        let (typical, outside) = (median(&all), median(&outside));
        let text = format!(
            "{typical:9.3} s  median of {all:.3?}; {:+.3} s on the library; {outside:.3} s is spent \
             outside the prover",
            typical - direct
        );
        let json = json!({ "seconds": typical, "all": all, "library": direct, "outside": outside });
        self.bench.report(circuit, "through gRPC", text, json)
    }

    /// The worst time of WinningPoSts that arrive at random while the queue is full of `load`.
    pub async fn winning_under_load(
        &self,
        circuit: CircuitId,
        load: &Request,
        probes: Vec<Request>,
    ) -> Result<()> {
        let began = Instant::now();
        let repeat = async |_| -> Result<()> {
            loop {
                let request = match self.target {
                    Target::Library(_) => load.clone(),
                    // A daemon would answer an equal request from memory.
                    Target::Daemon(_) => {
                        let data = self.bench.args.data[0].into();
                        let sample =
                            move || cuzk_pce::filecoin::sample(circuit, rand::random(), data);
                        tokio::task::spawn_blocking(sample).await?
                    }
                };
                self.target.prove(request).await?;
            }
        };
        let probe = async {
            self.until_a_device_works().await;
            let mut all = Vec::new();
            for request in probes {
                sleep(Duration::from_millis(rand::thread_rng().gen_range(100..500))).await;
                all.push(self.target.prove(request).await?.seconds);
            }
            anyhow::Ok(all)
        };
        let all = tokio::select! {
            failure = try_join_all((0..3).map(repeat)) => return failure.map(drop),
            all = probe => all?,
        };
        let (worst, typical) = (all.iter().copied().fold(0.0, f64::max), median(&all));
        let text = format!("{worst:9.3} s  worst of {}; median {typical:.3} s", all.len());
        let json = json!({ "seconds": worst, "median": typical, "all": all });
        self.report((circuit, "WinningPoSt"), (began, 1), text, json)
    }

    async fn until_a_device_works(&self) {
        loop {
            sleep(Duration::from_millis(20)).await;
            let working = match &self.target {
                Target::Library(prover) => (prover.engine().snapshot().jobs.iter())
                    .any(|job| job.count(PartitionState::Proving) > 0),
                Target::Daemon(client) => {
                    let status =
                        client.engine().get_status(crate::proto::GetStatusRequest {}).await;
                    let gpus = status.map(|status| status.into_inner().gpus);
                    gpus.map_or(true, |gpus| gpus.iter().any(|gpu| !gpu.current_job_id.is_empty()))
                }
            };
            if working {
                return;
            }
        }
    }

    /// The memory that is held after `idle` without work, and the time of the next proof.
    pub async fn after_idling(
        &self,
        circuit: CircuitId,
        idle: Duration,
        request: &Request,
    ) -> Result<()> {
        /// For the engine to notice, and for the driver to free.
        const RELEASE: Duration = Duration::from_secs(3);

        let Target::Library(prover) = &self.target else { return Ok(()) };
        let (before, _) = memory_held(&prover.engine().snapshot());
        sleep(idle + RELEASE).await;
        let (vram, pinned) = memory_held(&prover.engine().snapshot());
        let next = self.target.prove(request.clone()).await?.seconds;
        let text = format!(
            "{:>11}  on GPUs beside CUDA's contexts, from {}; {} pinned; the next proof takes \
             {next:.3} s",
            Size(vram),
            Size(before),
            Size(pinned)
        );
        let json = json!({ "bytes": vram, "before": before, "pinned": pinned, "next": next });
        self.bench.report(circuit, "after idling", text, json)
    }

    /// Requests for several circuits that arrive together. Returns the proofs in their order.
    pub async fn mixed(&self, queue: Vec<(CircuitId, &Request)>) -> Result<Vec<Vec<u8>>> {
        let began = Instant::now();
        let prove = async |&(circuit, request): &(CircuitId, &Request)| {
            let Timed { proof, seconds, times, .. } = self.target.prove(request.clone()).await?;
            let text = format!("{seconds:9.3} s  {}", breakdown(&times));
            self.bench.report(
                circuit,
                "in the mix",
                text,
                json!({ "seconds": seconds, "times": times }),
            )?;
            anyhow::Ok(proof)
        };
        let proofs = try_join_all(queue.iter().map(prove)).await?;
        let (wall, count) = (began.elapsed().as_secs_f64(), proofs.len());
        let text = format!("{wall:9.3} s  for {count} verified proofs");
        let json = json!({ "seconds": wall, "proofs": count });
        self.report(("mixed", "queue"), (began, count), text, json)?;
        Ok(proofs)
    }

    /// Reports the most memory that the session took, and what it ends with.
    pub fn end(self, subject: &str) -> Result<()> {
        let Target::Library(prover) = &self.target else { return Ok(()) };
        // Cancelled work would keep its device open, and leave the next circuit no memory.
        prover.engine().drain();
        let (peak, now) = (self.memory.peak(), prover.engine().snapshot());
        let (vram, pinned) = memory_held(&now);
        let retries: u64 = now.counters.values().map(|counters| counters.retries).sum();
        let text = format!(
            "{:>11}  mapped files aside ({} with them); budget {}; at the end {} pinned and {} on \
             devices; {retries} retries",
            Size(peak.own),
            Size(peak.total),
            Size(now.memory.total),
            Size(pinned),
            Size(vram),
        );
        let json = json!({
            "bytes": peak.own, "with_mapped_files": peak.total, "budget": now.memory.total,
            "pinned": pinned, "vram": vram, "retries": retries,
        });
        self.bench.report(subject, "peak RSS", text, json)
    }
}
