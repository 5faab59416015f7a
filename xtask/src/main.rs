//! Project tasks. This only launches other programs, so that it compiles in seconds.

mod cuda;
mod pack;
mod shell;
mod toolchain;

use std::ffi::OsString;

use anyhow::Result;
use clap::{Args, Parser};

use crate::cuda::{Toolkit, local_architectures};
use crate::shell::{built, cargo, run};
use crate::toolchain::{Toolchain, check_portable};

/// Builds, checks and benchmarks cuzk.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build `cuzk` and `cuzk-lab` with kernels, and put them in dist/ for a GPU host
    BuildCuda {
        #[command(flatten)]
        archs: Archs,
        /// Link supraseal-c2 and sppark into cuzk-lab
        #[arg(long)]
        peers: bool,
        /// Leave out the cuda-ffi back end, which needs libclang
        #[arg(long)]
        no_ffi: bool,
    },
    /// Make the release tarball and the .deb in dist/
    Dist(Archs),
    /// Copy every dependency to vendor/, for offline builds
    Vendor,
    /// Compare every back end with bellperson and Filecoin's verifiers (see check --help)
    #[command(disable_help_flag = true)]
    Check(Forwarded),
    /// Time cuzk beside its peers (see bench --help)
    #[command(disable_help_flag = true)]
    Bench(Forwarded),
}

#[derive(Args)]
struct Archs {
    /// Compute capabilities, such as 86,90. Default: this machine's GPUs for build-cuda, if it has
    /// any; otherwise every one that nvcc supports
    #[arg(long, env = "CUZK_CUDA_ARCHS", value_delimiter = ',')]
    archs: Vec<u32>,
}

#[derive(Args)]
struct Forwarded {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::BuildCuda { archs: Archs { archs }, peers, no_ffi } => {
            let archs = if archs.is_empty() { local_architectures() } else { archs };
            let mut build = cargo("build");
            build.args(["--release", "--package=cuzk-bin", "--package=cuzk-benches", "--bins"]);
            Toolkit::find()?.configure(&mut build, &archs, !no_ffi, peers);
            run(&mut build)?;
            pack::binaries()
        }
        Task::Dist(Archs { archs }) => dist(&archs),
        Task::Vendor => pack::vendor(),
        Task::Check(forwarded) => lab("check", &forwarded.arguments),
        Task::Bench(forwarded) => lab("bench", &forwarded.arguments),
    }
}

fn dist(archs: &[u32]) -> Result<()> {
    let mut build = cargo("build");
    build.args(["--release", "--locked", "--package=cuzk-bin"]);
    let Some(toolchain) = Toolchain::install()? else {
        Toolkit::find()?.configure(&mut build, archs, false, false);
        run(&mut build)?;
        pack::tarball(&built("cuzk"))?;
        eprintln!(
            "This tarball needs a glibc and a driver as new as this machine's compilers do. For \
             older hosts, and for the .deb, install micromamba and run this again."
        );
        return Ok(());
    };
    let program = toolchain.configure(&mut build, archs);
    run(&mut build)?;
    check_portable(&program)?;
    pack::tarball(&program)?;
    pack::deb(&program, &toolchain.program("cargo-deb"))
}

/// Runs `cuzk-lab`, with both CUDA back ends if this machine has a GPU and nvcc.
fn lab(command: &str, arguments: &[OsString]) -> Result<()> {
    let mut lab = cargo("run");
    lab.args(["--release", "--package=cuzk-benches"]);
    let archs = local_architectures();
    if !archs.is_empty() {
        match Toolkit::find() {
            Ok(toolkit) => toolkit.configure(&mut lab, &archs, true, command == "bench"),
            Err(why) => eprintln!("building for the CPU alone: {why}"),
        }
    }
    run(lab.args(["--", command]).args(arguments))
}
