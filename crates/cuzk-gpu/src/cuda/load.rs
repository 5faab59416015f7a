//! Brings a key to the device, as far as memory allows, before each stage of work.

use std::ops::Range;
use std::sync::Arc;

use super::circuit::DeviceCircuit;
use super::context::Region;
use super::device::Device;
use super::kernels::{args, lanes};
use super::residency::{Chunk, Claim, Needs, Place};
use super::run::Run;
use super::transfer::Source;
use crate::backend::Keep;
use crate::key::{ProvingKey, Query};
use crate::{Error, Result};

/// The chunks loaded between pauses: a quarter of a second of a fast disk.
const CHUNKS_AT_ONCE: usize = 6;

/// A key that is ready for one stage of work.
pub struct Loaded<'a> {
    pub key: &'a ProvingKey,
    pub circuit: Arc<DeviceCircuit>,
    pub workspace: Region,
}

/// The least working memory that proves with `key`, and the amount to ask for.
pub fn workspace_range(device: &Device, key: &ProvingKey) -> (usize, usize) {
    /// The buckets of a full group's bit patterns, and small arrays.
    const SLACK: usize = 32 << 20;
    /// For each point of a one-chunk span of G2: two streamed copies, its gathered copy, its digits
    /// and its place in the sort.
    const SPAN_BYTES: usize = 3 * 192 + 32 + 16;
    let (domain, aux) = (key.circuit().domain_len(), key.circuit().aux_len());
    let (vector, longest) = (domain * 32, domain.max(aux));
    let least = vector + vector.max(longest.min(device.chunk_len()) * SPAN_BYTES) + SLACK;
    // Sorting all windows at once gains a few percent over a few at a time, which is worth less
    // than a resident key.
    let [enough, most] = [longest.max(1 << 24), usize::MAX]
        .map(|entries| longest * 32 + entries.min(longest * 24).min(1 << 27) * 96 + SLACK);
    let taken = device.staging_share() + key.bytes() as usize + DeviceCircuit::bytes(key.circuit());
    let spare = (device.context.budget as usize - device.roots.bytes()).saturating_sub(taken);
    (least, least.max(spare.clamp(enough, most)))
}

/// Tells the store that `key` is in use.
pub fn register(device: &Device, key: &ProvingKey, keep: Keep) {
    let (least, wanted) = workspace_range(device, key);
    let needs = Needs {
        workspace: device.workspace_bytes(keep, least, wanted),
        circuit: DeviceCircuit::bytes(key.circuit()),
    };
    device.store.touch(key, keep, needs, device.chunk_len());
}

/// Starts a stage: claims working memory, then loads the circuit and every chunk that has room.
pub fn begin_stage<'a>(run: &mut Run, key: &'a ProvingKey) -> Result<Loaded<'a>> {
    let device = run.device;
    let (least, wanted) = workspace_range(device, key);
    loop {
        run.end_stage()?;
        register(device, key, run.keep());
        let workspace = run.workspace(least, wanted)?;
        let circuit = match device.store.circuit(key) {
            Some(circuit) => circuit,
            None => {
                let claim = Claim::Work(run.keep());
                let circuit = Arc::new(run.transfer("load circuit", || {
                    DeviceCircuit::upload(device, key.circuit(), claim)
                })?);
                device.store.set_circuit(key, circuit.clone());
                circuit
            }
        };
        if !load_some(run, key)? {
            run.hold(circuit.clone());
            return Ok(Loaded { key, circuit, workspace });
        }
    }
}

/// Moves a few chunks closer to the device, and says whether any had room.
fn load_some(run: &mut Run, key: &ProvingKey) -> Result<bool> {
    let device = run.device;
    let claim = if run.keep() == Keep::Reserved {
        Claim::Work(Keep::Reserved)
    } else {
        Claim::Key(key.id())
    };
    let distant = device.store.places(key, |place| !place.is_on_device()).unwrap_or_default();

    let mut moves = Vec::new();
    for place in distant.iter().take(CHUNKS_AT_ONCE) {
        let Some(buffer) = if_room(device.allocate(place.bytes(), "a key", claim))? else { break };
        moves.push((place, buffer.region(), Chunk::Device(buffer.into())));
    }
    if moves.is_empty() {
        let mut bytes = 0;
        for place in
            distant.iter().filter(|place| matches!(place.chunk, Chunk::File)).take(CHUNKS_AT_ONCE)
        {
            bytes += place.bytes();
            if !device.store.make_pinned_room(bytes) {
                break;
            }
            let Some(pinned) = if_room(device.context.pin(place.bytes(), "a key"))? else { break };
            moves.push((place, pinned.region(), Chunk::Pinned(pinned.into())));
        }
    }
    if moves.is_empty() {
        return Ok(false);
    }

    let copies: Vec<_> = moves.iter().map(|(place, to, _)| (*to, source(key, place))).collect();
    run.transfer("load key", || device.transfers.upload(&copies))?;
    let mut checks = Vec::new();
    for (place, region, chunk) in &moves {
        if let Chunk::Device(buffer) = chunk {
            run.hold(buffer.clone());
            checks.push(decode(run, place.query, *region)?);
        }
    }
    run.end_slice("decode")?;
    let results = run.results()?;
    checks.iter().try_for_each(|check| check.verdict(key, results))?;
    for (place, _, chunk) in moves {
        device.store.set_place(key, Place { chunk, ..place.clone() });
    }
    Ok(true)
}

/// `None` in place of a lack of memory.
pub fn if_room<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::OutOfMemory { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Where the encoded points of a chunk that is not on the device are.
pub fn source<'a>(key: &'a ProvingKey, place: &Place) -> Source<'a> {
    match &place.chunk {
        Chunk::Pinned(pinned) => Source::Pinned(pinned.region()),
        _ => Source::Key(key, place.query, place.points.start),
    }
}

/// A queued test of whether decoded points are on the curve.
pub struct Check {
    query: Query,
    flag: Range<usize>,
}

impl Check {
    pub fn verdict(&self, key: &ProvingKey, results: &[u8]) -> Result<()> {
        match results[self.flag.clone()] {
            [0, 0, 0, 0] => Ok(()),
            _ => Err(key.bad_point(self.query)),
        }
    }
}

/// Converts points in place from the file's encoding.
pub fn decode(run: &mut Run, query: Query, points: Region) -> Result<Check> {
    let curve = query.curve();
    let len = points.len() / curve.point_bytes();
    let (damaged, flag) = run.result(4)?;
    run.launch(
        &run.device.kernels.curve(curve).decode,
        len * lanes(curve),
        &args![points, len, damaged],
    )?;
    Ok(Check { query, flag })
}
