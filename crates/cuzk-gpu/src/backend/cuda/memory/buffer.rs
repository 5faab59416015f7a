//! Owned device memory.

use std::marker::PhantomData;
use std::sync::Arc;

use super::disk::Pace;
use super::pinned::{Pages, Pinned};
use super::slice::{Arena, Element, Slice, SliceMut, Vacant, padded};
use super::transfer::{Source, Transfers};
use crate::backend::cuda::driver::{Allocation, Context, Event};
use crate::error::Result;

/// Memory that kernels may use. Dropping it waits for them.
pub struct Buffer(Storage);

enum Storage {
    Device(Allocation),
    /// Kernels reach it over the bus.
    Host(Pinned),
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.extent().1
    }

    pub fn slice<T>(&self) -> Slice<'_, T> {
        let (address, bytes) = self.extent();
        // SAFETY: both kinds of storage wait before they free.
        unsafe { Slice::<u8>::new(address, bytes) }.cast()
    }

    pub fn slice_mut<T>(&mut self) -> SliceMut<'_, T> {
        let (address, bytes) = self.extent();
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { SliceMut::<u8>::new(address, bytes) }.cast()
    }

    pub fn arena(&mut self) -> Arena<'_> {
        Arena(self.slice_mut())
    }

    /// An array of the [`Bundle`] that filled this buffer.
    pub fn get<T>(&self, array: Array<T>) -> Slice<'_, T> {
        self.slice::<u8>().part(array.offset, array.bytes).cast()
    }

    /// Keeps device memory for a later copy, which then waits only for the kernels queued so far.
    /// Host memory is freed.
    pub fn retire(self, pace: &Pace) -> Result<Option<Idle>> {
        match self.0 {
            Storage::Host(pinned) => pinned.free(pace).map(|()| None),
            Storage::Device(allocation) => {
                let mark = Some(Arc::new(allocation.context().compute().mark()?));
                Ok(Some(Idle { allocation, mark }))
            }
        }
    }

    fn extent(&self) -> (u64, usize) {
        match &self.0 {
            Storage::Device(allocation) => (allocation.address(), allocation.bytes()),
            Storage::Host(pinned) => (pinned.address(), pinned.bytes()),
        }
    }
}

impl From<Pinned> for Buffer {
    fn from(pinned: Pinned) -> Self {
        Self(Storage::Host(pinned))
    }
}

/// Device memory that no new kernel can be given.
pub struct Idle {
    allocation: Allocation,
    mark: Option<Arc<Event>>,
}

impl From<Allocation> for Idle {
    fn from(allocation: Allocation) -> Self {
        Self { allocation, mark: None }
    }
}

impl From<Idle> for Buffer {
    fn from(idle: Idle) -> Self {
        Self(Storage::Device(idle.allocation))
    }
}

impl Idle {
    pub fn bytes(&self) -> usize {
        self.allocation.bytes()
    }

    pub fn vacant(&mut self) -> Vacant<'_> {
        // SAFETY: the allocation waits before it frees, and the borrow is exclusive.
        let all = unsafe { SliceMut::new(self.allocation.address(), self.bytes()) };
        Vacant { arena: Arena(all), mark: self.mark.clone() }
    }
}

/// Host arrays that are to share one buffer.
#[derive(Default)]
pub struct Bundle<'a> {
    arrays: Vec<(usize, &'a [u8])>,
    bytes: usize,
}

/// Where an array of a [`Bundle`] is in its buffer.
#[derive(Clone, Copy)]
pub struct Array<T> {
    offset: usize,
    bytes: usize,
    element: PhantomData<T>,
}

impl<'a> Bundle<'a> {
    pub fn push<T: Element>(&mut self, values: &'a [T]) -> Array<T> {
        let (offset, bytes) = (self.bytes, T::bytes(values));
        self.arrays.push((offset, bytes));
        self.bytes += padded(bytes.len());
        Array { offset, bytes: bytes.len(), element: PhantomData }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Copies the arrays to the device.
    pub fn upload(&self, mut memory: Idle, transfers: &Transfers, pace: &Pace) -> Result<Buffer> {
        let mut vacant = memory.vacant();
        let copy =
            |&(_, bytes): &(_, &'a [u8])| Ok((vacant.take(bytes.len())?, Source::Bytes(bytes)));
        transfers.upload(pace, self.arrays.iter().map(copy).collect::<Result<_>>()?)?;
        Ok(memory.into())
    }

    /// Copies the arrays to pinned host memory.
    pub fn pin(&self, context: &Arc<Context>, pace: &Pace) -> Result<Buffer> {
        let mut pages = Pages::new(self.bytes, "witnesses")?;
        for &(offset, bytes) in &self.arrays {
            let pieces = pages[offset..].chunks_mut(Pages::PIECE).zip(bytes.chunks(Pages::PIECE));
            for (to, from) in pieces {
                pace.step()?;
                to[..from.len()].copy_from_slice(from);
            }
        }
        Ok(pages.pin_in_pieces(context, Pages::PIECE, pace)?.into())
    }
}
