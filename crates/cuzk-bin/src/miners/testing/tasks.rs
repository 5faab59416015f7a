//! Requests as each miner would send them. A PoRep must be in a `c1.json`, as samples are.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cid::multibase::{self, Base};
use cuzk_pce::filecoin::{Kind, Request, SectorSize};
use serde_json::{Value, json};

/// The CID of a commitment to a replica, or else to data.
pub fn cid(commitment: &[u8], is_replica: bool) -> String {
    let prefix: &[u8] = match is_replica {
        true => &[0x01, 0x82, 0xe2, 0x03, 0x81, 0xe8, 0x02, 0x20],
        false => &[0x01, 0x81, 0xe2, 0x03, 0x92, 0x20, 0x20],
    };
    multibase::encode(Base::Base32Lower, [prefix, commitment].concat())
}

/// The JSON inside a `c1.json`.
pub fn c1_output(request: &Request) -> Result<String> {
    let wrapper: Value = serde_json::from_slice(&request.vanilla_proof)?;
    let base64 = wrapper["Phase1Out"].as_str().context("not a c1.json")?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(base64)?)?)
}

/// The JSON of Damocles's `c2` or `snap_prove` task.
pub fn damocles_task(request: &Request, size: SectorSize) -> Result<String> {
    if request.kind == Kind::Snap {
        let size = ["2KiB", "8MiB", "512MiB", "32GiB", "64GiB"][size as usize];
        let task = json!({
            "registered_proof": format!("StackedDrg{size}V1"),
            "vannilla_proofs": request.vanilla_proofs,
            "comm_r_old": request.comm_r_old,
            "comm_r_new": request.comm_r_new,
            "comm_d_new": request.comm_d_new,
        });
        return Ok(task.to_string());
    }
    let mut prover_id = unsigned_varint::encode::u64(request.miner_id, &mut [0; 10]).to_vec();
    prover_id.resize(32, 0);
    Ok(format!(
        r#"{{"c1out":{},"prover_id":{},"sector_id":{},"miner_id":{}}}"#,
        c1_output(request)?,
        json!(prover_id),
        json!(request.sector_number),
        request.miner_id
    ))
}

/// A call that Lotus would make to a worker.
#[derive(Clone, Debug)]
pub struct LotusTask {
    pub(super) kind: Kind,
    /// The JSON-RPC call.
    pub body: Bytes,
    /// For a PoSt, each sector's challenge and the vanilla proof that answers it.
    pub(super) sectors: Vec<(Value, Vec<u8>)>,
}

impl LotusTask {
    /// The call for a request. In a PoSt, the sectors with odd numbers have been updated.
    pub fn new(request: &Request, size: SectorSize) -> Result<Self> {
        let Request { kind, miner_id, registered_proof, .. } = *request;
        let seal_proof = 5 + size as u8;
        let id = json!({ "Miner": miner_id, "Number": request.sector_number.unwrap_or(1) });
        let sector = json!({ "ID": id, "ProofType": seal_proof });
        let link = |commitment: &[u8], is_replica| json!({ "/": cid(commitment, is_replica) });
        let base64 = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);

        let mut sectors = Vec::new();
        if matches!(kind, Kind::WindowPost | Kind::WinningPost) {
            for entry in &request.vanilla_proofs {
                let number = u64::from_le_bytes(*entry.first_chunk().context("a short entry")?);
                // Only the storage reads the challenges, and the test miner's has its answers.
                let challenge = json!({
                    "SealProof": seal_proof, "SectorNumber": number,
                    "SealedCID": link(entry.get(8..40).context("a short entry")?, true),
                    "Challenge": [number, u64::MAX], "Update": number % 2 == 1,
                });
                sectors.push((challenge, entry.clone()));
            }
        }
        let challenges: Vec<_> = sectors.iter().map(|(challenge, _)| challenge).collect();
        let (randomness, partition) = (base64(&request.randomness), request.partition_index);
        let (method, params) = match kind {
            Kind::PoRep => ("SealCommit2", json!([sector, base64(c1_output(request)?.as_bytes())])),
            Kind::Snap => {
                let entries: Vec<_> = request.vanilla_proofs.iter().map(|it| base64(it)).collect();
                let [old, new] =
                    [&request.comm_r_old, &request.comm_r_new].map(|it| link(it, true));
                let data = link(&request.comm_d_new, false);
                ("ProveReplicaUpdate2", json!([sector, old, new, data, entries]))
            }
            Kind::WindowPost => (
                "GenerateWindowPoSt",
                json!([registered_proof, miner_id, challenges, partition, randomness]),
            ),
            Kind::WinningPost => {
                ("GenerateWinningPoSt", json!([registered_proof, miner_id, challenges, randomness]))
            }
        };
        Ok(Self { kind, body: frame(method, params), sectors })
    }
}

/// A call as `go-jsonrpc` writes it.
pub(super) fn frame(method: &str, params: Value) -> Bytes {
    let mut call = json!({
        "jsonrpc": "2.0", "id": 7, "method": format!("Filecoin.{method}"),
        "meta": { "SpanContext": "AAAA" },
    });
    call["params"] = params;
    call.to_string().into()
}
