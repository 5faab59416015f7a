//! Admits gRPC clients that give a unix socket's path as `:authority`.
//!
//! Python's and Java's clients do, as did older ones for Go. A path is no host name, so the `h2`
//! crate would reset each of their calls (<https://github.com/hyperium/h2/issues/442>). On such a
//! connection every `:authority` is rewritten to `localhost`. Any other connection, such as
//! Curio's, is watched up to its first headers, and from there on the server reads it directly.

use std::borrow::Cow;
use std::io::{Error, Result};
use std::os::fd::AsFd;

use bytes::Bytes;
use futures_util::stream;
use hyper::http::uri::Authority;
use loona_hpack::{Decoder, Encoder};
use tokio::io::{self, AsyncRead, AsyncReadExt};
use tokio::net::UnixStream;
use tokio_util::io::StreamReader;

use super::listen::Connection;

// RFC 9113, sections 3.4, 4.1, 6.2 and 6.10.
const PREFACE_BYTES: usize = 24;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

/// The most bytes of one call's headers. It is the server's own limit, and they fit in one frame.
const MAX_HEADERS: usize = 1 << 14;
/// The size of the HPACK table that the server announces.
const TABLE_BYTES: usize = 4096;
/// The most that is read at once.
const CHUNK_BYTES: usize = 1 << 16;

/// The same connection, with an `:authority` that the server accepts.
pub(super) fn accept_paths(socket: UnixStream) -> Result<Box<dyn Connection>> {
    let twin = UnixStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
    let (from_client, to_client) = socket.into_split();
    Ok(Box::new(io::join(watch(twin).chain(from_client), to_client)))
}

/// What `from` sends, for as long as it may need rewriting. It reads no byte past that point.
pub(super) fn watch(from: impl AsyncRead + Unpin) -> impl AsyncRead + Unpin {
    let mut decoder = Decoder::new();
    decoder.set_max_allowed_table_size(TABLE_BYTES);
    let (encoder, mode) = (Encoder::new(), Mode::Undecided);
    let rewriter = Rewriter { from, decoder, encoder, mode, verbatim: PREFACE_BYTES };
    let chunks = stream::try_unfold(rewriter, async |mut rewriter| {
        Ok::<_, Error>(rewriter.next().await?.map(|chunk| (Bytes::from(chunk), rewriter)))
    });
    StreamReader::new(Box::pin(chunks))
}

#[derive(PartialEq)]
enum Mode {
    /// No headers have come yet.
    Undecided,
    Rewriting,
    /// The first headers needed no change.
    Done,
}

struct Rewriter<R> {
    from: R,
    decoder: Decoder<'static>,
    encoder: Encoder<'static>,
    mode: Mode,
    /// How many bytes come before the next frame's header.
    verbatim: usize,
}

impl<R: AsyncRead + Unpin> Rewriter<R> {
    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        if self.mode == Mode::Done {
            return Ok(None);
        }
        if self.verbatim > 0 {
            let chunk = self.read(self.verbatim.min(CHUNK_BYTES)).await?;
            self.verbatim -= chunk.len();
            return Ok(Some(chunk));
        }
        let frame = FrameHeader::read(&mut self.from).await?;
        if frame.kind != HEADERS {
            self.verbatim = frame.length;
            return Ok(Some(frame.bytes()));
        }
        let (flags, stream) = (frame.flags & END_STREAM | END_HEADERS, frame.stream);
        let (original, block) = self.read_block(frame).await?;
        let (rewritten, was_valid) = self.rewrite(&block)?;
        if self.mode == Mode::Undecided && was_valid {
            self.mode = Mode::Done;
            return Ok(Some(original));
        }
        self.mode = Mode::Rewriting;
        let frame = FrameHeader { length: rewritten.len(), kind: HEADERS, flags, stream };
        Ok(Some([frame.bytes(), rewritten].concat()))
    }

    async fn read(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.from.read_exact(&mut bytes).await?;
        Ok(bytes)
    }

    /// A `HEADERS` frame and those that continue it: as they came, and the HPACK block in them.
    async fn read_block(&mut self, mut frame: FrameHeader) -> Result<(Vec<u8>, Vec<u8>)> {
        let (mut original, mut block) = (Vec::new(), Vec::new());
        while original.len() + frame.length <= MAX_HEADERS {
            let payload = self.read(frame.length).await?;
            let has = |flag| usize::from(frame.kind == HEADERS && frame.flags & flag != 0);
            let padding = has(PADDED) * usize::from(payload.first().copied().unwrap_or(0));
            let fragment = has(PADDED) + 5 * has(PRIORITY)..frame.length.saturating_sub(padding);
            let Some(fragment) = payload.get(fragment) else { break };
            block.extend(fragment);
            original.extend([frame.bytes(), payload].concat());
            if frame.flags & END_HEADERS != 0 {
                return Ok((original, block));
            }
            frame = FrameHeader::read(&mut self.from).await?;
            if frame.kind != CONTINUATION {
                break;
            }
        }
        Err(Error::other("the headers are malformed or too long"))
    }

    /// The block with `localhost` as its authority, and whether its own would have done.
    fn rewrite(&mut self, block: &[u8]) -> Result<(Vec<u8>, bool)> {
        let (mut rewritten, mut size, mut was_valid) = (Vec::new(), 0, true);
        let each = |name: Cow<[u8]>, value: Cow<[u8]>| {
            let mut value = &*value;
            if *name == *b":authority" {
                was_valid &= Authority::try_from(value).is_ok();
                value = b"localhost";
            }
            // A field's size, by RFC 7541, section 4.1.
            size += name.len() + value.len() + 32;
            if size <= MAX_HEADERS {
                rewritten.extend(self.encoder.encode([(&*name, value)]));
            }
        };
        self.decoder.decode_with_cb(block, each).map_err(Error::other)?;
        if size > MAX_HEADERS {
            return Err(Error::other("the headers are too long"));
        }
        Ok((rewritten, was_valid))
    }
}

