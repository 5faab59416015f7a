//! Brings a key to the device, as far as memory allows, before each stage of work.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use blstrs::{G1Affine, G2Affine};
use parking_lot::MappedMutexGuard;

use super::device::Device;
use super::residency::Priority;
use crate::arith::Curve;
use crate::backend::cuda::kernels::ec::{self, OnCurve};
use crate::backend::cuda::kernels::r1cs::DeviceCircuit;
use crate::backend::cuda::kernels::{Queue, Results};
use crate::backend::cuda::memory::{BaseRange, Buffer, Idle, Pace, Source, Vacant};
use crate::backend::{Gate, Keep, Pause};
use crate::error::{Error, Result};
use crate::key::{ProvingKey, Query};

/// The chunks loaded between two chances for any other work: a quarter of a second of a fast disk.
const CHUNKS_AT_ONCE: usize = 6;

/// What one stage of work holds. Between stages, other work may use the workspace and evict the key.
pub struct Stage<'a> {
    pub circuit: Arc<DeviceCircuit>,
    pub workspace: MappedMutexGuard<'a, Buffer>,
}

/// Loads as much of `key` as has room, and starts to pin the rest.
pub fn load(device: &Device, key: &Arc<ProvingKey>, keep: Keep, gate: &mut dyn Gate) -> Result<()> {
    // Loading may displace anything that is cached, so it cannot run between slices of other work.
    let queue = &mut Queue::begin(&device.gpu, gate, Keep::Cached, true)?;
    let was_reserved = device.store.keep(key) == Keep::Reserved;
    if keep == Keep::Reserved {
        device.store.update(key, |entry| entry.keep = keep);
    }
    let mut fill = || {
        if keep == Keep::Reserved {
            device.reserve_workspace(&device.demand(key))?;
        }
        load_through(device, queue, key, Query::BG2).map(drop)
    };
    fill().inspect_err(|_| {
        if !was_reserved {
            device.store.visit(key, |entry| entry.keep = Keep::Cached);
        }
    })
}

/// Starts the stage that sums `query`, in the workspace that `keep` names. Later queries are not
/// waited for, so proving begins while they are still on their way.
pub fn begin_stage<'a>(
    device: &'a Device,
    queue: &mut Queue,
    key: &Arc<ProvingKey>,
    keep: Keep,
    query: Query,
) -> Result<Stage<'a>> {
    let circuit = load_through(device, queue, key, query)?;
    let (demand, present) = (device.demand(key), device.workspace_bytes(keep));
    let wanted = || match keep {
        // Growing would free it first, and another process could take the memory.
        Keep::Reserved => Ok(demand.least),
        Keep::Cached if present >= demand.most => Ok(demand.most),
        Keep::Cached => Ok(device.shares(&demand)?.workspace),
    };
    Ok(Stage { circuit, workspace: device.workspace(keep, demand.least, wanted)? })
}

/// Loads the circuit, and every chunk that has room from the queries up to `last`.
fn load_through(
    device: &Device,
    queue: &mut Queue,
    key: &Arc<ProvingKey>,
    last: Query,
) -> Result<Arc<DeviceCircuit>> {
    loop {
        queue.offer(Pause::Stage)?;
        let circuit = load_circuit(device, queue, key)?;
        let absent: Vec<_> = device.store.update(key, |entry| {
            let absent = entry.chunks.iter().filter(|chunk| chunk.resident.is_none());
            absent.map(|chunk| chunk.range.clone()).collect()
        });
        let due = absent.partition_point(|range| range.query as usize <= last as usize);
        if due == 0 {
            return Ok(circuit);
        }
        if !load_chunks(device, queue, key, &absent[..due.min(CHUNKS_AT_ONCE)])? {
            device.pinner.want(key, absent.into_iter());
            return Ok(circuit);
        }
    }
}

