//! `cuzk bench`: from request bytes to verified proofs, timed, on test keys and generated inputs.

mod front_ends;
mod memory;
mod session;
mod stages;
mod target;

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use cuzk_pce::filecoin::{self, CircuitId, Kind, Request};
use rayon::prelude::*;
use rustix::fs::{Advice, fadvise};
use serde_json::json;

use self::session::{Session, measure};
use self::target::Target;
use crate::client::{Client, Credentials};
use crate::config::{Config, Period, Simulation, Size};
use crate::input::Data;
use crate::output::Output;
use crate::params::Store;
use crate::prover::{Devices, Prover};
use crate::reference::verify_with_filecoin;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// porep, snap, wpost or winning, with -2k, -8m, -512m, -32g or -64g
    #[arg(value_name = "CIRCUIT", default_values = ["winning-32g"])]
    circuits: Vec<CircuitId>,
    /// The sustained time is the median of N gaps, in a queue of N + 1 requests; 0 skips it
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = up_to(200))]
    count: u16,
    /// The latency is the median of N lone requests [default: 5 for PoSt, 2 for the others]
    #[arg(long, value_name = "N", value_parser = up_to(200))]
    singles: Option<u16>,
    /// What sectors hold; with both, each is measured
    #[arg(long, value_name = "LIST", default_value = "real", value_delimiter = ',')]
    data: Vec<Data>,
    /// Make the prepared key along with a new test key
    #[arg(long)]
    prepared: bool,
    /// Drop the key from the page cache before the first proof
    #[arg(long)]
    cold: bool,
    /// Send the lone requests through gRPC too, to a server on the same engine
    #[arg(long)]
    grpc: bool,
    /// Send the lone requests and the queue through `lotus-worker` and `processor` too
    #[arg(long)]
    front_ends: bool,
    /// Time N WinningPoSts under each circuit's load [default: 20]
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "20", value_parser = up_to(1000))]
    winning: Option<u16>,
    /// Take only that measurement, while the circuit's key is still being read
    #[arg(long, requires = "winning", conflicts_with_all = ["grpc", "front_ends", "reference"])]
    winning_only: bool,
    /// Then have no work for TIME, as gpus.release_after, and see what is held [default: 30s]
    #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "30s", conflicts_with_all = ["mixed", "addr", "winning_only"])]
    idle: Option<Period>,
    /// Put all circuits in one queue, --count requests of each, in place of a run for each
    #[arg(long, conflicts_with_all = ["singles", "grpc", "front_ends", "winning", "remove_keys"])]
    mixed: bool,
    /// Have Filecoin's own verifier check each circuit's first proof, and one for each other --data
    #[arg(long)]
    reference: bool,
    /// Write a Perfetto trace and an SVG of each measurement to DIR [default: .]
    #[arg(long, value_name = "DIR", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = ".")]
    timeline: Option<PathBuf>,
    /// Delete each test key that this run made, once its circuit is measured
    #[arg(long)]
    remove_keys: bool,
    /// Measure the daemon at this address, with the keys that it has
    #[arg(long, value_name = "ADDRESS")]
    #[arg(conflicts_with_all = ["prepared", "cold", "grpc", "front_ends", "timeline", "remove_keys"])]
    addr: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    simulation: Simulation,
}

fn up_to(most: i64) -> clap::builder::RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(0..=most)
}

impl Args {
    fn singles(&self, circuit: CircuitId) -> usize {
        let is_post = matches!(circuit.kind, Kind::WindowPost | Kind::WinningPost);
        self.singles.unwrap_or(if is_post { 5 } else { 2 }).into()
    }

    fn queue_len(&self) -> usize {
        if self.count == 0 { 0 } else { usize::from(self.count) + 1 }
    }
}

/// The median of one or more timings.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

/// A request for each `(circuit, data, count)`, `count` times. No two runs share one.
fn samples(wanted: &[(CircuitId, Data, usize)]) -> Vec<Vec<Request>> {
    let batch = |&(circuit, data, count): &(CircuitId, Data, usize)| {
        let sample = |_| filecoin::sample(circuit, rand::random(), data.into());
        (0..count).into_par_iter().map(sample).collect()
    };
    wanted.par_iter().map(batch).collect()
}

