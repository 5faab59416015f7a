//! `check`: every back end against bellperson and Filecoin's verifiers.

mod filecoin_api;
mod full;
mod report;
mod sealed;

use std::sync::Arc;

use anyhow::{Result, ensure};
use bellperson::groth16::{Parameters, create_proof, generate_random_parameters};
use blstrs::Bls12;
use clap::ValueEnum;
use cuzk_bin::config::BackendChoice::{self, Cpu, CudaFfi, Cudarc};
use cuzk_gpu::backend::OpenGate;
use cuzk_gpu::groth16::Blinding;
use cuzk_gpu::testing::{self, Fixture, RandomCircuit, Values};
use cuzk_gpu::{Backend, ProvingKey};
use cuzk_pce::Witness;
use cuzk_pce::filecoin::{CircuitId, Data, Kind, SectorSize, sample};

use self::report::Report;
use self::sealed::Sectors;
use crate::environment::{Environment, name, prove, to_anyhow};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Section {
    /// MSMs, transforms and random circuits, against slow oracles and bellperson's proofs
    Suite,
    /// bellperson reads our keys, and we read its keys
    Keys,
    /// All four kinds from really sealed 2 KiB sectors, against bellperson and Filecoin's verifiers
    Sealed,
    /// The aggregate of a non-interactive PoRep, against Filecoin's verifier
    Aggregate,
    /// A key prepared the long way, against the trapdoor's short cut
    Prepare,
    /// Native witnesses of --circuit, against the reference circuits'
    Full,
    /// Proofs of samples of --circuit, against Filecoin's verifiers
    Proofs,
}

#[derive(clap::Args)]
pub struct Args {
    /// The sections to run
    #[arg(long, value_delimiter = ',', default_value = "suite,keys,sealed,aggregate,prepare")]
    only: Vec<Section>,
    /// Run the section `full` as well
    #[arg(long)]
    full: bool,
    /// The back ends. An absent one is skipped, unless it is named here
    #[arg(long, value_delimiter = ',')]
    backend: Vec<BackendChoice>,
    /// Run only the checks whose names contain this
    #[arg(long)]
    filter: Option<String>,
    /// log2 of the suite's largest size. Default: 12 on a GPU, 8 on the CPU
    #[arg(long, value_parser = clap::value_parser!(u32).range(4..=24))]
    scale: Option<u32>,
    /// log2 of the prepared key's rows. Default: 22 on a GPU, 10 on the CPU
    #[arg(long, value_parser = clap::value_parser!(u32).range(2..=27))]
    prepare_scale: Option<u32>,
    /// The circuits of `full` (default: all at 32 and 64 GiB) and `proofs` (default: all at 2 KiB)
    #[arg(long, value_delimiter = ',')]
    circuit: Vec<CircuitId>,
    /// Have `proofs` use prepared keys
    #[arg(long)]
    prepared: bool,
    #[command(flatten)]
    environment: Environment,
}

impl Args {
    fn wants(&self, section: Section) -> bool {
        self.only.contains(&section)
    }

