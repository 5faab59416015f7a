//! Who may call this worker: whoever holds a token that the miner confirms.

use std::collections::HashSet;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Semaphore;

use super::miner::{Denial, Miner};

/// The most questions that callers can make the miner answer at once.
const QUESTIONS_AT_ONCE: usize = 4;

/// The tokens that the miner has confirmed since it last started.
pub(super) struct Tokens {
    /// Hashes, so that the time of a comparison tells nothing of a token.
    confirmed: Mutex<HashSet<[u8; 64]>>,
    questions: Semaphore,
}

impl Tokens {
    pub fn new() -> Self {
        Self { confirmed: Mutex::default(), questions: Semaphore::new(QUESTIONS_AT_ONCE) }
    }

    /// Whether `token` has the admin permission. It is an error if the miner cannot be asked.
    pub async fn is_admin(&self, miner: &Miner, token: &str) -> Result<bool> {
        let hash = *blake2b_simd::blake2b(token.as_bytes()).as_array();
        if self.confirmed.lock().contains(&hash) {
            return Ok(true);
        }
        let _permit = self.questions.acquire().await?;
        let answer = miner.call::<Option<Vec<String>>>("AuthVerify", json!([token])).await;
        let is_admin = match answer {
            Ok(permissions) => permissions.iter().flatten().any(|name| name == "admin"),
            // The miner's message may quote the token, so it goes no further.
            Err(error) if matches!(error.downcast_ref(), Some(Denial::Error(_))) => false,
            Err(error) => return Err(error),
        };
        if is_admin {
            self.confirmed.lock().insert(hash);
        }
        Ok(is_admin)
    }

    /// A miner that has started again may have a new secret, which revokes all its old tokens.
    pub fn forget(&self) {
        self.confirmed.lock().clear();
    }
}
