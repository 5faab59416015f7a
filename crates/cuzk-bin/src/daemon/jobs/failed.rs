//! The latest failed requests, kept as files that `cuzk prove` replays.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bytes::Bytes;
use cuzk_pce::filecoin::Request;
use prost::Message;
use tokio::sync::Semaphore;
use tracing::{info, warn};

use crate::config::Config;
use crate::files;
use crate::proto::SubmitProofRequest;

const EXTENSION: &str = "request";
/// How long a failed job stays in the queue for the sake of a slow disk.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct FailedRequests {
    dir: PathBuf,
    most: usize,
    /// Only one is written at a time, and others that fail meanwhile are not kept. So a flood of
    /// failures or a hung disk ties up one request's memory.
    writer: Arc<Semaphore>,
}

impl FailedRequests {
    pub fn new(config: &Config) -> Self {
        let (dir, most) = (config.srs.cache_dir().join("failed"), config.daemon.keep_failed);
        Self { dir, most, writer: Arc::new(Semaphore::new(most.min(1))) }
    }

    pub async fn keep(&self, id: &str, request: Request<Bytes>) {
        let Ok(writer) = self.writer.clone().try_acquire_owned() else { return };
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "");
        let path = self.dir.join(format!("{time}-{}.{EXTENSION}", request.kind));
        let (dir, most, message) =
            (self.dir.clone(), self.most, SubmitProofRequest::new(id, request));
        let write = tokio::task::spawn_blocking(move || {
            let written = files::create_dir(&dir)
                .and_then(|()| prune(&dir, most - 1))
                .and_then(|()| files::write_atomically(&path, &message.encode_to_vec()));
            drop(writer);
            let job = message.request_id.as_str();
            match written {
                Ok(()) => info!(job, file = %path.display(), "kept the request for `cuzk prove`"),
                Err(error) => warn!(job, "cannot keep the request: {error:#}"),
            }
        });
        let _ = tokio::time::timeout(WRITE_TIMEOUT, write).await;
    }
}

/// Removes all but the latest `keep` requests. Their names start with the time.
fn prune(dir: &Path, keep: usize) -> Result<()> {
    let mut paths: Vec<_> = fs::read_dir(dir)?.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
    paths.sort();
    Ok(paths.iter().rev().skip(keep).try_for_each(fs::remove_file)?)
}
