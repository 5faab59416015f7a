//! One caller's kernels, from taking its gate to releasing it.
//!
//! Kernels are queued in *slices*. The host waits for one slice only after queueing the next, so
//! the device never idles, and more urgent work waits for two slices at most.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::args::Kernel;
use super::gpu::Gpu;
use super::results::{Mailbox, Receipt, Results};
use crate::backend::cuda::driver::{Event, Stream};
use crate::backend::cuda::memory::{Arena, Element, Pace, PtrMut, Slice, SliceMut, Source};
use crate::backend::{Gate, Keep, Pause, TraceEvent};
use crate::error::Result;
use crate::threads::join;

/// How often the gate hears from a holder that waits for the disk.
const HEARTBEAT: Duration = Duration::from_millis(5);
/// For this long a caller polls the device, and only then sleeps. Waking takes about 0.15 ms, which
/// would leave the device idle between the short slices of a small job.
const POLLING: Duration = Duration::from_millis(40);

struct KernelSlice {
    name: &'static str,
    start: Event,
    end: Event,
}

/// Releases the gate when dropped.
struct Held<'a>(&'a mut dyn Gate);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.release();
    }
}

pub struct Queue<'a> {
    pub gpu: &'a Gpu,
    /// Ties the device's clock to the host's.
    origin: (Event, Instant),
    slice_start: Option<Event>,
    in_flight: VecDeque<KernelSlice>,
    /// How many slices may be unfinished while the host goes on.
    depth: usize,
    /// `None` only while the queue is dropped.
    mailbox: Option<Mailbox>,
    results: Results,
    /// Of the threads that read and copy for this caller.
    pace: Arc<Pace>,
    gate: Held<'a>,
}

impl<'a> Queue<'a> {
    /// Waits for the gate. `keep` says which workspace the caller will use.
    pub fn begin(
        gpu: &'a Gpu,
        gate: &'a mut dyn Gate,
        keep: Keep,
        deferred_sync: bool,
    ) -> Result<Self> {
        gate.acquire(keep)?;
        let gate = Held(gate);
        let origin = gpu.context.compute().mark()?;
        origin.wait_polling(Instant::now() + POLLING)?;
        let mailbox = gpu.mailboxes.lock().pop();
        Ok(Self {
            gpu,
            origin: (origin, Instant::now()),
            slice_start: None,
            in_flight: VecDeque::new(),
            depth: deferred_sync.into(),
            mailbox: Some(mailbox.map_or_else(|| Mailbox::new(&gpu.context), Ok)?),
            results: Results::default(),
            pace: Arc::default(),
            gate,
        })
    }

