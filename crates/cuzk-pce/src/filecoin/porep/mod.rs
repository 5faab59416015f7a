//! PoRep: a replica is the data plus the last of several layers of labels.

mod outline;
pub mod wire;
mod witness;

use blstrs::Scalar;
use filecoin_hashers::poseidon::{PoseidonDomain, PoseidonHasher};
use filecoin_hashers::sha256::Sha256Domain;
use filecoin_proofs_api::{RegisteredSealProof, seal};
use rayon::prelude::*;
use storage_proofs_core::drgraph::{BASE_DEGREE, Graph};
use storage_proofs_porep::stacked::{
    self, EXP_DEGREE, StackedBucketGraph, TOTAL_PARENTS, Tau, generate_replica_id,
};

pub use self::witness::empty_sector_aux;
use super::gadgets::poseidon;
use super::merkle::Opening;
use super::registry::porep_params;
use super::request::prover_id;
use super::wire::{Element, in_order, scalar};
use super::{Error, Fault, Request, Result, SectorSize};

/// A node's parents in its own layer, and then those in the layer before.
const PARENTS: usize = BASE_DEGREE + EXP_DEGREE;

/// The instance: what a verifier knows.
#[derive(Clone)]
pub struct Instance {
    pub proof: RegisteredSealProof,
    pub miner_id: u64,
    pub sector_number: u64,
    pub ticket: Element,
    pub seed: Element,
    pub comm_d: Scalar,
    pub comm_r: Scalar,
}

/// A challenged node and its parents.
pub struct Nodes {
    pub node: u64,
    pub parents: [u64; PARENTS],
}

/// A node's label in each layer, and the path from their hash to comm_c.
pub struct Column {
    pub labels: Vec<Scalar>,
    pub opening: Opening,
}

/// The answer to one challenge.
pub struct Challenge {
    pub data: Opening,
    pub replica: Opening,
    pub column: Column,
    pub parents: Vec<Column>,
}

pub struct PoRep {
    pub instance: Instance,
    pub partitions: Vec<Vec<Challenge>>,
}

impl Instance {
    pub fn size(&self) -> SectorSize {
        SectorSize::of_seal(self.proof)
    }

    pub fn replica_id(&self) -> Scalar {
        let (prover, porep_id) = (prover_id(self.miner_id), self.proof.as_v1_config().porep_id);
        let (sector, comm_d) = (self.sector_number, self.comm_d.to_bytes_le());
        generate_replica_id::<PoseidonHasher, _>(&prover, sector, &self.ticket, comm_d, &porep_id)
            .into()
    }

    pub fn upstream_inputs(&self) -> stacked::PublicInputs<PoseidonDomain, Sha256Domain> {
        stacked::PublicInputs {
            replica_id: self.replica_id().into(),
            seed: Some(self.seed),
            tau: Some(Tau { comm_d: self.comm_d.into(), comm_r: self.comm_r.into() }),
            k: None,
        }
    }

    /// The nodes that partition `k` must open.
    pub fn challenges(&self, k: usize) -> Vec<Nodes> {
        let p = porep_params(self.proof);
        let (nodes, id, version) = (p.nodes, p.porep_id, p.api_version);
        let graph = StackedBucketGraph::<PoseidonHasher>::new_stacked(
            nodes,
            BASE_DEGREE,
            EXP_DEGREE,
            id,
            version,
        )
        .expect("a registered proof has a graph");
        let with_parents = |node: usize| {
            let mut parents = [0; PARENTS];
            graph.parents(node, &mut parents).expect("a challenge lies in the graph");
            Nodes { node: node as u64, parents: parents.map(u64::from) }
        };
        let challenges = self.upstream_inputs().challenges(&p.challenges, nodes, Some(k));
        challenges.into_iter().map(with_parents).collect()
    }

    pub fn verify_with_filecoin_api(&self, proof: &[u8]) -> Result<bool> {
        let (comm_r, comm_d) = (self.comm_r.to_bytes_le(), self.comm_d.to_bytes_le());
        let (prover, sector) = (prover_id(self.miner_id), self.sector_number.into());
        seal::verify_seal(self.proof, comm_r, comm_d, prover, sector, self.ticket, self.seed, proof)
            .map_err(Error::upstream("verify the PoRep"))
    }
}

/// The labels of a node's parents that go into its label in `layer`, counted from 0.
pub fn parent_labels<'a>(
    columns: impl Iterator<Item = &'a [Scalar]>,
    layer: usize,
) -> impl Iterator<Item = Scalar> {
    columns.enumerate().filter_map(move |(parent, labels)| {
        Some(labels[layer.checked_sub(usize::from(parent >= BASE_DEGREE))?])
    })
}

