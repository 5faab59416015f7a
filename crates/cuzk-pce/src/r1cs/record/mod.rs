//! Turns a bellperson circuit into a [`CompiledCircuit`].

mod repeat;

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use ff::Field;
use rustc_hash::FxHashMap;

use crate::field::{Limbs, to_limbs};
use crate::r1cs::circuit::{Block, Rows, Template, Term};
use crate::{CompiledCircuit, Error, Result};

/// A namespace with this many rows of its own becomes a block.
const BLOCK_ROWS: usize = 2048;
/// After this many rows in no block, the circuit is taken to repeat small gadgets, such as the
/// hashes of a tree, and namespaces of [`SMALL_BLOCK_ROWS`] become blocks.
const FLAT_ROWS: usize = 1 << 15;
/// A GPU evaluates rows of one block 128 at a time.
const SMALL_BLOCK_ROWS: usize = 128;
/// Rows are cut into a block when they reach this many terms, namespace or not.
const BLOCK_TERMS: usize = 1 << 24;
/// Marks a recorded variable as an input, until the number of aux variables is known.
const INPUT: u32 = 1 << 31;

impl CompiledCircuit {
    /// Records the constraints of `circuit`. It needs no values, so a blank circuit will do.
    pub fn record(circuit: impl Circuit<Scalar>) -> Result<Self> {
        Self::record_in_blocks(circuit, [BLOCK_ROWS, SMALL_BLOCK_ROWS])
    }

    /// Records `circuit` with a block for each namespace of at least `block_rows[0]` rows or, after
    /// [`FLAT_ROWS`] in no block, of at least `block_rows[1]`.
    pub(crate) fn record_in_blocks(
        circuit: impl Circuit<Scalar>,
        block_rows: [usize; 2],
    ) -> Result<Self> {
        Recorder::run(circuit, block_rows)?.finish()
    }
}

/// How much of the circuit exists at some moment.
#[derive(Clone, Copy, Default, PartialEq)]
struct Mark {
    rows: usize,
    aux: usize,
    inputs: usize,
}

struct Recorder {
    /// The fewest rows that make a namespace a block: now, and after a flat stretch.
    block_rows: [usize; 2],
    now: Mark,
    /// Where the pending rows start.
    cut: Mark,
    /// Where each open namespace started.
    open: Vec<Mark>,
    /// Where each top-level namespace that holds blocks started and ended.
    sections: Vec<(Mark, Mark)>,
    /// Rows in no block yet. Their slots are variables.
    pending: [Rows; 3],
    coefficients: Vec<Scalar>,
    coefficient_index: FxHashMap<Limbs, u32>,
    templates: FxHashMap<Template, u32>,
    blocks: Vec<Block>,
    ports: Vec<u32>,
    first_bad_row: Option<usize>,
}

fn no_rows() -> Rows {
    Rows { offsets: vec![0], terms: Vec::new() }
}

fn check_size(what: &'static str, found: usize) -> Result<()> {
    let limit = CompiledCircuit::MAX_LEN;
    if found > limit { Err(Error::TooLarge { what, found, limit }) } else { Ok(()) }
}

impl Recorder {
    fn run(circuit: impl Circuit<Scalar>, block_rows: [usize; 2]) -> Result<Self> {
        let start = Mark { inputs: 1, ..Mark::default() };
        let coefficients = vec![Scalar::ONE, -Scalar::ONE];
        let mut recorder = Self {
            block_rows,
            now: start,
            cut: start,
            open: Vec::new(),
            sections: Vec::new(),
            pending: std::array::from_fn(|_| no_rows()),
            coefficient_index: coefficients.iter().map(|&c| to_limbs(c)).zip(0..).collect(),
            coefficients,
            templates: FxHashMap::default(),
            blocks: Vec::new(),
            ports: Vec::new(),
            first_bad_row: None,
        };
        circuit.synthesize(&mut recorder)?;
        match recorder.first_bad_row {
            Some(row) => Err(Error::UnknownVariable { row }),
            None => Ok(recorder),
        }
    }

    fn push_row(&mut self, matrix: usize, combination: &LinearCombination<Scalar>) {
        let rows = &mut self.pending[matrix];
        for (variable, &value) in combination.iter() {
            let limbs = to_limbs(value);
            // bellperson leaves zero terms out of its densities, and so out of the keys.
            if limbs == [0; 4] {
                continue;
            }
            let slot = match variable.get_unchecked() {
                Index::Aux(index) if index < self.now.aux => index as u32,
                Index::Input(index) if index < self.now.inputs => index as u32 | INPUT,
                _ => {
                    self.first_bad_row.get_or_insert(self.now.rows);
                    continue;
                }
            };
            let coefficient = *self.coefficient_index.entry(limbs).or_insert_with(|| {
                self.coefficients.push(value);
                self.coefficients.len() as u32 - 1
            });
            rows.terms.push(Term { slot, coefficient });
        }
        rows.offsets.push(rows.terms.len() as u32);
    }

