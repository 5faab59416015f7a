//! A compiled circuit on the device, and its products with a witness.

use blstrs::Scalar;
use bytemuck::{Pod, Zeroable, cast_slice};
use cuzk_pce::circuit::Term;

use cuzk_pce::{CompiledCircuit, Matrix};
use rayon::prelude::*;

use super::context::{Buffer, Region};
use super::device::Device;
use super::kernels::args;
use super::residency::Claim;
use super::run::Run;
use super::transfer::room_for;
use crate::arith::plain::bytes_of;
use crate::key::Query;
use crate::{Error, Result};

/// Rows up to this long stay in order, so that their values are written side by side.
const SHORT_ROW: usize = 4;

/// `RowTile` of `witness.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tile {
    first_task: u32,
    end_task: u32,
    first_row: u32,
    first_aux: u32,
    first_port: u32,
}

/// `RowTask` of `witness.cuh`: the row, and its range of terms.
type Task = [u32; 3];

/// A query for each of the three sets of variables: all, A's and B's.
pub const VARIABLE_SETS: [Query; 3] = [Query::L, Query::A, Query::BG1];

/// Which of those sets a query other than H runs over.
pub fn variable_set(query: Query) -> usize {
    match query {
        Query::H | Query::L => 0,
        Query::A => 1,
        Query::BG1 | Query::BG2 => 2,
    }
}

/// What a row's value `v` is used for.
#[derive(Default)]
pub struct Outputs {
    /// Set to `v`, and to zero in the padding rows.
    pub value: Option<Region>,
    /// Multiplied by `v` or, given a factor, increased by `factor · v`.
    pub product: Option<Region>,
    pub factor: Option<Region>,
}

pub struct DeviceCircuit {
    _buffer: Buffer,
    rows: usize,
    tiles: Region,
    ports: Region,
    coefficients: Region,
    /// The tasks and the terms of each matrix.
    matrices: [[Region; 2]; 3],
    /// By [`variable_set`].
    pub variables: [Region; 3],
}

impl DeviceCircuit {
    /// An upper bound on the device memory that `circuit` takes.
    pub fn bytes(circuit: &CompiledCircuit) -> usize {
        let template_rows: usize = circuit.templates().iter().map(|template| template.rows()).sum();
        let tiles = circuit.rows() / 64 + circuit.blocks().len();
        circuit.bytes()
            + 3 * template_rows * size_of::<Task>()
            + tiles * size_of::<Tile>()
            + circuit.aux_len() / 4
            + (1 << 16)
    }

    pub fn upload(device: &Device, circuit: &CompiledCircuit, claim: Claim) -> Result<Self> {
        let tiles = tiles(circuit, device.kernels.scalars.evaluate_rows.threads);

        let matrices = Matrix::ALL
            .par_iter()
            .map(|&matrix| flatten(circuit, matrix))
            .collect::<Result<Vec<_>>>()?;
        let sets = VARIABLE_SETS.map(|query| query.variables(circuit));

        let shared =
            [cast_slice(&tiles), cast_slice(circuit.ports()), bytes_of(circuit.coefficients())];
        let sets = sets.each_ref().map(|set| cast_slice(set.words()));
        let [a, b, c] =
            [0, 1, 2].map(|index| [cast_slice(&matrices[index].0), cast_slice(&matrices[index].1)]);
        let bytes = [&shared[..], &sets, &a, &b, &c].map(room_for).iter().sum();
        let buffer = device.allocate(bytes, "a circuit", claim)?;

        let (mut room, transfers) = (buffer.region(), &device.transfers);
        let [tiles, ports, coefficients] = transfers.upload_arrays(&mut room, shared)?;
        let variables = transfers.upload_arrays(&mut room, sets)?;
        let mut upload = |matrix| transfers.upload_arrays(&mut room, matrix);
        let matrices = [upload(a)?, upload(b)?, upload(c)?];
        Ok(Self {
            _buffer: buffer,
            rows: circuit.rows(),
            tiles,
            ports,
            coefficients,
            matrices,
            variables,
        })
    }

    /// Multiplies `matrix`, less one column if given, by a staged witness.
    pub fn evaluate(
        &self,
        run: &mut Run,
        matrix: Matrix,
        witness: &[u64],
        without: Option<usize>,
        outputs: Outputs,
    ) -> Result<()> {
        let Outputs { value, product, factor } = outputs;
        for vector in value.into_iter().chain(product.filter(|_| factor.is_none())) {
            run.zero(vector.after(self.rows * size_of::<Scalar>()))?;
        }
        let [tasks, terms] = self.matrices[matrix as usize];
        let skipped = without.unwrap_or(u32::MAX as usize);
        let args = args![
            self.tiles,
            tasks,
            terms,
            self.ports,
            self.coefficients,
            witness.to_vec(),
            skipped,
            value,
            product,
            factor
        ];
        run.launch_blocks(
            &run.device.kernels.scalars.evaluate_rows,
            self.tiles.len() / size_of::<Tile>(),
            &args,
        )?;
        run.end_slice("spmv")
    }
}

/// Cuts each block into tiles of `threads` tasks. A template has one task a row in every matrix.
fn tiles(circuit: &CompiledCircuit, threads: usize) -> Vec<Tile> {
    let mut bounds = vec![0];
    for template in circuit.templates() {
        bounds.push(bounds[bounds.len() - 1] + template.rows() as u32);
    }
    let mut tiles = Vec::new();
    for block in circuit.blocks() {
        let (start, end_task) =
            (bounds[block.template as usize], bounds[block.template as usize + 1]);
        let (first_row, first_aux, first_port) =
            (block.first_row, block.first_aux, block.first_port);
        tiles.extend((start..end_task).step_by(threads).map(|first_task| Tile {
            first_task,
            end_task,
            first_row,
            first_aux,
            first_port,
        }));
    }
    tiles
}

/// One matrix of every template, with each template's long rows first.
fn flatten(circuit: &CompiledCircuit, matrix: Matrix) -> Result<(Vec<Task>, Vec<Term>)> {
    let (mut tasks, mut terms) = (Vec::<Task>::new(), Vec::new());
    for rows in circuit.templates().iter().map(|template| template.matrix(matrix)) {
        let (first_task, base) = (tasks.len(), terms.len() as u32);
        terms.extend_from_slice(rows.terms());
        if u32::try_from(terms.len()).is_err() {
            let (what, limit) = ("distinct terms in one matrix", u32::MAX as usize);
            return Err(Error::Circuit(cuzk_pce::Error::TooLarge {
                what,
                found: terms.len(),
                limit,
            }));
        }
        tasks.extend(
            rows.offsets()
                .windows(2)
                .zip(0..)
                .map(|(ends, row)| [row, base + ends[0], base + ends[1]]),
        );
        tasks[first_task..].sort_by_key(|[_, first, end]| {
            std::cmp::Reverse(SHORT_ROW.max((end - first) as usize))
        });
    }
    Ok((tasks, terms))
}
