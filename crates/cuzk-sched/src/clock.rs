//! The thread for all that depends on time: retries after a pause, idle memory, and the watchdog
//! that notices a GPU which has stopped answering.

use std::sync::Weak;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::work::Shared;

const LONGEST_TICK: Duration = Duration::from_millis(200);
/// How many hang timeouts a call may be silent for outside the interlock.
const TIMEOUTS_OUTSIDE: u32 = 10;

/// Runs until `stop` is disconnected.
pub(crate) fn run(shared: Weak<Shared>, hang_timeout: Duration, stop: Receiver<()>) {
    let tick = LONGEST_TICK.min(hang_timeout / 8);
    // For each device, its last heartbeat and the time since. That is a sum of ticks, so that a
    // process that was suspended does not take its own silence for the device's.
    let mut watches: Vec<(u64, Duration)> = Vec::new();
    while stop.recv_timeout(tick) == Err(RecvTimeoutError::Timeout)
        && let Some(shared) = shared.upgrade()
    {
        watches.resize(shared.devices.len(), (0, Duration::ZERO));
        shared.update(|state| {
            for (index, (last, silence)) in watches.iter_mut().enumerate() {
                let interlock = &shared.devices[index].interlock;
                let timeouts = if interlock.is_held() { 1 } else { TIMEOUTS_OUTSIDE };
                let is_silent = std::mem::replace(last, interlock.heartbeats()) == *last;
                *silence = match is_silent && state.is_watched(index) {
                    true => *silence + tick,
                    false => Duration::ZERO,
                };
                if *silence >= hang_timeout * timeouts {
                    state.hung(index, hang_timeout * timeouts);
                }
            }
            state.release_idle();
        });
    }
}