struct FrameHeader {
    length: usize,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl FrameHeader {
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> Result<Self> {
        let (word, flags, stream) =
            (from.read_u32().await?, from.read_u8().await?, from.read_u32().await?);
        Ok(Self { length: word as usize >> 8, kind: word as u8, flags, stream })
    }

    fn bytes(&self) -> Vec<u8> {
        let length = &(self.length as u32).to_be_bytes()[1..];
        [length, &[self.kind, self.flags], &self.stream.to_be_bytes()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        let header = FrameHeader { length: payload.len(), kind, flags, stream: 3 };
        [&header.bytes(), payload].concat()
    }

    fn block(authority: &[u8]) -> Vec<u8> {
        Encoder::new().encode([(&b":authority"[..], authority), (b"te", b"trailers")])
    }

    /// What comes out after the preface, and what is left unread.
    async fn watched(frames: &[Vec<u8>]) -> (Vec<u8>, Vec<u8>) {
        let input = [&[7; PREFACE_BYTES][..], &frames.concat()].concat();
        let (mut unread, mut output) = (input.as_slice(), Vec::new());
        let _ = watch(&mut unread).read_to_end(&mut output).await;
        (output.split_off(PREFACE_BYTES), unread.to_vec())
    }

    #[tokio::test]
    async fn a_valid_authority_ends_the_watch_with_nothing_changed() {
        let frames =
            [frame(4, 0, b""), frame(HEADERS, END_HEADERS, &block(b"a:1")), frame(0, 0, b"x")];
        assert_eq!(watched(&frames).await, (frames[..2].concat(), frames[2].clone()));
    }

    #[tokio::test]
    async fn padded_and_continued_headers_are_rewritten_and_data_is_untouched() {
        let (sent, data) = (block(b"/run/cuzk.sock"), frame(0, 0, b":authority"));
        let start = [&[2, 0, 0, 0, 0, 16], &sent[..5], &[0, 0]].concat();
        let frames = [
            frame(HEADERS, END_STREAM | PADDED | PRIORITY, &start),
            frame(CONTINUATION, END_HEADERS, &sent[5..]),
            data.clone(),
        ];
        let rewritten = frame(HEADERS, END_STREAM | END_HEADERS, &block(b"localhost"));
        assert_eq!(watched(&frames).await.0, [rewritten, data].concat());
    }

    #[tokio::test]
    async fn bad_headers_end_the_connection() {
        let payloads =
            [(PADDED, vec![9]), (0, vec![0xff; 9]), (0, vec![0x82; 999]), (0, vec![0; 20_000])];
        for (flags, payload) in payloads {
            let frames = [frame(HEADERS, flags | END_HEADERS, &payload), frame(0, 0, b"data")];
            assert_eq!(watched(&frames).await.0, b"");
        }
    }
}
