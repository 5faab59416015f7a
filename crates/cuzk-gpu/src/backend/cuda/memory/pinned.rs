//! Page-locked host memory, which a GPU reads at the full speed of the bus.
//!
//! The pages are the process's own, and are filled before the driver locks them. The driver holds
//! up other calls while it locks, and locking pages that exist is the quick part.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use memmap2::{Advice, MmapMut};

use super::disk::Pace;
use crate::backend::cuda::driver::{Context, Registration};
use crate::error::{Error, Result};

/// Host memory that no GPU can reach yet.
pub struct Pages(MmapMut);

impl Pages {
    /// What is filled or locked between two yield points: some 10 ms of either.
    pub const PIECE: usize = 32 << 20;

    pub fn new(bytes: usize, what: &'static str) -> Result<Self> {
        let pages = MmapMut::map_anon(bytes.max(1))
            .map_err(|_| Error::OutOfMemory { what, bytes: bytes as u64 })?;
        // Huge pages are quicker to fault in and to lock, and a child process would have to copy
        // locked pages. Both are only hints.
        #[cfg(target_os = "linux")]
        let _ = [Advice::HugePage, Advice::DontFork].map(|advice| pages.advise(advice));
        Ok(Self(pages))
    }

    /// Locks the pages as one range, which copies can use.
    pub fn pin(self, context: &Arc<Context>) -> Result<Pinned> {
        self.pin_in_pieces(context, usize::MAX, &Pace::default())
    }

    /// Locks the pages with a yield point before each piece. A copy cannot cross pieces.
    pub(super) fn pin_in_pieces(
        mut self,
        context: &Arc<Context>,
        piece_bytes: usize,
        pace: &Pace,
    ) -> Result<Pinned> {
        let (address, bytes) = (self.as_mut_ptr() as u64, self.len());
        let mut pinned = Pinned { registrations: Vec::new(), pages: self, address, bytes };
        for piece in pinned.pages.chunks_mut(piece_bytes) {
            pace.step()?;
            // SAFETY: `Pinned` drops its registrations before its pages.
            pinned.registrations.push(unsafe { context.pin(piece) }?);
        }
        Ok(pinned)
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// Host memory that every GPU can reach. It gives out no safe reference to its bytes.
pub struct Pinned {
    registrations: Vec<Registration>,
    pages: Pages,
    address: u64,
    bytes: usize,
}

impl Pinned {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Frees the memory, with a yield point before each piece.
    pub(super) fn free(mut self, pace: &Pace) -> Result<()> {
        while !self.registrations.is_empty() {
            pace.step()?;
            self.registrations.pop();
        }
        pace.step()
    }

    /// # Safety
    /// No copy or kernel that uses the memory is unfinished.
    pub(super) unsafe fn contents(&mut self) -> &mut [u8] {
        &mut self.pages
    }
}
