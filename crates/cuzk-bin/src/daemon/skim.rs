//! Reads the heads of a proof request's fields as its bytes arrive, and skips their contents.

use cuzk_pce::filecoin::Kind;
use prost::decode_length_delimiter as varint;
use tonic::Status;

use crate::proto::kind_of;

/// A full WindowPoSt has 2349 entries. Without a limit, empty ones would decode to 16 times the
/// size of their request.
const MAX_FIELDS: usize = 1 << 13;
/// A key and a value or length, as two varints.
const MAX_HEAD_BYTES: usize = 20;

// The keys of `ProveRequest.submit` and `SubmitProofRequest.proof_kind`: number and wire type.
const SUBMIT: usize = 1 << 3 | 2;
const PROOF_KIND: usize = 2 << 3;

/// What is known of a message from the part that has arrived.
#[derive(Default)]
pub(super) struct Skim {
    /// The first kind that it names.
    pub kind: Option<Kind>,
    fields: usize,
    position: usize,
    /// Where the next field starts.
    next: usize,
    /// The part of that field's head that has arrived.
    head: Vec<u8>,
    /// Where the `SubmitProofRequest` ends.
    submit_end: usize,
}

impl Skim {
    /// For a `ProveRequest`.
    pub fn of_prove() -> Self {
        Self::default()
    }

    /// For a `SubmitProofRequest`.
    pub fn of_submit() -> Self {
        Self { submit_end: usize::MAX, ..Self::default() }
    }

    /// Takes the next bytes of the message.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), Status> {
        let start = self.position;
        self.position += bytes.len();
        while let Some(&byte) = bytes.get(self.next + self.head.len() - start) {
            self.head.push(byte);
            self.read_head()?;
        }
        Ok(())
    }

    /// Moves on to the next field, if this one's head is whole.
    fn read_head(&mut self) -> Result<(), Status> {
        let malformed = || Status::invalid_argument("the request is not a proto3 message");
        if self.head.len() > MAX_HEAD_BYTES {
            return Err(malformed());
        }
        let (mut rest, in_submit) = (self.head.as_slice(), self.next < self.submit_end);
        let Ok(key) = varint(&mut rest) else { return Ok(()) };
        let value = match key & 7 {
            0 | 2 => varint(&mut rest).ok(),
            1 => Some(8),
            5 => Some(4),
            _ => return Err(malformed()),
        };
        let Some(value) = value else { return Ok(()) };
        let length =
            if key & 7 == 0 { 0 } else { u32::try_from(value).map_err(|_| malformed())? };
        let contents = self.next + self.head.len();
        self.next = contents + length as usize;
        match key {
            SUBMIT if !in_submit => (self.submit_end, self.next) = (self.next, contents),
            PROOF_KIND if in_submit => self.kind = self.kind.or(kind_of(value as i32)),
            _ => {}
        }
        self.head.clear();
        self.fields += 1;
        if self.fields > MAX_FIELDS {
            let why = format!("the request has over {MAX_FIELDS} fields and vanilla proofs");
            return Err(Status::invalid_argument(why));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use cuzk_pce::filecoin::Request;
    use prost::Message;

    use super::*;
    use crate::proto::{ProveRequest, SubmitProofRequest};

    #[test]
    fn the_kind_and_the_fields_are_found_wherever_the_message_is_cut() {
        // The id and the entries look like heads of fields.
        let vanilla_proofs = vec![[16, 1].repeat(200); 3];
        let request = Request { vanilla_proofs, ..Request::new(Kind::WindowPost) };
        let submit = SubmitProofRequest::new("\x10\x04", request);
        let bare = submit.encode_to_vec();
        let wrapped = ProveRequest { submit: Some(submit) }.encode_to_vec();
        for piece in [1, 2, 7, 5000] {
            for (mut skim, message, fields) in
                [(Skim::of_submit(), &bare, 6), (Skim::of_prove(), &wrapped, 7)]
            {
                message.chunks(piece).for_each(|bytes| skim.feed(bytes).unwrap());
                assert_eq!((skim.kind, skim.fields), (Some(Kind::WindowPost), fields));
            }
        }
    }

    #[test]
    fn groups_endless_varints_and_huge_lengths_are_refused() {
        let huge = [&[0x52][..], &[0xff; 9], &[1]].concat();
        for message in [vec![0x0b], vec![0x80; 99], huge] {
            assert!(Skim::of_submit().feed(&message).is_err());
        }
    }
}
