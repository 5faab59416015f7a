//! WindowPoSt and WinningPoSt, which the miner waits for.
//!
//! The worker holds no sector. It asks the miner where each one is, and has that storage make its
//! vanilla proof, as Lotus's `storage/paths/remote.go` does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cuzk_pce::filecoin::{Kind, Request};
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tracing::{info, warn};

use super::call::Link;
use super::miner::Miner;
use super::rpc::Message;
use crate::config::Period;
use crate::input::values::{self, Commitment, Element};
use crate::input::{SectorId, from_json};
use crate::route::{self, Patience, Route};

/// Lotus's `SectorFileType` bits for a replica and its cache: as sealed, and as updated.
const SEALED_FILES: u8 = 2 | 4;
const UPDATED_FILES: u8 = 8 | 16;

/// How long a daemon's outage is waited out. After an error the miner goes on to the next block,
/// or starts the WindowPoSt again elsewhere.
const WINNING_PATIENCE: Duration = Duration::from_secs(10);
const WINDOW_PATIENCE: Duration = Duration::from_secs(120);

/// How vanilla proofs are read. The names are those of `lotus-worker`.
#[derive(Clone, Debug, clap::Args)]
pub(super) struct ReadFlags {
    /// WindowPoSt: how many sectors are read at once
    #[arg(long, value_name = "N", default_value_t = 32)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    post_parallel_reads: u16,
    /// PoSt: how long one storage may take over one sector
    #[arg(long, value_name = "TIME", default_value = "2m")]
    post_read_timeout: Period,
}

/// One sector's part of a call: Lotus's `storiface.PostSectorChallenge`.
struct Sector {
    id: SectorId,
    comm_r: Element,
    is_updated: bool,
    /// As it arrived, for the storage.
    challenge: Value,
}

impl Sector {
    fn parse(miner: u64, challenge: Value) -> Result<Self> {
        #[derive(Deserialize)]
        struct Fields {
            #[serde(rename = "SectorNumber")]
            number: u64,
            #[serde(rename = "SealedCID")]
            sealed: Link,
            #[serde(rename = "Update", default)]
            is_updated: bool,
        }

        let Fields { number, sealed, is_updated } = from_json(challenge.to_string().as_bytes())?;
        let comm_r = sealed.commitment(Commitment::Replica)?;
        Ok(Self { id: SectorId { miner, number }, comm_r, is_updated, challenge })
    }
}

pub(super) struct Post {
    miner: Arc<Miner>,
    route: Arc<Route>,
    /// Shared by all partitions. A WinningPoSt never waits for one.
    reads: Semaphore,
    read_timeout: Duration,
}

impl Post {
    pub fn new(miner: Arc<Miner>, route: Arc<Route>, flags: &ReadFlags) -> Self {
        let reads = Semaphore::new(flags.post_parallel_reads.into());
        Self { miner, route, reads, read_timeout: flags.post_read_timeout.0 }
    }

    /// `GenerateWinningPoSt(proof type, miner, sectors, randomness)`
    pub async fn winning(&self, message: &Message) -> Result<Value> {
        let (mut request, sectors) = parse(Kind::WinningPost, message, 3)?;
        for sector in &sectors {
            let entry = self.read(&request, sector).await?;
            let unreadable = || format!("sector {} cannot be read", sector.id.number);
            request.vanilla_proofs.push(entry.with_context(unreadable)?);
        }
        let label = format!("GenerateWinningPoSt-{}", request.miner_id);
        Ok(json!([self.prove(&label, &request, WINNING_PATIENCE).await?]))
    }

    /// `GenerateWindowPoSt(proof type, miner, sectors, partition, randomness)`
    pub async fn window(&self, message: &Message) -> Result<Value> {
        let (mut request, sectors) = parse(Kind::WindowPost, message, 4)?;
        request.partition_index = message.param(3)?;
        let reads = sectors.iter().map(|sector| async {
            let _permit = self.reads.acquire().await?;
            self.read(&request, sector).await
        });
        let mut skipped = Vec::new();
        for (sector, entry) in sectors.iter().zip(try_join_all(reads).await?) {
            match entry {
                Ok(entry) => request.vanilla_proofs.push(entry),
                Err(cause) => {
                    warn!(sector = sector.id.number, cause = format!("{cause:#}"), "skipped");
                    skipped.push(sector.id);
                }
            }
        }
        // An error would end the whole run. This has the miner ask again without those sectors.
        if !skipped.is_empty() {
            let none = json!({ "PoStProof": 0, "ProofBytes": null });
            return Ok(json!({ "PoStProofs": none, "Skipped": skipped }));
        }
        let label = format!("GenerateWindowPoSt-{}-{}", request.miner_id, request.partition_index);
        let proof = self.prove(&label, &request, WINDOW_PATIENCE).await?;
        Ok(json!({ "PoStProofs": proof, "Skipped": null }))
    }

