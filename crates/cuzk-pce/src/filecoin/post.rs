//! WindowPoSt and WinningPoSt: random leaves of replicas still lead to their commitments.

use std::collections::BTreeMap;

use blstrs::Scalar;
use filecoin_hashers::poseidon::PoseidonDomain;
use filecoin_proofs_api::{ApiVersion, PublicReplicaInfo, RegisteredPoStProof, post};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use storage_proofs_post::fallback::{PublicParams, generate_leaf_challenge, get_challenge_index};

use super::gadgets::path::{Inputs, Walks};
use super::gadgets::poseidon::{BATCH, Poseidon, push_trace};
use super::merkle::{Opening, Tree};
use super::registry::post_params;
use super::request::prover_id;
use super::wire::{self, Element, List, MerkleProof, from_bincode, in_order, scalar};
use super::{CircuitId, Error, Fault, Kind, Request, Result, SectorSize};
use crate::Packer;

/// One entry of a request.
#[derive(Serialize, Deserialize)]
struct Entry {
    sector_id: u64,
    comm_r: Element,
    sectors: List<SectorProof, 1>,
}

#[derive(Serialize, Deserialize)]
struct SectorProof {
    inclusion_proofs: List<MerkleProof, 66>,
    comm_c: Element,
    comm_r_last: Element,
}

/// What decides the challenges.
pub struct Challenger {
    pub proof: RegisteredPoStProof,
    pub params: PublicParams,
    pub randomness: Scalar,
    /// The number of sectors in the message's earlier partitions.
    first_slot: usize,
}

/// The circuit has a fixed number of *slots*, each of which holds a sector with some challenges.
pub struct Sector {
    pub number: u64,
    pub comm_r: Scalar,
    pub comm_c: Scalar,
    pub comm_r_last: Scalar,
    pub openings: Vec<Opening>,
}

pub struct Post {
    pub id: CircuitId,
    pub challenger: Challenger,
    pub miner_id: u64,
    /// By slot. The last also fills the slots that are left. A WinningPoSt has its one sector in
    /// every slot, each time with one challenge.
    pub sectors: Vec<Sector>,
}

impl Challenger {
    pub fn new(proof: RegisteredPoStProof, randomness: Scalar, partition_index: u32) -> Self {
        let params = post_params(proof);
        let first_slot = partition_index as usize * params.sector_count;
        Self { proof, params, randomness, first_slot }
    }

    /// The leaves challenged in the sector with this number, in this slot.
    pub fn leaves(&self, number: u64, slot: usize) -> impl Iterator<Item = u64> {
        let (params, randomness) = (&self.params, PoseidonDomain::from(self.randomness));
        let (version, count) = (params.api_version, params.challenge_count);
        (0..count).map(move |n| {
            let index = get_challenge_index(version, self.first_slot + slot, count, n);
            generate_leaf_challenge(params, randomness, number, index)
        })
    }

    fn check(&self, sectors: &[Sector]) -> Result<()> {
        let fields = "the randomness, the registered proof and the partition index";
        for (slot, sector) in sectors.iter().enumerate() {
            let pairs = sector.openings.iter().zip(self.leaves(sector.number, slot));
            for (n, (opening, leaf)) in pairs.enumerate() {
                opening.check_index(leaf, fields).map_err(|f| f.at(sector.place(slot, n)))?;
            }
        }
        Ok(())
    }
}

impl Entry {
    fn parse(at: usize, bytes: &[u8]) -> Result<Self> {
        let parsed = from_bincode(bytes, "bincode for a PoSt sector").and_then(|entry: Self| {
            Fault::count("sectors in an entry", 1, entry.sectors.len())?;
            Fault::Missing("a Merkle path")
                .unless(!entry.sectors[0].inclusion_proofs.is_empty())?;
            Ok(entry)
        });
        parsed.map_err(|fault| fault.at(format_args!("vanilla_proofs[{at}]")))
    }

    fn fault(&self, fault: Fault) -> Error {
        fault.at(format_args!("sector {}", self.sector_id))
    }

