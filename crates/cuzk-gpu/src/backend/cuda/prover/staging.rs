//! Finds memory for a group of witnesses.
//!
//! The best place is on the device, before the gate is taken. The next best is on the device once
//! the gate is held, when anything cached can give way. The last is pinned host memory.

use std::sync::atomic::Ordering::Relaxed;

use super::device::Device;
use super::load::if_room;
use super::residency::Priority;
use crate::backend::Keep;
use crate::backend::cuda::kernels::witness::{Destination, DeviceGroup, HostGroup};
use crate::backend::cuda::memory::{Charge, Pace};
use crate::error::{Error, Result};
use crate::key::ProvingKey;

/// The right to some memory for witnesses.
pub struct Booking<'a> {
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
pub fn on_device<'a>(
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
        let room = if holds_gate {
            let bytes = demand.needed() as u64;
            (budget.hard.checked_sub(demand.needed()))
                .ok_or(Error::OutOfMemory { what: "the workspace", bytes })?
        } else {
            let workspace =
                demand.shares(budget.soft, 0).workspace.max(device.workspace_bytes(keep));
            budget.hard.saturating_sub(workspace + demand.sizes.circuit_bytes)
        };
        let add = |staged: usize| Some(staged + size).filter(|&total| total <= room);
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
pub fn on_host<'a>(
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
    booking: Booking<'a>,
}

impl<'a> Staged<'a> {
    pub fn upload(
        group: HostGroup,
        (destination, booking): (Destination, Booking<'a>),
        pace: &Pace,
    ) -> Result<Self> {
        Ok(Self { group: group.upload(&booking.device.gpu, destination, pace)?, booking })
    }

    /// Keeps the device memory for the key's next group.
    pub fn recycle(self) {
        let (Booking { device, key, .. }, mut idle) =
            (&self.booking, self.group.into_buffer().retire());
        device.store.visit(key, |entry| entry.spare_staging.extend(idle.take()));
    }
}
