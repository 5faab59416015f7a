//! The transport's hand-written parsers, each with the property that its fuzz target checks.

use futures_util::FutureExt;
use prost::Message;
use tokio::io::AsyncReadExt;

use super::prescan::Prescan;
use super::{authority, call};
use crate::proto::{ProveRequest, kind_of};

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
    if let Some(Ok(_)) = authority::watch(&mut unread).read_to_end(&mut passed).now_or_never() {
        assert_eq!([&passed, unread].concat(), sent);
    }
}

/// Any `grpc-timeout` header is read or ignored.
pub fn timeout(header: &[u8]) {
    call::parse_timeout(header);
}
