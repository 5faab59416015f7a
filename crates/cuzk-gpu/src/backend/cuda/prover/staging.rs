//! Finds memory for a group of witnesses.
//!
//! The best place is on the device, before the gate is taken. The next best is on the device once
//! the gate is held, when anything cached can give way. The last is pinned host memory.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::device::Device;
use super::load::if_room;
use super::residency::Priority;
use crate::backend::cuda::kernels::Queue;
use crate::backend::cuda::kernels::witness::{Destination, DeviceGroup, HostGroup};
use crate::backend::cuda::memory::{Charge, Pace};
use crate::backend::{Gate, Keep, TraceEvent, Tuning};
use crate::error::{Error, Result};
use crate::key::ProvingKey;

/// The right to some memory for witnesses.
struct Booking<'a> {
    device: &'a Device,
    key: &'a ProvingKey,
    /// Its part of the device's staged bytes.
    bytes: usize,
    _charge: Option<Charge>,
}

impl Drop for Booking<'_> {
    fn drop(&mut self) {
        self.device.staged_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// Device memory for `bytes` of witnesses, if there is room. Before the gate is held, that is beside
/// the workspace that the key should have; afterwards, beside the least that proves.
fn on_device<'a>(
    device: &'a Device,
    key: &'a ProvingKey,
    bytes: usize,
    holds_gate: bool,
) -> Result<Option<(Destination, Booking<'a>)>> {
    let (keep, spare) = device.store.update(key, |entry| {
        entry.group_bytes = entry.group_bytes.max(bytes);
        (entry.keep, entry.spare_staging.pop())
    });
    let spare = spare.filter(|spare| spare.bytes() >= bytes);
    // The next group of this key will be nearly, but not quite, as large.
    let size = spare.as_ref().map_or(bytes + bytes / 64, |spare| spare.bytes());
    let mut booking = Booking { device, key, bytes: 0, _charge: None };
    if keep == Keep::Cached {
        let (demand, budget) = (device.demand(key), device.budget()?.without(device.set_aside()));
        let quota = if holds_gate {
            let bytes = demand.needed() as u64;
            (budget.hard.checked_sub(demand.needed()))
                .ok_or(Error::OutOfMemory { what: "the workspace", bytes })?
        } else {
            let workspace =
                demand.shares(budget.soft, 0).workspace.max(device.workspace_bytes(keep));
            budget.hard.saturating_sub(workspace + demand.sizes.circuit_bytes)
        };
        let add = |staged: usize| Some(staged + size).filter(|&total| total <= quota);
        if device.staged_bytes.fetch_update(Relaxed, Relaxed, add).is_err() {
            return Ok(None);
        }
        booking.bytes = size;
    }
    let memory = match spare {
        None => if_room(device.allocate(size, "witnesses", Priority::Needed))?,
        spare => spare,
    };
    Ok(memory.map(|memory| (Destination::Device(memory), booking)))
}

/// Pinned memory for `bytes` of witnesses, if the key's footprint or the pinned pool covers it.
fn on_host<'a>(
    device: &'a Device,
    key: &'a ProvingKey,
    bytes: usize,
) -> Result<Option<(Destination, Booking<'a>)>> {
    let booking = |_charge| (Destination::Pinned, Booking { device, key, bytes: 0, _charge });
    if device.footprint(key)?.copies_witnesses {
        return Ok(Some(booking(None)));
    }
    Ok(device.pinner.charge(bytes).map(|charge| booking(Some(charge))))
}

/// A group that kernels can read.
pub struct Staged<'a> {
    pub group: DeviceGroup,
    is_on_host: bool,
    booking: Booking<'a>,
}

/// Takes the gate and stages `group`, in the order that `tuning` and the free memory allow. `None`
/// if there is no memory for the group anywhere.
pub fn begin<'a>(
    (device, key, keep): (&'a Device, &'a ProvingKey, Keep),
    group: HostGroup,
    tuning: &Tuning,
    gate: &'a mut dyn Gate,
) -> Result<Option<(Queue<'a>, Staged<'a>)>> {
    let (bytes, start) = (group.bytes(), Instant::now());
    let upload = |(destination, booking), pace: &Pace| -> Result<_> {
        let is_on_host = matches!(destination, Destination::Pinned);
        Ok(Staged { group: group.upload(&device.gpu, destination, pace)?, is_on_host, booking })
    };
    if tuning.early_upload
        && let Some(memory) = on_device(device, key, bytes, false)?
    {
        let staged = upload(memory, &Pace::default())?;
        gate.record(TraceEvent {
            name: "upload",
            computes: false,
            start,
            duration: start.elapsed(),
        });
        return Ok(Some((Queue::begin(&device.gpu, gate, keep, tuning.deferred_sync)?, staged)));
    }
    let mut queue = Queue::begin(&device.gpu, gate, keep, tuning.deferred_sync)?;
    let staged = queue.wait_for("upload", |pace| {
        // Making room may free and unpin gigabytes.
        pace.step()?;
        let memory = match on_device(device, key, bytes, true)? {
            None => on_host(device, key, bytes)?,
            memory => memory,
        };
        memory.map(|memory| upload(memory, pace)).transpose()
    })?;
    Ok(staged.map(|staged| (queue, staged)))
}

impl Staged<'_> {
    /// Keeps device memory for the key's next group, or frees pinned memory, before the next holder
    /// of the gate looks for either.
    pub fn recycle(self, queue: &mut Queue) -> Result<()> {
        let (Booking { device, key, .. }, buffer) = (&self.booking, self.group.into_buffer());
        let mut idle = match self.is_on_host {
            true => queue.wait_for("unpin", |pace| buffer.retire(pace))?,
            false => buffer.retire(&Pace::default())?,
        };
        device.store.visit(key, |entry| entry.spare_staging.extend(idle.take()));
        Ok(())
    }
}
