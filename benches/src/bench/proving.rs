//! Whole provers, on the same keys and the same inputs. Proofs are verified, off the clock.

use std::cell::OnceCell;
use std::sync::Arc;

use anyhow::Result;
use bellperson::Circuit;
use blstrs::Scalar;
use cuzk_gpu::backend::{Keep, OpenGate};
use cuzk_gpu::groth16::{Blinding, Proof, verify};
use cuzk_gpu::key::prepared_path;
use cuzk_gpu::{Backend, ProvingKey, setup};
use cuzk_pce::filecoin::{Data, Statement, sample};
use cuzk_pce::{CompiledCircuit, Witness};
use rayon::prelude::*;

use super::circuits::Untuned;
use super::report::{Report, repeat, timed};
use super::{Args, Prover};
use crate::site::{bellperson_parameters, bellperson_prove, name, prove};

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
    witness: &'a (dyn Fn(usize) -> Result<Witness> + Sync),
    circuit: &'a dyn Fn(usize) -> Result<C>,
}

pub(super) fn filecoin(args: &Args, prover: Prover, report: &Report) {
    let mut bench = Bench { args, prover, report, backend: OnceCell::new() };
    for &id in &args.circuit {
        let name = &id.to_string();
        report.attempt(name, || {
            let key = args.site.key(id, bench.prepared(), || bench.backend())?;
            let statement = Statement::decode(&sample(id, 1, Data::Real))?;
            let witness = &|k| Ok(statement.witness(k % statement.partitions())?);
            let circuit = &|k| Ok(statement.reference_circuit(k % statement.partitions())?);
            bench.measure(Work { name, key, witness, circuit })
        });
    }
}

pub(super) fn untuned(args: &Args, prover: Prover, report: &Report) {
    let mut bench = Bench { args, prover, report, backend: OnceCell::new() };
    // Largest first: a peer that aborts on a tiny circuit has then done the others.
    let mut sizes = args.sizes_or(&[10, 14, 18]);
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    for (log_rows, shape) in
        sizes.into_iter().flat_map(|log| args.shapes.iter().map(move |s| (log, s)))
    {
        let Some(source) = Untuned::new(*shape, log_rows) else { continue };
        let name = &format!("{}-{log_rows}", name(shape));
        report.attempt(name, || {
            let key = bench.untuned_key(name, source)?;
            let witness = &|k| Ok(Witness::synthesize(source.assigned(k))?);
            bench.measure(Work { name, key, witness, circuit: &|k| Ok(source.assigned(k)) })
        });
    }
}

