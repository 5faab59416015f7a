//! What a request is answered with.

use std::time::Instant;

use cuzk_pce::filecoin::CircuitId;
use cuzk_sched::Timings;
use serde::Serialize;

/// A verified answer to a request.
#[derive(Clone, Debug)]
pub struct Proof {
    /// 192 bytes for each partition; or one aggregate, for non-interactive PoRep.
    pub bytes: Vec<u8>,
    /// The circuit.
    pub circuit: CircuitId,
    /// Where the time went.
    pub times: Times,
}

/// Seconds in each stage. They add up to `total`: see [`Timings`].
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Times {
    /// Decoding and checking the request.
    pub decode: f64,
    /// Waiting for the key, opening it and loading it; and attempts with files that proved bad.
    pub key: f64,
    /// Waiting for earlier jobs.
    pub queue: f64,
    /// Making witnesses.
    pub synthesis: f64,
    /// Waiting for a device once a witness is made.
    pub wait: f64,
    /// Uploading to a device, and computing on it.
    pub device: f64,
    /// Assembling, verifying and aggregating.
    pub finish: f64,
    /// From the request to the answer.
    pub total: f64,
}

impl Times {
    /// The times of a decoded request, from the moments between its steps and the engine's own.
    pub(super) fn new([began, submitted, proved, ended]: [Instant; 4], engine: Timings) -> Self {
        // If the standby gave the proof, the time before it started went on waiting for a GPU.
        let outside = (proved - submitted).saturating_sub(engine.total);
        Self {
            decode: 0.0,
            key: (submitted - began + engine.key_load).as_secs_f64(),
            queue: engine.queue.as_secs_f64(),
            synthesis: engine.synthesis.as_secs_f64(),
            wait: (engine.wait + outside).as_secs_f64(),
            device: engine.device.as_secs_f64(),
            finish: (engine.finish + (ended - proved)).as_secs_f64(),
            total: (ended - began).as_secs_f64(),
        }
    }

    /// Each stage by its name.
    pub fn stages(&self) -> [(&'static str, f64); 7] {
        let Self { decode, key, queue, synthesis, wait, device, finish, total: _ } = *self;
        [
            ("decode", decode),
            ("key", key),
            ("queue", queue),
            ("synthesis", synthesis),
            ("wait", wait),
            ("device", device),
            ("finish", finish),
        ]
    }
}