    /// Turns the pending rows into blocks, starting a new one at each open namespace.
    fn cut_blocks(&mut self) {
        let base = self.cut.rows;
        let ends: Vec<Mark> = self.open.iter().copied().filter(|mark| mark.rows >= base).collect();
        for end in ends.into_iter().chain([self.now]) {
            if end.rows > self.cut.rows {
                self.push_block(self.cut.rows - base..end.rows - base);
            }
            self.cut = Mark { aux: end.aux.max(self.cut.aux), ..end };
        }
        for rows in &mut self.pending {
            rows.offsets.truncate(1);
            rows.terms.clear();
        }
    }

    fn push_block(&mut self, rows: std::ops::Range<usize>) {
        let (first_aux, first_port) = (self.cut.aux as u32, self.ports.len() as u32);
        let mut port_of = FxHashMap::default();
        let matrices = self.pending.each_ref().map(|pending| {
            let offsets = &pending.offsets[rows.start..=rows.end];
            let terms = &pending.terms[offsets[0] as usize..offsets[rows.len()] as usize];
            let localise = |&Term { slot, coefficient }: &Term| {
                let slot = if (first_aux..INPUT).contains(&slot) {
                    slot - first_aux
                } else {
                    *port_of.entry(slot).or_insert_with(|| {
                        self.ports.push(slot);
                        (self.ports.len() as u32 - 1 - first_port) | Term::PORT
                    })
                };
                Term { slot, coefficient }
            };
            Rows {
                offsets: offsets.iter().map(|offset| offset - offsets[0]).collect(),
                terms: terms.iter().map(localise).collect(),
            }
        });
        let next = self.templates.len() as u32;
        let template = Template { matrices, port_count: port_of.len() as u32 };
        let template = *self.templates.entry(template).or_insert(next);
        self.blocks.push(Block {
            template,
            first_row: self.cut.rows as u32,
            first_aux,
            first_port,
        });
    }

    fn check_sizes(&self) -> Result<()> {
        check_size("rows", self.now.rows.saturating_add(self.now.inputs))?;
        check_size("variables", self.now.aux.saturating_add(self.now.inputs))?;
        check_size("ports", self.ports.len())
    }

    fn finish(mut self) -> Result<CompiledCircuit> {
        self.check_sizes()?;
        self.cut_blocks();
        for input in 0..self.now.inputs {
            let variable = Variable::new_unchecked(Index::Input(input));
            self.enforce(|| "", |lc| lc + variable, |lc| lc, |lc| lc);
        }
        self.cut_blocks();

        for port in self.ports.iter_mut().filter(|port| **port & INPUT != 0) {
            *port = *port - INPUT + self.now.aux as u32;
        }
        let mut templates: Vec<_> = self.templates.into_iter().collect();
        templates.sort_unstable_by_key(|&(_, index)| index);
        let templates = templates.into_iter().map(|(template, _)| template).collect();
        let columns = (self.now.aux, self.now.inputs);
        Ok(CompiledCircuit::from_parts(
            columns,
            self.coefficients,
            templates,
            self.blocks,
            self.ports,
        ))
    }
}

impl ConstraintSystem<Scalar> for Recorder {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.now.aux += 1;
        Ok(Variable::new_unchecked(Index::Aux(self.now.aux - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.now.inputs += 1;
        Ok(Variable::new_unchecked(Index::Input(self.now.inputs - 1)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LB: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LC: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        self.push_row(0, &a(LinearCombination::zero()));
        self.push_row(1, &b(LinearCombination::zero()));
        self.push_row(2, &c(LinearCombination::zero()));
        self.now.rows += 1;
        if self.pending.iter().any(|rows| rows.terms.len() >= BLOCK_TERMS) {
            self.cut_blocks();
        }
    }

    fn push_namespace<NR, N>(&mut self, _: N) {
        self.open.push(self.now);
    }

    fn pop_namespace(&mut self) {
        let Some(&start) = self.open.last() else { return };
        if self.now.rows - self.cut.rows >= FLAT_ROWS {
            self.block_rows[0] = self.block_rows[1];
        }
        // A namespace that holds a block also ends one, so that its copies are cut alike.
        let is_cut = start.rows < self.cut.rows || self.now.rows - start.rows >= self.block_rows[0];
        if is_cut {
            self.cut_blocks();
        }
        self.open.pop();
        if is_cut && self.open.is_empty() {
            self.sections.push((start, self.now));
        }
    }

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
