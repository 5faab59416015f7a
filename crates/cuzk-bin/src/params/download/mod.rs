//! Downloads that resume, outlast a bad link, and get their name only once their digest is right.

mod gateway;
mod partial;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use reqwest::Url;
use tracing::warn;

use self::gateway::Gateway;
pub use self::partial::Expected;
use self::partial::Partial;
pub(super) use self::partial::{aria2_path, partial_path};
use crate::config::Size;
use crate::progress::Progress;

/// Where to download from, and how long to wait.
pub struct Downloader {
    /// URLs that serve each file under its CID. The first is preferred.
    pub gateways: Vec<Url>,
    /// A connection that is silent for this long is closed and made again.
    pub idle_timeout: Duration,
    /// A download fails once no gateway has sent a new byte for this long.
    pub retry_for: Duration,
}

impl Downloader {
    /// Downloads a file to `path`. It resumes from `PATH.part`, or from a file at `path` that
    /// another program left unfinished.
    pub fn download(&self, expected: &Expected, path: &Path, progress: &Progress) -> Result<()> {
        let mut partial = Partial::open(path, expected)?;
        let open = |base| Gateway::new(base, expected.cid, self.idle_timeout);
        let mut gateways = self.gateways.iter().map(open).collect::<Result<Vec<_>>>()?;
        loop {
            let resumed = partial.len > 0;
            self.complete(&mut gateways, &mut partial, progress)?;
            let found = partial.digest(progress)?;
            if found == expected.digest {
                return partial.publish(path);
            }
            partial.truncate(0)?;
            let wrong = format!("the digest is {found}; expected {}", expected.digest);
            warn!("downloading {} afresh: {wrong}", path.display());
            for gateway in gateways.iter_mut().filter(|gateway| gateway.has_sent) {
                // After a resume, the wrong bytes may be the old ones.
                if !resumed {
                    (gateway.next_try, gateway.last_error) = (None, wrong.clone());
                }
                gateway.has_sent = false;
            }
        }
    }

    /// Gets the rest of the file, each time from the gateway whose pause ends first.
    fn complete(
        &self,
        gateways: &mut [Gateway],
        partial: &mut Partial,
        progress: &Progress,
    ) -> Result<()> {
        let mut last_byte = Instant::now();
        loop {
            let waiting = gateways.iter_mut().filter_map(|it| Some((it.next_try?, it)));
            let in_time = waiting.filter(|(at, _)| at.duration_since(last_byte) <= self.retry_for);
            let Some((at, gateway)) = in_time.min_by_key(|(at, _)| *at) else { break };
            std::thread::sleep(at.duration_since(Instant::now()));
            let before = partial.len;
            if gateway.attempt(partial, progress)? {
                return Ok(());
            }
            if partial.len > before {
                last_byte = Instant::now();
            }
        }
        let errors = gateways.iter().map(|it| format!("\n  {}: {}", it.url, it.last_error));
        let kept = match partial.len {
            0 => String::new(),
            len => format!(" (the next run resumes after {})", Size(len)),
        };
        bail!("no gateway sends the file{kept}:{}", errors.collect::<String>())
    }
}