    fn circuits_or(&self, sizes: &[SectorSize]) -> Vec<CircuitId> {
        let of_kind = |kind| sizes.iter().map(move |&size| CircuitId { kind, size });
        let all = || Kind::ALL.into_iter().flat_map(of_kind).collect();
        if self.circuit.is_empty() { all() } else { self.circuit.clone() }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let report = Report::new(args.filter.as_deref().unwrap_or_default());
    let sectors = Sectors::new(&args.environment);
    let named = !args.backend.is_empty();
    // GPUs go first, since the first back end makes the keys.
    let backends = if named { &args.backend[..] } else { &[Cudarc, CudaFfi, Cpu] };
    for &choice in backends.iter().filter(|_| args.only != [Section::Full]) {
        match args.environment.open(choice) {
            Ok(backend) => check_backend(args, choice, backend, &sectors, &report),
            Err(why) if named => report.fail(&name(&choice), &why),
            Err(why) => report.skip(&name(&choice), &why),
        }
    }
    if args.full || args.wants(Section::Full) {
        full::compare(&args.circuits_or(&[SectorSize::GiB32, SectorSize::GiB64]), &report)?;
    }
    report.verdict()
}

fn check_backend(
    args: &Args,
    choice: BackendChoice,
    backend: Arc<dyn Backend>,
    sectors: &Sectors,
    report: &Report,
) {
    let on = backend.info().kind.name();
    println!("{on}: {}", backend.info().name);
    let [scale, prepare_scale] = if on == "cpu" { [8, 10] } else { [12, 22] };
    if args.wants(Section::Suite) {
        for case in testing::cases(args.scale.unwrap_or(scale)) {
            let name = format!("{on} suite/{}", case.name());
            // A device fault is sticky, and would fail every later case too.
            if report.check(&name, || to_anyhow(case.run(&*backend))) == Some(false)
                && let Err(why) = backend.reset()
            {
                report.fail(&format!("{on} reset"), &why.into());
            }
        }
    }
    if args.wants(Section::Keys) {
        report.check(&format!("{on} keys/ours-in-bellperson"), || ours_in_bellperson(&*backend));
        report.check(&format!("{on} keys/bellperson-in-ours"), || bellperson_in_ours(&*backend));
    }
    if args.wants(Section::Sealed) {
        sectors.compare(&backend, report);
    }
    if args.wants(Section::Prepare) {
        let log = args.prepare_scale.unwrap_or(prepare_scale);
        let check = || to_anyhow(testing::prepared_key_matches_trapdoor(&*backend, 1 << log));
        report.check(&format!("{on} prepare/2^{log}"), check);
    }
    // The rest go through a whole prover, which opens the device for itself.
    drop(backend);
    if args.wants(Section::Aggregate) {
        report.check(&format!("{on} aggregate/non-interactive-porep"), || {
            let request = &sectors.sealed()?.non_interactive_porep;
            filecoin_api::prove_and_verify(&args.environment, choice, request, true)
        });
    }
    if args.wants(Section::Proofs) {
        for circuit in args.circuits_or(&[SectorSize::KiB2]) {
            report.check(&format!("{on} proofs/{circuit}"), || {
                let request = sample(circuit, 1, Data::Real);
                filecoin_api::prove_and_verify(&args.environment, choice, &request, args.prepared)
            });
        }
    }
}

/// bellperson checks every point for its subgroup here.
fn ours_in_bellperson(backend: &dyn Backend) -> Result<()> {
    let fixture = to_anyhow(Fixture::on(backend, RandomCircuit::new(100, Values::Mixed)))?;
    let parameters = Parameters::read(std::fs::read(&fixture.params)?.as_slice(), true)?;
    proofs_agree(backend, fixture.source, &to_anyhow(fixture.key(false))?, &parameters)
}

fn bellperson_in_ours(backend: &dyn Backend) -> Result<()> {
    let source = RandomCircuit::new(100, Values::Mixed);
    let parameters = generate_random_parameters(source, &mut rand::rngs::OsRng)?;
    let key = ProvingKey::from_parameters(&parameters, source.compile()?.into())?;
    proofs_agree(backend, source, &key.into(), &parameters)
}

fn proofs_agree(
    backend: &dyn Backend,
    source: RandomCircuit,
    key: &Arc<ProvingKey>,
    parameters: &Parameters<Bls12>,
) -> Result<()> {
    let blinding = Blinding::random();
    let group = [Witness::synthesize(source)?.into()];
    let ours = prove(backend, key, &group, blinding, &mut OpenGate::default());
    backend.evict(key);
    let theirs = create_proof(source, parameters, blinding.r, blinding.s)?;
    ensure!(ours? == [theirs], "the proof differs from bellperson's");
    Ok(())
}
