//! The aux values of `EmptySectorUpdateCircuit`.

use blstrs::Scalar;
use ff::{Field, PrimeField};
use storage_proofs_update::constants::{h_select, hs};

use super::{Challenge, Partition, Snap, apex_levels, place, region_bits};
use crate::Packer;
use crate::filecoin::gadgets::path::{Inputs, Walks, push_data_steps};
use crate::filecoin::gadgets::poseidon::{BATCH, Poseidon};
use crate::filecoin::gadgets::sha256;
use crate::filecoin::{Fault, Result, SectorSize};

/// The random bits in a challenge, and how many challenges are cut from one digest.
fn challenge_layout(size: SectorSize) -> (usize, usize) {
    let (_, bits) = apex_levels(size);
    (bits, Scalar::CAPACITY as usize / bits)
}

/// How many aux variables lie between the first challenge's random bits and those of challenge `n`.
pub fn challenge_bits_offset(size: SectorSize, n: usize) -> usize {
    let (bits, per_digest) = challenge_layout(size);
    let digest_len = 1 + Poseidon::randomness().trace_len() + Scalar::NUM_BITS as usize;
    n / per_digest * digest_len + n % per_digest * bits
}

impl Snap {
    pub fn push_aux(&self, k: usize, out: &mut Packer) -> Result<()> {
        let (instance, partition) = (&self.instance, &self.partitions[k]);
        let (params, random) = (instance.size.snap_params(), Poseidon::randomness());

        // One input holds the partition's index and a bit for each allowed number of region bits.
        let selector = h_select(params.sector_nodes, region_bits(instance.size));
        let packed = k as u64 | selector << params.partition_bit_len;
        out.push_wide(packed.into());
        out.push_bits(packed as u32, params.partition_bit_len + hs(params.sector_nodes).len());
        out.extend_wide(&[
            (k as u64).into(),
            instance.comm_r_old,
            instance.comm_d_new,
            instance.comm_r_new,
        ]);
        let phi = random.push(out, &[instance.comm_d_new, instance.comm_r_old]);
        partition.push_apex(out, instance.size).map_err(|fault| fault.at(place(k)))?;

        let digests = partition.challenges.len().div_ceil(challenge_layout(instance.size).1);
        for index in (k * digests..(k + 1) * digests).map(|index| Scalar::from(index as u64)) {
            out.push_wide(index);
            let digest = random.push(out, &[instance.comm_r_new, index]);
            sha256::push_bits(out, digest);
        }

        let per_block = BATCH / 2;
        let blocks: Vec<_> = partition.challenges.chunks(per_block).collect();
        out.push_blocks(blocks.len(), |block, out| {
            let openings: Vec<_> = blocks[block].iter().flat_map(|c| [&c.old, &c.new]).collect();
            let mut walks = Walks::new(&openings);
            (blocks[block].iter().zip(block * per_block..)).try_for_each(|(challenge, n)| {
                challenge.push_encoding(out, instance.size, selector, phi);
                let pushed = challenge.push_paths(out, instance.size, &mut walks, partition);
                pushed.map_err(|fault| fault.in_challenge(k, n))
            })
        })?;
        Ok(())
    }
}

impl Partition {
    /// Writes the roots and the apex, and the hashes from them to the commitments.
    fn push_apex(&self, out: &mut Packer, size: SectorSize) -> Result<(), Fault> {
        let Challenge { old, data, new } = &self.challenges[0];
        let (_, top) = apex_levels(size);
        out.extend_wide(&[self.comm_c, old.root, new.root]);
        out.extend_wide(&self.apex_leaves);
        out.extend_wide(&data.siblings[top..]);
        for root in [old.root, new.root] {
            Poseidon::of(2).push(out, &[self.comm_c, root]);
        }
        let mut row = self.apex_leaves.clone();
        while row.len() > 1 {
            row = row.chunks(2).map(|pair| sha256::push_pair(out, pair[0], pair[1])).collect();
        }
        let root = push_data_steps(out, row[0], data.steps().skip(top), Inputs::Earlier);
        Fault::Mismatch("the hash of the apex leaves", "comm_d_new").unless(root == data.root)
    }
}

impl Challenge {
    /// Writes the node's random factor and its encoding.
    fn push_encoding(&self, out: &mut Packer, size: SectorSize, selector: u64, phi: Scalar) {
        let region = |bits: usize| Scalar::from(self.data.index >> (size.node_bits() - bits));
        for (at, bits) in hs(1 << size.node_bits()).into_iter().enumerate() {
            let selected = if selector >> at & 1 == 1 { region(bits) } else { Scalar::ZERO };
            out.extend_wide(&[region(bits), selected]);
        }
        let region = region(region_bits(size));
        out.push_wide(region);
        let factor = Poseidon::randomness().push(out, &[phi, region]);
        out.extend_wide(&[self.old.leaf, self.data.leaf, self.data.leaf * factor, self.new.leaf]);
    }

    fn push_paths(
        &self,
        out: &mut Packer,
        size: SectorSize,
        walks: &mut Walks<'_>,
        partition: &Partition,
    ) -> Result<(), Fault> {
        for (opening, root) in [(&self.old, "comm_r_old"), (&self.new, "comm_r_new")] {
            out.extend_wide(&opening.siblings);
            walks.push_next(out, Inputs::Earlier, root)?;
        }
        // The apex leaf is selected by halving the candidates, from the highest bit down.
        let (data, (bottom, _)) = (&self.data, apex_levels(size));
        let mut candidates = partition.apex_leaves.as_slice();
        while candidates.len() > 1 {
            let (low, high) = candidates.split_at(candidates.len() / 2);
            candidates = if (data.index >> bottom) as usize & low.len() == 0 { low } else { high };
            out.extend_wide(candidates);
        }
        out.extend_wide(&data.siblings[..bottom]);
        let apex_leaf = push_data_steps(out, data.leaf, data.steps().take(bottom), Inputs::Earlier);
        Fault::Path("comm_d_new").unless(apex_leaf == candidates[0])
    }
}
