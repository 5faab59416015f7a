//! The values of the Merkle path gadgets.
//!
//! At each level a circuit selects the children from the node, its siblings and the bits of its
//! position, and hashes them.

use blstrs::Scalar;

use super::poseidon::{self, BATCH, Poseidon};
use super::sha256;
use crate::Packer;
use crate::filecoin::Fault;
use crate::filecoin::merkle::{Level, Opening, Step, Tree};

/// The values that the selection of eight children allocates.
const SELECTIONS: usize = 20;

/// Where a circuit allocates a path's position bits and siblings.
#[derive(Clone, Copy, PartialEq)]
pub enum Inputs {
    /// At the start of each level.
    ByLevel,
    /// Before the path, by the caller.
    Earlier,
}

/// Writes what comes before a level's selections.
fn push_inputs(out: &mut Packer, step: Step<'_>, inputs: Inputs) {
    if inputs == Inputs::ByLevel {
        out.push_bits(step.position as u32, step.level.bits);
        out.extend_wide(step.siblings);
    }
    if step.level.arity() == 8 {
        // The NOR and the AND of the two low bits.
        let low = step.position % 4;
        out.push_bits(u32::from(low == 0) | u32::from(low == 3) << 1, 2);
    }
}

/// Appends the selections that put `node` among its siblings. Some choose among wrong candidates,
/// and are overruled by a later one.
fn extend_selections(values: &mut Vec<Scalar>, step: Step<'_>, node: Scalar) {
    let &[b, c, d, e, f, g, h] = step.siblings else {
        return values.extend(step.children(node));
    };
    let (a, low, high) = (node, step.position % 4, step.position / 4);
    let (odd, upper) = (low % 2, low / 2);
    // In each half, the inner children take three selections and the outer ones two.
    let candidates = |[x, y, z]: [Scalar; 3]| {
        let (second, third) = ([x, a][odd], [a, z][odd]);
        let (first, fourth) = (if low == 0 { a } else { x }, if low == 3 { a } else { z });
        [first, second, [second, y][upper], third, [y, third][upper], fourth]
    };
    let (l, r) = (candidates([b, c, d]), candidates([f, g, h]));
    #[rustfmt::skip]
    let selections: [Scalar; SELECTIONS] = [
        l[0], [l[0], b][high],
        l[1], l[2], [l[2], c][high],
        l[3], l[4], [l[4], d][high],
        l[5], [l[5], e][high],
        r[0], [e, r[0]][high],
        r[1], r[2], [f, r[2]][high],
        r[3], r[4], [g, r[4]][high],
        r[5], [h, r[5]][high],
    ];
    values.extend(selections);
}

/// Writes `steps` of a path in the data tree, starting from `node`, and returns where they end.
pub fn push_data_steps<'a>(
    out: &mut Packer,
    node: Scalar,
    steps: impl Iterator<Item = Step<'a>>,
    inputs: Inputs,
) -> Scalar {
    steps.fold(node, |node, step| {
        push_inputs(out, step, inputs);
        let mut children = [step.siblings[0]; 2];
        children[step.position] = node;
        out.extend_wide(&children);
        sha256::push_pair(out, children[0], children[1])
    })
}

/// The number of selections and hash values at a level of a replica tree.
fn level_len(level: Level) -> usize {
    Poseidon::of(level.arity()).trace_len() + if level.arity() == 8 { SELECTIONS } else { 2 }
}

/// The number of field elements that a path in a replica tree allocates.
pub fn replica_path_len(tree: Tree) -> usize {
    tree.levels().map(|level| level_len(level) + level.arity() - 1).sum()
}

/// Paths in replica trees of one size, to be written in order. Several are hashed in step.
pub struct Walks<'a> {
    openings: &'a [&'a Opening],
    next: usize,
    /// The selections and hash values of each path in the current batch.
    traces: Vec<Vec<Scalar>>,
}

impl<'a> Walks<'a> {
    pub fn new(openings: &'a [&'a Opening]) -> Self {
        Self { openings, next: 0, traces: Vec::new() }
    }

    /// Writes the next path, after checking that it leads to its root, which is called `root`.
    pub fn push_next(
        &mut self,
        out: &mut Packer,
        inputs: Inputs,
        root: &'static str,
    ) -> Result<(), Fault> {
        if self.next.is_multiple_of(BATCH) {
            self.hash_batch();
        }
        let (opening, mut rest) = (self.openings[self.next], &self.traces[self.next % BATCH][..]);
        self.next += 1;
        Fault::Path(root).unless(poseidon::digest(rest) == opening.root)?;
        for step in opening.steps() {
            let values;
            (values, rest) = rest.split_at(level_len(step.level));
            push_inputs(out, step, inputs);
            out.extend_wide(values);
        }
        Ok(())
    }

    fn hash_batch(&mut self) {
        let batch = &self.openings[self.next..self.openings.len().min(self.next + BATCH)];
        let tree = batch[0].tree;
        self.traces.resize_with(batch.len(), || Vec::with_capacity(replica_path_len(tree)));
        self.traces.iter_mut().for_each(Vec::clear);
        let mut paths: Vec<_> = batch.iter().map(|path| (path.leaf, path.steps())).collect();
        let mut children = Vec::new();
        for level in tree.levels() {
            children.clear();
            for ((leaf, steps), trace) in paths.iter_mut().zip(&mut self.traces) {
                let step = steps.next().expect("the paths are equally long");
                let node = *trace.last().unwrap_or(leaf);
                extend_selections(trace, step, node);
                children.extend(step.children(node));
            }
            Poseidon::of(level.arity()).extend_traces(&children, &mut self.traces);
        }
    }
}
