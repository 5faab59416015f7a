//! Compiles the kernels when nvcc is at hand, and the C++ of the `cuda-ffi` and `emulator` features.

#[path = "build/interface.rs"]
mod interface;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const MODULES: [&str; 4] = ["scalars", "g1", "g2", "prepare"];
/// Volta, Turing, Ampere, Ada, Hopper and Blackwell. CUDA 13 no longer has Volta.
const EVERY_ARCHITECTURE: &str = "70,75,80,86,89,90,100,120";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(has_kernels)");
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rerun-if-changed=shim");
    let out = PathBuf::from(variable("OUT_DIR").expect("cargo sets OUT_DIR"));
    for module in MODULES {
        std::fs::write(source(module, &out), interface::checked_source(module))
            .expect("OUT_DIR is writable");
    }

    let nvcc = find_nvcc().filter(|_| cfg!(any(feature = "cudarc", feature = "cuda-ffi")));
    let (version, architectures) = match &nvcc {
        Some(nvcc) => {
            println!("cargo::rustc-cfg=has_kernels");
            let architectures = architectures(nvcc);
            std::thread::scope(|scope| {
                for module in MODULES {
                    let (architectures, out) = (&architectures, &out);
                    scope.spawn(move || compile(nvcc, module, architectures, out));
                }
            });
            (version(nvcc), architectures.iter().map(|sm| format!("sm_{sm}")).collect())
        }
        None => {
            for module in MODULES {
                std::fs::write(out.join(format!("{module}.fatbin")), [])
                    .expect("OUT_DIR is writable");
            }
            (0, Vec::new())
        }
    };
    println!("cargo::rustc-env=CUZK_BUILT_VERSION={version}");
    println!("cargo::rustc-env=CUZK_BUILT_ARCHS={}", architectures.join(", "));

    #[cfg(feature = "cuda-ffi")]
    match &nvcc {
        Some(nvcc) => build_shim(nvcc, &out),
        None => println!(
            "cargo::error=the `cuda-ffi` feature needs nvcc: install the CUDA toolkit (12.8 or later) and set NVCC to its path, or leave the feature out"
        ),
    }
    #[cfg(feature = "emulator")]
    build_emulator(&out);
}

/// The module's kernels, followed by the checks of their arguments.
fn source(module: &str, out: &Path) -> PathBuf {
    out.join(format!("{module}.cu"))
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// `NVCC=off` asks for a CPU-only build, as it does of sppark.
fn find_nvcc() -> Option<PathBuf> {
    match variable("NVCC").as_deref() {
        Some("off") => None,
        Some(named) => Some(
            which::which(named).unwrap_or_else(|error| panic!("NVCC is set to {named}: {error}")),
        ),
        None => {
            let homes = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable);
            let homes = homes.chain(["/usr/local/cuda", "/opt/cuda"].map(String::from));
            let mut places =
                std::iter::once("nvcc".into()).chain(homes.map(|home| home + "/bin/nvcc"));
            places.find_map(|place: String| which::which(place).ok())
        }
    }
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?} failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// As 1000·major + 10·minor.
fn version(nvcc: &Path) -> u32 {
    let text = output(Command::new(nvcc).arg("--version"));
    let release = text.split("release ").nth(1).expect("nvcc prints its release");
    release
        .split(['.', ','])
        .zip([1000, 10])
        .map(|(part, weight)| weight * part.parse::<u32>().expect("a release is numbers"))
        .sum()
}

/// Those asked for, or else every one that this nvcc knows.
fn architectures(nvcc: &Path) -> Vec<u32> {
    let asked = variable("CUZK_CUDA_ARCHS");
    let known = output(Command::new(nvcc).arg("--list-gpu-code"));
    let parse = |sm: &str| {
        sm.trim().parse().unwrap_or_else(|_| {
            panic!("CUZK_CUDA_ARCHS: expected numbers such as 86,90, found {sm:?}")
        })
    };
    let is_wanted =
        |sm: &u32| asked.is_some() || known.lines().any(|line| line == format!("sm_{sm}"));
    asked.as_deref().unwrap_or(EVERY_ARCHITECTURE).split(',').map(parse).filter(is_wanted).collect()
}

fn sppark() -> String {
    variable("DEP_SPPARK_ROOT").expect("sppark exports its headers")
}

/// Machine code for each architecture, and PTX of the newest for later cards.
fn compile(nvcc: &Path, module: &str, architectures: &[u32], out: &Path) {
    let newest = architectures.iter().max().expect("nvcc knows Volta or later");
    output(
        Command::new(nvcc)
            .args([
                "-std=c++17",
                "-fatbin",
                "-Xfatbin=-compress-all",
                "-I",
                "kernels",
                "-I",
                &sppark(),
            ])
            .args(architectures.iter().map(|sm| format!("-gencode=arch=compute_{sm},code=sm_{sm}")))
            .arg(format!("-gencode=arch=compute_{newest},code=compute_{newest}"))
            .arg(source(module, out))
            .arg("-o")
            .arg(out.join(format!("{module}.fatbin"))),
    );
}

#[cfg(feature = "cuda-ffi")]
fn build_shim(nvcc: &Path, out: &Path) {
    bindgen::builder()
        .header("shim/types.h")
        .allowlist_type("cuzk_.*")
        .prepend_enum_name(false)
        .generate()
        .expect("shim/types.h is plain C")
        .write_to_file(out.join("shim_types.rs"))
        .expect("OUT_DIR is writable");

    // nvcc knows where its toolkit is, whoever packaged it.
    let plan =
        Command::new(nvcc).args(["--dryrun", "-c", "kernels/g1.cu"]).output().expect("nvcc runs");
    let plan = String::from_utf8_lossy(&plan.stderr);
    let directories = |setting: &'static str, flag: &'static str| {
        let lines = plan.lines().filter_map(move |line| line.strip_prefix(setting));
        lines.flat_map(|line| line.split('"')).filter_map(move |word| word.strip_prefix(flag))
    };
    cxx_build::bridge("src/backend/cuda/driver/ffi.rs")
        .file("shim/runtime.cpp")
        .include("shim")
        .includes(directories("#$ INCLUDES=", "-I"))
        .std("c++17")
        .compile("cuzk_shim");
    println!("cargo::rerun-if-changed=src/backend/cuda/driver/ffi.rs");
    directories("#$ LIBRARIES=", "-L")
        .for_each(|directory| println!("cargo::rustc-link-search=native={directory}"));
    println!("cargo::rustc-link-lib=static=cudart_static");
}

#[cfg(feature = "emulator")]
fn build_emulator(out: &Path) {
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(2).debug(false).warnings(false);
    // Coroutines jump between stacks, which fortified jumps forbid.
    build.flags(["-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-x", "c++"]);
    let blst = variable("DEP_BLST_C_SRC").expect("blst exports its headers");
    let modules = MODULES.iter().flat_map(|module| {
        (build.clone().includes([
            sppark(),
            blst.clone(),
            "kernels".into(),
            "kernels/emulator".into(),
        ]))
        .flags(["-include", "kernels/emulator/cuda.h"])
        .define("MODULE", format!("\"{module}\"").as_str())
        .file(source(module, out))
        .compile_intermediates()
    });
    let objects: Vec<_> = modules.collect();
    // Nothing names the kernels: they register themselves.
    build
        .objects(objects)
        .file("kernels/emulator/launch.cpp")
        .link_lib_modifier("+whole-archive")
        .compile("cuzk_emulator");
}
