//! A circuit's three matrices, with each repeated part kept once.
//!
//! The rows are cut into *blocks* along the circuit's namespaces. A block is a [`Template`] put at
//! a first row and a first aux variable. Variables from outside the block reach the template
//! through its *ports*, so every SHA-256 compression in a circuit shares a few templates.

use std::ops::Range;

use blstrs::Scalar;
use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::witness::Bitmap;

/// One of the matrices in `Az ∘ Bz = Cz`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matrix {
    /// The left factor.
    A,
    /// The right factor.
    B,
    /// The product.
    C,
}

impl Matrix {
    /// All three, in order.
    pub const ALL: [Self; 3] = [Self::A, Self::B, Self::C];
}

/// A non-zero entry in a template's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Term {
    /// The offset from the block's first aux variable or, with [`Term::PORT`] set, a port's number.
    pub slot: u32,
    /// An index into [`CompiledCircuit::coefficients`].
    pub coefficient: u32,
}

impl Term {
    /// Marks a slot as a port.
    pub const PORT: u32 = 1 << 31;
    /// The index of the coefficient 1.
    pub const ONE: u32 = 0;
    /// The index of the coefficient −1.
    pub const MINUS_ONE: u32 = 1;
}

/// A [`Term`] at its place in the whole matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The circuit's row.
    pub row: u32,
    /// The circuit's column.
    pub column: u32,
    /// An index into [`CompiledCircuit::coefficients`].
    pub coefficient: u32,
}

/// A sparse matrix in compressed sparse row (CSR) form.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rows {
    pub(crate) offsets: Vec<u32>,
    pub(crate) terms: Vec<Term>,
}

impl Rows {
    /// Where each row starts in [`terms`](Self::terms), and where the last one ends.
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// The terms of all rows.
    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    /// The terms of one row.
    #[inline]
    pub fn row(&self, row: usize) -> &[Term] {
        &self.terms[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }
}

/// The rows that equal blocks share.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Template {
    pub(crate) matrices: [Rows; 3],
    pub(crate) port_count: u32,
}

impl Template {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.matrices[0].offsets.len() - 1
    }

    /// The template's part of `matrix`.
    pub fn matrix(&self, matrix: Matrix) -> &Rows {
        &self.matrices[matrix as usize]
    }
}

/// One use of a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Block {
    /// An index into [`CompiledCircuit::templates`].
    pub template: u32,
    /// The circuit's row that is the template's row 0.
    pub first_row: u32,
    /// The column of slot 0.
    pub first_aux: u32,
    /// Where the block's ports start in [`CompiledCircuit::ports`].
    pub first_port: u32,
}

/// The constraints of a circuit, ready for many proofs.
///
/// Columns are numbered as in a [`Witness`](crate::Witness). The rows end with one for each input
/// (`input · 0 = 0`), as Groth16 needs.
#[derive(Clone, PartialEq)]
pub struct CompiledCircuit {
    pub(crate) aux_len: usize,
    pub(crate) input_len: usize,
    pub(crate) coefficients: Vec<Scalar>,
    pub(crate) templates: Vec<Template>,
    pub(crate) blocks: Vec<Block>,
    pub(crate) ports: Vec<u32>,
    /// For A and B.
    densities: [Density; 2],
}

/// The variables that a matrix uses. The key's A and B queries have points for these alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Density {
    /// The aux variables used.
    pub aux: Bitmap,
    /// The inputs used; input 0 is the constant one.
    pub inputs: Vec<usize>,
}

impl CompiledCircuit {
    /// The most rows, and the most columns, that a circuit may have.
    pub const MAX_LEN: usize = 1 << 30;

    /// Blocks must be in row order with no gap, and every index in range.
    pub(crate) fn from_parts(
        (aux_len, input_len): (usize, usize),
        coefficients: Vec<Scalar>,
        templates: Vec<Template>,
        blocks: Vec<Block>,
        ports: Vec<u32>,
    ) -> Self {
        let densities = Default::default();
        let circuit =
            Self { aux_len, input_len, coefficients, templates, blocks, ports, densities };
        let (a, b) = rayon::join(|| circuit.density(Matrix::A), || circuit.density(Matrix::B));
        Self { densities: [a, b], ..circuit }
    }

    /// The number of rows, those of the inputs included.
    pub fn rows(&self) -> usize {
        self.blocks.last().map_or(0, |block| self.rows_of(block).end)
    }

    /// The size of the evaluation domain: the least power of two that holds the rows.
    pub fn domain_len(&self) -> usize {
        self.rows().next_power_of_two()
    }

