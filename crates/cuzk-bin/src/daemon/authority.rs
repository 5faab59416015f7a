//! Admits gRPC clients that give a unix socket's path as `:authority`.
//!
//! Current Go clients send `localhost`, but older ones, and those of Python and Java, send the
//! path. That is no host name, so the HTTP/2 server would reset each of their calls. Their frames
//! pass through here, and every `:authority` becomes `localhost`.

use std::io::{Error, Result};

use loona_hpack::{Decoder, Encoder};
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tracing::debug;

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
/// The size of the header table that the server announces.
const TABLE_BYTES: usize = 4096;
const BUFFER_BYTES: usize = 1 << 18;

/// The same connection, with what the client sends mended.
pub(super) fn mend(connection: Box<dyn Connection>) -> Box<dyn Connection> {
    let (from_client, to_client) = io::split(connection);
    let (mended, relayed) = io::duplex(BUFFER_BYTES);
    let (mut from_server, to_server) = io::split(relayed);
    tokio::spawn(async move {
        tokio::select! {
            Err(error) = relay(from_client, to_server) => debug!(%error, "a connection has ended"),
            // The server writes nothing here, so this returns when it drops the connection.
            _ = from_server.read_u8() => {}
        }
    });
    Box::new(io::join(mended, to_client))
}

struct Head {
    length: usize,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl Head {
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

/// Copies frames until either side ends, which shows as an error.
async fn relay(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> Result<()> {
    let mut from = BufReader::with_capacity(BUFFER_BYTES, from);
    let (mut decoder, mut encoder) = (Decoder::new(), Encoder::new());
    decoder.set_max_allowed_table_size(TABLE_BYTES);
    let mut verbatim = PREFACE_BYTES;
    loop {
        io::copy_buf(&mut (&mut from).take(verbatim as u64), &mut to).await?;
        let head = Head::read(&mut from).await?;
        if head.kind != HEADERS {
            to.write_all(&head.bytes()).await?;
            verbatim = head.length;
            continue;
        }
        let (flags, stream) = (head.flags & END_STREAM | END_HEADERS, head.stream);
        let (block, mut mended, mut size) = (read_block(head, &mut from).await?, Vec::new(), 0);
        let each = |name: std::borrow::Cow<[u8]>, value: std::borrow::Cow<[u8]>| {
            let value = if *name == *b":authority" { b"localhost" } else { &*value };
            size += name.len() + value.len() + 32;
            if size <= MAX_HEADERS {
                mended.extend(encoder.encode([(&*name, value)]));
            }
        };
        decoder.decode_with_cb(&block, each).map_err(Error::other)?;
        if size > MAX_HEADERS {
            return Err(Error::other("the headers are too long"));
        }
        let head = Head { length: mended.len(), kind: HEADERS, flags, stream };
        to.write_all(&[head.bytes(), mended].concat()).await?;
        verbatim = 0;
    }
}

/// The compressed headers of a `HEADERS` frame and of the frames that continue it.
async fn read_block(mut head: Head, from: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>> {
    let malformed = || Error::other("the headers are malformed or too long");
    let mut block = Vec::new();
    loop {
        if block.len() + head.length > MAX_HEADERS {
            return Err(malformed());
        }
        let mut payload = vec![0; head.length];
        from.read_exact(&mut payload).await?;
        let has = |flag| usize::from(head.kind == HEADERS && head.flags & flag != 0);
        let padding = has(PADDED) * usize::from(payload.first().copied().unwrap_or(0));
        let fragment = has(PADDED) + 5 * has(PRIORITY)..head.length.saturating_sub(padding);
        block.extend(payload.get(fragment).ok_or_else(malformed)?);
        if head.flags & END_HEADERS != 0 {
            return Ok(block);
        }
        head = Head::read(from).await?;
        if head.kind != CONTINUATION {
            return Err(malformed());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&Head { length: payload.len(), kind, flags, stream: 3 }.bytes(), payload].concat()
    }

    async fn relayed(frames: &[Vec<u8>]) -> Vec<u8> {
        let (input, mut output) =
            ([&[7; PREFACE_BYTES][..], &frames.concat()].concat(), Vec::new());
        relay(input.as_slice(), &mut output).await.unwrap_err();
        output.split_off(PREFACE_BYTES)
    }

    #[tokio::test]
    async fn padded_and_continued_headers_are_mended_and_data_is_untouched() {
        let block = |authority: &[u8]| {
            Encoder::new().encode([(&b":authority"[..], authority), (b"te", b"trailers")])
        };
        let (sent, data) = (block(b"/run/cuzk.sock"), frame(0, 0, b":authority"));
        let start = [&[2, 0, 0, 0, 0, 16], &sent[..5], &[0, 0]].concat();
        let frames = [
            frame(HEADERS, END_STREAM | PADDED | PRIORITY, &start),
            frame(CONTINUATION, END_HEADERS, &sent[5..]),
            data.clone(),
        ];
        let mended = frame(HEADERS, END_STREAM | END_HEADERS, &block(b"localhost"));
        assert_eq!(relayed(&frames).await, [mended, data].concat());
    }

    #[tokio::test]
    async fn bad_headers_end_the_connection() {
        let payloads =
            [(PADDED, vec![9]), (0, vec![0xff; 9]), (0, vec![0x82; 999]), (0, vec![0; 20_000])];
        for (flags, payload) in payloads {
            let frames = [frame(HEADERS, flags | END_HEADERS, &payload), frame(0, 0, b"data")];
            assert_eq!(relayed(&frames).await, b"");
        }
    }
}
