//! Points in a file, read and written by position.

use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::arith::Curve;
use crate::arith::point::{Point, identities};
use crate::error::{Error, Result};
use crate::query::Query;

/// The points that one task reads and decodes.
const TASK_POINTS: usize = 1 << 13;

impl Query {
    /// The group that its points are in.
    pub const fn curve(self) -> Curve {
        if matches!(self, Self::BG2) { Curve::G2 } else { Curve::G1 }
    }
}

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
    holds: Holds,
}

/// What a file holds, which decides what a failed read is called.
#[derive(Clone, Copy)]
pub(crate) enum Holds {
    Unknown,
    /// A key of this size.
    Params {
        bytes: u64,
    },
    /// A prepared key, or a step on the way to one.
    Prepared,
}

impl KeyFile {
    pub fn new(file: File, path: PathBuf) -> Self {
        Self { file, path, holds: Holds::Unknown }
    }

    pub fn holding(self, holds: Holds) -> Self {
        Self { holds, ..self }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let path = path.to_owned();
        match File::open(&path) {
            Ok(file) => Ok(Self::new(file, path)),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Err(Error::KeyMissing { path }),
            Err(cause) => Err(Error::Io { path, cause }),
        }
    }

    pub fn error(&self, cause: std::io::Error) -> Error {
        Error::Io { path: self.path.clone(), cause }
    }

    /// The error for bytes in `query` that are no point.
    pub fn bad_point(&self, query: Query) -> Error {
        let path = self.path.clone();
        match self.holds {
            Holds::Prepared => Error::BadPrepared {
                path,
                reason: "it holds a point that is not on the curve".into(),
            },
            _ => Error::BadPoint { path, query },
        }
    }

    pub fn metadata(&self) -> Result<Metadata> {
        self.file.metadata().map_err(|cause| self.error(cause))
    }

    pub fn len(&self) -> Result<u64> {
        Ok(self.metadata()?.len())
    }

    pub fn set_len(&self, len: u64) -> Result<()> {
        self.file.set_len(len).map_err(|cause| self.error(cause))
    }

    pub fn remove(&self) -> Result<()> {
        std::fs::remove_file(&self.path).map_err(|cause| self.error(cause))
    }

    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let Err(cause) = self.file.read_exact_at(out, offset) else { return Ok(()) };
        let (path, is_short) = (self.path.clone(), cause.kind() == ErrorKind::UnexpectedEof);
        Err(match self.holds {
            Holds::Params { bytes } if is_short => {
                Error::KeyTruncated { path, expected: bytes, found: self.len()? }
            }
            Holds::Prepared if is_short => {
                Error::BadPrepared { path, reason: "it is truncated".into() }
            }
            Holds::Prepared => Error::BadPrepared { path, reason: cause.to_string() },
            _ => Error::Io { path, cause },
        })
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
                *point = P::decode(bytes).ok_or_else(|| self.bad_point(extent.query))?;
            }
            Ok(())
        })
    }

    /// Encodes `points` into `extent`, which is as long.
    pub fn write_points<P: Point>(&self, extent: Extent, points: &[P]) -> Result<()> {
        let size = P::CURVE.point_bytes();
        points.par_chunks(TASK_POINTS).enumerate().try_for_each_init(
            Vec::new,
            |bytes, (task, points)| {
                bytes.resize(points.len() * size, 0);
                points
                    .iter()
                    .zip(bytes.chunks_exact_mut(size))
                    .for_each(|(point, out)| point.encode(out));
                self.write(extent.offset + (task * TASK_POINTS * size) as u64, bytes)
            },
        )
    }

    pub fn all_points<P: Point>(&self, extent: Extent) -> Result<Vec<P>> {
        let mut points = identities(extent.len);
        self.read_points(extent, &mut points)?;
        Ok(points)
    }
}
