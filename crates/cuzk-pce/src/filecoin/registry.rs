//! Filecoin's registered proof numbers, and the dimensions that they stand for.
//!
//! Numbers run through the five sizes of one variant, then through those of the next.

use filecoin_proofs::parameters::{
    setup_params, window_post_setup_params, winning_post_setup_params,
};
use filecoin_proofs_api::{
    PoStType, RegisteredPoStProof, RegisteredSealProof, RegisteredUpdateProof,
};
use serde::de::DeserializeOwned;
use serde::de::value::{Error as ValueError, U32Deserializer};
use storage_proofs_porep::stacked;
use storage_proofs_post::fallback;
use storage_proofs_update as update;

use super::{CircuitId, Fault, Kind, Result, SectorSize};

/// The variants of PoRep. They share one circuit, and differ in their graphs and challenges.
#[derive(Clone, Copy, PartialEq)]
pub enum SealVariant {
    Original,
    Interactive,
    Synthetic,
    NonInteractive,
}

/// Serde numbers the variants of an enum in order, as Filecoin does.
fn registered<T: DeserializeOwned>(number: u64) -> T {
    T::deserialize(U32Deserializer::<ValueError>::new(number as u32)).expect("a registered number")
}

impl SectorSize {
    pub(super) fn of_seal(proof: RegisteredSealProof) -> Self {
        Self::ALL[proof as usize % Self::ALL.len()]
    }

    fn number(self, variant: usize) -> u64 {
        (variant * Self::ALL.len() + self as usize) as u64
    }

    pub(super) fn seal_proof(self, variant: SealVariant) -> RegisteredSealProof {
        registered(self.number(variant as usize))
    }

    pub(super) fn update_proof(self) -> RegisteredUpdateProof {
        registered(self.number(0))
    }

    pub(super) fn snap_params(self) -> update::PublicParams {
        update::PublicParams::from_sector_size(self.bytes())
    }
}

impl CircuitId {
    /// The PoSt proofs that use this circuit, the current one first.
    pub(super) fn post_proofs(self) -> Vec<RegisteredPoStProof> {
        let variants: &[usize] = if self.kind == Kind::WinningPost { &[0] } else { &[2, 1] };
        variants.iter().map(|&variant| registered(self.size.number(variant))).collect()
    }

    /// Checks a request's number against `valid` ones. Zero is what a client that sets none sends.
    pub(super) fn check_registered(self, found: u64, valid: &[u64]) -> Result<()> {
        let fault = Fault::RegisteredProof { found, circuit: self };
        fault.unless(found == 0 || valid.contains(&found)).map_err(|f| f.at("registered_proof"))
    }
}

pub fn porep_params(proof: RegisteredSealProof) -> stacked::SetupParams {
    setup_params(&proof.as_v1_config()).expect("a registered size is a whole number of nodes")
}

/// To the circuit, a WinningPoSt is 66 sectors of one challenge each.
pub fn post_params(proof: RegisteredPoStProof) -> fallback::PublicParams {
    let config = proof.as_v1_config();
    let fallback::SetupParams { sector_size, challenge_count, sector_count, api_version } =
        match config.typ {
            PoStType::Window => window_post_setup_params(&config),
            PoStType::Winning => winning_post_setup_params(&config).expect("one sector wins"),
        };
    fallback::PublicParams { sector_size, challenge_count, sector_count, api_version }
}
