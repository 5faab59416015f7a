//! Notices a GPU that has stopped answering.

use std::sync::Weak;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::pools::is_cpu;
use crate::work::Shared;

/// The looks in one timeout. Counting looks, not time, forgives a process that was suspended.
const LOOKS: u32 = 8;
/// How many timeouts a call may be silent for outside the interlock.
const PATIENCE: u32 = 10;

/// Runs until `stop` is disconnected.
pub(crate) fn watch(shared: Weak<Shared>, timeout: Duration, stop: Receiver<()>) {
    // For each device, its last pulse and the looks since that changed.
    let mut seen: Vec<(u64, u32)> = Vec::new();
    while stop.recv_timeout(timeout / LOOKS) == Err(RecvTimeoutError::Timeout)
        && let Some(shared) = shared.upgrade()
    {
        seen.resize(shared.devices.len(), (0, 0));
        for (index, (device, (last, looks))) in shared.devices.iter().zip(&mut seen).enumerate() {
            let pulse = device.interlock.pulse();
            let silent = pulse == *last && shared.state.lock().is_working(index);
            (*last, *looks) = (pulse, if silent { looks.saturating_add(1) } else { 0 });
            let timeouts = if device.interlock.is_held() { 1 } else { PATIENCE };
            if *looks >= LOOKS * timeouts && !is_cpu(&*device.backend) {
                shared.update(|state| state.hung(index, timeout * timeouts));
            }
        }
    }
}
