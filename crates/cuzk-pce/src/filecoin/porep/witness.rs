//! The aux values of `StackedCircuit`.

use blstrs::Scalar;
use ff::Field;

use super::{Challenge, PoRep, repeated};
use crate::Packer;
use crate::filecoin::gadgets::path::{self, Inputs, Walks};
use crate::filecoin::gadgets::poseidon::{Poseidon, push_trace};
use crate::filecoin::gadgets::sha256::{self, Word};
use crate::filecoin::merkle::{Step, Tree};
use crate::filecoin::{Fault, Result, SectorSize};

impl PoRep {
    pub fn push_aux(&self, k: usize, out: &mut Packer) -> Result<()> {
        let (comm_c, comm_r_last) = self.roots(k);
        let replica_id = self.instance.replica_id();
        out.push_wide(replica_id);
        let replica_id = sha256::push_bits(out, replica_id);
        out.extend_wide(&[self.instance.comm_d, self.instance.comm_r, comm_r_last, comm_c]);
        Poseidon::of(2).push(out, &[comm_c, comm_r_last]);

        let challenges = &self.partitions[k];
        out.push_blocks(challenges.len(), |n, out| {
            challenges[n].push(out, replica_id).map_err(|fault| fault.in_challenge(k, n))
        })?;
        Ok(())
    }
}

/// The aux values that all empty sectors share, with zeros for the others, `aux_len` in all.
///
/// Every node of an empty sector's data tree equals its sibling, so a challenge's data path hashes
/// the same values wherever it leads. Only the bits of its position differ.
pub fn empty_sector_aux(size: SectorSize, challenges: usize, aux_len: usize) -> Option<Packer> {
    // The replica id and its 255 bits, four commitments, and the hash of two of them.
    let header = 1 + 255 + 4 + Poseidon::of(2).trace_len();
    let stride = aux_len.checked_sub(header)? / challenges;
    let mut out = Packer::default();
    for n in 0..challenges {
        out.push_zeros((header + n * stride).checked_sub(out.len())?);
        out.push(Scalar::ZERO);
        Tree::Data(size).levels().fold(Scalar::ZERO, |node, level| {
            let step = Step { level, position: 0, siblings: &[node] };
            path::push_data_steps(&mut out, node, [step].into_iter(), Inputs::ByLevel)
        });
    }
    out.push_zeros(aux_len.checked_sub(out.len())?);
    Some(out)
}

impl Challenge {
    fn push(&self, out: &mut Packer, replica_id: [Word; 8]) -> Result<(), Fault> {
        let Self { data, replica, column, parents } = self;
        out.push_wide(data.leaf);
        let root = path::push_data_steps(out, data.leaf, data.steps(), Inputs::ByLevel);
        Fault::Path("comm_d").unless(root == data.root)?;

        // The vanilla proof gives every leaf, so all columns and paths can be hashed in batches.
        let columns = || parents.iter().chain([column]);
        let labels: Vec<Scalar> = columns().flat_map(|c| c.labels.iter().copied()).collect();
        let column_traces = Poseidon::of(column.labels.len()).traces(&labels);
        let push_column_hash = |out: &mut Packer, at: usize, leaf: Scalar| {
            Fault::Mismatch("the hash of a column's labels", "its Merkle path's leaf")
                .unless(push_trace(out, &column_traces[at]) == leaf)
        };
        let openings: Vec<_> =
            parents.iter().map(|c| &c.opening).chain([replica, &column.opening]).collect();
        let mut walks = Walks::new(&openings);

        for (at, parent) in parents.iter().enumerate() {
            out.extend_wide(&parent.labels);
            push_column_hash(out, at, parent.opening.leaf)?;
            walks.push_next(out, Inputs::ByLevel, "comm_c")?;
        }

        let key = self.push_labels(out, replica_id)?;
        Fault::Mismatch("the replica's node", "the data plus the last label")
            .unless(replica.leaf == key + data.leaf)?;
        out.push_wide(replica.leaf);
        walks.push_next(out, Inputs::ByLevel, "comm_r_last")?;
        push_column_hash(out, parents.len(), column.opening.leaf)?;
        walks.push_next(out, Inputs::ByLevel, "comm_c")
    }

    /// Writes the node's index and its label in each layer. Returns the last label.
    fn push_labels(&self, out: &mut Packer, replica_id: [Word; 8]) -> Result<Scalar, Fault> {
        let (high, low) = ((self.data.index >> 32) as u32, self.data.index as u32);
        out.push_bits(low, 32);
        out.push_bits(high, 32);
        let labels = &self.column.labels;
        for (layer, &label) in labels.iter().enumerate() {
            let parents: Vec<_> =
                self.parent_labels(layer).map(|label| sha256::push_bits(out, label)).collect();
            let mut position = [Word::constant(0); 8];
            position[0] = Word::constant(layer as u32 + 1);
            position[1..3].copy_from_slice(&[high, low].map(Word::variable));
            let message = [replica_id, position].into_iter().chain(repeated(&parents)).flatten();
            Fault::Mismatch("the challenged node's label", "the hash of its parents' labels")
                .unless(sha256::push_hash(out, message) == label)?;
        }
        Ok(labels[labels.len() - 1])
    }
}