/// A label hashes its parents' labels over and over.
pub fn repeated<T: Copy>(parents: &[T]) -> impl Iterator<Item = T> {
    parents.iter().copied().cycle().take(TOTAL_PARENTS)
}

impl PoRep {
    pub fn decode(request: &Request<&[u8]>) -> Result<Self> {
        let mut unwrapped = Vec::new();
        let (instance, texts) = Self::decode_instance(request, &mut unwrapped)
            .map_err(|fault| fault.at("vanilla_proof"))?;
        let (size, layers) = (instance.size(), porep_params(instance.proof).num_layers);
        let parse = |(k, texts): (usize, &Vec<&[u8]>)| {
            let parse = |(n, text): (usize, &&[u8])| {
                wire::parse_challenge(text, size, layers).map_err(|fault| fault.in_challenge(k, n))
            };
            in_order(texts.par_iter().enumerate().map(parse))
        };
        let partitions = in_order(texts.par_iter().enumerate().map(parse))?;
        let porep = Self { instance, partitions };
        in_order((0..texts.len()).into_par_iter().map(|k| porep.check(k)))?;
        Ok(porep)
    }

    fn decode_instance<'a>(
        request: &Request<&'a [u8]>,
        unwrapped: &'a mut Vec<u8>,
    ) -> Result<(Instance, wire::Texts<'a>), Fault> {
        let c1 = wire::parse(request.vanilla_proof, unwrapped)?;
        let sector_number = request.sector_number.or(c1.sector_number);
        let instance = Instance {
            proof: c1.proof,
            miner_id: request.miner_id,
            // Protocol buffers cannot tell sector 0 from none.
            sector_number: sector_number.unwrap_or(0),
            ticket: c1.ticket,
            seed: c1.seed,
            comm_d: scalar(&c1.comm_d, "comm_d")?,
            comm_r: scalar(&c1.comm_r, "comm_r")?,
        };
        let fault = match sector_number {
            Some(sector_number) => Fault::ReplicaId { miner_id: instance.miner_id, sector_number },
            None => Fault::Missing("the sector number"),
        };
        fault.unless(instance.replica_id().to_bytes_le() == c1.replica_id)?;
        Fault::count("partitions", instance.proof.partitions().into(), c1.partitions.len())?;
        let challenges = porep_params(instance.proof).challenges.num_challenges_per_partition();
        for texts in &c1.partitions {
            Fault::count("challenges in a partition", challenges, texts.len())?;
        }
        Ok((instance, c1.partitions))
    }

    /// comm_c and comm_r_last, as partition `k` gives them.
    fn roots(&self, k: usize) -> (Scalar, Scalar) {
        let first = &self.partitions[k][0];
        (first.column.opening.root, first.replica.root)
    }

    /// Checks all that takes no hashing of paths or labels.
    fn check(&self, k: usize) -> Result<()> {
        let (comm_c, comm_r_last) = self.roots(k);
        Fault::Mismatch("comm_r", "the roots of the replica's Merkle paths")
            .unless(poseidon::comm_r(comm_c, comm_r_last) == self.instance.comm_r)
            .map_err(|fault| fault.in_challenge(k, 0))?;
        let check = |challenge: &Challenge, nodes: Nodes| {
            for opening in [&challenge.data, &challenge.replica, &challenge.column.opening] {
                opening.check_index(nodes.node, "the seed")?;
            }
            for (column, parent) in challenge.parents.iter().zip(nodes.parents) {
                column.opening.check_index(parent, "the parents' columns")?;
                column.opening.check_root(comm_c, "comm_c")?;
            }
            challenge.column.opening.check_root(comm_c, "comm_c")?;
            challenge.replica.check_root(comm_r_last, "comm_r_last")?;
            challenge.data.check_root(self.instance.comm_d, "comm_d")
        };
        let mut pairs = self.partitions[k].iter().zip(self.instance.challenges(k)).enumerate();
        pairs.try_for_each(|(n, (challenge, nodes))| {
            check(challenge, nodes).map_err(|fault| fault.in_challenge(k, n))
        })
    }

    pub fn public_inputs(&self, k: usize) -> Vec<Scalar> {
        let instance = &self.instance;
        let challenges = instance.challenges(k).into_iter().take(self.partitions[k].len());
        // The node is an input for its data path, its labels, its replica path and its column.
        let indexes = challenges
            .flat_map(|Nodes { node, parents }| [node].into_iter().chain(parents).chain([node; 3]));
        let commitments = [instance.replica_id(), instance.comm_d, instance.comm_r];
        commitments.into_iter().chain(indexes.map(Scalar::from)).collect()
    }
}

impl Challenge {
    /// The labels that go into the node's label in `layer`, each once.
    fn parent_labels(&self, layer: usize) -> impl Iterator<Item = Scalar> {
        parent_labels(self.parents.iter().map(|column| column.labels.as_slice()), layer)
    }
}
