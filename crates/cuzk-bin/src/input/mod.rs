//! Requests and proofs in the forms that Lotus, Damocles and Curio write.
//!
//! The command line and both miners' front ends read through this module. It only unwraps: the
//! vanilla proofs inside are checked by [`Statement::decode`](cuzk_pce::filecoin::Statement).

mod envelope;
mod flags;
pub mod values;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use cuzk_pce::filecoin::{self, Fault, Kind, Request};
pub(crate) use envelope::{Base64, Envelope, SectorId, snap_request};
pub use flags::write;
pub(crate) use flags::{Data, RequestFlags, name, read_file};
use serde::Deserialize;

/// A request that has been read.
#[derive(Debug)]
pub struct Input {
    /// What to prove.
    pub request: Request<Bytes>,
    /// If not, the request has [`Request::DEFAULT_MINER`].
    names_miner: bool,
}

/// What one file holds.
#[derive(Debug)]
pub enum Contents {
    /// A JSON object: a whole request.
    Envelope(Box<Input>),
    /// A JSON array of vanilla proofs in base64.
    List(Vec<Bytes>),
    /// Not text, and so at best one raw vanilla proof.
    Binary(Bytes),
}

/// Tells what a file holds, and unwraps it.
pub fn parse(contents: Bytes) -> Result<Contents> {
    // A vanilla proof holds 8-byte lengths, and so runs of zeros that no text has.
    if contents[..contents.len().min(1024)].array_windows().any(|run| run == &[0; 7]) {
        return Ok(Contents::Binary(contents));
    }
    let json = contents.slice_ref(without_mark(&contents)?);
    match json.trim_ascii_start().first() {
        None => bail!("it is empty"),
        Some(b'{') => {
            let envelope: Envelope<'_> =
                from_json(&json).context("not valid JSON for a request")?;
            Ok(Contents::Envelope(Box::new(envelope.open(&json)?)))
        }
        Some(b'[') => {
            let entries: Vec<Base64> =
                from_json(&json).context("expected a JSON array of base64 strings")?;
            Ok(Contents::List(entries.into_iter().map(|entry| entry.0).collect()))
        }
        Some(_) => bail!(
            "expected a JSON object such as a c1.json, a JSON array of vanilla proofs, or one raw \
             vanilla proof; it starts with {:?}",
            String::from_utf8_lossy(&json[..json.len().min(20)])
        ),
    }
}

/// The same request, in buffers that its clones share.
pub(crate) fn shared(request: Request) -> Request<Bytes> {
    Request {
        kind: request.kind,
        registered_proof: request.registered_proof,
        vanilla_proof: request.vanilla_proof.into(),
        vanilla_proofs: request.vanilla_proofs.into_iter().map(Into::into).collect(),
        miner_id: request.miner_id,
        sector_number: request.sector_number,
        randomness: request.randomness.into(),
        partition_index: request.partition_index,
        comm_r_old: request.comm_r_old.into(),
        comm_r_new: request.comm_r_new.into(),
        comm_d_new: request.comm_d_new.into(),
    }
}

/// Parses JSON. An error quotes little of it, since one value can be megabytes long.
pub(crate) fn from_json<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| match error.to_string() {
        message if message.len() <= 200 => anyhow!(message),
        message => anyhow!("{message:.60}… at line {} column {}", error.line(), error.column()),
    })
}

/// Text without the byte order mark that Windows puts first.
fn without_mark(text: &[u8]) -> Result<&[u8]> {
    let is_utf16 = text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff");
    ensure!(!is_utf16, "it is UTF-16 text: save it as UTF-8");
    Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
}

impl Input {
    /// The decoder's error; or, where a flag would supply what the file lacks, that flag's name.
    pub(crate) fn explain(&self, error: filecoin::Error) -> anyhow::Error {
        let is_identity = matches!(
            &error,
            filecoin::Error::BadRequest {
                fault: Fault::ReplicaId { .. } | Fault::Missing("the sector number"),
                ..
            }
        );
        if self.request.kind != Kind::PoRep || !is_identity {
            return error.into();
        }
        match (self.names_miner, self.request.sector_number) {
            (true, Some(_)) => anyhow!("{error}; check --miner-id and --sector-num"),
            (true, None) => anyhow!("the file does not name its sector: pass --sector-num"),
            (false, Some(_)) => anyhow!(
                "the file does not name its miner, and was not sealed for lotus-bench's default \
                 one: pass --miner-id"
            ),
            (false, None) => anyhow!(
                "the file names neither its miner nor its sector: pass --miner-id and --sector-num"
            ),
        }
    }
}
