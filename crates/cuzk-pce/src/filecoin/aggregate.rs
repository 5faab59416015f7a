//! The SnarkPack aggregate that stands for a non-interactive PoRep's partitions.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use bellperson::groth16::aggregate::{
    AggregateProof, AggregateVersion, GenericSRS, aggregate_proofs, setup_fake_srs,
    verify_aggregate_proof,
};
use bellperson::groth16::{Proof, VerifyingKey, prepare_verifying_key};
use blstrs::Bls12;
use filecoin_proofs_api::ApiFeature;
use rand::RngCore;
use rand::rngs::OsRng;
use sha2::{Digest, Sha256};

use super::statement::Body;
use super::{Error, Result, Statement};

/// The most proofs in one aggregate: 126 partitions, padded to a power of two.
const MAX_PROOFS: usize = 128;

/// The part of SnarkPack's reference string that one sector's aggregate needs.
pub struct Srs(GenericSRS<Bls12>);

impl Srs {
    /// Reads a file in the format of [`ParamFile::srs`](super::ParamFile::srs). It takes 72 KiB
    /// of the official file's 288 MiB.
    pub fn load(path: &Path) -> Result<Self> {
        Self::read_prefixes(path).map_err(|cause| Error::Srs { path: path.to_owned(), cause })
    }

    /// The bytes of a small file for [`load`](Self::load) and for Filecoin's verifier. Whoever
    /// knows what `rng` gave can forge aggregates.
    pub fn generate_for_tests(rng: &mut impl RngCore) -> Vec<u8> {
        fn generate(mut rng: &mut dyn RngCore) -> Vec<u8> {
            let mut bytes = Vec::new();
            let srs = setup_fake_srs::<Bls12, _>(&mut rng, MAX_PROOFS);
            srs.write(&mut bytes).expect("a vector takes any write");
            bytes
        }
        generate(rng)
    }

    /// The file is four lists of compressed powers, two in G1 and two in G2, each after its length.
    fn read_prefixes(path: &Path) -> io::Result<Self> {
        let needed = 2 * MAX_PROOFS as u32;
        let (mut file, mut prefixes) = (File::open(path)?, Vec::new());
        for point_bytes in [48, 48, 96, 96] {
            let mut count = [0; 4];
            file.read_exact(&mut count)?;
            let count = u32::from_be_bytes(count);
            let unused = count.checked_sub(needed).ok_or_else(|| {
                io::Error::other(format!("expected at least {needed} powers, found {count}"))
            })?;
            prefixes.extend(needed.to_be_bytes());
            let start = prefixes.len();
            prefixes.resize(start + needed as usize * point_bytes, 0);
            file.read_exact(&mut prefixes[start..])?;
            file.seek_relative(i64::from(unused) * point_bytes as i64)?;
        }
        GenericSRS::read(&mut prefixes.as_slice()).map(Self)
    }
}

impl std::fmt::Debug for Srs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Srs").finish_non_exhaustive()
    }
}

impl Statement {
    /// Whether the answer is an [`aggregate`](Self::aggregate), and not the partitions' proofs
    /// one after another. That is so for non-interactive PoRep.
    pub fn is_aggregated(&self) -> bool {
        self.transcript().is_ok()
    }

    /// Aggregates the partitions' proofs, 192 bytes each and in order, as `seal_commit_phase2`
    /// does.
    pub fn aggregate(&self, srs: &Srs, proofs: &[u8]) -> Result<Vec<u8>> {
        let (transcript, action) = (self.transcript()?, "aggregate the proofs");
        let proofs =
            Proof::read_many(proofs, self.partitions()).map_err(Error::upstream(action))?;
        let proofs: Vec<_> = self.padded_partitions().map(|k| proofs[k].clone()).collect();
        let srs = srs.0.specialize_prover(proofs.len());
        let aggregate = aggregate_proofs(&srs, &transcript, &proofs, AggregateVersion::V2)
            .map_err(Error::upstream(action))?;
        let mut bytes = Vec::new();
        aggregate.write(&mut bytes).map_err(Error::upstream(action))?;
        Ok(bytes)
    }

    /// Whether `aggregate` proves this statement under `key`.
    pub fn verify_aggregate(
        &self,
        srs: &Srs,
        key: &VerifyingKey<Bls12>,
        mut aggregate: &[u8],
    ) -> Result<bool> {
        let transcript = self.transcript()?;
        let inputs: Vec<_> = self.padded_partitions().map(|k| self.public_inputs(k)).collect();
        let proof = AggregateProof::<Bls12>::read(&mut aggregate)
            .map_err(Error::upstream("read the aggregate"))?;
        if proof.tmipp.gipa.nproofs as usize != inputs.len() || !aggregate.is_empty() {
            return Ok(false);
        }
        let (srs, key) = (srs.0.specialize_vk(inputs.len()), prepare_verifying_key(key));
        verify_aggregate_proof(
            &srs,
            &key,
            OsRng,
            &inputs,
            &proof,
            &transcript,
            AggregateVersion::V2,
        )
        .map_err(Error::upstream("verify the aggregate"))
    }

    /// What the aggregate's transcript is bound to.
    fn transcript(&self) -> Result<[u8; 32]> {
        match &self.0 {
            Body::PoRep(porep)
                if porep.instance.proof.feature_enabled(ApiFeature::NonInteractivePoRep) =>
            {
                Ok(Sha256::digest(porep.instance.comm_r.to_bytes_le()).into())
            }
            _ => Err(Error::upstream("aggregate")("the statement is no non-interactive PoRep")),
        }
    }

    /// The partitions, with the last repeated up to a power of two.
    fn padded_partitions(&self) -> impl Iterator<Item = usize> {
        (0..self.partitions().next_power_of_two()).map(|k| k.min(self.partitions() - 1))
    }
}
