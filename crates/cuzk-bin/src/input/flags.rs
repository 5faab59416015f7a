//! A request on the command line: files, and flags for what they do not hold.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cuzk_pce::filecoin::{self, Kind, Request};

use super::values::{self, Commitment, Element};
use super::{Contents, Input, parse, shared};
use crate::config::Size;
use crate::{files, proto};

/// The largest request, a 32 GiB non-interactive PoRep in a `c1.json`, is about 650 MB.
const MAX_FILE_BYTES: u64 = 1 << 30;

/// What a sampled sector holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Data {
    /// Random data, as a sector with deals
    Real,
    /// Zeros, as a committed-capacity sector
    Empty,
}

impl From<Data> for filecoin::Data {
    fn from(data: Data) -> Self {
        match data {
            Data::Real => Self::Real,
            Data::Empty => Self::Empty,
        }
    }
}

/// The parts of a request that its file does not hold. Each overrides what the file says.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Request")]
pub(crate) struct RequestFlags {
    /// porep, snap, wpost or winning [default: the file's]
    #[arg(long = "type", value_name = "KIND")]
    kind: Option<Kind>,
    /// The miner's actor id, such as 1000 or f01000 [default: the file's, or else 1000]
    #[arg(long, value_name = "ID", value_parser = values::miner)]
    miner_id: Option<u64>,
    /// PoRep: the sector's number [default: the file's]
    #[arg(long, value_name = "N")]
    sector_num: Option<u64>,
    /// Filecoin's number for the proof type [default: inferred from the proofs]
    #[arg(long, value_name = "N")]
    registered_proof: Option<u64>,
    /// PoSt: the challenge's randomness, in hex or base64
    #[arg(long, value_name = "BYTES", value_parser = values::randomness)]
    #[arg(required_if_eq_any = [("kind", "wpost"), ("kind", "winning")])]
    randomness: Option<Element>,
    /// WindowPoSt: the partition's index [default: 0]
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// SnapDeals: the sector key's commitment, as a CID or in hex
    #[arg(long, value_name = "CID", value_parser = |text: &str| Commitment::Replica.parse(text))]
    comm_r_old: Option<Element>,
    /// SnapDeals: the new replica's commitment
    #[arg(long, value_name = "CID", value_parser = |text: &str| Commitment::Replica.parse(text))]
    comm_r_new: Option<Element>,
    /// SnapDeals: the new data's commitment
    #[arg(long, value_name = "CID", value_parser = |text: &str| Commitment::Data.parse(text))]
    comm_d_new: Option<Element>,
}

impl RequestFlags {
    /// Splits `files` into requests: one for each envelope, or one of all vanilla proofs.
    pub fn group<'a>(&self, files: &'a [PathBuf]) -> impl Iterator<Item = &'a [PathBuf]> {
        let each_alone = matches!(self.kind, None | Some(Kind::PoRep));
        files.chunks(if each_alone { 1 } else { files.len().max(1) })
    }

    /// The request that one [group](Self::group) of files makes.
    pub fn read(&self, group: &[PathBuf]) -> Result<Input> {
        let blank = Request::new(self.kind.unwrap_or(Kind::PoRep));
        let mut input = Input { request: blank, names_miner: false };
        for path in group {
            let contents = read_file(path)?;
            let is_kept = path.extension().is_some_and(|extension| extension == "request");
            let contents = if is_kept { kept_request(contents) } else { parse(contents) };
            let added = contents.and_then(|it| self.add(it, &mut input, group.len()));
            added.with_context(|| path.display().to_string())?;
        }
        self.apply(&mut input)?;
        Ok(input)
    }

    fn add(&self, contents: Contents, input: &mut Input, files: usize) -> Result<()> {
        const REMEDY: &str = "pass --type snap, wpost or winning";
        match (contents, self.kind) {
            (Contents::Envelope(whole), kind) => {
                let found = whole.request.kind;
                ensure!(
                    kind.is_none_or(|kind| kind == found) && files == 1,
                    "it is read as one whole {found} request: leave out --type, or give vanilla \
                     proofs as a JSON array of base64 strings"
                );
                *input = *whole;
            }
            (Contents::List(_), None | Some(Kind::PoRep)) => {
                bail!("it is a list of vanilla proofs: {REMEDY}")
            }
            (Contents::Binary(_), None | Some(Kind::PoRep)) => bail!(
                "it is not JSON. If it is a raw vanilla proof, {REMEDY}. SupraSeal's binary \
                 commit-phase1-output is not read: it names no proof type, miner or sector"
            ),
            (Contents::List(entries), _) => input.request.vanilla_proofs.extend(entries),
            (Contents::Binary(entry), _) => input.request.vanilla_proofs.push(entry),
        }
        Ok(())
    }

    fn apply(&self, Input { request, names_miner }: &mut Input) -> Result<()> {
        *names_miner |= self.miner_id.is_some();
        request.miner_id = self.miner_id.unwrap_or(request.miner_id);
        request.sector_number = self.sector_num.or(request.sector_number);
        request.registered_proof = self.registered_proof.unwrap_or(request.registered_proof);
        request.partition_index = self.partition.unwrap_or(request.partition_index);
        let bytes = |value: Element| Bytes::from(value.to_vec());
        request.randomness = self.randomness.map_or_else(|| request.randomness.clone(), bytes);
        for (name, flag, field) in [
            ("--comm-r-old", self.comm_r_old, &mut request.comm_r_old),
            ("--comm-r-new", self.comm_r_new, &mut request.comm_r_new),
            ("--comm-d-new", self.comm_d_new, &mut request.comm_d_new),
        ] {
            *field = flag.map_or_else(|| field.clone(), bytes);
            ensure!(request.kind != Kind::Snap || !field.is_empty(), "--type snap needs {name}");
        }
        Ok(())
    }
}

/// What the daemon keeps of a failed job. Its format has no mark, so it is known by its name.
fn kept_request(contents: Bytes) -> Result<Contents> {
    let request = shared(proto::read_request(contents.into())?);
    Ok(Contents::Envelope(Box::new(Input { request, names_miner: true })))
}

/// Reads a file or a pipe that is no longer than any request.
pub(crate) fn read_file(path: &Path) -> Result<Bytes> {
    let read = || {
        let (file, limit) = (File::open(path)?, Size(MAX_FILE_BYTES));
        let within = |length: u64| {
            ensure!(length <= limit.0, "it is longer than {limit}, which no request or proof is");
            Ok(length as usize)
        };
        let mut contents = Vec::with_capacity(within(file.metadata()?.len())?);
        within(file.take(limit.0 + 1).read_to_end(&mut contents)? as u64)?;
        anyhow::Ok(contents.into())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Writes a request's file, and returns the flags that go with it.
pub fn write<B: AsRef<[u8]>>(request: &Request<B>, path: &Path) -> Result<Vec<String>> {
    let mut flags = vec![("type", request.kind.to_string())];
    if request.kind == Kind::PoRep {
        files::write_atomically(path, request.vanilla_proof.as_ref())?;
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
    let given = values.into_iter().filter(|(_, value)| !value.as_ref().is_empty());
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
