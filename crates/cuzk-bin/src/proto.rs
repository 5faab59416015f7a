//! The gRPC protocol, and its messages as requests.

use anyhow::{Context, Result};
use bytes::Bytes;
use cuzk_pce::filecoin::{Kind, Request};
pub use generated::*;
use prost::Message;

#[allow(missing_docs, reason = "generated from the protocol file")]
mod generated {
    tonic::include_proto!("cuzk.v1");
}

/// The protocol files, compiled, for reflection.
pub(crate) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

const KINDS: [(ProofKind, Kind); 4] = [
    (ProofKind::PorepSealCommit, Kind::PoRep),
    (ProofKind::SnapDealsUpdate, Kind::Snap),
    (ProofKind::WindowPostPartition, Kind::WindowPost),
    (ProofKind::WinningPost, Kind::WinningPost),
];

/// The kind that has this number on the wire.
pub(crate) fn kind_of(number: i32) -> Option<Kind> {
    KINDS.iter().find(|(known, _)| *known as i32 == number).map(|&(_, kind)| kind)
}

/// Reads a `.request` file, as the daemon keeps of a failed job: one `SubmitProofRequest`.
pub fn read_request(file: Vec<u8>) -> Result<Request> {
    let message = SubmitProofRequest::decode(Bytes::from(file)).ok();
    let request = message.and_then(SubmitProofRequest::into_request);
    request.context("expected a request that the daemon has kept, found other bytes")
}

impl SubmitProofRequest {
    /// The message that asks for `request` at its kind's usual priority.
    pub fn new<B: Into<Bytes>>(request_id: &str, request: Request<B>) -> Self {
        let kind = KINDS.iter().find(|(_, kind)| *kind == request.kind);
        Self {
            request_id: request_id.to_owned(),
            proof_kind: kind.map_or(0, |(number, _)| *number as i32),
            sector_size: 0,
            registered_proof: request.registered_proof,
            priority: 0,
            vanilla_proof: request.vanilla_proof.into(),
            vanilla_proofs: request.vanilla_proofs.into_iter().map(Into::into).collect(),
            sector_number: request.sector_number.unwrap_or(0),
            miner_id: request.miner_id,
            randomness: request.randomness.into(),
            partition_index: request.partition_index,
            comm_r_old: request.comm_r_old.into(),
            comm_r_new: request.comm_r_new.into(),
            comm_d_new: request.comm_d_new.into(),
        }
    }

    /// What is to be proved, or `None` if the message names no known kind.
    pub(crate) fn into_request<B: From<Bytes>>(self) -> Option<Request<B>> {
        Some(Request {
            kind: kind_of(self.proof_kind)?,
            registered_proof: self.registered_proof,
            vanilla_proof: self.vanilla_proof.into(),
            vanilla_proofs: self.vanilla_proofs.into_iter().map(B::from).collect(),
            miner_id: self.miner_id,
            // The wire cannot tell 0 from absent.
            sector_number: Some(self.sector_number).filter(|&number| number != 0),
            randomness: self.randomness.into(),
            partition_index: self.partition_index,
            comm_r_old: self.comm_r_old.into(),
            comm_r_new: self.comm_r_new.into(),
            comm_d_new: self.comm_d_new.into(),
        })
    }
}

impl Job {
    /// The time from its first bytes until now, or until its end.
    pub fn seconds(&self) -> f64 {
        self.stages.iter().map(|stage| stage.seconds).sum()
    }

    /// The stages that took a millisecond or more, such as `upload 0.052, device 4.810`.
    pub(crate) fn describe_stages(&self) -> String {
        let long = self.stages.iter().filter(|stage| stage.seconds >= 0.0005);
        let parts: Vec<_> =
            long.map(|stage| format!("{} {:.3}", stage.name, stage.seconds)).collect();
        parts.join(", ")
    }

    /// Its state as a word.
    pub(crate) fn state_name(&self) -> String {
        self.state().as_str_name().to_lowercase()
    }

    /// When its first bytes came, as in RFC 3339.
    pub(crate) fn arrival(&self) -> String {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_millis(self.arrival_ms);
        humantime::format_rfc3339_seconds(time).to_string()
    }
}
