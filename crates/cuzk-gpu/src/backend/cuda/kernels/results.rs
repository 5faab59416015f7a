//! Small outputs, which kernels write straight to host memory.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crate::backend::cuda::driver::Context;
use crate::backend::cuda::memory::{Buffer, Element, Pages, SliceMut, padded};
use crate::error::Result;

/// Room for the sums of an MSM's largest batch of windows, twice.
const MAILBOX_BYTES: usize = 4 << 20;

/// Pinned memory for outputs that the host has not read yet.
pub struct Mailbox {
    buffer: Buffer,
    used: usize,
}

/// The outputs that a queue has read.
#[derive(Default)]
pub struct Results(Vec<u8>);

/// Where an output will be among its queue's [`Results`].
pub struct Receipt<T>(Range<usize>, PhantomData<T>);

impl Mailbox {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self { buffer: Pages::new(MAILBOX_BYTES, "results")?.pin(context)?.into(), used: 0 })
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.used + bytes <= MAILBOX_BYTES
    }

    /// Room for an output that will follow `results`.
    pub fn take<T>(
        &mut self,
        len: usize,
        results: &Results,
    ) -> Result<(SliceMut<'_, T>, Receipt<T>)> {
        let (start, bytes) = (results.0.len() + self.used, len * size_of::<T>());
        let mut arena = self.buffer.arena();
        arena.take::<u8>(self.used)?;
        let slice = arena.take(len)?;
        self.used += padded(bytes);
        Ok((slice, Receipt(start..start + bytes, PhantomData)))
    }

    /// Waits for all kernels, polling until `deadline`, and moves their outputs to `results`.
    pub fn empty_into(
        &mut self,
        context: &Context,
        deadline: Instant,
        results: &mut Results,
    ) -> Result<()> {
        let used = std::mem::take(&mut self.used);
        context.compute().wait_polling(deadline)?;
        let address = self.buffer.slice::<u8>().address();
        // SAFETY: the buffer is host memory with that many bytes. The kernels that wrote it are
        // done, and no other can be given it during this borrow.
        results.0.extend(unsafe { std::slice::from_raw_parts(address as *const u8, used) });
        Ok(())
    }
}

impl Results {
    /// Fills `out`, which is as long as the output.
    pub fn read<T: Element>(&self, receipt: &Receipt<T>, out: &mut [T]) {
        T::bytes_mut(out).copy_from_slice(&self.0[receipt.0.clone()]);
    }
}

impl<T> Receipt<T> {
    pub fn len(&self) -> usize {
        self.0.len() / size_of::<T>()
    }
}
