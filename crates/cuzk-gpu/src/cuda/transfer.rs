//! Moves bytes between the device and unpinned memory or files, on several threads at once.
//!
//! Each thread fills a small pinned buffer and sends it on a stream of its own, so reading, copying
//! and running kernels all overlap.

use std::sync::Arc;

use parking_lot::Mutex;

use super::context::{Context, Pinned, Region, Stream};
use crate::Result;
use crate::key::{ProvingKey, Query};
use crate::threads::join;

/// A whole number of points of either curve, and small enough to stay in the processor's cache.
const PIECE_BYTES: usize = 3 << 20;
/// Enough to fill the bus from memory, and a disk's queue.
const MAX_THREADS: usize = 12;

/// Where bytes come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Bytes(&'a [u8]),
    /// A query's points, from this one on.
    Key(&'a ProvingKey, Query, usize),
    Pinned(Region),
}

impl Source<'_> {
    /// The part that starts `offset` bytes in.
    fn after(self, offset: usize) -> Self {
        match self {
            Self::Bytes(bytes) => Self::Bytes(&bytes[offset..]),
            Self::Key(key, query, first) => {
                Self::Key(key, query, first + offset / query.curve().point_bytes())
            }
            Self::Pinned(region) => Self::Pinned(region.after(offset)),
        }
    }
}

struct Bounce {
    stream: Stream,
    buffer: Pinned,
}

/// A pool of bounce buffers. It grows rather than make a caller wait for another.
pub struct Transfers {
    context: Arc<Context>,
    idle: Mutex<Vec<Bounce>>,
}

impl Transfers {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), idle: Mutex::default() }
    }

    /// Fills each region from its source, and waits. A region may be pinned memory, too.
    pub fn upload(&self, copies: &[(Region, Source)]) -> Result<()> {
        let pieces = copies.iter().flat_map(|&(to, source)| {
            let step = if let Source::Pinned(_) = source { to.len().max(1) } else { PIECE_BYTES };
            (0..to.len())
                .step_by(step)
                .map(move |at| (to.part(at, step.min(to.len() - at)), source.after(at)))
        });
        self.share(pieces.collect(), |Bounce { stream, buffer }, (to, source)| {
            let from = match source {
                Source::Pinned(region) => region,
                Source::Bytes(bytes) => {
                    buffer.bytes()[..to.len()].copy_from_slice(&bytes[..to.len()]);
                    buffer.region()
                }
                Source::Key(key, query, first) => {
                    let points = first..first + to.len() / query.curve().point_bytes();
                    key.read(query, points, &mut buffer.bytes()[..to.len()])?;
                    buffer.region()
                }
            };
            stream.copy(to, from.part(0, to.len()))?;
            stream.wait()
        })
    }

    /// Puts arrays one after another at the front of `room`, which is [`room_for`] them or larger.
    pub fn upload_arrays<const N: usize>(
        &self,
        room: &mut Region,
        arrays: [&[u8]; N],
    ) -> Result<[Region; N]> {
        let mut copies = Vec::new();
        for bytes in arrays {
            copies.push((room.take(bytes.len())?, Source::Bytes(bytes)));
        }
        self.upload(&copies)?;
        Ok(std::array::from_fn(|index| copies[index].0))
    }

    /// Fills `out` from the start of `from`, and waits.
    pub fn download(&self, from: Region, out: &mut [u8]) -> Result<()> {
        let pieces = out.chunks_mut(PIECE_BYTES).enumerate().collect();
        self.share(pieces, |Bounce { stream, buffer }, (index, out): (usize, &mut [u8])| {
            stream.copy(buffer.region(), from.part(index * PIECE_BYTES, out.len()))?;
            stream.wait()?;
            out.copy_from_slice(&buffer.bytes()[..out.len()]);
            Ok(())
        })
    }

    fn share<T: Send>(
        &self,
        pieces: Vec<T>,
        send: impl Fn(&mut Bounce, T) -> Result<()> + Sync,
    ) -> Result<()> {
        let threads = (pieces.len() / 4).clamp(1, MAX_THREADS);
        let pieces = Mutex::new(pieces.into_iter());
        let work = || {
            let idle = self.idle.lock().pop();
            let mut bounce = match idle {
                Some(bounce) => bounce,
                None => Bounce {
                    stream: self.context.stream()?,
                    buffer: self.context.pin(PIECE_BYTES, "a transfer buffer")?,
                },
            };
            std::iter::from_fn(|| pieces.lock().next())
                .try_for_each(|piece| send(&mut bounce, piece))?;
            self.idle.lock().push(bounce);
            Ok(())
        };
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
            others.into_iter().map(join).fold(work(), Result::and)
        })
    }
}

/// The room that [`Transfers::upload_arrays`] needs.
pub fn room_for(arrays: &[&[u8]]) -> usize {
    arrays.iter().map(|bytes| Region::room(bytes.len())).sum()
}