    fn open(&self, size: SectorSize, challenges: usize) -> Result<Sector> {
        let proof = &self.sectors[0];
        let element = |bytes, name| scalar(bytes, name).map_err(|fault| self.fault(fault));
        let comm_r_last = element(&proof.comm_r_last, "comm_r_last")?;
        Fault::count(
            "Merkle paths for this kind of PoSt",
            challenges,
            proof.inclusion_proofs.len(),
        )
        .map_err(|fault| self.fault(fault))?;
        let open = |(n, path): (usize, &MerkleProof)| {
            let opening = path.open(Tree::Replica(size));
            let checked =
                opening.and_then(|o| o.check_root(comm_r_last, "comm_r_last").map(|()| o));
            checked.map_err(|fault| fault.at(place(self.sector_id, n)))
        };
        Ok(Sector {
            number: self.sector_id,
            comm_r: element(&self.comm_r, "comm_r")?,
            comm_c: element(&proof.comm_c, "comm_c")?,
            comm_r_last,
            openings: proof.inclusion_proofs.iter().enumerate().map(open).collect::<Result<_>>()?,
        })
    }
}

fn place(sector: u64, challenge: usize) -> String {
    format!("sector {sector}, challenge {challenge}")
}

impl Sector {
    /// Names challenge `n` of this sector in `slot`.
    fn place(&self, slot: usize, n: usize) -> String {
        place(self.number, if self.openings.len() == 1 { slot } else { n })
    }

    pub fn to_bincode(&self) -> Vec<u8> {
        let proof = SectorProof {
            inclusion_proofs: self.openings.iter().map(Into::into).collect(),
            comm_c: self.comm_c.to_bytes_le(),
            comm_r_last: self.comm_r_last.to_bytes_le(),
        };
        let (sector_id, comm_r) = (self.number, self.comm_r.to_bytes_le());
        wire::to_bincode(&Entry { sector_id, comm_r, sectors: List(vec![proof]) })
    }
}

impl Post {
    pub fn decode(request: &Request<&[u8]>) -> Result<Self> {
        let entries = &request.vanilla_proofs;
        let first =
            entries.first().ok_or_else(|| Fault::Missing("a sector").at("vanilla_proofs"))?;
        let first = Entry::parse(0, first)?;
        let size =
            first.sectors[0].inclusion_proofs[0].sector_size().map_err(|f| first.fault(f))?;
        let id = CircuitId { kind: request.kind, size };

        let mut proofs = id.post_proofs();
        let numbers: Vec<_> = proofs.iter().map(|&proof| proof as u64).collect();
        id.check_registered(request.registered_proof, &numbers)?;
        proofs.retain(|&proof| [0, proof as u64].contains(&request.registered_proof));
        let config = proofs[0].as_v1_config();
        Fault::limit("the number of sectors", config.sector_count, entries.len() as u64)
            .map_err(|fault| fault.at("vanilla_proofs"))?;
        let randomness = wire::field(request.randomness, "randomness")?;

        let open = |entry: Entry| entry.open(size, config.challenge_count);
        let later = entries.par_iter().enumerate().skip(1);
        let parsed = rayon::iter::once(Ok(first)).chain(later.map(|(at, e)| Entry::parse(at, e)));
        let mut sectors = in_order(parsed.map(|entry| open(entry?)))?;
        // A verifier takes the sectors in ascending order.
        sectors.sort_by_key(|sector| sector.number);
        if let Some(pair) = sectors.windows(2).find(|pair| pair[0].number == pair[1].number) {
            return Err(Fault::Duplicate.at(format_args!("sector {}", pair[0].number)));
        }
        let mut partition_index = request.partition_index;
        if id.kind == Kind::WinningPost {
            let mut sector = sectors.remove(0);
            let openings = std::mem::take(&mut sector.openings).into_iter();
            sectors =
                openings.map(|opening| Sector { openings: vec![opening], ..sector }).collect();
            partition_index = 0;
        }

        // With no registered proof given, the challenges tell the versions apart.
        let attempt = |&proof| {
            let challenger = Challenger::new(proof, randomness, partition_index);
            challenger.check(&sectors).map(|()| challenger)
        };
        let challenger = attempt(&proofs[0])
            .or_else(|error| proofs[1..].iter().find_map(|p| attempt(p).ok()).ok_or(error))?;
        Ok(Self { id, challenger, miner_id: request.miner_id, sectors })
    }