struct Bench<'a> {
    args: &'a Args,
    config: &'a Config,
    store: Store,
    out: &'a Output,
}

pub(crate) async fn run(args: &Args, config: &Config, out: &Output) -> Result<()> {
    let mut config = config.clone();
    config.gpus.simulation = args.simulation.clone();
    config.gpus.release_after = args.idle.or(config.gpus.release_after);
    ensure!(args.addr.is_none() || !args.simulation.is_set(), "a daemon simulates no hardware");
    let config = &config;
    let bench = Bench { args, config, store: Store::new(&config.srs, out.progress.clone()), out };
    if args.mixed {
        return bench.mixed().await;
    }
    for &circuit in &args.circuits {
        bench.alone(circuit).await?;
    }
    Ok(())
}

impl Bench<'_> {
    /// Makes the samples while it makes the missing keys. Returns them, and the keys that it made.
    fn set_up(
        &self,
        wanted: &[(CircuitId, Data, usize)],
    ) -> Result<(Vec<Vec<Request>>, Vec<CircuitId>)> {
        std::thread::scope(|scope| {
            let samples = scope.spawn(|| samples(wanted));
            let mut made = Vec::new();
            for &(circuit, ..) in wanted.iter().filter(|_| self.args.addr.is_none()) {
                let (began, backend) = (Instant::now(), || Devices::first(self.config));
                if self.store.ensure_test_key(circuit, backend, self.args.prepared)? {
                    let seconds = began.elapsed().as_secs_f64();
                    let text = format!("{seconds:9.3} s  in {}", self.store.dir().display());
                    self.report(circuit, "test key", text, json!({ "seconds": seconds }))?;
                    made.push(circuit);
                }
            }
            let _bar = self.out.progress.spinner("making samples");
            Ok((samples.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), made))
        })
    }

    fn report(
        &self,
        subject: impl ToString,
        measure: &str,
        text: String,
        mut json: serde_json::Value,
    ) -> Result<()> {
        let subject = subject.to_string();
        let text = format!("{subject:<12} {measure:<16} {text}");
        (json["circuit"], json["measure"]) = (subject.into(), measure.into());
        if self.out.json {
            self.out.remark(&text);
        }
        self.out.result(text, json)
    }

    fn key_files(&self, circuit: CircuitId) -> [PathBuf; 3] {
        let [params, vk] = [circuit.params_file(), circuit.vk_file()].map(|it| self.store.path(it));
        [params, vk, self.store.prepared_path(circuit)]
    }

    /// Starts as the daemon does: WinningPoSt's key is loaded before any request.
    async fn start(&self, circuits: &[CircuitId]) -> Result<Session<'_>> {
        let files = circuits.iter().flat_map(|&circuit| self.key_files(circuit));
        for file in files.filter(|_| self.args.cold).flat_map(File::open) {
            fadvise(file, 0, None, Advice::DontNeed)?;
        }
        let began = Instant::now();
        let target = match &self.args.addr {
            Some(address) => {
                Target::Daemon(Client::connect(address, &self.args.credentials).await?)
            }
            None => {
                let prover = Prover::start(self.config, self.store.clone(), circuits, true).await?;
                for &circuit in circuits.iter().filter(|id| id.kind == Kind::WinningPost) {
                    prover.preload(circuit).await?;
                }
                Target::Library(Arc::new(prover))
            }
        };
        Ok(Session::new(self, target, began))
    }

    /// Says what is measured.
    fn describe(&self, session: &Session, circuit: CircuitId) -> Result<()> {
        if let Target::Library(prover) = &session.target {
            let devices = prover.engine().snapshot().devices.into_iter().map(|device| device.info);
            let devices: Vec<_> = devices.map(|it| format!("{} ({})", it.name, it.kind)).collect();
            for key in prover
                .circuits()
                .into_iter()
                .filter(|it| it.circuit == circuit)
                .flat_map(|it| it.key)
            {
                let compiled = key.circuit().bytes() as u64;
                let text = format!(
                    "{}; key {}, compiled circuit {}; {}",
                    devices.join(", "),
                    Size(key.bytes()),
                    Size(compiled),
                    key.quotient()
                );
                let json = json!({
                    "devices": devices, "key_bytes": key.bytes(), "compiled_bytes": compiled,
                    "prepared": key.is_prepared(),
                });
                self.report(circuit, "setting", text, json)?;
            }
        }
        Ok(())
    }

    /// Has Filecoin's verifier check a proof, if that is wanted.
    fn refer(
        &self,
        circuit: CircuitId,
        measure: &str,
        request: &Request,
        proof: &[u8],
    ) -> Result<()> {
        if self.args.reference {
            verify_with_filecoin(self.store.dir(), request, proof)?;
            let text = "Filecoin's verifier accepts the proof".to_owned();
            self.report(circuit, measure, text, json!({ "valid": true }))?;
        }
        Ok(())
    }

    /// Every measurement of one circuit, on one loaded key.
    async fn alone(&self, circuit: CircuitId) -> Result<()> {
        let (args, singles) = (self.args, self.args.singles(circuit));
        let winning = CircuitId { kind: Kind::WinningPost, ..circuit };
        let probes = args.winning.filter(|&count| count > 0 && circuit != winning);
        let mut wanted = vec![(circuit, args.data[0], 1)];
        let contents = if args.winning_only { &[] } else { &args.data[..] };
        wanted.extend(contents.iter().map(|&data| (circuit, data, singles + args.queue_len())));
        wanted.extend(probes.map(|count| (winning, Data::Real, count.into())));
        let (batches, made) = self.set_up(&wanted)?;
        let mut batches = batches.into_iter();
        let first = batches.next().unwrap_or_default();

        let circuits: Vec<_> = probes.map(|_| winning).into_iter().chain([circuit]).collect();
        let session = self.start(&circuits).await?;
        if !args.winning_only {
            let proof = session.first(circuit, &first[0]).await?;
            self.describe(&session, circuit)?;
            self.refer(circuit, "reference", &first[0], &proof)?;
        }
        for (&data, mut lone) in contents.iter().zip(&mut batches) {
            let queue = lone.split_off(singles);
            let direct = session.latency(circuit, data, &lone).await?;
            let proofs = session.sustained(circuit, data, queue.clone()).await?;
            if let Some(proof) = proofs.first().filter(|_| data != args.data[0]) {
                self.refer(circuit, &measure("reference", data), &queue[0], proof)?;
            }
            if let Some(direct) = direct.filter(|_| args.grpc) {
                session.through_grpc(circuit, &lone, direct).await?;
            }
            if args.front_ends {
                session.through_front_ends(circuit, (&lone, direct), &queue).await?;
            }
        }
        if let Some(probes) = batches.next() {
            session.winning_under_load(circuit, &first[0], probes).await?;
        }
        if let Some(Period(time)) = args.idle {
            session.after_idling(circuit, time, &first[0]).await?;
        }
        session.end(&circuit.to_string())?;

        let made = made.into_iter().filter(|_| args.remove_keys);
        let files = made.flat_map(|circuit| self.key_files(circuit));
        Ok(files.filter(|file| file.exists()).try_for_each(fs::remove_file)?)
    }

    /// All circuits in turn, in one queue on one engine.
    async fn mixed(&self) -> Result<()> {
        let (circuits, count) = (&self.args.circuits, usize::from(self.args.count.max(1)));
        let wanted: Vec<_> = circuits.iter().map(|&id| (id, self.args.data[0], count)).collect();
        let (batches, _) = self.set_up(&wanted)?;
        let session = self.start(circuits).await?;
        let round =
            |index: usize| circuits.iter().zip(&batches).map(move |(&id, all)| (id, &all[index]));
        let proofs = session.mixed((0..count).flat_map(round).collect()).await?;
        for ((circuit, request), proof) in round(0).zip(proofs) {
            self.describe(&session, circuit)?;
            self.refer(circuit, "reference", request, &proof)?;
        }
        session.end("mixed")
    }
}
