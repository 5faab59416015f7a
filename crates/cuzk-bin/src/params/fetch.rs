//! Downloads that resume, and that take their final name only once their digest is right.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tracing::warn;
use ureq::http::StatusCode;
use ureq::http::header::{CONTENT_RANGE, RANGE};

use super::digest::digest;
use crate::progress::Progress;

/// The first gateway of Filecoin's own downloader. It serves each file under its CID.
pub(crate) const GATEWAY: &str = "https://filecoin-proofs.chainsafe.dev/ipfs/";
/// How many attempts in a row may fail without bringing a new byte.
const FRUITLESS_ATTEMPTS: u32 = 3;
/// Each attempt ends after this long and the next resumes it, so a stalled one cannot hang.
const ATTEMPT: Duration = Duration::from_secs(300);

/// Downloads `url` to `path`, going on from where an earlier call stopped.
pub fn download(url: &str, path: &Path, expected: &str, progress: &Progress) -> Result<()> {
    let partial = path.with_added_extension("part");
    let mut file = (OpenOptions::new().read(true).append(true).create(true).open(&partial))
        .with_context(|| format!("cannot write {}", partial.display()))?;
    ensure!(file.try_lock().is_ok(), "another process is downloading {}", partial.display());
    loop {
        let resumed = file.metadata()?.len() > 0;
        complete(url, &mut file, progress).with_context(|| format!("cannot download {url}"))?;
        file.seek(SeekFrom::Start(0))?;
        let found = digest(progress.bytes("checking", file.metadata()?.len()).wrap_read(&file))?;
        if found == expected {
            file.sync_all()?;
            return Ok(fs::rename(&partial, path)?);
        }
        if !resumed {
            fs::remove_file(&partial)?;
            bail!("{url} has the digest {found}; expected {expected}");
        }
        warn!("the resumed download has the wrong digest; starting it afresh");
        file.set_len(0)?;
    }
}

/// Appends the rest of `url` to `file`, trying again for as long as that helps.
fn complete(url: &str, file: &mut File, progress: &Progress) -> Result<()> {
    let (mut fruitless, mut most) = (0, file.metadata()?.len());
    loop {
        let Err(error) = attempt(url, file, progress) else { return Ok(()) };
        let have = file.metadata()?.len();
        fruitless = if have > most { 0 } else { fruitless + 1 };
        most = most.max(have);
        if fruitless == FRUITLESS_ATTEMPTS {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(250) * fruitless);
    }
}

fn attempt(url: &str, file: &mut File, progress: &Progress) -> Result<()> {
    let mut have = file.metadata()?.len();
    let request = ureq::get(url).header(RANGE, format!("bytes={have}-"));
    // A proxy from the environment cannot reach this machine's loopback.
    let is_local =
        matches!(request.uri_ref().and_then(|uri| uri.host()), Some("localhost" | "127.0.0.1"));
    let request = if is_local { request.config().proxy(None) } else { request.config() };
    let request = request.http_status_as_error(false).timeout_global(Some(ATTEMPT)).build();
    let response = request.call()?;
    match response.status() {
        StatusCode::PARTIAL_CONTENT => {
            let range = response.headers().get(CONTENT_RANGE).and_then(|range| range.to_str().ok());
            ensure!(
                range.is_some_and(|range| range.starts_with(&format!("bytes {have}-"))),
                "asked for the bytes from {have} on, and got the range {range:?}"
            );
        }
        // The server knows no ranges, and sends everything.
        StatusCode::OK => {
            file.set_len(0)?;
            have = 0;
        }
        // Nothing is missing; the digest will tell whether it is right.
        StatusCode::RANGE_NOT_SATISFIABLE => return Ok(()),
        status => bail!("the server answered {status}"),
    }
    let body = response.into_body();
    let bar = progress.bytes("downloading", have + body.content_length().unwrap_or(0));
    bar.set_position(have);
    bar.reset_eta();
    io::copy(&mut BufReader::with_capacity(1 << 20, bar.wrap_read(body.into_reader())), file)?;
    Ok(())
}
