//! Valid requests of any size, made without sealing.
//!
//! A verifier sees only the nodes that it challenges. Where the challenges are known before a
//! tree's root is, the rest of that tree can be random. Where they depend on the root, the tree
//! is periodic, so that all of it can be built.

mod tree;

use std::collections::BTreeMap;

use blstrs::Scalar;
use ff::Field;
use filecoin_proofs_api::RegisteredSealProof;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use self::tree::{PartialTree, period, random_node, sha256_node};
use super::gadgets::poseidon::{self, Poseidon};
use super::merkle::Tree;
use super::porep::{self, Column, Nodes, PoRep, parent_labels, repeated};
use super::post::{Challenger, Sector};
use super::registry::{SealVariant, porep_params};
use super::{CircuitId, Kind, Request, SectorSize, snap};

/// What a sample's sector holds. Empty sectors give PoRep and SnapDeals more zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// Random bytes.
    Real,
    /// Zeros, as in committed capacity.
    Empty,
}

/// A request for `id` that Filecoin's vanilla verifiers accept. Equal arguments give equal
/// requests. A WindowPoSt has a full partition of different sectors.
pub fn sample(id: CircuitId, seed: u64, data: Data) -> Request {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    match id.kind {
        Kind::PoRep => porep(id.size.seal_proof(SealVariant::Interactive), data, rng),
        Kind::Snap => snap(id.size, data, rng),
        Kind::WindowPost | Kind::WinningPost => {
            let proof = id.post_proofs()[0];
            post(id, &Challenger::new(proof, random_node(rng), 0), proof.sector_count(), rng)
        }
    }
}

fn data_leaves(size: SectorSize, data: Data, rng: &mut ChaCha8Rng) -> Vec<Scalar> {
    period(size).map(|_| if data == Data::Real { random_node(rng) } else { Scalar::ZERO }).collect()
}

/// `proof` must be interactive: the challenges of the other variants depend on comm_r.
pub(super) fn porep(proof: RegisteredSealProof, data: Data, rng: &mut ChaCha8Rng) -> Request {
    let (size, layers) = (SectorSize::of_seal(proof), porep_params(proof).num_layers);
    let data = PartialTree::periodic(Tree::Data(size), &data_leaves(size, data, rng));
    let mut instance = porep::Instance {
        proof,
        miner_id: Request::DEFAULT_MINER,
        sector_number: rng.gen_range(1..1_000_000),
        ticket: rng.r#gen(),
        seed: rng.r#gen(),
        comm_d: data.root,
        comm_r: Scalar::ZERO,
    };
    let partitions: Vec<_> =
        (0..proof.partitions().into()).map(|k| instance.challenges(k)).collect();
    let columns = columns(instance.replica_id(), layers, partitions.iter().flatten(), rng);

    let labels: Vec<Scalar> = columns.values().flatten().copied().collect();
    let hashes = columns.keys().copied().zip(Poseidon::of(layers).digests(&labels)).collect();
    let tree_c = PartialTree::sparse(Tree::Replica(size), hashes, rng);
    let encode = |&Nodes { node, .. }| (node, columns[&node][layers - 1] + data.node(0, node));
    let encoded = partitions.iter().flatten().map(encode).collect();
    let replica = PartialTree::sparse(Tree::Replica(size), encoded, rng);
    instance.comm_r = poseidon::comm_r(tree_c.root, replica.root);

    let column = |node| Column { labels: columns[&node].clone(), opening: tree_c.open(node) };
    let answer = |&Nodes { node, parents }| porep::Challenge {
        data: data.open(node),
        replica: replica.open(node),
        column: column(node),
        parents: parents.map(column).into(),
    };
    let partitions = partitions.iter().map(|nodes| nodes.iter().map(answer).collect()).collect();
    PoRep { instance, partitions }.to_request()
}

