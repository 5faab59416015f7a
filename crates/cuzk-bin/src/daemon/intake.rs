//! Limits on calls that are still arriving, before the gRPC server has buffered them.

use std::sync::Arc;
use std::time::Duration;

use cuzk_pce::filecoin::Kind;
use futures_util::stream::{self, Stream, StreamExt};
use http_body_util::{BodyStream, StreamBody};
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::Request;

use super::Daemon;
use super::room::Room;
use super::skim::Skim;

/// A gRPC message follows a flag and its length.
const PREFIX_BYTES: usize = 5;
/// The most that a call may send if it asks for no proof.
const SMALL_CALL_BYTES: usize = 1 << 16;
/// A request that has not named its kind in this many bytes is taken for sealing.
const KIND_WITHIN: usize = 1 << 10;
/// An upload that is silent for this long loses its room.
const SILENCE: Duration = Duration::from_secs(60);

/// A call's extension: the room that its upload was given.
#[derive(Clone, Default)]
pub(super) struct Reserved(Arc<Mutex<Option<Room>>>);

impl Reserved {
    pub fn take(&self) -> Option<Room> {
        self.0.lock().take()
    }
}

struct Upload {
    daemon: Arc<Daemon>,
    /// Only for a call that asks for a proof.
    skim: Option<Skim>,
    reserved: Reserved,
    prefix: Vec<u8>,
    received: usize,
}

/// The same call, with a body that ends in an error as soon as it passes a limit.
pub(super) fn limit(daemon: &Arc<Daemon>, mut call: Request<Body>) -> Request<Body> {
    let skim = match call.uri().path() {
        "/cuzk.v1.ProvingEngine/Prove" => Some(Skim::of_prove()),
        "/cuzk.v1.ProvingEngine/SubmitProof" => Some(Skim::of_submit()),
        _ => None,
    };
    // Reflection is a stream, and may be silent.
    let silence = if skim.is_some() { SILENCE } else { Duration::MAX };
    let (daemon, reserved) = (daemon.clone(), Reserved::default());
    call.extensions_mut().insert(reserved.clone());
    let mut upload = Upload { daemon, skim, reserved, prefix: Vec::new(), received: 0 };
    call.map(|body| {
        let frames = until_silent(BodyStream::new(body), silence).map(move |frame| {
            let frame = frame?;
            frame.data_ref().map_or(Ok(()), |bytes| upload.receive(bytes))?;
            Ok::<_, Status>(frame)
        });
        Body::new(StreamBody::new(frames))
    })
}

fn until_silent<T>(
    items: impl Stream<Item = Result<T, Status>> + Unpin,
    silence: Duration,
) -> impl Stream<Item = Result<T, Status>> {
    stream::unfold(items, move |mut items| async move {
        let item = tokio::time::timeout(silence, items.next()).await.unwrap_or_else(|_| {
            Some(Err(Status::aborted(format!("the upload was silent for {silence:?}"))))
        });
        Some((item?, items))
    })
}

impl Upload {
    fn receive(&mut self, bytes: &[u8]) -> Result<(), Status> {
        let (prefix, bytes) = bytes.split_at(bytes.len().min(PREFIX_BYTES - self.prefix.len()));
        self.prefix.extend(prefix);
        self.received += bytes.len();
        let &[compressed, a, b, c, d] = self.prefix.as_slice() else { return Ok(()) };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        let Some(skim) = &mut self.skim else {
            return within(length.max(self.received), SMALL_CALL_BYTES, "this method's limit");
        };
        within(length, self.daemon.max_request_bytes, "daemon.max_request_size")?;
        if compressed != 0 || self.received > length {
            return Err(Status::invalid_argument("expected one message, not compressed"));
        }
        skim.feed(bytes)?;
        let mut room = self.reserved.0.lock();
        if room.is_none() && (skim.kind.is_some() || self.received > KIND_WITHIN) {
            *room = Some(self.daemon.reserve(skim.kind.unwrap_or(Kind::PoRep), length)?);
        }
        Ok(())
    }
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
        let stalled = stream::iter([Ok(7)]).chain(stream::pending());
        let items: Vec<_> = until_silent(stalled, Duration::from_millis(1)).take(2).collect().await;
        assert!(matches!(&items[..], [Ok(7), Err(end)] if end.code() == tonic::Code::Aborted));
    }
}
