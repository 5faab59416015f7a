//! Runs of points in a file, read and written by position.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::Query;
use crate::arith::point::{Point, identities};
use crate::{Error, Result};

/// The points that one task reads and decodes.
const TASK_POINTS: usize = 1 << 13;

/// Points that follow one another in a file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    /// The query that they belong to, or derive from.
    pub query: Query,
    pub offset: u64,
    pub len: usize,
}

impl Extent {
    pub fn bytes(self) -> u64 {
        self.len as u64 * self.query.curve().point_bytes() as u64
    }

    pub fn end(self) -> u64 {
        self.offset + self.bytes()
    }

    /// The points in `range`.
    pub fn part(self, range: Range<usize>) -> Result<Self> {
        let found = range.start.max(range.end);
        if found > self.len {
            return Err(Error::Size { what: "points in the query", expected: self.len, found });
        }
        Ok(Self { offset: Self { len: range.start, ..self }.end(), len: range.len(), ..self })
    }
}

/// An open file whose errors name it.
pub(crate) struct KeyFile {
    pub file: File,
    pub path: PathBuf,
}

impl KeyFile {
    pub fn open(path: &Path) -> Result<Self> {
        let path = path.to_owned();
        match File::open(&path) {
            Ok(file) => Ok(Self { file, path }),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Err(Error::KeyMissing { path }),
            Err(cause) => Err(Error::Io { path, cause }),
        }
    }

    pub fn error(&self, cause: std::io::Error) -> Error {
        Error::Io { path: self.path.clone(), cause }
    }

    pub fn len(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(|cause| self.error(cause))?.len())
    }

    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(out, offset).map_err(|cause| self.error(cause))
    }

    pub fn read_array<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read(offset, &mut bytes)?;
        Ok(bytes)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, offset).map_err(|cause| self.error(cause))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_all().map_err(|cause| self.error(cause))
    }

    /// Decodes `extent` into the start of `out`, checking that each point is on the curve.
    pub fn read_points<P: Point>(&self, extent: Extent, out: &mut [P]) -> Result<()> {
        let size = P::CURVE.point_bytes();
        let tasks = out[..extent.len].par_chunks_mut(TASK_POINTS).enumerate();
        tasks.try_for_each_init(Vec::new, |bytes, (task, points)| {
            bytes.resize(points.len() * size, 0);
            self.read(extent.offset + (task * TASK_POINTS * size) as u64, bytes)?;
            for (point, bytes) in points.iter_mut().zip(bytes.chunks_exact(size)) {
                *point = P::decode(bytes).ok_or_else(|| Error::BadPoint {
                    path: self.path.clone(),
                    query: extent.query,
                })?;
            }
            Ok(())
        })
    }

    pub fn all_points<P: Point>(&self, extent: Extent) -> Result<Vec<P>> {
        let mut points = identities(extent.len);
        self.read_points(extent, &mut points)?;
        Ok(points)
    }
}
