//! A stand-in for another program on the same GPU.

use std::sync::Arc;

use super::driver::{Allocation, Context, DriverKind};
use crate::error::{Error, Result};

/// Memory is held in pieces of this size.
const PIECE_BYTES: usize = 64 << 20;

/// Holds device memory and does nothing with it, for tests and benchmarks.
pub struct Neighbour {
    pieces: Vec<Allocation>,
    context: Arc<Context>,
}

impl Neighbour {
    /// Opens a GPU, and holds nothing yet.
    pub fn open(kind: DriverKind, ordinal: usize) -> Result<Self> {
        Ok(Self { pieces: Vec::new(), context: Context::new(kind.platform()?.open(ordinal)?)? })
    }

    /// The bytes that no process holds.
    pub fn free(&self) -> Result<u64> {
        Ok(self.context.free_bytes()? as u64)
    }

    /// Takes or frees memory so as to hold `bytes`, rounded down to 64 MiB, or all that it can get
    /// if that is less. Returns what it holds.
    pub fn hold(&mut self, bytes: u64) -> Result<u64> {
        let pieces = bytes as usize / PIECE_BYTES;
        self.pieces.truncate(pieces);
        while self.pieces.len() < pieces {
            match self.context.allocate(PIECE_BYTES, usize::MAX, "a neighbour") {
                Err(Error::OutOfMemory { .. }) => break,
                piece => self.pieces.push(piece?),
            }
        }
        Ok(self.context.allocated_bytes() as u64)
    }
}
