//! A request's way through decoding, its key and the engines.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cuzk_pce::filecoin::{Kind, Request, Statement};
use cuzk_sched::{Charge, Error, Options, PartitionState, Proved, Ticket};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Prover;
use super::job::Job;
use super::keys::Key;
use super::kind::class;
use super::proof::{Proof, Times};
use super::threads::Pool;

/// A partition whose witness is not begun this soon is checked on its own. The wait spares an
/// idle prover from hashing anything twice.
const CHECK_AFTER: Duration = Duration::from_millis(200);
/// How many keys a job is tried with: enough to go without a bad cached circuit, then without a bad
/// prepared key, and to see the key repaired meanwhile.
const MAX_KEYS: usize = 5;

/// The most RAM that decoding a request takes, beside the request itself.
fn decoding_bytes(kind: Kind, request_bytes: u64) -> u64 {
    match kind {
        // The JSON inside a wrapper's base64 is 3/4 of it, and what that parses to is under 1/2.
        Kind::PoRep => request_bytes.saturating_add(request_bytes / 4),
        // bincode's entries are parsed, and then copied into the statement.
        _ => request_bytes.saturating_mul(2),
    }
}

impl Prover {
    fn pool(&self, kind: Kind) -> &Pool {
        &self.pools[class(kind) as usize]
    }

    /// Waits for RAM to receive and decode a request of this size, for a caller that has none of
    /// its own to hold it in. It fails at once, with both numbers, if that can never fit.
    pub async fn charge_upload(&self, kind: Kind, bytes: u64) -> Result<Charge, Error> {
        self.charge(kind, bytes.saturating_add(decoding_bytes(kind, bytes))).await
    }

    async fn charge(&self, kind: Kind, bytes: u64) -> Result<Charge, Error> {
        let (reply, granted) = oneshot::channel();
        let charge = self.engine().charge(class(kind), bytes, |result| drop(reply.send(result)))?;
        granted.await.unwrap_or(Err(Error::Cancelled)).map(|()| charge)
    }

    /// Decodes, proves and verifies a request.
    pub async fn prove<B>(&self, request: Request<B>, options: Options) -> Result<Proof>
    where
        B: AsRef<[u8]> + Send + Sync + 'static,
    {
        self.prove_charged(request, options, None).await
    }

    /// Like [`prove`](Self::prove), with what [`charge_upload`](Self::charge_upload) gave for the
    /// request, which is returned once the request has been decoded.
    pub async fn prove_charged<B>(
        &self,
        request: Request<B>,
        options: Options,
        charge: Option<Charge>,
    ) -> Result<Proof>
    where
        B: AsRef<[u8]> + Send + Sync + 'static,
    {
        let (began, kind) = (Instant::now(), request.kind);
        // A request that has its RAM must not wait behind those that want some.
        let held = match charge {
            Some(charge) => (None, charge),
            None => {
                let parts = request.vanilla_proofs.iter().chain([&request.vanilla_proof]);
                let bytes = parts.map(|part| part.as_ref().len() as u64).sum();
                let permit = self.pool(kind).permit().await?;
                let charge = self.charge(kind, decoding_bytes(kind, bytes)).await;
                (Some(permit), charge.context("cannot decode the request")?)
            }
        };
        let decode = move || Ok(Arc::new(Statement::decode(&request)?));
        let statement = self.pool(kind).run_holding(held, decode).await?;
        let decode = began.elapsed().as_secs_f64();
        let mut proof = self.prove_decoded(statement, options).await?;
        proof.times.decode = decode;
        proof.times.total += decode;
        Ok(proof)
    }

    /// Proves and verifies a request that is already decoded.
    pub async fn prove_decoded(
        &self,
        statement: Arc<Statement>,
        options: Options,
    ) -> Result<Proof> {
        let ticket = Mutex::default();
        tokio::select! {
            proof = self.run(&statement, &options, &ticket) => proof,
            Err(fault) = self.check_waiting(&statement, &ticket) => Err(fault),
        }
    }

    /// Checks the hashes of the partitions that are waiting, for their key or behind other work.
    async fn check_waiting(
        &self,
        statement: &Arc<Statement>,
        ticket: &Mutex<Option<Weak<Ticket>>>,
    ) -> Result<()> {
        tokio::time::sleep(CHECK_AFTER).await;
        for k in 0..statement.partitions() {
            let is_pending = |ticket: Weak<Ticket>| {
                let progress = ticket.upgrade().and_then(|ticket| ticket.progress());
                progress.is_some_and(|job| job.partitions[k].state == PartitionState::Pending)
            };
            let submitted = ticket.lock().clone();
            if submitted.is_none_or(is_pending) {
                let (kind, statement) = (statement.circuit_id().kind, statement.clone());
                self.pool(kind).run(move || Ok(statement.check(k)?)).await?;
            }
        }
        Ok(())
    }

    /// Takes a statement from its key to its answer. `ticket` is set once the engine has it.
    async fn run(
        &self,
        statement: &Arc<Statement>,
        options: &Options,
        ticket: &Mutex<Option<Weak<Ticket>>>,
    ) -> Result<Proof> {
        let (began, circuit) = (Instant::now(), statement.circuit_id());
        let _in_use = self.keys.in_use(circuit);
        let srs = if statement.is_aggregated() { Some(self.keys.srs().await?) } else { None };
        let (key, proved, submitted) = self.prove_partitions(statement, options, ticket).await?;

        let (mut bytes, proved_at) = (Vec::new(), Instant::now());
        proved.proofs.iter().try_for_each(|proof| proof.write(&mut bytes))?;
        if let Some(srs) = srs {
            let (statement, key) = (statement.clone(), key.proving.clone());
            let aggregate = move || {
                let aggregate = statement.aggregate(&srs, &bytes)?;
                let sound = statement.verify_aggregate(&srs, key.verifying_key(), &aggregate)?;
                ensure!(sound, "the aggregate of verified proofs does not verify: check the SRS");
                Ok(aggregate)
            };
            bytes = self.pool(circuit.kind).run(aggregate).await?;
        }
        let times = Times::new([began, submitted, proved_at, Instant::now()], proved.timings);
        Ok(Proof { bytes, circuit, times })
    }

    /// Proves with the circuit's key, and with another if a file was at fault and can be done
    /// without, or has been repaired. Gives the key that served, and when the job was submitted
    /// with it.
    async fn prove_partitions(
        &self,
        statement: &Arc<Statement>,
        options: &Options,
        ticket: &Mutex<Option<Weak<Ticket>>>,
    ) -> Result<(Arc<Key>, Proved, Instant)> {
        let mut keys_left = MAX_KEYS;
        loop {
            let key = self.keys.for_job(statement.circuit_id()).await?;
            let (job, submitted) = (Job::with(statement.clone(), &key), Instant::now());
            let note = |given: &Arc<Ticket>| *ticket.lock() = Some(Arc::downgrade(given));
            let error = match self.engines.prove(job, options, note).await {
                Ok(proved) => {
                    self.keys.proved_with(&key);
                    return Ok((key, proved, submitted));
                }
                Err(error) => error,
            };
            keys_left -= 1;
            if !self.keys.replace_after(&key, &error).await || keys_left == 0 {
                return Err(self.keys.explain(&key, error));
            }
        }
    }
}
