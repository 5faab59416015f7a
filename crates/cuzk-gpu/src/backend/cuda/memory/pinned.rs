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
        // Only a hint: huge pages are quicker to fault in and to lock.
        #[cfg(target_os = "linux")]
        let _ = pages.advise(Advice::HugePage);
        Ok(Self(pages))
    }

    /// Locks the pages as one range, which copies can use.
    pub fn pin(mut self, context: &Arc<Context>) -> Result<Pinned> {
        // SAFETY: `Pinned` drops its registrations before its pages.
        let registration = unsafe { context.pin(&mut self) }?;
        Ok(Pinned { _registrations: vec![registration], pages: self })
    }

    /// Locks the pages with yield points on the way. Only kernels can use the result as a whole.
    pub(super) fn pin_in_pieces(self, context: &Arc<Context>, pace: &Pace) -> Result<Pinned> {
        let mut pinned = Pinned { _registrations: Vec::new(), pages: self };
        for piece in pinned.pages.chunks_mut(Self::PIECE) {
            // SAFETY: as above.
            pinned._registrations.push(pace.step(|| unsafe { context.pin(piece) })?);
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
    _registrations: Vec<Registration>,
    pages: Pages,
}

impl Pinned {
    pub fn address(&self) -> u64 {
        self.pages.0.as_ptr() as u64
    }

    pub fn bytes(&self) -> usize {
        self.pages.0.len()
    }

    /// # Safety
    /// No copy or kernel that uses the memory is unfinished.
    pub(super) unsafe fn contents(&mut self) -> &mut [u8] {
        &mut self.pages
    }
}
