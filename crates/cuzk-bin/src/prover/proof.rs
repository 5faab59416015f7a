//! What a request is answered with.

use cuzk_pce::filecoin::CircuitId;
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

/// Seconds in each stage. The stages of different partitions overlap.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Times {
    /// Decoding and checking the request.
    pub decode: f64,
    /// Opening and loading the key.
    pub key: f64,
    /// Waiting for earlier jobs.
    pub queue: f64,
    /// Making witnesses.
    pub synthesis: f64,
    /// Holding a device.
    pub device: f64,
    /// Assembling, verifying and aggregating.
    pub finish: f64,
    /// From the request to the answer.
    pub total: f64,
}

impl Times {
    /// Each stage by its name.
    pub fn stages(&self) -> [(&'static str, f64); 6] {
        let Self { decode, key, queue, synthesis, device, finish, total: _ } = *self;
        [
            ("decode", decode),
            ("key", key),
            ("queue", queue),
            ("synthesis", synthesis),
            ("device", device),
            ("finish", finish),
        ]
    }
}
