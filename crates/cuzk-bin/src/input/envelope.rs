//! The JSON objects in which other programs keep a request.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cuzk_pce::filecoin::{Kind, Request};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Input;
use super::values::{self, Element};

/// Filecoin's names for the SnapDeals proof types, in the order of their numbers.
const UPDATE_PROOFS: [&str; 5] = [
    "StackedDrg2KiBV1",
    "StackedDrg8MiBV1",
    "StackedDrg512MiBV1",
    "StackedDrg32GiBV1",
    "StackedDrg64GiBV1",
];

/// Bytes as Go writes them in JSON: a string in base64.
pub struct Base64(pub Bytes);

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        /// Borrows the text, which can be 50 MB long.
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

        let bytes = BASE64_STANDARD.decode(Text::deserialize(input)?.0.as_bytes());
        let bytes = bytes.map_err(|why| de::Error::custom(format!("expected base64: {why}")))?;
        Ok(Self(bytes.into()))
    }
}

/// A sector's identity, as Lotus and Curio write it.
#[derive(Clone, Copy, Debug, Deserialize, serde::Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct SectorId {
    /// The miner's actor id.
    pub miner: u64,
    /// The sector's number.
    pub number: u64,
}

/// The keys of all envelopes. One pass reads any of them, and leaves the C1 output as text.
#[derive(Deserialize)]
pub struct Envelope<'a> {
    // `lotus-bench`'s `c1.json`. Some proving services add the miner.
    #[serde(rename = "SectorNum")]
    sector_num: Option<u64>,
    #[serde(rename = "Miner")]
    miner: Option<Value>,

    // Damocles: a line to a processor, or the task in it.
    #[serde(borrow)]
    task: Option<Box<Envelope<'a>>>,
    #[serde(borrow)]
    c1out: Option<&'a RawValue>,
    prover_id: Option<Element>,
    sector_id: Option<u64>,
    miner_id: Option<u64>,
    registered_proof: Option<String>,
    #[serde(rename = "vannilla_proofs")]
    update_proofs: Option<Vec<Vec<u8>>>,
    comm_r_old: Option<Element>,
    comm_r_new: Option<Element>,
    comm_d_new: Option<Element>,

    // Curio's proof market.
    #[serde(rename = "SectorID")]
    market_sector: Option<SectorId>,
    #[serde(rename = "PoRep", borrow)]
    market_porep: Option<&'a RawValue>,
    #[serde(rename = "Snap")]
    market_snap: Option<MarketSnap>,
}

#[derive(Deserialize)]
struct MarketSnap {
    #[serde(rename = "ProofType")]
    proof_type: u64,
    old_r: Element,
    new_r: Element,
    new_d: Element,
    #[serde(rename = "Proofs")]
    proofs: Vec<Base64>,
}

/// A SnapDeals request. The commitments are comm_r_old, comm_r_new and comm_d_new.
pub fn snap_request(
    registered_proof: u64,
    commitments: [Element; 3],
    vanilla_proofs: Vec<Bytes>,
) -> Request<Bytes> {
    let [comm_r_old, comm_r_new, comm_d_new] = commitments.map(|value| value.to_vec().into());
    let blank = Request::new(Kind::Snap);
    Request { registered_proof, vanilla_proofs, comm_r_old, comm_r_new, comm_d_new, ..blank }
}

impl Envelope<'_> {
    /// The request inside. `json` is the text that this envelope was read from.
    pub fn open(mut self, json: &Bytes) -> Result<Input> {
        if let Some(task) = self.task {
            return task.open(json);
        }
        let miner = self.miner()?;
        let request = match self.snap()? {
            Some(request) => request,
            // The decoder itself reads a bare C1 output, and one in a `c1.json`.
            None => Request {
                vanilla_proof: (self.c1out.or(self.market_porep))
                    .map_or_else(|| json.clone(), |c1| json.slice_ref(c1.get().as_bytes())),
                ..Request::new(Kind::PoRep)
            },
        };
        let market_number = self.market_sector.map(|sector| sector.number);
        let request = Request {
            miner_id: miner.unwrap_or(Request::DEFAULT_MINER),
            sector_number: self.sector_num.or(self.sector_id).or(market_number),
            ..request
        };
        Ok(Input { request, names_miner: miner.is_some() })
    }

    fn miner(&self) -> Result<Option<u64>> {
        // Damocles's own processor goes by `prover_id`, whatever `miner_id` says.
        if let Some(prover_id) = &self.prover_id {
            return values::miner_of_prover(prover_id).map(Some);
        }
        let text = match &self.miner {
            None => return Ok(self.miner_id.or(self.market_sector.map(|sector| sector.miner))),
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        };
        values::miner(&text).map(Some).with_context(|| format!("Miner is {text:.40}"))
    }

    fn snap(&mut self) -> Result<Option<Request<Bytes>>> {
        if let Some(MarketSnap { proof_type, old_r, new_r, new_d, proofs }) =
            self.market_snap.take()
        {
            let proofs = proofs.into_iter().map(|proof| proof.0).collect();
            return Ok(Some(snap_request(proof_type, [old_r, new_r, new_d], proofs)));
        }
        let Some(proofs) = self.update_proofs.take() else { return Ok(None) };
        let (Some(old), Some(new), Some(data)) =
            (self.comm_r_old, self.comm_r_new, self.comm_d_new)
        else {
            bail!("a snap_prove task needs comm_r_old, comm_r_new and comm_d_new");
        };
        let name = self.registered_proof.as_deref().unwrap_or_default();
        let number = UPDATE_PROOFS.iter().position(|known| *known == name).with_context(|| {
            format!("registered_proof is \"{name:.40}\"; expected one of {UPDATE_PROOFS:?}")
        })?;
        let proofs = proofs.into_iter().map(Bytes::from).collect();
        Ok(Some(snap_request(number as u64, [old, new, data], proofs)))
    }
}
