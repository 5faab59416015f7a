//! Requests to one gateway, and the pauses between them.

use std::io::{self, Read};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use reqwest::blocking::{Client, ClientBuilder, Response};
use reqwest::header::{CONTENT_RANGE, CONTENT_TYPE, HeaderName, RANGE, RETRY_AFTER};
use reqwest::{StatusCode, Url};
use tracing::warn;

use super::partial::{Expected, Partial};
use crate::http;
use crate::progress::Progress;

/// The pauses after failures in a row at one gateway: they double from 1 s to a minute.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new().without_max_times().with_jitter();

/// Why a request did not finish the file.
enum Failure {
    /// The connection failed, or the answer was not the file. That may pass.
    Link(anyhow::Error),
    /// The gateway asks for this pause.
    Busy(anyhow::Error, Duration),
    /// It lacks the file, or cannot be trusted. It is asked again only if it has worked before.
    Refused(anyhow::Error),
    /// The file cannot be written.
    Disk(anyhow::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Link(error.into())
    }
}

/// One gateway's part in one download.
pub(super) struct Gateway {
    pub url: Url,
    client: Client,
    backoff: ExponentialBackoff,
    /// `None` once it is given up.
    pub next_try: Option<Instant>,
    /// Whether it sent any of the bytes that the partial file has.
    pub has_sent: bool,
    pub last_error: String,
}

impl Gateway {
    pub fn new(base: &Url, cid: &str, idle_timeout: Duration) -> Result<Self> {
        let url = format!("{}/{cid}", base.as_str().trim_end_matches('/')).parse()?;
        // In the blocking client this limits each read, and not the whole transfer.
        let client = ClientBuilder::from(http::client(&url)?).timeout(idle_timeout).build()?;
        let (backoff, next_try) = (BACKOFF.build(), Some(Instant::now()));
        Ok(Self { url, client, backoff, next_try, has_sent: false, last_error: String::new() })
    }

    /// Makes one request, and says whether the file is now whole. After a failure that brought
    /// nothing, it sets the time of the next. Only a failure of the disk is an error.
    pub fn attempt(&mut self, partial: &mut Partial, progress: &Progress) -> Result<bool> {
        let before = partial.len;
        let outcome = self.request(partial, progress);
        if partial.len > before {
            (self.has_sent, self.backoff) = (true, BACKOFF.build());
        }
        let (error, least_pause) = match outcome {
            Ok(()) => return Ok(true),
            Err(Failure::Disk(error)) => return Err(error),
            Err(Failure::Refused(error)) if !self.has_sent => (error, None),
            Err(Failure::Refused(error) | Failure::Link(error)) => (error, Some(Duration::ZERO)),
            Err(Failure::Busy(error, retry_after)) => (error, Some(retry_after)),
        };
        self.last_error = format!("{error:#}");
        if partial.len == before {
            warn!("{}: {}", self.url, self.last_error);
            let pause = least_pause.zip(self.backoff.next()).map(|(a, b)| a.max(b));
            self.next_try = pause.and_then(|pause| Instant::now().checked_add(pause));
        }
        Ok(false)
    }

    /// Asks for the rest of the file, and appends what comes.
    fn request(&self, partial: &mut Partial, progress: &Progress) -> Result<(), Failure> {
        let (have, Expected { length, head, .. }) = (partial.len, partial.expected);
        let request = self.client.get(self.url.clone()).header(RANGE, format!("bytes={have}-"));
        let response = request.send().map_err(|error| match is_bad_certificate(&error) {
            true => Failure::Refused(error.without_url().into()),
            false => Failure::Link(error.without_url().into()),
        })?;
        let status = response.status();
        let (start, total) = match status {
            // The gateway knows no ranges.
            StatusCode::OK => (0, response.content_length()),
            StatusCode::PARTIAL_CONTENT => content_range(&response)
                .filter(|&(start, _)| start <= have)
                .ok_or_else(|| Failure::Link(anyhow!("it sends another range than {have}-")))?,
            StatusCode::RANGE_NOT_SATISFIABLE if length.contains(&have) => return Ok(()),
            _ => return Err(status_failure(&response)),
        };
        if header(&response, CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html")) {
            return Err(Failure::Link(anyhow!("it sends a web page")));
        }
        let too_long = || Failure::Refused(anyhow!("it sends more than {} bytes", length.end()));
        match total {
            Some(total) if total > *length.end() => return Err(too_long()),
            Some(total) if total < *length.start() => {
                let least = length.start();
                return Err(Failure::Link(anyhow!("it offers {total} bytes; expected {least}")));
            }
            _ => {}
        }

        let bar = progress.bytes("downloading", total.unwrap_or(*length.start()));
        bar.set_position(start);
        bar.reset_eta();
        let (mut body, mut buffer, mut at) = (bar.wrap_read(response), vec![0; 1 << 20], start);
        while let Some(chunk) = body.read(&mut buffer).map(|n| (n > 0).then(|| &buffer[..n]))? {
            let known = head.get(at as usize..).unwrap_or_default();
            if chunk.iter().zip(known).any(|(sent, known)| sent != known) {
                return Err(Failure::Link(anyhow!("it sends something other than the file")));
            }
            let repeated = partial.len.saturating_sub(at).min(chunk.len() as u64) as usize;
            at += chunk.len() as u64;
            if at > *length.end() {
                partial.truncate(have).map_err(Failure::Disk)?;
                return Err(too_long());
            }
            partial.append(&chunk[repeated..]).map_err(Failure::Disk)?;
        }
        let is_whole = match total {
            Some(total) => at == total,
            None => status == StatusCode::OK && length.contains(&at) && at >= have,
        };
        if is_whole { Ok(()) } else { Err(Failure::Link(anyhow!("it stops at byte {at}"))) }
    }
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// The first byte and the file's length, from `bytes FIRST-LAST/LENGTH` (RFC 9110).
fn content_range(response: &Response) -> Option<(u64, Option<u64>)> {
    let (range, total) =
        header(response, CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()))
}

fn status_failure(response: &Response) -> Failure {
    let status = response.status();
    let error = anyhow!("it answers {status}");
    let retry_after = header(response, RETRY_AFTER).and_then(|text| match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    });
    match (retry_after, status) {
        (Some(pause), _) => Failure::Busy(error, pause),
        (_, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) => Failure::Link(error),
        _ if status.is_client_error() => Failure::Refused(error),
        _ => Failure::Link(error),
    }
}

fn is_bad_certificate(error: &(dyn std::error::Error + 'static)) -> bool {
    // The `source` of an `io::Error` skips the error that it wraps.
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
        || wrapped.map(|inner| inner as _).or(error.source()).is_some_and(is_bad_certificate)
}
