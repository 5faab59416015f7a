//! Whole provers, on the same keys and the same inputs. Proofs are verified, off the clock.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bellperson::Circuit;
use blstrs::Scalar;
use cuzk_gpu::backend::{Keep, OpenGate, TraceEvent};
use cuzk_gpu::groth16::{self, Blinding, Proof, verify};
use cuzk_gpu::key::prepared_path;
use cuzk_gpu::{Backend, ProvingKey, setup};
use cuzk_pce::filecoin::{Data, Statement, sample};
use cuzk_pce::{CompiledCircuit, Witness};
use rayon::prelude::*;

use super::circuits::Untuned;
use super::report::{Report, repeat, timed};
use super::{Args, Prover};
use crate::environment::{bellperson_parameters, bellperson_prove, prove};

/// From finished witnesses to proofs. For cuzk that includes SpMV; supraseal-c2 is given a, b and c.
const PROVING: &str = "proving stage";
const WHOLE: &str = "synthesis and proving";
/// Past this, bellperson takes many minutes and tens of gigabytes.
const BELLPERSON_ROWS: usize = 1 << 24;

/// One prover's run through a section.
struct Bench<'a> {
    args: &'a Args,
    prover: Prover,
    report: &'a Report,
    /// A peer opens it only if it has to make a key.
    backend: OnceCell<Arc<dyn Backend>>,
}

/// Something to prove, in partitions.
struct Work<'a, C> {
    name: &'a str,
    key: Arc<ProvingKey>,
    /// One for each partition, made off the clock.
    ready: Vec<Arc<Witness>>,
    witness: &'a (dyn Fn(usize) -> Result<Witness> + Sync),
    circuit: &'a dyn Fn(usize) -> Result<C>,
}

pub(super) fn filecoin(args: &Args, prover: Prover, report: &Report) {
    let mut bench = Bench { args, prover, report, backend: OnceCell::new() };
    for &id in &args.circuit {
        let name = &id.to_string();
        report.attempt(name, || {
            let key = args.environment.key(id, bench.prepared(), || bench.backend())?;
            let statement = Statement::decode(&sample(id, 1, Data::Real))?;
            let witness = &|k| Ok(statement.witness(k % statement.partitions())?);
            let circuit = &|k| Ok(statement.reference_circuit(k % statement.partitions())?);
            let ready = witnesses(partitions(args), witness)?;
            bench.measure(Work { name, key, ready, witness, circuit })
        });
    }
}

pub(super) fn untuned(args: &Args, prover: Prover, report: &Report) {
    let mut bench = Bench { args, prover, report, backend: OnceCell::new() };
    // Recording and synthesis each take one core, so all cases do theirs first, side by side.
    let dir = args.environment.store(false).dir().join("untuned");
    let set_up = |source: Untuned| {
        let witness = move |k| Ok(Witness::synthesize(source.assigned(k))?);
        let made = rayon::join(|| source.compiled(&dir), || witnesses(partitions(args), &witness));
        (source, witness, made)
    };
    let cases: Vec<_> = untuned_cases(args).into_par_iter().map(set_up).collect();
    for (source, witness, (circuit, ready)) in cases {
        let name = &source.to_string();
        report.attempt(name, || {
            let key = bench.untuned_key(&dir.join(format!("{name}.params")), circuit?)?;
            let circuit = &|k| Ok(source.assigned(k));
            bench.measure(Work { name, key, ready: ready?, witness: &witness, circuit })
        });
    }
}

/// The untuned circuits from their values to their proofs, through each prover's batch call.
pub(super) fn batches(args: &Args, prover: Prover, report: &Report) {
    let bench = Bench { args, prover, report, backend: OnceCell::new() };
    let dir = args.environment.store(false).dir().join("untuned");
    let counts = args.partitions.map_or(vec![1, 16], |count| vec![count.into()]);
    for source in untuned_cases(args) {
        report.attempt(&source.to_string(), || {
            let params = dir.join(format!("{source}.params"));
            let key = bench.untuned_key(&params, source.compiled(&dir)?)?;
            counts.iter().try_for_each(|&count| bench.batch(source, &key, count))
        });
    }
}

/// Largest first: a peer that aborts on a tiny circuit has then done the others.
fn untuned_cases(args: &Args) -> Vec<Untuned> {
    let mut sizes = args.sizes_or(&[10, 14, 18]);
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    let shapes = |log_rows| args.shapes.iter().filter_map(move |&it| Untuned::new(it, log_rows));
    sizes.into_iter().flat_map(shapes).collect()
}

