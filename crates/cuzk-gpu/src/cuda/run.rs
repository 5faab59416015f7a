//! One caller's turn at the device: its working memory, its slices of kernels and its results.
//!
//! Kernels are queued in *slices*. The host waits for one slice only after queueing the next, so
//! the device never idles, and more urgent work waits for two slices at most.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::context::{Buffer, Context, Event, Pinned, Region, Stream};
use super::device::Device;
use super::driver::Function;
use super::residency::Claim;
use crate::backend::{Gate, Keep, Pause, TraceEvent};
use crate::{Error, Result};

/// Room for the results of the largest batch of rows, twice.
const RESULT_BYTES: usize = 4 << 20;

/// A stream with its working memory. Reserved keys have one lane, and all other work the other.
pub struct Lane {
    stream: Stream,
    memory: Mutex<LaneMemory>,
}

struct LaneMemory {
    workspace: Option<Buffer>,
    /// Kernels write their results straight here.
    results: Pinned,
}

impl Lane {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let results = context.pin(RESULT_BYTES, "results")?;
        Ok(Self {
            stream: context.stream()?,
            memory: Mutex::new(LaneMemory { workspace: None, results }),
        })
    }

    pub fn is_busy(&self) -> bool {
        self.memory.is_locked()
    }

    /// Frees the working memory if nobody is using it, and says whether there was any.
    pub fn give_up_workspace(&self) -> bool {
        self.memory.try_lock().and_then(|mut memory| memory.workspace.take()).is_some()
    }
}

struct Slice {
    name: &'static str,
    start: Event,
    end: Event,
}

pub struct Run<'a> {
    pub device: &'a Device,
    keep: Keep,
    gate: &'a mut dyn Gate,
    /// `None` only while other work has the lane.
    memory: Option<MutexGuard<'a, LaneMemory>>,
    /// Whether the wanted working memory was refused. Asking again would evict keys for nothing.
    is_cramped: bool,
    /// Ties the device's clock to the host's.
    origin: Option<(Event, Instant)>,
    slice_start: Option<Event>,
    in_flight: VecDeque<Slice>,
    /// How many slices may be unfinished while the host goes on.
    depth: usize,
    /// Evictable memory that queued kernels read.
    held: Vec<Box<dyn Send>>,
    results: Vec<u8>,
    /// The bytes of results that are still in the lane's memory.
    unread: usize,
}

impl<'a> Run<'a> {
    pub fn begin(
        device: &'a Device,
        keep: Keep,
        gate: &'a mut dyn Gate,
        deferred_sync: bool,
    ) -> Result<Self> {
        gate.acquire(keep)?;
        let mut run = Self {
            device,
            keep,
            gate,
            memory: Some(device.lane(keep).memory.lock()),
            is_cramped: false,
            origin: None,
            slice_start: None,
            in_flight: VecDeque::new(),
            depth: deferred_sync.into(),
            held: Vec::new(),
            results: Vec::new(),
            unread: 0,
        };
        let origin = run.stream().record()?;
        run.stream().wait()?;
        run.origin = Some((origin, Instant::now()));
        Ok(run)
    }

    pub fn keep(&self) -> Keep {
        self.keep
    }

    /// The lane's working memory, grown towards `wanted` bytes. It lasts until the next stage.
    pub fn workspace(&mut self, least: usize, wanted: usize) -> Result<Region> {
        let (device, keep) = (self.device, self.keep);
        let wanted =
            if self.is_cramped { least } else { device.workspace_bytes(keep, least, wanted) };
        let present = self.memory().workspace.as_ref().map(Buffer::region);
        if let Some(region) = present.filter(|region| region.len() >= wanted) {
            return Ok(region);
        }
        self.drain()?;
        self.memory().workspace = None;
        let allocate = |bytes| device.allocate(bytes, "working memory", Claim::Work(keep));
        let buffer = match allocate(wanted) {
            Err(Error::OutOfMemory { .. }) => {
                self.is_cramped = true;
                allocate(least)
            }
            outcome => outcome,
        }?;
        Ok(self.memory().workspace.insert(buffer).region())
    }

