//! The files of Filecoin's trusted setup.

use storage_proofs_core::parameter_cache::{
    PARAMETERS, ParameterData, SRS_PARAMETERS, parameter_id, verifying_key_id,
};

use super::registry::SealVariant;
use super::{CircuitId, Kind};

/// One entry of Filecoin's manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParamFile {
    /// The file's name in a parameter directory.
    pub name: &'static str,
    /// Its IPFS content id.
    pub cid: &'static str,
    /// The first 32 hex digits of its BLAKE2b-512 hash.
    pub digest: &'static str,
}

impl ParamFile {
    /// SnarkPack's reference string, which non-interactive PoRep needs.
    pub fn srs() -> Self {
        Self::new(SRS_PARAMETERS.first_key_value())
    }

    fn new(entry: Option<(&'static String, &'static ParameterData)>) -> Self {
        let (name, data) = entry.expect("the manifest lists every registered proof's files");
        Self { name, cid: &data.cid, digest: &data.digest }
    }
}

impl CircuitId {
    /// The proving key.
    pub fn params_file(self) -> ParamFile {
        ParamFile::new(PARAMETERS.get_key_value(&parameter_id(&self.identifier())))
    }

    /// The verifying key.
    pub fn vk_file(self) -> ParamFile {
        ParamFile::new(PARAMETERS.get_key_value(&verifying_key_id(&self.identifier())))
    }

    fn identifier(self) -> String {
        let identifier = match self.kind {
            Kind::PoRep => self.size.seal_proof(SealVariant::Interactive).circuit_identifier(),
            // `RegisteredUpdateProof` gives PoRep's identifier.
            Kind::Snap => Ok(super::reference::snap_identifier(self.size)),
            Kind::WindowPost | Kind::WinningPost => self.post_proofs()[0].circuit_identifier(),
        };
        identifier.expect("every registered proof has an identifier")
    }
}
