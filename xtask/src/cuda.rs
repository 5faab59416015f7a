//! Finding nvcc and choosing architectures.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::output;

const ADVICE: &str = "\
nvcc was not found in $NVCC, on PATH, or under $CUDA_HOME, $CUDA_PATH, /usr/local/cuda or /opt/cuda.
Install NVIDIA's CUDA toolkit, 12.8 or later. Building needs no GPU and no driver. From conda-forge:

  micromamba create -p ~/cuda -c conda-forge cuda-nvcc-tools=13.0 cuda-nvcc-impl=13.0 \\
      cuda-cudart-dev=13.0 cuda-cudart-static=13.0
  export NVCC=~/cuda/bin/nvcc";

pub struct Toolkit {
    pub nvcc: PathBuf,
}

impl Toolkit {
    pub fn find() -> Result<Self> {
        if let Some(named) = env::var_os("NVCC").filter(|named| !named.is_empty()) {
            let nvcc = which::which(&named).with_context(|| format!("NVCC is set to {named:?}"))?;
            return Ok(Self { nvcc });
        }
        let homes = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os);
        let homes = homes.chain(["/usr/local/cuda", "/opt/cuda"].map(Into::into));
        let in_homes = homes.map(|home| PathBuf::from(home).join("bin/nvcc"));
        let mut places = which::which("nvcc").into_iter().chain(in_homes);
        Ok(Self { nvcc: places.find(|place| place.is_file()).context(ADVICE)? })
    }

    /// Has a cargo command build kernels for `archs`, or for all if that is empty.
    pub fn configure(&self, cargo: &mut Command, archs: &[u32], ffi: bool, peers: bool) {
        let list = archs.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let shown = if archs.is_empty() { "every architecture" } else { &list };
        eprintln!("kernels for {shown}, with {}", self.nvcc.display());
        cargo.env("NVCC", &self.nvcc).env("CUZK_CUDA_ARCHS", &list);
        if ffi {
            cargo.arg("--features=cuzk-benches/cuda-ffi");
        }
        if peers {
            // The peers' own lists lack some cards, Hopper among them, and would run on PTX.
            let archs = if archs.is_empty() { &[90] } else { archs };
            let flags = archs.iter().map(|sm| format!(" -gencode=arch=compute_{sm},code=sm_{sm}"));
            let given = env::var("NVCC_APPEND_FLAGS").unwrap_or_default();
            cargo.env("NVCC_APPEND_FLAGS", given + &flags.collect::<String>());
            cargo.arg("--features=cuzk-benches/peers");
        }
    }
}

/// The compute capabilities of this machine's GPUs, such as 86.
pub fn local_architectures() -> Vec<u32> {
    let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
    capabilities(&output(Command::new("nvidia-smi").args(query)).unwrap_or_default())
}

fn capabilities(listing: &str) -> Vec<u32> {
    let numbers = listing.lines().filter_map(|line| line.trim().replace('.', "").parse().ok());
    numbers.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

#[test]
fn each_capability_is_listed_once() {
    assert_eq!(capabilities("12.0\n8.6\n8.6\n[N/A]\n"), [86, 120]);
}
