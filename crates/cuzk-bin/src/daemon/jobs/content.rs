//! What makes two requests the same job.

use std::hash::{Hash, Hasher};

use blake2b_simd::blake2bp;
use bytes::Bytes;
use cuzk_pce::filecoin::Request;

/// A collision-resistant hash of every field of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Content(pub [u8; 32]);

/// Feeds BLAKE2bp what `Hash` writes, which puts a length before each list.
struct Absorb(blake2bp::State);

impl Hasher for Absorb {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.count() as u64
    }
}

impl Content {
    pub fn of(request: &Request<Bytes>) -> Self {
        let mut absorb = Absorb(blake2bp::State::new());
        request.hash(&mut absorb);
        let hash = absorb.0.finalize();
        Self(std::array::from_fn(|index| hash.as_array()[index]))
    }

    /// Enough of it to tell jobs apart by name.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..16])
    }
}

#[cfg(test)]
mod tests {
    use cuzk_pce::filecoin::Kind;

    use super::*;

    #[test]
    fn moving_bytes_between_fields_changes_the_content() {
        let with = |entries: &[&[u8]]| {
            let vanilla_proofs = entries.iter().map(|entry| entry.to_vec().into()).collect();
            Content::of(&Request { vanilla_proofs, ..Request::new(Kind::Snap) })
        };
        assert_eq!(with(&[b"ab", b"c"]), with(&[b"ab", b"c"]));
        assert_ne!(with(&[b"ab", b"c"]), with(&[b"a", b"bc"]));
    }
}
