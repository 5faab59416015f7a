//! How a queue waits for the disk, on the emulator.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use super::{Gpu, Queue};
use crate::backend::cuda::card::Overrides;
use crate::backend::cuda::driver::{Context, Emulator, Platform};
use crate::backend::cuda::memory::{Disk, Pace};
use crate::backend::{Gate, Keep, Pause, TraceEvent};
use crate::error::{Error, Result};

/// Many heartbeats. A slow machine can hide a fault in this time, but cannot invent one.
const A_WHILE: Duration = Duration::from_millis(50);

/// Has urgent work waiting at all times, which is a closure.
struct Urgent<F>(F);

impl<F: FnMut() -> Result<()>> Gate for Urgent<F> {
    fn acquire(&mut self, _: Keep) -> Result<()> {
        Ok(())
    }

    fn release(&mut self) {}

    fn should_pause(&mut self, _: Pause) -> bool {
        true
    }

    fn pause(&mut self, _: Pause) -> Result<()> {
        self.0()
    }

    fn record(&mut self, _: TraceEvent) {}
}

fn wait_for(
    urgent: impl FnMut() -> Result<()>,
    transfer: impl FnOnce(&Pace) -> Result<()> + Send,
) -> Result<()> {
    let emulator = Emulator::new(0, 64 << 20);
    let (context, card) =
        (Context::new(Platform::open(&emulator, 0)?)?, emulator.devices()?.remove(0).card);
    let gpu = Gpu::load(context, card, Overrides::default(), Arc::new(Disk::new(None)))?;
    Queue::begin(&gpu, &mut Urgent(urgent), Keep::Cached, true)?.wait_for("read", transfer)
}

#[test]
fn urgent_work_runs_during_a_read_that_does_not_end() {
    let (ran, has_run) = std::sync::mpsc::channel();
    let stuck_read = move |pace: &Pace| {
        let _reading = pace.read()?;
        (0..3).for_each(|_| has_run.recv_timeout(Duration::from_secs(60)).unwrap());
        Ok(())
    };
    let urgent = || {
        let _ = ran.send(());
        Ok(())
    };
    wait_for(urgent, stuck_read).unwrap();
}

#[test]
fn no_read_begins_while_urgent_work_runs_or_after_a_cancellation() {
    let (reads, is_called_off) = (AtomicUsize::new(0), AtomicBool::new(false));
    let urgent = || {
        let before = reads.load(SeqCst);
        sleep(A_WHILE);
        // The one that had begun may end.
        assert!(reads.load(SeqCst) <= before + 1);
        is_called_off.store(true, SeqCst);
        Err(Error::Cancelled)
    };
    let read_for_ever = |pace: &Pace| loop {
        let _reading = pace.read()?;
        sleep(Duration::from_millis(1));
        reads.fetch_add(1, SeqCst);
    };
    let outcome = wait_for(urgent, read_for_ever);
    assert!(matches!(outcome, Err(Error::Cancelled)) && is_called_off.load(SeqCst));
}

#[test]
fn a_copy_that_waits_for_the_gpu_gives_no_heartbeat() {
    let hung_copy = |_: &Pace| {
        sleep(A_WHILE);
        Ok(())
    };
    wait_for(|| panic!("the gate was asked"), hung_copy).unwrap();
}
