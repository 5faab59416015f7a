//! Checking a proof against its request, with the verifying key alone.

use anyhow::{Context, Result, anyhow, ensure};
use cuzk_gpu::{Error, groth16};
use cuzk_pce::filecoin::Statement;

use crate::params::Store;

const PARTITION_BYTES: usize = 192;

/// Fails, with the reason, unless `proof` proves `statement`.
pub fn verify(store: &Store, statement: &Statement, proof: &[u8]) -> Result<()> {
    let key = store.verifying_key(statement.circuit_id())?.key;
    if statement.is_aggregated() {
        let sound = statement.verify_aggregate(&store.srs()?, &key, proof)?;
        ensure!(sound, "the aggregate does not verify");
        return Ok(());
    }
    let expected = statement.partitions() * PARTITION_BYTES;
    ensure!(proof.len() == expected, "the proof has {} bytes; expected {expected}", proof.len());
    let read = |(index, bytes)| {
        groth16::Proof::read(bytes)
            .with_context(|| format!("the proof of partition {index} holds an invalid point"))
    };
    let proofs: Vec<_> =
        proof.chunks(PARTITION_BYTES).enumerate().map(read).collect::<Result<_>>()?;
    let inputs: Vec<_> = (0..proofs.len()).map(|index| statement.public_inputs(index)).collect();
    groth16::verify(&groth16::Verifier::new(&key), &proofs, &inputs).map_err(|error| match error {
        Error::Unverified { index } => anyhow!("the proof of partition {index} does not verify"),
        other => other.into(),
    })
}
