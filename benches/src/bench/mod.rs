//! `bench`: cuzk beside its peers, in one run.
//!
//! Each prover's part of each section runs in a child process. A peer that aborts, or pins a whole
//! key, then costs the others nothing.

mod ablate;
mod circuits;
mod primitives;
mod proving;
mod report;
mod witness;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use cuzk_bin::config::BackendChoice;
use cuzk_pce::filecoin::CircuitId;

use self::circuits::Shape;
use self::report::Report;
use crate::environment::{Environment, name};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Section {
    /// Samples of --circuit
    Prove,
    /// The native witnesses of --circuit, against bellperson's WitnessCS, on one core
    Witness,
    /// The G1 MSM at --sizes (default 20,22,24 on a GPU; 16 on the CPU)
    Msm,
    /// The NTT at --sizes (default 22,24 on a GPU; 20 on the CPU)
    Ntt,
    /// Circuits that cuzk is not tuned to, with --sizes rows (default 10,14,18)
    Circuits,
    /// The same circuits end to end, alone and in batches of 16, or of --partitions
    Batches,
    /// Each mechanism of the pipeline off in turn, and other worker counts, on --circuit
    Ablate,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Prover {
    Cuzk,
    /// On the CPU, up to 2^24 rows
    Bellperson,
    /// supraseal-c2, if built in
    Supraseal,
    /// If built in
    Sppark,
}

impl Section {
    fn provers(self) -> &'static [Prover] {
        match self {
            Self::Prove | Self::Circuits => &[Prover::Cuzk, Prover::Supraseal, Prover::Bellperson],
            Self::Witness | Self::Batches => &[Prover::Cuzk, Prover::Bellperson],
            Self::Msm | Self::Ntt => &[Prover::Cuzk, Prover::Sppark],
            Self::Ablate => &[Prover::Cuzk],
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// The sections to run
    #[arg(long, value_delimiter = ',', default_value = "prove,witness,msm,ntt")]
    only: Vec<Section>,
    /// Short for --only ablate
    #[arg(long, conflicts_with = "only")]
    ablate: bool,
    /// The provers to time
    #[arg(long, value_delimiter = ',', default_value = "cuzk,bellperson,supraseal,sppark")]
    provers: Vec<Prover>,
    /// cuzk's back end
    #[arg(long, default_value = "auto")]
    backend: BackendChoice,
    /// Filecoin's circuits
    #[arg(long, value_delimiter = ',', default_value = "porep-2k")]
    circuit: Vec<CircuitId>,
    /// The untuned circuits
    #[arg(long, value_delimiter = ',', default_value = "sha256-chain,poseidon-tree,random-dense")]
    shapes: Vec<Shape>,
    /// Sizes, as powers of two
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(10..=27))]
    sizes: Vec<u32>,
    /// Partitions in one batch, or in one job of the ablation. Default: 1, and 2 in the ablation
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=64))]
    partitions: Option<u16>,
    /// Timed runs, of which the median counts, until they add up to 20 s; or jobs in each variant
    /// of the ablation
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Have cuzk use prepared keys
    #[arg(long)]
    prepared: bool,
    /// Run only the ablation's variants whose names contain one of these, and the defaults
    #[arg(long, value_delimiter = ',')]
    variants: Vec<String>,
    /// Write the rows here as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    environment: Environment,
    #[command(flatten)]
    child: Child,
}

/// What a child process is to do, and where it reports.
#[derive(clap::Args)]
struct Child {
    #[arg(long, hide = true)]
    child_section: Option<Section>,
    #[arg(long, hide = true)]
    child_prover: Option<Prover>,
    #[arg(long, hide = true)]
    child_rows: Option<PathBuf>,
}

impl Args {
    fn sizes_or(&self, default: &[u32]) -> Vec<u32> {
        if self.sizes.is_empty() { default.into() } else { self.sizes.clone() }
    }
}

pub fn run(args: &Args) -> Result<()> {
    if let Child {
        child_section: Some(section),
        child_prover: Some(prover),
        child_rows: Some(rows),
    } = &args.child
    {
        let report = Report::new(rows, name(section), name(prover))?;
        match section {
            Section::Prove => proving::filecoin(args, *prover, &report),
            Section::Circuits => proving::untuned(args, *prover, &report),
            Section::Batches => proving::batches(args, *prover, &report),
            Section::Witness => witness::run(args, *prover, &report)?,
            Section::Msm => primitives::msm(args, *prover, &report)?,
            Section::Ntt => primitives::ntt(args, *prover, &report)?,
            Section::Ablate => ablate::run(args, &report)?,
        }
        return report.verdict();
    }

    let rows = tempfile::NamedTempFile::new()?;
    let mut failed = Vec::new();
    for section in if args.ablate { &[Section::Ablate] } else { &args.only[..] } {
        for prover in section.provers().iter().filter(|prover| args.provers.contains(prover)) {
            let part = format!("{} by {}", name(section), name(prover));
            if matches!(prover, Prover::Supraseal | Prover::Sppark) && !cfg!(feature = "peers") {
                println!("skipped  {part}: it takes a GPU and `cargo xtask build-cuda --peers`");
                continue;
            }
            let mut child = Command::new(std::env::current_exe()?);
            child.args(std::env::args_os().skip(1)).arg("--child-rows").arg(rows.path());
            child.args(["--child-section", &name(section), "--child-prover", &name(prover)]);
            let status = child.status()?;
            if !status.success() {
                println!("FAILED   {part}: {status}");
                failed.push(part);
            }
        }
    }
    report::summarise(rows.path(), args.json.as_deref())?;
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}
