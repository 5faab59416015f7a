//! SnapDeals: a new replica is the old one plus the new data times a random factor.

mod witness;

use blstrs::Scalar;
use filecoin_proofs_api::update::verify_empty_sector_update_proof;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use storage_proofs_update::constants::h_default;
use storage_proofs_update::{Challenges, circuit};

use super::gadgets::poseidon::{self, Poseidon};
use super::merkle::{Opening, Tree};
use super::wire::{self, Element, List, MerkleProof, from_bincode, in_order, scalar, scalars};
use super::{CircuitId, Error, Fault, Kind, Request, Result, SectorSize};

pub use witness::challenge_bits_offset;

/// One entry of a request.
#[derive(Serialize, Deserialize)]
struct Entry {
    comm_c: Element,
    apex_leaves: List<Element, 128>,
    /// In the old replica, the new data and the new replica.
    challenges: List<[MerkleProof; 3], 86>,
}

/// The instance: what a verifier knows.
#[derive(Clone, Copy)]
pub struct Instance {
    pub size: SectorSize,
    pub comm_r_old: Scalar,
    pub comm_d_new: Scalar,
    pub comm_r_new: Scalar,
}

/// The answer to one challenge.
pub struct Challenge {
    pub old: Opening,
    pub data: Opening,
    pub new: Opening,
}

/// A partition covers one subtree of the data. The circuit hashes the top of that subtree, its
/// *apex*, once; a challenge's data path then ends at one of the apex's leaves.
pub struct Partition {
    pub comm_c: Scalar,
    pub apex_leaves: Vec<Scalar>,
    pub challenges: Vec<Challenge>,
}

pub struct Snap {
    pub instance: Instance,
    pub partitions: Vec<Partition>,
}

/// How many high bits of a node's index choose its random factor.
pub fn region_bits(size: SectorSize) -> usize {
    h_default(1 << size.node_bits())
}

/// The level of the data tree that holds the apex's leaves, and the level of its root.
pub fn apex_levels(size: SectorSize) -> (usize, usize) {
    let params = size.snap_params();
    let top = params.challenge_bit_len - params.partition_bit_len;
    (top - params.apex_leaf_bit_len, top)
}

impl Instance {
    /// The nodes that partition `k` must open.
    pub fn challenges(&self, k: usize) -> impl Iterator<Item = u64> + use<> {
        Challenges::new(1 << self.size.node_bits(), self.comm_r_new.into(), k).map(u64::from)
    }

    /// The random factor, rho, for each of `nodes`.
    pub fn factors(&self, nodes: impl Iterator<Item = u64>) -> Vec<Scalar> {
        let phi = Poseidon::randomness().hash(&[self.comm_d_new, self.comm_r_old]);
        let shift = self.size.node_bits() - region_bits(self.size);
        let inputs: Vec<_> = nodes.flat_map(|node| [phi, Scalar::from(node >> shift)]).collect();
        Poseidon::randomness().digests(&inputs)
    }

    pub fn upstream_inputs(&self, k: usize) -> circuit::PublicInputs {
        let (nodes, h) = (1 << self.size.node_bits(), region_bits(self.size));
        let (old, new) = (self.comm_r_old.into(), self.comm_r_new.into());
        circuit::PublicInputs::new(nodes, k, h, old, self.comm_d_new.into(), new)
    }

    /// The request for this instance with these entries.
    pub fn to_request(self, vanilla_proofs: Vec<Vec<u8>>) -> Request {
        Request {
            registered_proof: self.size.update_proof() as u64,
            vanilla_proofs,
            comm_r_old: self.comm_r_old.to_bytes_le().into(),
            comm_r_new: self.comm_r_new.to_bytes_le().into(),
            comm_d_new: self.comm_d_new.to_bytes_le().into(),
            ..Request::new(Kind::Snap)
        }
    }

    pub fn verify_with_filecoin_api(&self, proof: &[u8]) -> Result<bool> {
        let [old, new, data] =
            [self.comm_r_old, self.comm_r_new, self.comm_d_new].map(|value| value.to_bytes_le());
        verify_empty_sector_update_proof(self.size.update_proof(), proof, old, new, data)
            .map_err(Error::upstream("verify the sector update"))
    }
}

fn place(partition: usize) -> String {
    format!("partition {partition}")
}

impl Entry {
    fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        from_bincode(bytes, "bincode for a SnapDeals partition")
    }

    fn sector_size(&self) -> Result<SectorSize, Fault> {
        self.challenges.first().ok_or(Fault::Missing("a challenge"))?[0].sector_size()
    }
}

