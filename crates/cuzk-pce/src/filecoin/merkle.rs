//! The shapes of a sector's Merkle trees, and paths through them.

use blstrs::Scalar;

use super::{Fault, SectorSize};

/// A tree over a sector's nodes.
#[derive(Clone, Copy, PartialEq)]
pub enum Tree {
    /// Binary, with SHA-256: over the data.
    Data(SectorSize),
    /// Eight children to a node (two at the root, for 64 GiB), with Poseidon: over a replica, or
    /// over its columns of labels.
    Replica(SectorSize),
}

/// One level of a tree, by the bits of a leaf's index that choose a child there.
#[derive(Clone, Copy)]
pub struct Level {
    pub shift: usize,
    pub bits: usize,
}

impl Level {
    pub fn arity(self) -> usize {
        1 << self.bits
    }

    /// Which child lies on the way to the leaf at `index`.
    pub fn position(self, index: u64) -> usize {
        (index >> self.shift) as usize % self.arity()
    }
}

impl Tree {
    /// The levels, from the leaves up.
    pub fn levels(self) -> impl ExactSizeIterator<Item = Level> {
        let (total, step) = match self {
            Self::Data(size) => (size.node_bits(), 1),
            Self::Replica(size) => (size.node_bits(), 3),
        };
        (0..total).step_by(step).map(move |shift| Level { shift, bits: step.min(total - shift) })
    }
}

/// A path of the right shape for its tree. Its hashes are checked when its witness is made.
#[derive(Clone)]
pub struct Opening {
    pub tree: Tree,
    pub root: Scalar,
    pub leaf: Scalar,
    pub index: u64,
    /// The other children at each level, from the leaves up.
    pub siblings: Vec<Scalar>,
}

/// One level of an [`Opening`].
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub level: Level,
    pub position: usize,
    pub siblings: &'a [Scalar],
}

impl Opening {
    /// The steps from the leaf up.
    pub fn steps(&self) -> impl ExactSizeIterator<Item = Step<'_>> {
        let mut rest = self.siblings.as_slice();
        self.tree.levels().map(move |level| {
            let siblings;
            (siblings, rest) = rest.split_at(level.arity() - 1);
            Step { level, position: level.position(self.index), siblings }
        })
    }

    /// Checks that this opens the node `expected`, which derives from the fields in `check`.
    pub fn check_index(&self, expected: u64, check: &'static str) -> Result<(), Fault> {
        Fault::Challenge { expected, found: self.index, check }.unless(self.index == expected)
    }

    /// Checks that this claims the root called `name`.
    pub fn check_root(&self, root: Scalar, name: &'static str) -> Result<(), Fault> {
        Fault::Mismatch("the Merkle path's root", name).unless(self.root == root)
    }
}

impl Step<'_> {
    /// All children, with `node` in its place.
    pub fn children(self, node: Scalar) -> impl Iterator<Item = Scalar> {
        let (before, after) = self.siblings.split_at(self.position);
        before.iter().copied().chain([node]).chain(after.iter().copied())
    }
}
