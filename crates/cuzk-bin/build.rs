//! Generates the gRPC code from the protocol files, with no need for `protoc`, and notes the
//! commit for `--version`.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use protox::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors =
        protox::compile(["cuzk/v1/proving.proto", "cuzk/v1/handover.proto"], ["proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    // `Bytes` fields are views of the receive buffer, so decoding copies no payload.
    let builder = tonic_prost_build::configure().bytes(".");
    let printed = ["GetStatusResponse", "GPUStatus", "SRSStatus", "QueueStatus", "CircuitStatus"];
    let builder = printed.into_iter().fold(builder, |builder, name| {
        builder.message_attribute(name, "#[derive(serde::Serialize)]")
    });
    builder.compile_fds(descriptors)?;
    note_commit();
    Ok(())
}

/// Sets `CUZK_COMMIT`, if these sources are in a git checkout.
fn note_commit() -> Option<()> {
    let git = |arguments: &[&str]| {
        let output = Command::new("git").args(arguments).output().ok()?;
        let text = String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?;
        Some(text.trim().to_owned())
    };
    // A copy that merely lies inside another project's checkout is not tracked there.
    git(&["ls-files", "--error-unmatch", "build.rs"])?;
    println!("cargo::rustc-env=CUZK_COMMIT={}", git(&["rev-parse", "--short", "HEAD"])?);
    // The reflog changes whenever HEAD does.
    let reflog = git(&["rev-parse", "--git-path", "logs/HEAD"])?;
    fs::exists(&reflog).ok()?.then(|| println!("cargo::rerun-if-changed={reflog}"))
}