impl Snap {
    pub fn decode(request: &Request<&[u8]>) -> Result<Self> {
        let entries = &request.vanilla_proofs;
        let first = entries.first().ok_or(Fault::Missing("a partition"));
        let first = first.map_err(|fault| fault.at("vanilla_proofs"))?;
        let size = Entry::parse(first).and_then(|e| e.sector_size()).map_err(|f| f.at(place(0)))?;
        CircuitId { kind: Kind::Snap, size }
            .check_registered(request.registered_proof, &[size.update_proof() as u64])?;
        Fault::count("partitions", size.snap_params().partition_count, entries.len())
            .map_err(|fault| fault.at("vanilla_proofs"))?;
        let instance = Instance {
            size,
            comm_r_old: wire::field(request.comm_r_old, "comm_r_old")?,
            comm_d_new: wire::field(request.comm_d_new, "comm_d_new")?,
            comm_r_new: wire::field(request.comm_r_new, "comm_r_new")?,
        };
        let decode = |(k, bytes): (usize, &&[u8])| {
            let partition = Partition::parse(k, bytes, size)?;
            partition.check(k, &instance).map(|()| partition)
        };
        Ok(Self { instance, partitions: in_order(entries.par_iter().enumerate().map(decode))? })
    }
}

impl Partition {
    /// Parses an entry, and checks its shape and the range of its values.
    fn parse(k: usize, bytes: &[u8], size: SectorSize) -> Result<Self> {
        let (params, here) = (size.snap_params(), |fault: Fault| fault.at(place(k)));
        let entry = Entry::parse(bytes).map_err(here)?;
        Fault::count("apex leaves", params.apex_leaf_count, entry.apex_leaves.len())
            .map_err(here)?;
        Fault::count("challenges", params.challenge_count, entry.challenges.len()).map_err(here)?;
        let open = |[old, data, new]: &[MerkleProof; 3]| {
            let (old, new) = (old.open(Tree::Replica(size))?, new.open(Tree::Replica(size))?);
            Ok(Challenge { old, data: data.open(Tree::Data(size))?, new })
        };
        let challenges = (entry.challenges.iter().enumerate())
            .map(|(n, paths)| open(paths).map_err(|fault: Fault| fault.in_challenge(k, n)));
        Ok(Self {
            comm_c: scalar(&entry.comm_c, "comm_c").map_err(here)?,
            apex_leaves: scalars(&entry.apex_leaves, "an apex leaf").map_err(here)?,
            challenges: challenges.collect::<Result<_>>()?,
        })
    }

    /// Checks all that takes no hashing of paths.
    fn check(&self, k: usize, instance: &Instance) -> Result<()> {
        let first = &self.challenges[0];
        for (name, comm_r, opening) in [
            ("comm_r_old", instance.comm_r_old, &first.old),
            ("comm_r_new", instance.comm_r_new, &first.new),
        ] {
            Fault::Mismatch(name, "the vanilla proof's comm_c and Merkle root")
                .unless(poseidon::comm_r(self.comm_c, opening.root) == comm_r)
                .map_err(|fault| fault.at(place(k)))?;
        }
        let (_, top) = apex_levels(instance.size);
        let check = |Challenge { old, data, new }: &Challenge, node, factor: Scalar| {
            data.check_root(instance.comm_d_new, "comm_d_new")?;
            old.check_root(first.old.root, "comm_r_old")?;
            new.check_root(first.new.root, "comm_r_new")?;
            for opening in [old, data, new] {
                opening.check_index(node, "the order of the partitions")?;
            }
            Fault::Mismatch("the top of the data's Merkle path", "the first challenge's")
                .unless(data.siblings[top..] == first.data.siblings[top..])?;
            Fault::Mismatch("the new replica's node", "the old one with the data encoded into it")
                .unless(new.leaf == old.leaf + data.leaf * factor)
        };
        let nodes: Vec<_> = instance.challenges(k).collect();
        let factors = instance.factors(nodes.iter().copied());
        self.challenges.iter().enumerate().try_for_each(|(n, challenge)| {
            check(challenge, nodes[n], factors[n]).map_err(|fault| fault.in_challenge(k, n))
        })
    }

    pub fn to_bincode(&self) -> Vec<u8> {
        let paths = |c: &Challenge| [&c.old, &c.data, &c.new].map(MerkleProof::from);
        wire::to_bincode(&Entry {
            comm_c: self.comm_c.to_bytes_le(),
            apex_leaves: self.apex_leaves.iter().map(Scalar::to_bytes_le).collect(),
            challenges: self.challenges.iter().map(paths).collect(),
        })
    }
}