    /// Queues a kernel with at least `threads` threads.
    ///
    /// # Safety
    /// With these arguments and this grid, the kernel stays within the arrays that it is given.
    pub(super) unsafe fn launch<A>(
        &mut self,
        kernel: &Kernel<A>,
        threads: usize,
        args: A,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_blocks(kernel, threads.div_ceil(kernel.function.threads()), 0, args) }
    }

    /// Queues `blocks` thread blocks, each with `shared_bytes` of dynamic shared memory.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch).
    pub(super) unsafe fn launch_blocks<A>(
        &mut self,
        kernel: &Kernel<A>,
        blocks: usize,
        shared_bytes: usize,
        args: A,
    ) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        // SAFETY: the build checks that the kernel takes an `A`. Its pointers borrow memory that is
        // not freed or copied to before the kernel ends.
        unsafe { self.open_slice()?.launch(&kernel.function, blocks as u32, shared_bytes, &args) }
    }

    /// Queues a kernel that writes `len` results for the host, which start as zero bytes.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch).
    pub(super) unsafe fn launch_for_host<T, U, A>(
        &mut self,
        kernel: &Kernel<A>,
        threads: usize,
        len: usize,
        args: impl FnOnce(PtrMut<'a, U>) -> A,
    ) -> Result<Receipt<T>> {
        if !self.mailbox.as_ref().is_some_and(|mailbox| mailbox.has_room(len * size_of::<T>())) {
            self.drain()?;
        }
        let mailbox = self.mailbox.as_mut().expect("the queue is not being dropped");
        let (out, receipt) = mailbox.take::<T>(len, &self.results)?;
        let (address, bytes) = (out.as_slice().address(), out.as_slice().bytes());
        // SAFETY: only this kernel gets the room, and the mailbox waits before it is read or freed.
        unsafe {
            self.open_slice()?.zero(address, bytes)?;
            self.launch(kernel, threads, args(PtrMut::new(address)))?;
        }
        Ok(receipt)
    }

    /// The most threads in one launch of a kernel whose threads each do a scalar multiplication.
    /// That keeps a launch near 0.1 s on any card, far below a display watchdog's limit of seconds,
    /// and is enough waves of blocks that the last one's idle time is small.
    pub(super) fn long_threads(&self) -> usize {
        self.gpu.card.processors * (12 << 10)
    }

    pub fn zero<T>(&mut self, array: &mut SliceMut<T>) -> Result<()> {
        let array = array.as_slice();
        // SAFETY: the borrow is exclusive, and later uses are ordered after this one.
        unsafe { self.open_slice()?.zero(array.address(), array.bytes()) }
    }

    /// Copies `values` to a new array in `arena`.
    pub fn upload<'m, T: Element>(
        &mut self,
        arena: &mut Arena<'m>,
        values: &[T],
    ) -> Result<SliceMut<'m, T>> {
        let mut array = arena.take(values.len())?;
        let target = array.reborrow().vacate(&self.gpu.context)?;
        self.gpu.transfers.upload(&self.pace, vec![(target, Source::Bytes(T::bytes(values)))])?;
        Ok(array)
    }

    /// Waits for all work, and fills `out` from `array`.
    pub fn download<T: Element>(&mut self, array: Slice<T>, out: &mut [T]) -> Result<()> {
        self.drain()?;
        self.gpu.transfers.download(array, out)
    }

    /// Waits for all work, and returns every result so far.
    pub fn results(&mut self) -> Result<&Results> {
        self.drain()?;
        Ok(&self.results)
    }

    /// Waits for all work, and releases the gate.
    pub fn finish(mut self) -> Result<Results> {
        self.drain()?;
        Ok(std::mem::take(&mut self.results))
    }

    /// Ends a slice, which the trace will show as `name`. Work on reserved keys may run here.
    pub fn end_slice(&mut self, name: &'static str) -> Result<()> {
        if let Some(start) = self.slice_start.take() {
            self.in_flight.push_back(KernelSlice { name, start, end: self.stream().mark()? });
        }
        self.retire(self.depth)?;
        self.offer(Pause::Slice)
    }

    /// Lets more urgent work run, if any waits.
    pub fn offer(&mut self, pause: Pause) -> Result<()> {
        if !self.gate.0.should_pause(pause) {
            return Ok(());
        }
        let pace = self.pace.clone();
        let _readers = pace.hold();
        self.drain()?;
        self.gate.0.pause(pause)
    }

    /// Runs `transfer` on another thread while `work` queues kernels.
    ///
    /// If the transfer takes longer, the trace shows the rest as `name`. Meanwhile the gate is asked
    /// at every heartbeat, unless the transfer itself is waiting for the GPU. So a slow disk neither
    /// holds up urgent work nor looks like a hung device, and a hung device still does.
    pub fn overlap<A: Send, B>(
        &mut self,
        name: &'static str,
        transfer: impl FnOnce(&Pace) -> Result<A> + Send,
        work: impl FnOnce(&mut Self) -> Result<B>,
    ) -> Result<(A, B)> {
        let (pace, (is_running, running)) = (&*self.pace.clone(), mpsc::channel::<()>());
        std::thread::scope(|scope| {
            let thread = scope.spawn(move || {
                let _until_the_end = is_running;
                transfer(pace)
            });
            let mut outcome = work(self).inspect_err(|_| pace.cancel());
            let (start, mut has_waited) = (Instant::now(), false);
            while running.recv_timeout(HEARTBEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                has_waited = true;
                if !pace.is_alive() {
                    continue;
                }
                if outcome.is_err() {
                    self.gate.0.should_pause(Pause::Slice);
                } else if let Err(error) = self.offer(Pause::Slice) {
                    pace.cancel();
                    outcome = Err(error);
                }
            }
            if has_waited {
                self.gate.0.record(TraceEvent {
                    name,
                    computes: false,
                    start,
                    duration: start.elapsed(),
                });
            }
            let transferred = join(thread);
            outcome.and_then(|worked| Ok((transferred?, worked)))
        })
    }

    /// [`overlap`](Self::overlap) with no kernels to queue.
    pub fn wait_for<A: Send>(
        &mut self,
        name: &'static str,
        transfer: impl FnOnce(&Pace) -> Result<A> + Send,
    ) -> Result<A> {
        Ok(self.overlap(name, transfer, |_| Ok(()))?.0)
    }

    /// Waits for all work queued so far.
    pub fn drain(&mut self) -> Result<()> {
        let mailbox = self.mailbox.as_mut().expect("the queue is not being dropped");
        mailbox.empty_into(&self.gpu.context, self.origin.1 + POLLING, &mut self.results)?;
        self.retire(0)
    }

    fn stream(&self) -> &'a Stream {
        self.gpu.context.compute()
    }

    fn open_slice(&mut self) -> Result<&'a Stream> {
        if self.slice_start.is_none() {
            self.slice_start = Some(self.stream().mark()?);
        }
        Ok(self.stream())
    }

    /// Waits until only `left` slices are unfinished.
    fn retire(&mut self, left: usize) -> Result<()> {
        let (origin, instant) = &self.origin;
        for KernelSlice { name, start, end } in
            self.in_flight.drain(..self.in_flight.len().saturating_sub(left))
        {
            end.wait_polling(*instant + POLLING)?;
            let (start, duration) = (*instant + start.since(origin)?, end.since(&start)?);
            self.gate.0.record(TraceEvent { name, computes: true, start, duration });
        }
        Ok(())
    }
}

impl Drop for Queue<'_> {
    /// The next holder of the gate finds the device idle.
    fn drop(&mut self) {
        if let Some(mut mailbox) = self.mailbox.take()
            && mailbox
                .empty_into(&self.gpu.context, self.origin.1 + POLLING, &mut self.results)
                .is_ok()
        {
            self.gpu.mailboxes.lock().push(mailbox);
        }
    }
}
