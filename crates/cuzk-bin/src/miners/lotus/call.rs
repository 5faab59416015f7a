//! A sealing call: what identifies it, and the request that it holds.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use bytes::Bytes;
use cuzk_pce::filecoin::{Kind, Request, SectorSize};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::rpc::Message;
use crate::input::values::{Commitment, Element};
use crate::input::{Base64, SectorId, snap_request};

/// The methods that the miner does not wait for. Each is answered by a call to `Return<method>`.
const METHODS: [(&str, Kind); 2] =
    [("SealCommit2", Kind::PoRep), ("ProveReplicaUpdate2", Kind::Snap)];

/// Lotus's `storiface.SectorRef`.
#[derive(Deserialize)]
struct SectorRef {
    #[serde(rename = "ID")]
    id: SectorId,
    /// The seal proof's number, for SnapDeals too.
    #[serde(rename = "ProofType")]
    proof_type: u64,
}

/// A CID, as IPLD writes one in JSON.
#[derive(Deserialize)]
pub(super) struct Link {
    #[serde(rename = "/")]
    cid: String,
}

impl Link {
    pub fn commitment(&self, sort: Commitment) -> Result<Element> {
        sort.parse(&self.cid)
    }
}

/// All that is needed to answer a call. It prints as, and is parsed from, its file's name.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    method: &'static str,
    kind: Kind,
    sector: SectorId,
    id: Uuid,
}

fn method(name: &str) -> Option<(&'static str, Kind)> {
    METHODS.into_iter().find(|(known, _)| *known == name)
}

impl Call {
    /// Gives a message an identity; `None` if it is not a sealing call.
    pub fn new(message: &Message) -> Option<Result<Self>> {
        let (method, kind) = method(&message.method)?;
        let sector = message.param::<SectorRef>(0);
        Some(sector.map(|sector| Self { method, kind, sector: sector.id, id: Uuid::new_v4() }))
    }

    /// What `message`, this call's own, asks to have proved.
    pub fn request(&self, message: &Message) -> Result<Request<Bytes>> {
        let request = if self.kind == Kind::PoRep {
            Request { vanilla_proof: message.param::<Base64>(1)?.0, ..Request::new(Kind::PoRep) }
        } else {
            let commitment = |index, sort| message.param::<Link>(index)?.commitment(sort);
            let commitments = [
                commitment(1, Commitment::Replica)?,
                commitment(2, Commitment::Replica)?,
                commitment(3, Commitment::Data)?,
            ];
            // Seal proofs run through the five sizes once for each variant; update proofs, once.
            let proof = message.param::<SectorRef>(0)?.proof_type % SectorSize::ALL.len() as u64;
            let entries = message.param::<Vec<Base64>>(4)?.into_iter().map(|entry| entry.0);
            snap_request(proof, commitments, entries.collect())
        };
        let SectorId { miner, number } = self.sector;
        Ok(Request { miner_id: miner, sector_number: Some(number), ..request })
    }

    /// Lotus's `storiface.CallID`.
    pub(super) fn call_id(&self) -> Value {
        json!({ "Sector": self.sector, "ID": self.id })
    }

    pub(super) fn return_method(&self) -> String {
        format!("Return{}", self.method)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { method, sector: SectorId { miner, number }, id, .. } = self;
        write!(f, "{method}-{miner}-{number}-{id}")
    }
}

impl FromStr for Call {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut parts = name.splitn(4, '-');
        let mut next = || parts.next().context("expected METHOD-MINER-SECTOR-UUID");
        let (method, kind) = method(next()?).context("not a sealing method")?;
        let sector = SectorId { miner: next()?.parse()?, number: next()?.parse()? };
        Ok(Self { method, kind, sector, id: next()?.parse()? })
    }
}