    /// For each slot, the slot whose sector and challenges it holds.
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        (0..self.challenger.params.sector_count).map(|slot| slot.min(self.sectors.len() - 1))
    }

    pub fn public_inputs(&self) -> Vec<Scalar> {
        let inputs = self.slots().flat_map(|slot| {
            let Sector { number, comm_r, .. } = self.sectors[slot];
            [comm_r].into_iter().chain(self.challenger.leaves(number, slot).map(Scalar::from))
        });
        inputs.collect()
    }

    /// Writes the aux values of `FallbackPoStCircuit`.
    pub fn push_aux(&self, out: &mut Packer) -> Result<()> {
        self.push_in_blocks(out, self.slots().collect())
    }

    /// Checks every hash once, however many slots the last sector fills.
    pub fn check(&self) -> Result<()> {
        let slots = self.slots().take(self.sectors.len()).collect();
        self.push_in_blocks(&mut Packer::dropping_blocks(), slots)
    }

    fn push_in_blocks(&self, out: &mut Packer, slots: Vec<usize>) -> Result<()> {
        // The fewest slots whose paths fill whole batches.
        let per_block = (BATCH >> self.challenger.params.challenge_count.trailing_zeros()).max(1);
        let blocks: Vec<_> = slots.chunks(per_block).collect();
        out.push_blocks(blocks.len(), |block, out| self.push_slots(out, blocks[block]))?;
        Ok(())
    }

    fn push_slots(&self, out: &mut Packer, slots: &[usize]) -> Result<()> {
        let sectors = || slots.iter().map(|&slot| &self.sectors[slot]);
        let roots: Vec<_> = sectors().flat_map(|s| [s.comm_c, s.comm_r_last]).collect();
        let openings: Vec<_> = sectors().flat_map(|sector| &sector.openings).collect();
        let mut walks = Walks::new(&openings);
        for ((sector, &slot), trace) in sectors().zip(slots).zip(Poseidon::of(2).traces(&roots)) {
            out.extend_wide(&[sector.comm_r_last, sector.comm_c, sector.comm_r]);
            Fault::Mismatch("comm_r", "the hash of comm_c and comm_r_last")
                .unless(push_trace(out, &trace) == sector.comm_r)
                .map_err(|fault| fault.at(format_args!("sector {}", sector.number)))?;
            for (n, opening) in sector.openings.iter().enumerate() {
                out.push_wide(opening.leaf);
                let pushed = walks.push_next(out, Inputs::ByLevel, "comm_r_last");
                pushed.map_err(|fault| fault.at(sector.place(slot, n)))?;
            }
        }
        Ok(())
    }

    pub fn verify_with_filecoin_api(&self, proof: &[u8]) -> Result<bool> {
        let Challenger { proof: registered, randomness, first_slot, ref params } = self.challenger;
        let action = "verify the PoSt";
        if first_slot > 0 && params.api_version < ApiVersion::V1_2_0 {
            let cause = "Filecoin's verifier needs the earlier partitions of this WindowPoSt too";
            return Err(Error::upstream(action)(cause));
        }
        let replica = |sector: &Sector| {
            (sector.number.into(), PublicReplicaInfo::new(registered, sector.comm_r.to_bytes_le()))
        };
        let replicas: BTreeMap<_, _> = self.sectors.iter().map(replica).collect();
        let (randomness, prover) = (randomness.to_bytes_le(), prover_id(self.miner_id));
        let verdict = match self.id.kind {
            Kind::WinningPost => post::verify_winning_post(&randomness, proof, &replicas, prover),
            _ => post::verify_window_post(&randomness, &[(registered, proof)], &replicas, prover),
        };
        verdict.map_err(Error::upstream(action))
    }
}
