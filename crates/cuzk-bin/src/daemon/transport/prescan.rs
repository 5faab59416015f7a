//! Reads the keys of a proof request's protobuf fields as its bytes arrive, and skips the payloads.
//!
//! So a request's kind is known from its first bytes, before any memory is given to it.

use cuzk_pce::filecoin::Kind;
use prost::decode_length_delimiter as varint;
use tonic::Status;

use crate::proto::{Priority, kind_of};

/// A full WindowPoSt has 2349 entries. Without a limit, empty ones would decode to 16 times the
/// size of their request.
const MAX_FIELDS: usize = 1 << 13;
/// A key and a value or length, as two varints.
const MAX_PREFIX_BYTES: usize = 20;

// Keys, each a field's number and wire type: `ProveRequest.submit`, and two of `SubmitProofRequest`.
const SUBMIT: usize = 1 << 3 | 2;
const PROOF_KIND: usize = 2 << 3;
const PRIORITY: usize = 5 << 3;

/// What is known of a message from the part that has arrived.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Prescan {
    pub kind: Option<Kind>,
    pub priority: Priority,
    /// Whether `priority`, or a field numbered after it, has come. Encoders write fields in order.
    pub is_past_priority: bool,
    fields: usize,
    position: usize,
    /// Where the next field starts.
    next: usize,
    /// The part of that field's key and length that has arrived.
    prefix: Vec<u8>,
    /// Where the `SubmitProofRequest` ends.
    submit_end: usize,
}

impl Prescan {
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
        while let Some(&byte) = bytes.get(self.next + self.prefix.len() - start) {
            self.prefix.push(byte);
            self.read_prefix()?;
        }
        Ok(())
    }

    /// Moves on to the next field, if this one's prefix is whole.
    fn read_prefix(&mut self) -> Result<(), Status> {
        let malformed = || Status::invalid_argument("the request is not a proto3 message");
        if self.prefix.len() > MAX_PREFIX_BYTES {
            return Err(malformed());
        }
        let (mut rest, in_submit) = (self.prefix.as_slice(), self.next < self.submit_end);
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
        let payload = self.next + self.prefix.len();
        self.next = payload + length as usize;
        match key {
            SUBMIT if !in_submit => (self.submit_end, self.next) = (self.next, payload),
            PROOF_KIND if in_submit => self.set_kind(kind_of(value as i32))?,
            PRIORITY if in_submit => self.priority = (value as i32).try_into().unwrap_or_default(),
            _ => {}
        }
        self.is_past_priority |= in_submit && key >= PRIORITY;
        self.prefix.clear();
        self.fields += 1;
        if self.fields > MAX_FIELDS {
            let why = format!("the request has over {MAX_FIELDS} fields and vanilla proofs");
            return Err(Status::invalid_argument(why));
        }
        Ok(())
    }

    /// Protobuf lets the last value win, which would admit sealing in the place of a PoSt.
    fn set_kind(&mut self, kind: Option<Kind>) -> Result<(), Status> {
        if self.kind.is_some() && self.kind != kind {
            return Err(Status::invalid_argument("the request has two values of proof_kind"));
        }
        self.kind = kind;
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
        // The id and the entries look like keys of fields.
        let vanilla_proofs = vec![[16, 1].repeat(200); 3];
        let request = Request { vanilla_proofs, ..Request::new(Kind::WindowPost) };
        let mut submit = SubmitProofRequest::new("\x10\x04", request);
        submit.set_priority(Priority::Low);
        let bare = submit.encode_to_vec();
        let wrapped = ProveRequest { submit: Some(submit) }.encode_to_vec();
        for piece in [1, 2, 7, 5000] {
            for (mut scan, message, fields) in
                [(Prescan::of_submit(), &bare, 7), (Prescan::of_prove(), &wrapped, 8)]
            {
                message.chunks(piece).for_each(|bytes| scan.feed(bytes).unwrap());
                let found = (scan.kind, scan.priority, scan.fields);
                assert_eq!(found, (Some(Kind::WindowPost), Priority::Low, fields));
            }
        }
    }

    #[test]
    fn groups_endless_varints_huge_lengths_and_two_kinds_are_refused() {
        let huge = [&[0x52][..], &[0xff; 9], &[1]].concat();
        for message in [vec![0x0b], vec![0x80; 99], huge, vec![16, 4, 16, 1]] {
            assert!(Prescan::of_submit().feed(&message).is_err());
        }
    }
}
