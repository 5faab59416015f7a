//! The transport's hand-written parsers, each with the property that its fuzz target checks.

use futures_util::FutureExt;
use prost::Message;
use tokio::io::AsyncReadExt;

use super::prescan::Prescan;
use super::{authority, call};
use crate::proto::{ProveRequest, kind_of};

/// A `ProveRequest` with an id, a kind, a priority and two entries.
pub const MESSAGE: &[u8] = b"\x0a\x0e\x0a\x01i\x10\x03\x28\x03\x5a\x01a\x5a\x02bc";
/// A preface, `SETTINGS`, then `HEADERS` with a socket's path as its authority, and `DATA`.
pub const CONNECTION: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\
    \0\0\x07\x01\x04\0\0\0\x01\x83\x41\x04/a.s\0\0\x01\0\x01\0\0\0\x01x";

/// The prescan finds the same however a message is cut, and finds the kind that prost decodes.
pub fn prescan(message: &[u8], piece: usize) {
    let scan = |piece: usize| {
        let mut scan = Prescan::of_prove();
        message.chunks(piece.max(1)).try_for_each(|bytes| scan.feed(bytes)).ok().map(|()| scan)
    };
    let whole = scan(message.len());
    assert_eq!(whole, scan(piece));
    if let (Some(whole), Ok(decoded)) = (whole, ProveRequest::decode(message)) {
        assert_eq!(whole.kind, decoded.submit.and_then(|submit| kind_of(submit.proof_kind)));
    }
}

/// If the watch over a connection ends, it has passed on exactly the bytes that it read.
pub fn authority(sent: &[u8]) {
    let (mut unread, mut passed) = (sent, Vec::new());
    let ended = authority::watch(&mut unread).read_to_end(&mut passed).now_or_never();
    if let Some(Ok(_)) = ended {
        assert_eq!([&passed, unread].concat(), sent);
    }
}

/// Any `grpc-timeout` header is read or ignored.
pub fn timeout(header: &[u8]) {
    call::parse_timeout(header);
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_properties_hold_under_random_edits() {
        let rng = &mut StdRng::seed_from_u64(1);
        let mut edited = |valid: &[u8]| {
            let mut bytes = valid.to_vec();
            for _ in 0..rng.gen_range(0..5) {
                let (at, byte) =
                    (rng.gen_range(0..bytes.len()), rng.r#gen::<u8>() >> rng.gen_range(0..4));
                if rng.gen_bool(0.8) { bytes[at] = byte } else { bytes.insert(at, byte) }
            }
            bytes
        };
        for round in 0..20_000 {
            prescan(&edited(MESSAGE), round % 7);
            authority(&edited(CONNECTION));
            timeout(&edited(b"99999999H"));
        }
    }
}
