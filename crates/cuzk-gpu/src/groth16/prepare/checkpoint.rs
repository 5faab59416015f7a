//! The results that preparation keeps on disk.

use blstrs::G1Affine;
use rayon::prelude::*;

use crate::Result;
use crate::arith::point::Point;
use crate::key::file::KeyFile;
use crate::key::prepared::{Digest, LEAF_POINTS, Section};
use crate::threads::on_threads;

/// The points in one write.
const BATCH: usize = 16 * LEAF_POINTS;
/// The writes in flight.
const THREADS: usize = 4;

/// A section at its place in a file.
#[derive(Clone, Copy)]
pub(super) struct Checkpoint<'a> {
    pub file: &'a KeyFile,
    pub section: Section,
    pub digest: Digest,
}

impl Checkpoint<'_> {
    pub fn exists(&self) -> Result<bool> {
        self.section.is_in(self.file)
    }

    pub fn load(&self) -> Result<Vec<G1Affine>> {
        self.file.all_points(self.section.extent)
    }

    pub fn save(&self, points: &[G1Affine]) -> Result<()> {
        self.digest.write_header(self.file)?;
        let mut leaves = vec![0; points.len().div_ceil(LEAF_POINTS)];
        let batches = points.chunks(BATCH).zip(leaves.chunks_mut(BATCH / LEAF_POINTS)).enumerate();
        on_threads(THREADS, batches, |bytes: &mut Vec<u8>, (batch, (points, leaves))| {
            bytes.resize(size_of_val(points), 0);
            let slots = bytes.par_chunks_mut(size_of::<G1Affine>());
            slots.zip(points).for_each(|(slot, point)| point.encode(slot));
            leaves.copy_from_slice(&Section::hash_leaves(bytes));
            let start = batch * BATCH;
            self.file.write(self.section.extent.part(start..start + points.len())?.offset, bytes)
        })?;
        self.section.seal(self.file, &leaves)?;
        self.file.sync()
    }

    /// Frees the file's space, for a checkpoint that has the file to itself.
    pub fn discard(&self) -> Result<()> {
        self.file.file.set_len(0).map_err(|cause| self.file.error(cause))
    }
}