    /// The number of aux variables, which is also the constant one's column.
    pub fn aux_len(&self) -> usize {
        self.aux_len
    }

    /// The number of inputs, the constant one included.
    pub fn input_len(&self) -> usize {
        self.input_len
    }

    /// The number of columns: the aux variables and the inputs.
    pub fn column_len(&self) -> usize {
        self.aux_len + self.input_len
    }

    /// The variables that A uses. That includes every input.
    pub fn a_density(&self) -> &Density {
        &self.densities[0]
    }

    /// The variables that B uses.
    pub fn b_density(&self) -> &Density {
        &self.densities[1]
    }

    /// The distinct coefficients.
    pub fn coefficients(&self) -> &[Scalar] {
        &self.coefficients
    }

    /// The distinct templates.
    pub fn templates(&self) -> &[Template] {
        &self.templates
    }

    /// The blocks, in order. Their rows and their ports follow one another with no gap, and a
    /// block's own slots end before the next block's first aux variable.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// The column at each port of each block.
    pub fn ports(&self) -> &[u32] {
        &self.ports
    }

    /// The template of `block`.
    #[inline]
    pub fn template(&self, block: &Block) -> &Template {
        &self.templates[block.template as usize]
    }

    /// The rows that `block` covers.
    pub fn rows_of(&self, block: &Block) -> Range<usize> {
        block.first_row as usize..block.first_row as usize + self.template(block).rows()
    }

    /// The columns that the block at `index` may use: a range of its own, and those at its ports.
    pub fn columns_of(&self, index: usize) -> (Range<usize>, &[u32]) {
        let (block, next) = (&self.blocks[index], self.blocks.get(index + 1));
        let end = next.map_or(self.aux_len, |next| next.first_aux as usize);
        let ports = &self.ports[block.first_port as usize..];
        (block.first_aux as usize..end, &ports[..self.template(block).port_count as usize])
    }

    /// The column that `slot` names in `block`.
    #[inline]
    pub fn column(&self, block: &Block, slot: u32) -> usize {
        match slot.checked_sub(Term::PORT) {
            Some(port) => self.ports[(block.first_port + port) as usize] as usize,
            None => (block.first_aux + slot) as usize,
        }
    }

    /// The entries of `matrix` in `block`, in row order.
    pub fn entries(&self, matrix: Matrix, block: &Block) -> impl Iterator<Item = Entry> {
        let (block, rows) = (*block, self.template(block).matrix(matrix));
        (block.first_row..).zip(0..self.template(&block).rows()).flat_map(move |(row, local)| {
            rows.row(local).iter().map(move |&Term { slot, coefficient }| Entry {
                row,
                column: self.column(&block, slot) as u32,
                coefficient,
            })
        })
    }

    /// The memory that the circuit takes.
    pub fn bytes(&self) -> usize {
        let matrices = self.templates.iter().flat_map(|template| &template.matrices);
        matrices.map(|rows| size_of_val(rows.offsets()) + size_of_val(rows.terms())).sum::<usize>()
            + self.densities.iter().map(|density| size_of_val(density.aux.words())).sum::<usize>()
            + size_of_val(self.coefficients())
            + size_of_val(self.blocks())
            + size_of_val(self.ports())
    }

    fn density(&self, matrix: Matrix) -> Density {
        let slots: Vec<Vec<u32>> = (self.templates.par_iter())
            .map(|template| {
                let mut slots: Vec<u32> =
                    template.matrix(matrix).terms.iter().map(|t| t.slot).collect();
                slots.sort_unstable();
                slots.dedup();
                slots
            })
            .collect();
        let mut aux = vec![0u32; self.aux_len.div_ceil(32)];
        let mut inputs = vec![false; self.input_len];
        for block in &self.blocks {
            for &slot in &slots[block.template as usize] {
                let column = self.column(block, slot);
                match column.checked_sub(self.aux_len) {
                    Some(input) => inputs[input] = true,
                    None => aux[column / 32] |= 1 << (column % 32),
                }
            }
        }
        Density {
            aux: aux.into_iter().collect(),
            inputs: (0..self.input_len).filter(|&input| inputs[input]).collect(),
        }
    }
}

impl std::fmt::Debug for CompiledCircuit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CompiledCircuit")
            .field("rows", &self.rows())
            .field("aux", &self.aux_len)
            .field("inputs", &self.input_len)
            .field("blocks", &self.blocks.len())
            .field("templates", &self.templates.len())
            .finish()
    }
}