    /// Queues a kernel with at least `threads` threads.
    pub fn launch(&mut self, function: &Function, threads: usize, args: &[u64]) -> Result<()> {
        self.launch_blocks(function, threads.div_ceil(function.threads), args)
    }

    pub fn launch_blocks(
        &mut self,
        function: &Function,
        blocks: usize,
        args: &[u64],
    ) -> Result<()> {
        self.open_slice()?.launch(function, blocks, args)
    }

    pub fn zero(&mut self, region: Region) -> Result<()> {
        self.open_slice()?.zero(region)
    }

    /// Marks the end of the work queued so far.
    pub fn mark(&self) -> Result<Event> {
        self.stream().record()
    }

    /// Keeps shared memory from being evicted until the work queued so far is done.
    pub fn hold(&mut self, memory: impl Send + 'static) {
        self.held.push(Box::new(memory));
    }

    /// Zeroed room for a kernel's output, and where [`results`](Self::results) will have it.
    pub fn result(&mut self, bytes: usize) -> Result<(Region, Range<usize>)> {
        let room = Region::room(bytes);
        if self.unread + room > RESULT_BYTES {
            self.drain()?;
        }
        let (at, start) = (self.unread, self.results.len() + self.unread);
        self.unread += room;
        let results = &mut self.memory().results;
        results.bytes()[at..at + bytes].fill(0);
        Ok((results.region().part(at, bytes), start..start + bytes))
    }

    /// Waits for all work, and returns every result so far.
    pub fn results(&mut self) -> Result<&[u8]> {
        self.drain()?;
        Ok(&self.results)
    }

    /// Ends a slice, which the timeline will show as `name`.
    pub fn end_slice(&mut self, name: &'static str) -> Result<()> {
        if let Some(start) = self.slice_start.take() {
            self.in_flight.push_back(Slice { name, start, end: self.mark()? });
        }
        self.retire(self.depth)?;
        if self.gate.should_pause(Pause::Slice) {
            self.drain()?;
            self.gate.pause(Pause::Slice)?;
        }
        Ok(())
    }

    /// Ends a stage. Other work may now overwrite the working memory and evict the key.
    pub fn end_stage(&mut self) -> Result<()> {
        if self.gate.should_pause(Pause::Stage) {
            self.drain()?;
            self.memory = None;
            self.gate.pause(Pause::Stage)?;
        }
        Ok(())
    }

    /// Times `copy`, which moves data while the device waits.
    pub fn transfer<T>(
        &mut self,
        name: &'static str,
        copy: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        let outcome = copy()?;
        self.gate.record(TraceEvent { name, computes: false, start, duration: start.elapsed() });
        Ok(outcome)
    }

    /// Waits for all work queued so far.
    pub fn drain(&mut self) -> Result<()> {
        self.retire(0)?;
        self.stream().wait()?;
        self.held.clear();
        let unread = std::mem::take(&mut self.unread);
        if let Some(memory) = &mut self.memory {
            self.results.extend_from_slice(&memory.results.bytes()[..unread]);
        }
        Ok(())
    }

    fn stream(&self) -> &'a Stream {
        &self.device.lane(self.keep).stream
    }

    fn memory(&mut self) -> &mut LaneMemory {
        self.memory.get_or_insert_with(|| self.device.lane(self.keep).memory.lock())
    }

    fn open_slice(&mut self) -> Result<&'a Stream> {
        if self.slice_start.is_none() {
            self.slice_start = Some(self.mark()?);
        }
        Ok(self.stream())
    }

    /// Waits until only `left` slices are unfinished.
    fn retire(&mut self, left: usize) -> Result<()> {
        for Slice { name, start, end } in
            self.in_flight.drain(..self.in_flight.len().saturating_sub(left))
        {
            end.wait()?;
            if let Some((origin, instant)) = &self.origin {
                let (start, duration) = (*instant + start.since(origin)?, end.since(&start)?);
                self.gate.record(TraceEvent { name, computes: true, start, duration });
            }
        }
        Ok(())
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if self.memory.is_some() {
            // No memory may change hands under a running kernel. After a fault none runs.
            let _ = self.stream().wait();
        }
        self.memory = None;
        self.gate.release();
    }
}