fn load_circuit(
    device: &Device,
    queue: &mut Queue,
    key: &ProvingKey,
) -> Result<Arc<DeviceCircuit>> {
    if let Some(circuit) = device.store.update(key, |entry| entry.circuit.clone()) {
        return Ok(circuit);
    }
    let allocate = |bytes| device.allocate(bytes, "a circuit", Priority::Needed);
    let upload = |pace: &Pace| DeviceCircuit::upload(&device.gpu, key, allocate, pace);
    let circuit = Arc::new(queue.wait_for("load circuit", upload)?);
    let _replaced = device.store.visit(key, |entry| entry.circuit.replace(circuit.clone()));
    Ok(circuit)
}

/// Makes the first of `ranges` resident, as many as have room. Says whether any had.
fn load_chunks(
    device: &Device,
    queue: &mut Queue,
    key: &ProvingKey,
    ranges: &[BaseRange],
) -> Result<bool> {
    let priority = match device.store.keep(key) {
        Keep::Reserved => Priority::Needed,
        Keep::Cached => {
            // A pass over a query holds its chunks, so they could not give way to these later.
            let shares = device.shares(&device.demand(key))?;
            let spares = device
                .store
                .update(key, |entry| entry.spare_staging.iter().map(Idle::bytes).sum::<usize>());
            let witnesses =
                shares.witnesses.saturating_sub(device.staged_bytes.load(Relaxed) + spares);
            let workspace = shares.workspace.saturating_sub(device.workspace_bytes(Keep::Cached));
            Priority::Points { key: key.id(), spared: workspace + witnesses }
        }
    };
    let mut memory = Vec::new();
    for range in ranges {
        let Some(idle) = if_room(device.allocate(range.bytes(), "a key", priority))? else { break };
        memory.push(idle);
    }
    if memory.is_empty() {
        return Ok(false);
    }

    let targets = ranges.iter().zip(memory.iter_mut().map(Idle::vacant)).collect();
    queue.wait_for("load key", |pace| fetch(device, key, targets, pace))?;
    let (mut buffers, mut checks) = (Vec::new(), Checks::default());
    for (range, mut buffer) in ranges.iter().zip(memory.into_iter().map(Buffer::from)) {
        checks.push(
            range.query,
            match range.query.curve() {
                Curve::G1 => ec::decode::<G1Affine>(queue, buffer.slice_mut())?,
                Curve::G2 => ec::decode::<G2Affine>(queue, buffer.slice_mut())?,
            },
        );
        buffers.push(buffer);
    }
    queue.end_slice("decode")?;
    checks.verdict(key, queue.results()?)?;
    for (range, buffer) in ranges.iter().zip(buffers) {
        let mut resident = Some(Arc::new(buffer));
        device.store.visit(key, |entry| {
            let chunk = entry.chunks.iter_mut().find(|chunk| chunk.range == *range);
            chunk.map(|chunk| std::mem::swap(&mut chunk.resident, &mut resident))
        });
        device.pinner.forget(key, Some(range));
    }
    Ok(true)
}

/// Copies chunks to the device as the file encodes them, from pinned memory where they are there.
pub fn fetch(
    device: &Device,
    key: &ProvingKey,
    targets: Vec<(&BaseRange, Vacant)>,
    pace: &Pace,
) -> Result<()> {
    let pinned: Vec<_> = targets.iter().map(|(range, _)| device.pinner.get(key, range)).collect();
    let copies = targets.into_iter().zip(&pinned).map(|((range, target), pinned)| match pinned {
        Some(chunk) => (target, Source::Pinned(&chunk.memory)),
        None => (target, Source::Key(key, range.query, range.points.start)),
    });
    device.gpu.transfers.upload(pace, copies.collect())
}

/// `None` in place of a lack of memory.
pub fn if_room<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::OutOfMemory { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Queued tests of whether a key's points are on the curve.
#[derive(Default)]
pub struct Checks(Vec<(Query, OnCurve)>);

impl Checks {
    pub fn push(&mut self, query: Query, check: OnCurve) {
        self.0.push((query, check));
    }

    pub fn verdict(&self, key: &ProvingKey, results: &Results) -> Result<()> {
        let failed = self.0.iter().find(|(_, check)| !check.holds(results));
        failed.map_or(Ok(()), |&(query, _)| Err(key.bad_point(query)))
    }
}
