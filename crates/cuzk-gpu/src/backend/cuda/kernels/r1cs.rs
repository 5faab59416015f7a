//! A compiled circuit on the device, and its sparse matrix-vector products (SpMV) with a witness.

use blstrs::Scalar;
use cuzk_pce::circuit::Term;
use cuzk_pce::{Bitmap, CompiledCircuit, Matrix, RankedWord};
use rayon::prelude::*;

use super::args::{Packed, RowTask, RowTile, SpmvArgs};
use super::gpu::Gpu;
use super::queue::Queue;
use super::witness::{DeviceWitness, PackedArrays, VariableSet};
use crate::backend::cuda::memory::{
    Array, Buffer, Bundle, Idle, Pace, Ptr, PtrMut, Slice, SliceMut,
};
use crate::error::{Error, Result, expect_size};
use crate::key::{ProvingKey, Query};

/// Rows up to this long stay in order, so that their values are written side by side.
const SHORT_ROW: usize = 4;

/// A query for each of the three sets of variables: all, A's and B's.
pub const VARIABLE_SETS: [Query; 3] = [Query::L, Query::A, Query::BG2];

/// Which of those sets a query other than H runs over.
pub fn variable_set(query: Query) -> usize {
    match query {
        Query::H | Query::L => 0,
        Query::A => 1,
        Query::BG1 | Query::BG2 => 2,
    }
}

/// What a row's value `v` is used for. Each vector is as long as the domain.
#[derive(Default)]
pub struct Outputs<'a> {
    /// Set to `v`, and to zero in the padding rows.
    pub value: Option<SliceMut<'a, Scalar>>,
    /// Multiplied by `v` or, given a factor, increased by `factor · v`.
    pub product: Option<SliceMut<'a, Scalar>>,
    pub factor: Option<Slice<'a, Scalar>>,
}

/// What is subtracted from each row, for the sparse quotient.
#[derive(Clone, Copy, PartialEq)]
pub enum Shifted {
    /// Nothing.
    No,
    /// The baseline's row, if there is a baseline, for the product alone.
    ByBaseline,
    /// The same, but the constant one's column is left out of value and product in any case.
    WithoutConstant,
}

/// A key's circuit, with its baseline if it has one.
pub struct DeviceCircuit {
    buffer: Buffer,
    rows: usize,
    domain_len: usize,
    columns: usize,
    constant_column: u32,
    baseline: Option<PackedArrays>,
    tiles: Array<RowTile>,
    ports: Array<u32>,
    coefficients: Array<Scalar>,
    /// Each in compressed sparse rows (CSR).
    matrices: Vec<(Array<RowTask>, Array<Term>)>,
    /// By [`variable_set`].
    variables: Vec<(Bitmap, Array<RankedWord>)>,
}

impl DeviceCircuit {
    /// An upper bound on the device memory that the circuit of `key` takes.
    pub fn bytes(key: &ProvingKey) -> usize {
        const PADDING: usize = 1 << 16;
        let circuit = key.circuit();
        let template_rows: usize = circuit.templates().iter().map(|template| template.rows()).sum();
        let tiles = circuit.rows() / 64 + circuit.blocks().len();
        circuit.bytes()
            + Matrix::ALL.len() * template_rows * size_of::<RowTask>()
            + tiles * size_of::<RowTile>()
            + circuit.aux_len().div_ceil(32) * size_of::<RankedWord>()
            + key.baseline().map_or(0, |baseline| baseline.columns().bytes())
            + PADDING
    }

    pub fn upload(
        gpu: &Gpu,
        key: &ProvingKey,
        allocate: impl FnOnce(usize) -> Result<Idle>,
        pace: &Pace,
    ) -> Result<Self> {
        pace.step()?;
        let circuit = &**key.circuit();
        let tiles = tiles(key, gpu.scalars.spmv.function.threads());
        let csr = Matrix::ALL.par_iter().map(|&matrix| csr(circuit, matrix));
        let csr = csr.collect::<Result<Vec<_>>>()?;
        let sets = VARIABLE_SETS.map(|query| query.variables(circuit).into_owned());

        let mut bundle = Bundle::default();
        let (tiles, ports) = (bundle.push(&tiles), bundle.push(circuit.ports()));
        let coefficients = bundle.push(circuit.coefficients());
        let matrices =
            csr.iter().map(|(tasks, terms)| (bundle.push(tasks), bundle.push(terms))).collect();
        let words = sets.each_ref().map(|set| bundle.push(set.words()));
        let baseline = key.baseline().map(|baseline| PackedArrays::push(&mut bundle, baseline));
        Ok(Self {
            buffer: bundle.upload(allocate(bundle.bytes())?, &gpu.transfers, pace)?,
            rows: circuit.rows(),
            domain_len: circuit.domain_len(),
            columns: circuit.column_len(),
            constant_column: circuit.aux_len() as u32,
            baseline,
            tiles,
            ports,
            coefficients,
            matrices,
            variables: sets.into_iter().zip(words).collect(),
        })
    }

