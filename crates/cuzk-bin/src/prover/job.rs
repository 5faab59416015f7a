//! A Filecoin statement as a job of the engine.

use std::sync::Arc;

use cuzk_gpu::ProvingKey;
use cuzk_pce::filecoin::Statement;
use cuzk_pce::{Scalar, Witness};
use cuzk_sched::InputError;

use super::keys::Key;

/// A decoded request with its key.
#[derive(Clone)]
pub struct Job {
    statement: Arc<Statement>,
    key: Arc<ProvingKey>,
    /// Where `key` came from, which stays open for as long as the job lasts.
    source: Option<Arc<Key>>,
}

impl Job {
    /// A job for a key that the caller has opened.
    pub fn new(statement: Arc<Statement>, key: Arc<ProvingKey>) -> Self {
        Self { statement, key, source: None }
    }

    pub(super) fn with(statement: Arc<Statement>, key: &Arc<Key>) -> Self {
        Self { statement, key: key.proving.clone(), source: Some(key.clone()) }
    }
}

impl cuzk_sched::Job for Job {
    fn key(&self) -> Arc<ProvingKey> {
        self.key.clone()
    }

    fn partitions(&self) -> usize {
        self.statement.partitions()
    }

    fn witness(&self, partition: usize) -> Result<Witness, InputError> {
        Ok(self.statement.witness(partition)?)
    }

    fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>, InputError> {
        Ok(self.statement.public_inputs(partition))
    }

    fn witness_bytes(&self) -> u64 {
        self.statement.circuit_id().witness_bytes() as u64
    }

    fn key_changed(&self) -> bool {
        self.source.as_ref().is_some_and(|key| key.is_outdated())
    }
}