    async fn prove(&self, label: &str, request: &Request<Bytes>, wait: Duration) -> Result<Value> {
        let began = Instant::now();
        let proof = self.route.prove(label, request, Patience::Outage(wait)).await?;
        info!(job = label, seconds = began.elapsed().as_secs_f64(), "proved");
        let bytes = BASE64_STANDARD.encode(proof);
        Ok(json!({ "PoStProof": request.registered_proof, "ProofBytes": bytes }))
    }

    /// A sector's vanilla proof, from the first storage that gives a sound one.
    ///
    /// The inner error is the sector's. The outer one is the miner's, and must not count against
    /// the sector, since a skipped sector is faulty on chain.
    async fn read(&self, request: &Request<Bytes>, sector: &Sector) -> Result<Result<Bytes>> {
        #[derive(Deserialize)]
        struct Storage {
            #[serde(rename = "BaseURLs")]
            bases: Option<Vec<String>>,
        }

        let files = if sector.is_updated { UPDATED_FILES } else { SEALED_FILES };
        let find = json!([sector.id, files, 0, false]);
        let found: Option<Vec<Storage>> = self.miner.call("StorageFindSector", find).await?;
        let (miner, proof) = (request.miner_id, request.registered_proof);
        let ask = json!({ "Miner": miner, "Sector": sector.challenge, "ProofType": proof });
        let mut causes = Vec::new();
        for base in found.into_iter().flatten().flat_map(|storage| storage.bases).flatten() {
            let read = async {
                let entry = self.miner.vanilla_proof(&base, &ask, self.read_timeout).await?;
                check(request, sector, &entry).await.map(|()| entry)
            };
            match read.await {
                Ok(entry) => return Ok(Ok(entry)),
                Err(cause) => causes.push(format!("{base}: {cause:#}")),
            }
        }
        Ok(Err(match causes.is_empty() {
            true => anyhow::anyhow!("the miner knows no storage that has it"),
            false => anyhow::anyhow!(causes.join("; ")),
        }))
    }
}

/// A call's request, still without vanilla proofs, and its sectors.
fn parse(
    kind: Kind,
    message: &Message,
    randomness: usize,
) -> Result<(Request<Bytes>, Vec<Sector>)> {
    let request = Request {
        registered_proof: message.param(0)?,
        miner_id: message.param(1)?,
        randomness: values::randomness(&message.param::<String>(randomness)?)?.to_vec().into(),
        ..Request::new(kind)
    };
    let challenges = message.param::<Vec<Value>>(2)?.into_iter();
    let sectors = challenges.map(|challenge| Sector::parse(request.miner_id, challenge));
    let sectors = sectors.collect::<Result<_>>().context("not a sector's challenge")?;
    Ok((request, sectors))
}

/// Checks one vanilla proof alone, so that a damaged sector is skipped and spoils no partition.
async fn check(request: &Request<Bytes>, sector: &Sector, entry: &Bytes) -> Result<()> {
    // An entry starts with its sector's number and comm_r, which become the public inputs.
    let head = [&sector.id.number.to_le_bytes()[..], &sector.comm_r].concat();
    ensure!(entry.starts_with(&head), "the vanilla proof is for another sector or replica");
    // In WindowPoSt's first version, 5 to 9, a sector's challenges depend on the other sectors.
    if (5..10).contains(&request.registered_proof) {
        return Ok(());
    }
    let alone = Request { vanilla_proofs: vec![entry.clone()], ..request.clone() };
    if let Err(fault) = route::check(alone).await {
        bail!("the vanilla proof is damaged: {fault}");
    }
    Ok(())
}
