//! Filecoin's own verifiers, each call in a child process.

use anyhow::{Result, ensure};
use cuzk_bin::config::BackendChoice;
use cuzk_bin::params::Store;
use cuzk_bin::prover::{Prover, options};
use cuzk_bin::reference::verify_with_filecoin;
use cuzk_pce::filecoin::{ParamFile, Request, Statement};

use crate::environment::Environment;

/// In the first byte of a compressed point.
const SIGN_BIT: u8 = 0x20;

/// The verifier must accept `proof`, and must not accept it with one point negated.
pub fn verify(store: &Store, request: &Request, proof: &[u8]) -> Result<()> {
    verify_with_filecoin(store.dir(), request, proof)?;
    let mut altered = proof.to_vec();
    altered[0] ^= SIGN_BIT;
    let is_refused = verify_with_filecoin(store.dir(), request, &altered).is_err();
    ensure!(is_refused, "Filecoin's verifier accepts an altered proof too");
    Ok(())
}

/// Takes a request along the daemon's path, and its proof to Filecoin's verifier.
pub fn prove_and_verify(
    environment: &Environment,
    backend: BackendChoice,
    request: &Request,
    prepared: bool,
) -> Result<()> {
    let (store, statement) = (environment.store(prepared), Statement::decode(request)?);
    environment.ensure_key(statement.circuit_id(), prepared, || environment.open(backend))?;
    if statement.is_aggregated() && !store.path(ParamFile::srs()).exists() {
        store.generate_srs()?;
    }
    let proof = tokio::runtime::Runtime::new()?.block_on(async {
        let prover =
            Prover::start(&environment.config(backend, prepared), store.clone(), &[], true).await?;
        prover.prove_decoded(statement.into(), options(request.kind, "check", 0)).await
    })?;
    verify(&store, request, &proof.bytes)
}
