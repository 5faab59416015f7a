//! Moves bytes between the device and unpinned memory or files, on several threads at once.
//!
//! Each thread has a stream and two small pinned *bounce buffers*. It fills one while the other
//! crosses the bus, so reading, copying and running kernels all overlap.

use std::sync::Arc;

use parking_lot::Mutex;

use super::disk::{Disk, Pace};
use super::pinned::{Pages, Pinned};
use super::slice::{Element, Slice, Vacant};
use crate::backend::cuda::driver::{Context, Event, Stream};
use crate::error::{Result, expect_size};
use crate::key::{ProvingKey, Query};
use crate::threads::join;

/// A whole number of points of either curve, and small enough to stay in the processor's cache.
pub(super) const PIECE_BYTES: usize = 3 << 20;
/// Enough to fill the bus from memory, and a disk's queue.
const MAX_THREADS: usize = 12;
/// The fewest pieces that are worth a new channel.
const PIECES_PER_CHANNEL: usize = 4;

/// Where bytes come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Bytes(&'a [u8]),
    /// A query's points, from this one on.
    Key(&'a ProvingKey, Query, usize),
    Pinned(&'a Pinned),
}

/// One thread's means of copying. Dropping it waits for its copies.
struct Channel {
    stream: Stream,
    /// Each with the end of the copy that last used it. The first is the next to be used.
    bounce: [(Pinned, Option<Event>); 2],
}

impl Channel {
    fn new(context: &Arc<Context>) -> Result<Self> {
        let bounce = || Pages::new(PIECE_BYTES, "a bounce buffer")?.pin(context);
        Ok(Self { stream: context.stream()?, bounce: [(bounce()?, None), (bounce()?, None)] })
    }

    /// The start of the first bounce buffer, once no copy uses it.
    fn bounce(&mut self, bytes: usize) -> Result<&mut [u8]> {
        let (buffer, copy) = &mut self.bounce[0];
        copy.take().map_or(Ok(()), |copy| copy.wait())?;
        // SAFETY: only this channel's copies use the buffer, and the last of them is done.
        Ok(&mut unsafe { buffer.contents() }[..bytes])
    }

    /// Queues a copy of what [`bounce`](Self::bounce) gave, and moves on to the other buffer.
    ///
    /// # Safety
    /// Nothing else uses `to` until the stream is done, and it is no longer than the buffer.
    unsafe fn send(&mut self, to: Slice<u8>) -> Result<()> {
        // SAFETY: the caller's promise. The mark keeps the host off the buffer meanwhile.
        unsafe { self.stream.copy(to.address(), self.bounce[0].0.address(), to.len()) }?;
        self.bounce[0].1 = Some(self.stream.mark()?);
        self.bounce.swap(0, 1);
        Ok(())
    }
}

/// A device's channels. There are as many as were ever in use at once, so no caller waits for one.
pub struct Transfers {
    context: Arc<Context>,
    disk: Arc<Disk>,
    idle: Mutex<Vec<Channel>>,
}

impl Transfers {
    /// One channel is made at once, so that small urgent copies need no new memory.
    pub fn new(context: &Arc<Context>, disk: Arc<Disk>) -> Result<Self> {
        let idle = Mutex::new(vec![Channel::new(context)?]);
        Ok(Self { context: context.clone(), disk, idle })
    }

    /// Frees all channels but one.
    pub fn shrink(&self) {
        let mut idle = self.idle.lock();
        let kept = idle.len().min(1);
        let freed = idle.split_off(kept);
        drop(idle);
        drop(freed);
    }

    /// Fills each target from the start of its source, and waits.
    pub fn upload(&self, pace: &Pace, copies: Vec<(Vacant, Source)>) -> Result<()> {
        let mut pieces = Vec::new();
        for (target, source) in &copies {
            target.mark.as_ref().map_or(Ok(()), |mark| mark.wait())?;
            let to = target.arena.0.as_slice();
            let step = match source {
                Source::Pinned(pinned) => {
                    expect_size("bytes of pinned memory", to.len(), pinned.bytes())?;
                    pinned.bytes()
                }
                _ => PIECE_BYTES,
            };
            pieces.extend(to.chunks(step).zip((0..).step_by(step)).map(|piece| (piece, *source)));
        }
        self.share(pieces, |channel, ((to, offset), source)| match source {
            Source::Pinned(pinned) => {
                pace.step()?;
                // SAFETY: both are borrowed until `share` has waited, the target exclusively, and
                // are of one size. The kernels that used the target are done.
                unsafe { channel.stream.copy(to.address(), pinned.address(), to.len()) }?;
                // Otherwise gigabytes would be queued ahead of urgent work's copies.
                channel.stream.wait()
            }
            Source::Bytes(bytes) => {
                pace.step()?;
                channel.bounce(to.len())?.copy_from_slice(&bytes[offset..offset + to.len()]);
                // SAFETY: as above.
                unsafe { channel.send(to) }
            }
            Source::Key(key, query, first) => {
                let first = first + offset / query.curve().point_bytes();
                self.disk.read(pace, key, query, first, channel.bounce(to.len())?)?;
                // SAFETY: as above.
                unsafe { channel.send(to) }
            }
        })
    }

    /// Fills `out` from `from`, which the caller has waited for.
    pub fn download<T: Element>(&self, from: Slice<T>, out: &mut [T]) -> Result<()> {
        expect_size("elements to download", from.len(), out.len())?;
        let pieces =
            from.cast::<u8>().chunks(PIECE_BYTES).zip(T::bytes_mut(out).chunks_mut(PIECE_BYTES));
        self.share(pieces.collect(), |channel, (from, out)| {
            let (stream, to) = (&channel.stream, channel.bounce[0].0.address());
            // SAFETY: both have that many bytes, and the next line waits.
            unsafe { stream.copy(to, from.address(), out.len()) }?;
            stream.wait()?;
            out.copy_from_slice(channel.bounce(out.len())?);
            Ok(())
        })
    }

    /// Deals `pieces` out to threads. Every copy has ended when this returns or unwinds.
    fn share<T: Send>(
        &self,
        pieces: Vec<T>,
        copy: impl Fn(&mut Channel, T) -> Result<()> + Sync,
    ) -> Result<()> {
        let with_idle = self.idle.lock().len().min(pieces.len() / 2);
        let threads = (pieces.len() / PIECES_PER_CHANNEL).max(with_idle).clamp(1, MAX_THREADS);
        let pieces = Mutex::new(pieces.into_iter());
        let work = || {
            let idle = self.idle.lock().pop();
            let mut channel = idle.map_or_else(|| Channel::new(&self.context), Ok)?;
            std::iter::from_fn(|| pieces.lock().next())
                .try_for_each(|piece| copy(&mut channel, piece))?;
            channel.stream.wait()?;
            self.idle.lock().push(channel);
            Ok(())
        };
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
            others.into_iter().map(join).fold(work(), Result::and)
        })
    }
}
