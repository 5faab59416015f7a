//! Generates the gRPC code from the protocol files, with no need for `protoc`.

use std::path::PathBuf;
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
    Ok(())
}