    /// The variables that a query other than H has points for.
    pub fn variables(&self, query: Query) -> VariableSet<'_> {
        let (members, words) = &self.variables[variable_set(query)];
        VariableSet { members, words: self.buffer.get(*words) }
    }

    /// Multiplies `matrix` by a witness.
    pub fn spmv(
        &self,
        queue: &mut Queue,
        matrix: Matrix,
        witness: DeviceWitness,
        shifted: Shifted,
        Outputs { mut value, mut product, factor }: Outputs,
    ) -> Result<()> {
        expect_size("variables", self.columns, witness.len)?;
        let written = value.iter().chain(&product).map(SliceMut::len);
        (written.chain(factor.map(Slice::len)))
            .try_for_each(|len| expect_size("rows", self.domain_len, len))?;
        for vector in value.iter_mut().chain(product.iter_mut().filter(|_| factor.is_none())) {
            queue.zero(&mut vector.reborrow().split_at(self.rows).1)?;
        }
        let (buffer, (tasks, terms)) = (&self.buffer, self.matrices[matrix as usize]);
        let tiles = buffer.get(self.tiles);
        // The constant one is the same in the baseline, so its column cancels.
        let skips_constant = shifted == Shifted::WithoutConstant;
        let baseline = self.baseline.filter(|_| shifted != Shifted::No);
        let args = SpmvArgs {
            tiles: tiles.ptr(),
            tasks: buffer.get(tasks).ptr(),
            terms: buffer.get(terms).ptr(),
            ports: buffer.get(self.ports).ptr(),
            coefficients: buffer.get(self.coefficients).ptr(),
            witness: witness.packed,
            skipped_column: if skips_constant { self.constant_column } else { u32::MAX },
            baseline: baseline.map_or(Packed::NONE, |baseline| baseline.on(buffer).packed),
            value: value.as_ref().map_or(PtrMut::NULL, SliceMut::ptr_mut),
            product: product.as_ref().map_or(PtrMut::NULL, SliceMut::ptr_mut),
            factor: factor.map_or(Ptr::NULL, Slice::ptr),
        };
        // SAFETY: a compiled circuit's indices are in range, and the witness, the baseline and the
        // vectors have its sizes.
        unsafe { queue.launch_blocks(&queue.gpu.scalars.spmv, tiles.len(), 0, args) }?;
        queue.end_slice("spmv")
    }
}

/// Cuts each block into tiles of `threads` tasks. A template has one task a row in every matrix.
fn tiles(key: &ProvingKey, threads: usize) -> Vec<RowTile> {
    let circuit = key.circuit();
    let mut bounds = vec![0];
    for template in circuit.templates() {
        bounds.push(bounds[bounds.len() - 1] + template.rows() as u32);
    }
    let mut tiles = Vec::new();
    for (index, block) in circuit.blocks().iter().enumerate() {
        let meets_baseline = u32::from(key.baseline().is_some_and(|baseline| {
            let (own, ports) = circuit.columns_of(index);
            let ports =
                ports.iter().map(|&port| port as usize).filter(|&port| port != circuit.aux_len());
            let mut columns = ports.map(|port| port..port + 1).chain([own]);
            !columns.all(|range| baseline.columns().is_clear(range))
        }));
        let (start, end_task) =
            (bounds[block.template as usize], bounds[block.template as usize + 1]);
        let (first_row, first_aux, first_port) =
            (block.first_row, block.first_aux, block.first_port);
        let tile = |first_task| RowTile {
            first_task,
            end_task,
            first_row,
            first_aux,
            first_port,
            meets_baseline,
        };
        tiles.extend((start..end_task).step_by(threads).map(tile));
    }
    tiles
}

/// One matrix of every template, with each template's long rows first.
fn csr(circuit: &CompiledCircuit, matrix: Matrix) -> Result<(Vec<RowTask>, Vec<Term>)> {
    let (mut tasks, mut terms) = (Vec::new(), Vec::new());
    for rows in circuit.templates().iter().map(|template| template.matrix(matrix)) {
        let (first_task, base) = (tasks.len(), terms.len() as u32);
        terms.extend_from_slice(rows.terms());
        if u32::try_from(terms.len()).is_err() {
            let (what, found, limit) =
                ("distinct terms in one matrix", terms.len(), u32::MAX as usize);
            return Err(Error::Circuit(cuzk_pce::Error::TooLarge { what, found, limit }));
        }
        let task = |(ends, row): (&[u32], _)| RowTask {
            row,
            first_term: base + ends[0],
            end_term: base + ends[1],
        };
        tasks.extend(rows.offsets().windows(2).zip(0..).map(task));
        tasks[first_task..].sort_by_key(|task| {
            std::cmp::Reverse(SHORT_ROW.max((task.end_term - task.first_term) as usize))
        });
    }
    Ok((tasks, terms))
}
