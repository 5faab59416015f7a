//! Many proofs of one circuit, with synthesis, the device's sums and verification overlapped.

use std::sync::{Arc, mpsc};
use std::thread;

use bellperson::Circuit;
use blstrs::Scalar;
use cuzk_pce::Witness;
use parking_lot::Mutex;

use super::Proof;
use super::prover::{finish_and_verify, start};
use crate::backend::{Backend, MAX_GROUP, OpenGate, Tuning};
use crate::error::{Error, Result};
use crate::key::ProvingKey;

/// Proves each of `circuits`, in place of bellperson's `create_random_proof_batch`.
///
/// As many threads as rayon's current pool has synthesise the circuits, while the device takes
/// whichever witnesses are ready, a group at a time. So memory does not grow with their number.
///
/// Every proof is verified, as by [`prove`](super::prove), and they come in the circuits' order. If
/// one circuit is at fault, the work stops and the error is [`Error::InBatch`].
pub fn prove_batch<C: Circuit<Scalar> + Send>(
    backend: &dyn Backend,
    key: &Arc<ProvingKey>,
    circuits: Vec<C>,
) -> Result<Vec<Proof>> {
    let threads = rayon::current_num_threads().min(circuits.len());
    let (queue, finished) =
        (&Mutex::new(circuits.into_iter().enumerate()), &Mutex::new(Vec::new()));
    // These are plain threads, because the caller may be the pool's only one.
    thread::scope(|scope| {
        let (sender, ready) = mpsc::sync_channel(MAX_GROUP);
        for sender in std::iter::repeat_n(sender, threads) {
            let circuits = std::iter::from_fn(|| queue.lock().next());
            let mut witnesses = circuits.map(|(index, circuit)| synthesize(key, index, circuit));
            scope.spawn(move || witnesses.try_for_each(|witness| sender.send(witness)).ok());
        }
        rayon::in_place_scope(move |pool| {
            while let Ok(first) = ready.recv()
                && finished.lock().iter().all(Result::is_ok)
            {
                let group = [first].into_iter().chain(ready.try_iter()).take(MAX_GROUP);
                let (indexes, group): (Vec<_>, Vec<_>) = group.collect::<Result<_>>()?;
                let pending =
                    start(backend, key, &group, &Tuning::default(), &mut OpenGate::default())?;
                pool.spawn(move |_| {
                    let proofs = finish_and_verify(pending, &group, |at, cause| {
                        in_batch(indexes[at], cause)
                    });
                    finished.lock().push(proofs.map(|proofs| indexes.into_iter().zip(proofs)));
                });
            }
            Ok::<_, Error>(())
        })
    })?;
    let groups = finished.lock().drain(..).collect::<Result<Vec<_>>>()?;
    let mut proofs: Vec<_> = groups.into_iter().flatten().collect();
    proofs.sort_by_key(|&(index, _)| index);
    Ok(proofs.into_iter().map(|(_, proof)| proof).collect())
}

fn synthesize(
    key: &ProvingKey,
    index: usize,
    circuit: impl Circuit<Scalar>,
) -> Result<(usize, Arc<Witness>)> {
    let witness = Witness::synthesize(circuit);
    let fitting = witness.and_then(|witness| key.circuit().check_shape(&witness).map(|()| witness));
    Ok((index, fitting.map_err(|cause| in_batch(index, cause.into()))?.into()))
}

fn in_batch(index: usize, cause: Error) -> Error {
    let cause =
        if let Error::Unverified { .. } = cause { Error::Unverified { index } } else { cause };
    Error::InBatch { index, cause: cause.into() }
}