impl Bench<'_> {
    fn prepared(&self) -> bool {
        self.args.prepared && self.prover == Prover::Cuzk
    }

    fn backend(&self) -> Result<Arc<dyn Backend>> {
        if let Some(backend) = self.backend.get() {
            return Ok(backend.clone());
        }
        let opened = self.args.site.open(self.args.backend)?;
        Ok(self.backend.get_or_init(|| opened).clone())
    }

    /// The circuit and its key are kept beside the other test keys, for the next prover.
    fn untuned_key(&self, name: &str, source: Untuned) -> Result<Arc<ProvingKey>> {
        let dir = self.args.site.store(false).dir().join("untuned");
        std::fs::create_dir_all(&dir)?;
        let [compiled, params] = ["circuit", "params"].map(|end| dir.join(format!("{name}.{end}")));
        let prepared = self.prepared().then(|| prepared_path(&params));
        if !compiled.exists() {
            CompiledCircuit::record(source)?.save(&compiled)?;
        }
        let circuit = Arc::new(CompiledCircuit::load(&compiled)?);
        if !params.exists() {
            let options = setup::Options { prepared: prepared.as_deref(), ..Default::default() };
            setup::generate(&*self.backend()?, &circuit, &params, &options)?;
        }
        Ok(ProvingKey::open_with(params, circuit, prepared.as_deref())?.into())
    }

    fn measure<C: Circuit<Scalar> + Send>(&mut self, work: Work<C>) -> Result<()> {
        let count = usize::from(self.args.partitions.unwrap_or(1));
        let title = &format!("{} × {count}", work.name);
        if self.prover != Prover::Cuzk {
            // The peer gets all of the device's memory.
            self.backend.take();
        }
        match self.prover {
            Prover::Cuzk => self.cuzk(title, count, &work),
            Prover::Bellperson => self.bellperson(title, count, &work),
            #[cfg(feature = "peers")]
            Prover::Supraseal => self.supraseal(title, count, &work),
            _ => anyhow::bail!("it is no whole prover"),
        }
    }

    fn cuzk<C>(&self, title: &str, count: usize, work: &Work<C>) -> Result<()> {
        let (backend, key) = (self.backend()?, &work.key);
        let info = backend.info();
        backend.load(key, Keep::Cached, &mut OpenGate::default())?;
        // A GPU is warmed up, as the peer's is.
        if info.backend != "cpu" {
            prove(&*backend, key, &work.witnesses(1)?, Blinding::random())?;
        }
        let mut proving = Vec::new();
        let whole = repeat(self.args.runs, || {
            let (witnesses, synthesis) = timed(|| work.witnesses(count))?;
            let (proofs, seconds) =
                timed(|| prove(&*backend, key, &witnesses, Blinding::random()))?;
            check(key, &proofs, &witnesses)?;
            proving.push(seconds);
            Ok(synthesis + seconds)
        });
        backend.evict(key);
        let quotient = if key.is_prepared() { "prepared key" } else { "usual key" };
        let note = format!("{}, {}, {quotient}", info.backend, info.name);
        self.report.add(title, WHOLE, whole?, &note)?;
        self.report.add(title, PROVING, proving, &note)
    }

    fn bellperson<C>(&self, title: &str, count: usize, work: &Work<C>) -> Result<()>
    where
        C: Circuit<Scalar> + Send,
    {
        if work.key.circuit().domain_len() > BELLPERSON_ROWS {
            println!("skipped  {title} by bellperson: it has over {BELLPERSON_ROWS} rows");
            return Ok(());
        }
        let (parameters, witnesses) = (bellperson_parameters(&work.key)?, work.witnesses(count)?);
        let seconds = repeat(self.args.runs, || {
            let circuits = (0..count).map(work.circuit).collect::<Result<_>>()?;
            let (proofs, seconds) =
                timed(|| bellperson_prove(&parameters, circuits, Blinding::random()))?;
            check(&work.key, &proofs, &witnesses).map(|()| seconds)
        })?;
        let note = format!("CPU, {} threads, mapped key", rayon::current_num_threads());
        self.report.add(title, WHOLE, seconds, &note)
    }

    /// A full-size partition takes it 17 GB, so a batch repeats one witness.
    #[cfg(feature = "peers")]
    fn supraseal<C>(&self, title: &str, count: usize, work: &Work<C>) -> Result<()> {
        let witness = Arc::new((work.witness)(0)?);
        let peer = crate::peers::Supraseal::new(&work.key, &witness)?;
        let mut last = peer.prove(1);
        let seconds = repeat(self.args.runs, || {
            let (proofs, seconds) = timed(|| Ok(peer.prove(count)))?;
            last = proofs;
            Ok(seconds)
        })?;
        let verdict = check(&work.key, &last, &vec![witness; count]);
        let note =
            if verdict.is_ok() { "key pinned, one witness repeated" } else { "INVALID PROOF" };
        self.report.add(title, PROVING, seconds, note).and(verdict)
    }
}

impl<C> Work<'_, C> {
    fn witnesses(&self, count: usize) -> Result<Vec<Arc<Witness>>> {
        (0..count).into_par_iter().map(self.witness).map(|made| made.map(Arc::new)).collect()
    }
}

fn check(key: &ProvingKey, proofs: &[Proof], witnesses: &[Arc<Witness>]) -> Result<()> {
    let inputs: Vec<_> =
        witnesses.iter().map(|witness| witness.inputs().skip(1).collect()).collect();
    Ok(verify(key.verifier(), proofs, &inputs)?)
}
