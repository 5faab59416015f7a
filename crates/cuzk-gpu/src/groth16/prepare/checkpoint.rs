//! The files of an unfinished preparation.
//!
//! `OUT.partial` becomes the prepared key. `OUT.work` holds the number of steps done, and room for
//! two more vectors of points. No step writes what it reads, so a killed one can be repeated.

use std::fs;
use std::path::Path;

use cuzk_pce::CompiledCircuit;
use xxhash_rust::xxh3::xxh3_128;

use super::points::Vector;
use crate::error::Result;
use crate::key::draft::lock_beside;
use crate::key::file::{Extent, Holds, KeyFile};
use crate::key::prepared::Header;

/// The hash of the prepared key's header, and the number of steps done.
const RECORD_BYTES: usize = 16 + 1;

pub(super) struct Checkpoint {
    pub partial: KeyFile,
    work: KeyFile,
}

impl Checkpoint {
    pub fn lock(out: &Path) -> Result<Self> {
        let lock = |suffix| lock_beside(out, suffix).map(|file| file.holding(Holds::Prepared));
        Ok(Self { partial: lock("partial")?, work: lock("work")? })
    }

    /// Λ and `L + F` in their final places, then the two scratch vectors. Each but the first has
    /// room for a point in every row, or in every column.
    pub fn vectors(&self, header: &Header, circuit: &CompiledCircuit) -> [Vector<'_>; 4] {
        let [lagrange, sum] = header.sections(circuit);
        let sum = Extent { len: lagrange.len.max(sum.len), ..sum };
        let first = Extent { offset: RECORD_BYTES as u64, ..sum };
        let second = Extent { offset: first.end(), ..first };
        [(&self.partial, lagrange), (&self.partial, sum), (&self.work, first), (&self.work, second)]
            .map(|(file, extent)| Vector { file, extent })
    }

    /// The steps that earlier calls finished for this very header.
    pub fn steps_done(&self, header: &Header) -> u8 {
        let mut found = vec![0; header.bytes().len()];
        match (self.partial.read(0, &mut found), self.work.read_array::<RECORD_BYTES>(0)) {
            (Ok(()), Ok([hash @ .., steps])) if found == header.bytes() && hash == tag(header) => {
                steps
            }
            _ => 0,
        }
    }

    /// Empties both files, for a fresh start.
    pub fn restart(&self, header: &Header) -> Result<()> {
        self.work.set_len(0)?;
        self.work.sync()?;
        self.partial.set_len(0)?;
        self.partial.write(0, header.bytes())
    }

    /// Notes that `steps` steps are done, once their results are on the disk.
    pub fn record(&self, header: &Header, steps: u8) -> Result<()> {
        self.partial.sync()?;
        self.work.sync()?;
        self.work.write(0, &[&tag(header)[..], &[steps]].concat())?;
        self.work.sync()
    }

    pub fn publish(self, out: &Path) -> Result<()> {
        self.partial.sync()?;
        fs::rename(&self.partial.path, out).map_err(|cause| self.partial.error(cause))?;
        self.work.remove()
    }

    pub fn discard(self) -> Result<()> {
        self.partial.remove().and(self.work.remove())
    }
}

fn tag(header: &Header) -> [u8; 16] {
    xxh3_128(header.bytes()).to_le_bytes()
}
