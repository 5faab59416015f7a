//! What the daemon does unasked.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Daemon, heap};

/// Forgets old results, and gives back the memory of the jobs that have ended.
pub(super) async fn tidy(daemon: Arc<Daemon>) {
    let mut trimmed = 0;
    loop {
        sleep(Duration::from_secs(1)).await;
        daemon.jobs.expire();
        let ended = daemon.jobs.ended();
        if std::mem::replace(&mut trimmed, ended) != ended {
            let _ = tokio::task::spawn_blocking(heap::trim).await;
        }
    }
}
