//! Requests as files and flags, in the forms that `lotus-bench` and `cuzk-bench` use.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cuzk_pce::filecoin::{Kind, Request};

use crate::files;

/// 32 bytes, spelt in hex.
#[derive(Clone, Copy, Debug)]
struct Hex([u8; 32]);

fn parse_hex(text: &str) -> Result<Hex, String> {
    let digits = text.trim().trim_start_matches("0x");
    hex::FromHex::from_hex(digits).map(Hex).map_err(|why| format!("expected 64 hex digits: {why}"))
}

/// The parts of a request that its file does not hold.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Request")]
pub(crate) struct RequestFlags {
    /// porep, snap, wpost or winning
    #[arg(long = "type", value_name = "KIND", default_value = "porep")]
    kind: Kind,
    /// The miner's actor id, such as 1000 or f01000
    #[arg(long, value_name = "ID", default_value_t = Request::DEFAULT_MINER, value_parser = miner)]
    miner_id: u64,
    /// PoRep: the sector's number [default: the file's]
    #[arg(long, value_name = "N")]
    sector_num: Option<u64>,
    /// Filecoin's number for the proof type; 0 infers it from the proofs
    #[arg(long, value_name = "N", default_value_t = 0)]
    registered_proof: u64,
    /// PoSt: the challenge's randomness
    #[arg(long, value_name = "HEX", value_parser = parse_hex)]
    #[arg(required_if_eq_any = [("kind", "wpost"), ("kind", "winning")])]
    randomness: Option<Hex>,
    /// WindowPoSt: the partition's index
    #[arg(long, value_name = "N", default_value_t = 0)]
    partition: u32,
    /// SnapDeals: the sector key's commitment
    #[arg(long, value_name = "HEX", value_parser = parse_hex, required_if_eq("kind", "snap"))]
    comm_r_old: Option<Hex>,
    /// SnapDeals: the new replica's commitment
    #[arg(long, value_name = "HEX", value_parser = parse_hex, required_if_eq("kind", "snap"))]
    comm_r_new: Option<Hex>,
    /// SnapDeals: the new data's commitment
    #[arg(long, value_name = "HEX", value_parser = parse_hex, required_if_eq("kind", "snap"))]
    comm_d_new: Option<Hex>,
}

fn miner(text: &str) -> Result<u64, String> {
    let number = text.strip_prefix("f0").or_else(|| text.strip_prefix("t0")).unwrap_or(text);
    number
        .parse()
        .map_err(|_| "expected a number such as 1000, or an address such as f01000".into())
}

impl RequestFlags {
    /// Splits `files` into requests: one for each `c1.json`, or one of all vanilla proofs.
    pub fn group<'a>(&self, files: &'a [PathBuf]) -> impl Iterator<Item = &'a [PathBuf]> {
        files.chunks(if self.kind == Kind::PoRep { 1 } else { files.len().max(1) })
    }

    /// The request that one [group](Self::group) of files makes.
    pub fn read(&self, group: &[PathBuf]) -> Result<Request> {
        let bytes = |value: Option<Hex>| value.map(|Hex(bytes)| bytes.to_vec()).unwrap_or_default();
        let mut request = Request {
            registered_proof: self.registered_proof,
            miner_id: self.miner_id,
            sector_number: self.sector_num,
            randomness: bytes(self.randomness),
            partition_index: self.partition,
            comm_r_old: bytes(self.comm_r_old),
            comm_r_new: bytes(self.comm_r_new),
            comm_d_new: bytes(self.comm_d_new),
            ..Request::new(self.kind)
        };
        for path in group {
            let contents = files::read(path)?;
            if self.kind == Kind::PoRep {
                ensure!(
                    !contents.trim_ascii_start().starts_with(b"[\""),
                    "{} is a list of vanilla proofs: pass --type snap, wpost or winning",
                    path.display()
                );
                request.vanilla_proof = contents;
            } else {
                let entries = vanilla_proofs(contents).with_context(|| path.display().to_string());
                request.vanilla_proofs.extend(entries?);
            }
        }
        Ok(request)
    }
}

/// The entries of a JSON array of base64 strings; or the one entry that a binary file is.
pub fn vanilla_proofs(contents: Vec<u8>) -> Result<Vec<Vec<u8>>> {
    // An entry holds lengths of 8 bytes, and so zero bytes, which JSON cannot hold.
    let text = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&contents);

    if text.contains(&0) {
        return Ok(vec![contents]);
    }
    let entries: Vec<String> = serde_json::from_slice(text)
        .context("expected a JSON array of base64 strings, or one binary vanilla proof")?;
    let decode = |(index, entry): (usize, &String)| {
        BASE64_STANDARD.decode(entry).with_context(|| format!("entry {index} is not base64"))
    };
    entries.iter().enumerate().map(decode).collect()
}

/// Writes a request's file, and returns the flags that go with it.
pub fn write(request: &Request, path: &Path) -> Result<Vec<String>> {
    let mut flags = vec![("type", request.kind.to_string())];
    if request.kind == Kind::PoRep {
        files::write_atomically(path, &request.vanilla_proof)?;
    } else {
        let entries = request.vanilla_proofs.iter().map(|entry| BASE64_STANDARD.encode(entry));
        files::write_atomically(path, &serde_json::to_vec(&entries.collect::<Vec<_>>())?)?;
        flags.push(("registered-proof", request.registered_proof.to_string()));
    }
    flags.push(("miner-id", request.miner_id.to_string()));
    flags.extend(request.sector_number.map(|number| ("sector-num", number.to_string())));
    if request.partition_index != 0 {
        flags.push(("partition", request.partition_index.to_string()));
    }
    let values = [
        ("randomness", &request.randomness),
        ("comm-r-old", &request.comm_r_old),
        ("comm-r-new", &request.comm_r_new),
        ("comm-d-new", &request.comm_d_new),
    ];
    let given = values.into_iter().filter(|(_, value)| !value.is_empty());
    flags.extend(given.map(|(name, value)| (name, hex::encode(value))));
    Ok(flags.into_iter().flat_map(|(name, value)| [format!("--{name}"), value]).collect())
}

/// What messages call the request that a group of files makes.
pub(crate) fn name(group: &[PathBuf]) -> String {
    match group {
        [] => String::new(),
        [only] => only.display().to_string(),
        [first, rest @ ..] => format!("{} and {} more", first.display(), rest.len()),
    }
}