impl Bench<'_> {
    /// cuzk's time includes verifying, which its call always does.
    fn batch(&self, source: Untuned, key: &Arc<ProvingKey>, count: usize) -> Result<()> {
        let title = &format!("{source} × {count}");
        let circuits = || (0..count).map(|k| source.assigned(k)).collect();
        if self.prover == Prover::Bellperson {
            let witness = &|k| Ok(Witness::synthesize(source.assigned(k))?);
            let (ready, circuit) = (witnesses(count, witness)?, &|k| Ok(source.assigned(k)));
            return self.bellperson(
                title,
                &Work { name: title, key: key.clone(), ready, witness, circuit },
            );
        }
        let backend = self.backend()?;
        // The first proof loads the key.
        groth16::prove(&*backend, key, source)?;
        let measure = || Ok(timed(|| Ok(groth16::prove_batch(&*backend, key, circuits())?))?.1);
        let seconds = repeat(self.args.runs, measure);
        backend.evict(key);
        let info = backend.info();
        self.report.add(title, WHOLE, seconds?, &format!("{}, {}, verified", info.kind, info.name))
    }

    fn prepared(&self) -> bool {
        self.args.prepared && self.prover == Prover::Cuzk
    }

    fn backend(&self) -> Result<Arc<dyn Backend>> {
        if let Some(backend) = self.backend.get() {
            return Ok(backend.clone());
        }
        let opened = self.args.environment.open(self.args.backend)?;
        Ok(self.backend.get_or_init(|| opened).clone())
    }

    /// The key is kept, for the next prover.
    fn untuned_key(&self, params: &Path, circuit: CompiledCircuit) -> Result<Arc<ProvingKey>> {
        let prepared = self.prepared().then(|| prepared_path(params));
        if !params.exists() {
            let options = setup::Options { prepared: prepared.as_deref(), ..Default::default() };
            setup::generate(&*self.backend()?, &circuit, params, &options)?;
        }
        Ok(ProvingKey::open_with(params, circuit.into(), prepared.as_deref())?.into())
    }

    fn measure<C: Circuit<Scalar> + Send>(&mut self, work: Work<C>) -> Result<()> {
        let title = &format!("{} × {}", work.name, work.ready.len());
        if self.prover != Prover::Cuzk {
            // The peer gets all of the device's memory.
            self.backend.take();
        }
        match self.prover {
            Prover::Cuzk => self.cuzk(title, &work),
            Prover::Bellperson => self.bellperson(title, &work),
            #[cfg(feature = "peers")]
            Prover::Supraseal => self.supraseal(title, &work),
            _ => anyhow::bail!("it is no whole prover"),
        }
    }

    /// Synthesis is timed only beside bellperson, the one peer that includes it.
    fn cuzk<C>(&self, title: &str, work: &Work<C>) -> Result<()> {
        let (backend, key) = (self.backend()?, &work.key);
        let info = backend.info();
        backend.load(key, Keep::Cached, &mut OpenGate::default())?;
        // A GPU is warmed up, as the peer's is.
        if info.gpu.is_some() {
            prove(&*backend, key, &work.ready[..1], None, &mut OpenGate::default())?;
        }
        let synthesizes = self.args.provers.contains(&Prover::Bellperson);
        let (mut proving, mut gate) = (Vec::new(), OpenGate::default());
        let whole = repeat(self.args.runs, || {
            let (group, synthesis) = timed(|| match synthesizes {
                true => witnesses(work.ready.len(), work.witness),
                false => Ok(work.ready.clone()),
            })?;
            gate.events.clear();
            let (proofs, seconds) = timed(|| prove(&*backend, key, &group, None, &mut gate))?;
            check(key, &proofs, &group)?;
            proving.push(seconds);
            Ok(synthesis + seconds)
        });
        backend.evict(key);
        let whole = whole?;
        let quotient = if key.is_prepared() { "prepared" } else { "usual" };
        let note = format!("{}, {}, {quotient} key", info.kind, info.name);
        if synthesizes {
            self.report.add(title, WHOLE, whole, &note)?;
        }
        self.report.add(title, PROVING, proving, &note)?;
        println!("{:12}last run, in ms: {}", "", profile(&gate.events));
        Ok(())
    }

    fn bellperson<C: Circuit<Scalar> + Send>(&self, title: &str, work: &Work<C>) -> Result<()> {
        if work.key.circuit().domain_len() > BELLPERSON_ROWS {
            println!("skipped  {title} by bellperson: it has over {BELLPERSON_ROWS} rows");
            return Ok(());
        }
        let parameters = bellperson_parameters(&work.key)?;
        let seconds = repeat(self.args.runs, || {
            let circuits = (0..work.ready.len()).map(work.circuit).collect::<Result<_>>()?;
            let (proofs, seconds) =
                timed(|| bellperson_prove(&parameters, circuits, Blinding::random()))?;
            check(&work.key, &proofs, &work.ready).map(|()| seconds)
        })?;
        let note = format!("CPU, {} threads, mapped key", rayon::current_num_threads());
        self.report.add(title, WHOLE, seconds, &note)
    }

    /// A full-size partition takes it 17 GB, so a batch repeats one witness.
    #[cfg(feature = "peers")]
    fn supraseal<C>(&self, title: &str, work: &Work<C>) -> Result<()> {
        let (witness, count) = (&work.ready[0], work.ready.len());
        let peer = crate::peers::Supraseal::new(&work.key, witness)?;
        let mut last = peer.prove(1);
        let seconds = repeat(self.args.runs, || {
            let (proofs, seconds) = timed(|| Ok(peer.prove(count)))?;
            last = proofs;
            Ok(seconds)
        })?;
        let verdict = check(&work.key, &last, &vec![witness.clone(); count]);
        let note =
            if verdict.is_ok() { "key pinned, one witness repeated" } else { "INVALID PROOF" };
        self.report.add(title, PROVING, seconds, note).and(verdict)
    }
}

fn partitions(args: &Args) -> usize {
    args.partitions.unwrap_or(1).into()
}

fn witnesses(
    count: usize,
    witness: &(dyn Fn(usize) -> Result<Witness> + Sync),
) -> Result<Vec<Arc<Witness>>> {
    (0..count).into_par_iter().map(|k| witness(k).map(Arc::new)).collect()
}

/// The events' time by name.
fn profile(events: &[TraceEvent]) -> String {
    let mut sums = BTreeMap::<_, f64>::new();
    for event in events {
        *sums.entry(event.name).or_default() += event.duration.as_secs_f64() * 1e3;
    }
    sums.iter().map(|(name, sum)| format!("{name} {sum:.2}")).collect::<Vec<_>>().join(", ")
}

fn check(key: &ProvingKey, proofs: &[Proof], witnesses: &[Arc<Witness>]) -> Result<()> {
    let inputs: Vec<_> =
        witnesses.iter().map(|witness| witness.inputs().skip(1).collect()).collect();
    Ok(verify(key.verifier(), proofs, &inputs)?)
}
