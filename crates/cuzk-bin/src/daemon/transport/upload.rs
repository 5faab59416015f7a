//! A call's message while it arrives: its limits, and its wait for admission.
//!
//! Only the first bytes of a proof request are read before it is admitted. HTTP/2's flow control
//! keeps the rest with the caller.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cuzk_pce::filecoin::Kind;
use futures_util::stream::{self, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::Request;
use hyper::body::Frame;
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;
use tracing::warn;

use super::prescan::Prescan;
use crate::daemon::admission::{Permit, Refusal};
use crate::daemon::jobs::Stopwatch;
use crate::daemon::state::{Daemon, Phase};
use crate::proto::Priority;
use crate::prover::kind_name;

const PROVE: &str = "/cuzk.v1.ProvingEngine/Prove";
const SUBMIT: &str = "/cuzk.v1.ProvingEngine/SubmitProof";
/// A gRPC message follows a flag and its length.
const PREFIX_BYTES: usize = 5;
/// The most that a call may send if it asks for no proof.
const SMALL_CALL_BYTES: usize = 1 << 16;
/// A request that has not named its kind in this many bytes waits as sealing does.
const KIND_WITHIN: usize = 1 << 10;
/// An upload that is being read and is silent for this long is ended.
const SILENCE: Duration = Duration::from_secs(60);

/// What a proof request was admitted with.
pub(super) struct Admitted {
    pub permit: Permit,
    pub priority: i32,
    pub stopwatch: Stopwatch,
}

/// Carries an [`Admitted`] as a call's extension, which must be `Clone`.
#[derive(Clone)]
struct Extension(Arc<Mutex<Option<Admitted>>>);

impl Admitted {
    pub fn take<T>(call: &tonic::Request<T>) -> Result<Self, Status> {
        let admitted = call.extensions().get::<Extension>().and_then(|slot| slot.0.lock().take());
        admitted.ok_or_else(|| Status::internal("the call was not admitted"))
    }
}

/// Waits until the call may be read. Its body then ends in an error as soon as it passes a limit.
pub(super) async fn admit(daemon: &Daemon, call: Request<Body>) -> Result<Request<Body>, Status> {
    let (mut head, body) = call.into_parts();
    let mut upload = Upload::new(body, head.uri.path(), daemon.max_request_bytes);
    let mut first_frames = Vec::new();
    if upload.prescan.is_some() {
        let mut stopwatch = Stopwatch::start("admission");
        let (kind, priority, bytes) = loop {
            let cut_short = || Status::invalid_argument("the call ended before its message did");
            first_frames.push(Ok(upload.next().await?.ok_or_else(cut_short)?));
            if let Some(summary) = upload.summary() {
                break summary;
            }
        };
        let is_sealing = matches!(kind, Kind::PoRep | Kind::Snap);
        let permit =
            match head.uri.path() == SUBMIT && is_sealing && daemon.phase() == Phase::Stopping {
                true => Err(Refusal::Stopping),
                false => daemon.admission.admit(&daemon.prover, (kind, priority), bytes).await,
            };
        let permit = permit.map_err(|refusal| refuse(daemon, kind, &refusal))?;
        stopwatch.begin("upload");
        let admitted = Admitted { permit, priority, stopwatch };
        head.extensions.insert(Extension(Arc::new(Mutex::new(Some(admitted)))));
    }
    let rest = stream::try_unfold(upload, async |mut upload| {
        Ok::<_, Status>(upload.next().await?.map(|frame| (frame, upload)))
    });
    Ok(Request::from_parts(
        head,
        Body::new(StreamBody::new(stream::iter(first_frames).chain(rest.fuse()))),
    ))
}

fn refuse(daemon: &Daemon, kind: Kind, refusal: &Refusal) -> Status {
    warn!(kind = kind_name(kind), "refused: {refusal}");
    match refusal {
        Refusal::Stopping => Status::unavailable(refusal.to_string()),
        Refusal::TooLarge(_) => {
            daemon.jobs.counters.count_refused(kind);
            Status::resource_exhausted(refusal.to_string())
        }
    }
}

struct Upload {
    body: Body,
    /// Only for a call that asks for a proof.
    prescan: Option<Prescan>,
    max_request_bytes: usize,
    silence: Duration,
    prefix: Vec<u8>,
    /// The bytes that have come after the prefix.
    received: usize,
}

impl Upload {
    fn new(body: Body, method: &str, max_request_bytes: usize) -> Self {
        let prescan = match method {
            PROVE => Some(Prescan::of_prove()),
            SUBMIT => Some(Prescan::of_submit()),
            _ => None,
        };
        // Reflection is a stream, and may be silent.
        let silence = if prescan.is_some() { SILENCE } else { Duration::MAX };
        Self { body, prescan, max_request_bytes, silence, prefix: Vec::new(), received: 0 }
    }

    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, Status> {
        let frame = tokio::time::timeout(self.silence, self.body.frame()).await;
        let silent = |_| Status::aborted(format!("the upload was silent for {:?}", self.silence));
        let Some(frame) = frame.map_err(silent)?.transpose()? else { return Ok(None) };
        frame.data_ref().map_or(Ok(()), |bytes| self.check(bytes))?;
        Ok(Some(frame))
    }

    /// The message's length, once its prefix has come.
    fn length(&self) -> Option<usize> {
        Some(u32::from_be_bytes(self.prefix.get(1..)?.try_into().ok()?) as usize)
    }

    fn check(&mut self, bytes: &[u8]) -> Result<(), Status> {
        let (prefix, bytes) = bytes.split_at(bytes.len().min(PREFIX_BYTES - self.prefix.len()));
        self.prefix.extend(prefix);
        self.received += bytes.len();
        let Some(length) = self.length() else { return Ok(()) };
        let Some(prescan) = &mut self.prescan else {
            return within(length.max(self.received), SMALL_CALL_BYTES, "this method's limit");
        };
        within(length, self.max_request_bytes, "daemon.max_request_size")?;
        if self.prefix[0] != 0 || self.received > length {
            return Err(Status::invalid_argument("expected one message, not compressed"));
        }
        prescan.feed(bytes)
    }

    /// The request's kind, relative priority and size, once enough of it has come to tell.
    fn summary(&self) -> Option<(Kind, i32, u64)> {
        let (prescan, length) = (self.prescan.as_ref()?, self.length()?);
        let is_known = prescan.kind.is_some() && prescan.is_past_priority;
        let kind = prescan.kind.unwrap_or(Kind::PoRep);
        (is_known || self.received >= length.min(KIND_WITHIN))
            .then(|| (kind, relative_priority(kind, prescan.priority), length as u64))
    }
}

/// How far `asked` is above the priority that Curio gives this kind.
fn relative_priority(kind: Kind, asked: Priority) -> i32 {
    let usual = match kind {
        Kind::WinningPost => Priority::Critical,
        Kind::WindowPost => Priority::High,
        Kind::PoRep | Kind::Snap => Priority::Normal,
    };
    if asked == Priority::Unspecified { 0 } else { asked as i32 - usual as i32 }
}

fn within(bytes: usize, limit: usize, name: &str) -> Result<(), Status> {
    let refusal = || format!("the request has {bytes} bytes; {name} is {limit}");
    if bytes <= limit { Ok(()) } else { Err(Status::out_of_range(refusal())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_upload_that_falls_silent_ends_in_an_error() {
        let frames = stream::iter([Ok::<_, Status>(Frame::data(Bytes::from_static(&[0])))]);
        let body = Body::new(StreamBody::new(frames.chain(stream::pending())));
        let mut upload =
            Upload { silence: Duration::from_millis(1), ..Upload::new(body, PROVE, 9) };
        assert!(upload.next().await.unwrap().is_some());
        assert_eq!(upload.next().await.unwrap_err().code(), tonic::Code::Aborted);
    }
}
