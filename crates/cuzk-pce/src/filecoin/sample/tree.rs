//! Merkle trees over a whole sector that take few hashes to build.

use std::collections::BTreeMap;

use blstrs::Scalar;
use ff::Field;
use rand::Rng;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use crate::filecoin::SectorSize;
use crate::filecoin::gadgets::poseidon::{BATCH, Poseidon};
use crate::filecoin::gadgets::sha256::truncate;
use crate::filecoin::merkle::{Opening, Tree};
use crate::filecoin::snap::region_bits;

/// A tree that keeps the children of some nodes only.
pub struct PartialTree {
    tree: Tree,
    /// Leaves whose indexes agree in these bits are equal, and so are the nodes above them.
    mask: u64,
    /// For each level, the children of each node above it, by that node's masked index.
    levels: Vec<BTreeMap<u64, Vec<Scalar>>>,
    pub root: Scalar,
}

/// A random value of 254 bits, as data and SHA-256 digests are.
pub fn random_node(rng: &mut impl Rng) -> Scalar {
    truncate(rng.r#gen())
}

/// The SHA-256 of some elements, as a node.
pub fn sha256_node(parts: impl IntoIterator<Item = [u8; 32]>) -> Scalar {
    truncate(parts.into_iter().fold(Sha256::new(), Sha256::chain_update).finalize().into())
}

/// A periodic tree has leaves of its own in each of SnapDeals' regions, and repeats them there.
fn period_mask(size: SectorSize) -> u64 {
    let regions = (1 << region_bits(size)) - 1;
    regions << (size.node_bits() - region_bits(size)) | 7
}

/// The indexes of a periodic tree's distinct leaves, in ascending order.
pub fn period(size: SectorSize) -> impl Iterator<Item = u64> + Clone {
    let mask = period_mask(size);
    std::iter::successors(Some(0), move |&index| {
        (index != mask).then(|| ((index | !mask) + 1) & mask)
    })
}

impl PartialTree {
    /// A tree that can open `leaves` alone. Every other subtree has a random root.
    pub fn sparse(tree: Tree, leaves: BTreeMap<u64, Scalar>, rng: &mut impl Rng) -> Self {
        Self::new(tree, u64::MAX, leaves, &mut || Scalar::random(&mut *rng))
    }

    /// A tree that can open any leaf. `leaves` has a value for each index in [`period`].
    pub fn periodic(tree: Tree, leaves: &[Scalar]) -> Self {
        let (Tree::Data(size) | Tree::Replica(size)) = tree;
        let leaves = period(size).zip(leaves.iter().copied()).collect();
        Self::new(tree, period_mask(size), leaves, &mut || unreachable!("every leaf is given"))
    }

    fn new(
        tree: Tree,
        mask: u64,
        mut nodes: BTreeMap<u64, Scalar>,
        unopened: &mut dyn FnMut() -> Scalar,
    ) -> Self {
        let mut levels = Vec::new();
        for level in tree.levels() {
            let arity = level.arity();
            let mut child = |index: u64| {
                nodes.get(&(index & mask >> level.shift)).copied().unwrap_or_else(&mut *unopened)
            };
            let mut groups = BTreeMap::<u64, Vec<Scalar>>::new();
            for parent in nodes.keys().map(|index| index >> level.bits) {
                let children = (0..arity as u64).map(|position| parent << level.bits | position);
                groups.entry(parent).or_insert_with(|| children.map(&mut child).collect());
            }
            let inputs: Vec<Scalar> = groups.values().flatten().copied().collect();
            let hash = |inputs: &[Scalar]| match tree {
                Tree::Replica(_) => Poseidon::of(arity).digests(inputs),
                Tree::Data(_) => (inputs.chunks(arity))
                    .map(|pair| sha256_node(pair.iter().map(Scalar::to_bytes_le)))
                    .collect(),
            };
            let digests: Vec<_> =
                inputs.par_chunks(4 * BATCH * arity).flat_map_iter(hash).collect();
            nodes = groups.keys().copied().zip(digests).collect();
            levels.push(groups);
        }
        Self { tree, mask, levels, root: nodes[&0] }
    }

    /// The node at `height` above the leaf at `index`, with its siblings, and its position.
    fn children(&self, height: usize, index: u64) -> (&[Scalar], usize) {
        let level = self.tree.levels().nth(height).expect("the height is below the root's");
        let parent = (index & self.mask) >> (level.shift + level.bits);
        (&self.levels[height][&parent], level.position(index))
    }

    /// The node at `height` above the leaf at `index`.
    pub fn node(&self, height: usize, index: u64) -> Scalar {
        let (children, position) = self.children(height, index);
        children[position]
    }

    pub fn open(&self, index: u64) -> Opening {
        let mut siblings = Vec::new();
        for height in 0..self.levels.len() {
            let (children, position) = self.children(height, index);
            siblings.extend(children[..position].iter().chain(&children[position + 1..]));
        }
        Opening { tree: self.tree, root: self.root, leaf: self.node(0, index), index, siblings }
    }
}