/// True labels for the challenged nodes, and random ones for their other parents.
fn columns<'a>(
    replica_id: Scalar,
    layers: usize,
    challenges: impl Iterator<Item = &'a Nodes>,
    rng: &mut ChaCha8Rng,
) -> BTreeMap<u64, Vec<Scalar>> {
    let parents_of: BTreeMap<_, _> = challenges.map(|nodes| (nodes.node, nodes.parents)).collect();
    let mut columns = BTreeMap::<u64, Vec<Scalar>>::new();
    for &node in parents_of.keys().chain(parents_of.values().flatten()) {
        columns.insert(node, (0..layers).map(|_| random_node(rng)).collect());
    }
    // One challenged node may be another's parent, so they are labelled in the sealing order.
    for layer in 0..layers {
        for (node, parents) in &parents_of {
            let parents = parent_labels(parents.iter().map(|p| columns[p].as_slice()), layer);
            let parents: Vec<_> = parents.map(|label| label.to_bytes_le()).collect();
            let mut position = [0; 32];
            position[..4].copy_from_slice(&(layer as u32 + 1).to_be_bytes());
            position[4..12].copy_from_slice(&node.to_be_bytes());
            let message =
                [replica_id.to_bytes_le(), position].into_iter().chain(repeated(&parents));
            columns.entry(*node).or_default()[layer] = sha256_node(message);
        }
    }
    columns
}

fn snap(size: SectorSize, data: Data, rng: &mut ChaCha8Rng) -> Request {
    let comm_c = Scalar::random(&mut *rng);
    let (old_leaves, data_leaves) =
        (data_leaves(size, Data::Real, rng), data_leaves(size, data, rng));
    let old = PartialTree::periodic(Tree::Replica(size), &old_leaves);
    let data = PartialTree::periodic(Tree::Data(size), &data_leaves);
    let comm_r_old = poseidon::comm_r(comm_c, old.root);
    let mut instance =
        snap::Instance { size, comm_r_old, comm_d_new: data.root, comm_r_new: Scalar::ZERO };

    let terms = old_leaves.iter().zip(&data_leaves).zip(instance.factors(period(size)));
    let new_leaves: Vec<_> = terms.map(|((old, data), factor)| old + data * factor).collect();
    let new = PartialTree::periodic(Tree::Replica(size), &new_leaves);
    instance.comm_r_new = poseidon::comm_r(comm_c, new.root);

    let (bottom, top) = snap::apex_levels(size);
    let answer =
        |node| snap::Challenge { old: old.open(node), data: data.open(node), new: new.open(node) };
    let entry = |k: usize| {
        let apex = (k << top..(k + 1) << top).step_by(1 << bottom);
        let apex_leaves = apex.map(|index| data.node(bottom, index as u64)).collect();
        let challenges = instance.challenges(k).map(answer).collect();
        snap::Partition { comm_c, apex_leaves, challenges }.to_bincode()
    };
    instance
        .to_request((0..size.snap_params().partition_count).into_par_iter().map(entry).collect())
}

pub(super) fn post(
    id: CircuitId,
    challenger: &Challenger,
    sectors: usize,
    rng: &mut ChaCha8Rng,
) -> Request {
    let (first, seed): (u64, _) = (rng.gen_range(1..1_000_000), rng.r#gen());
    let slots_each = if id.kind == Kind::WinningPost { challenger.params.sector_count } else { 1 };
    let entry = |at: usize| {
        let rng = &mut ChaCha8Rng::from_seed(seed);
        rng.set_stream(at as u64);
        let number = first + at as u64;
        let indexes: Vec<_> =
            (at..at + slots_each).flat_map(|slot| challenger.leaves(number, slot)).collect();
        let leaves = indexes.iter().map(|&index| (index, Scalar::random(&mut *rng))).collect();
        let replica = PartialTree::sparse(Tree::Replica(id.size), leaves, rng);
        let (comm_c, comm_r_last) = (Scalar::random(rng), replica.root);
        let openings = indexes.into_iter().map(|index| replica.open(index)).collect();
        let comm_r = poseidon::comm_r(comm_c, comm_r_last);
        Sector { number, comm_r, comm_c, comm_r_last, openings }.to_bincode()
    };
    Request {
        registered_proof: challenger.proof as u64,
        vanilla_proofs: (0..sectors).into_par_iter().map(entry).collect(),
        randomness: challenger.randomness.to_bytes_le().into(),
        ..Request::new(id.kind)
    }
}
