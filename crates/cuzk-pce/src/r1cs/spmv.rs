//! Sparse matrix-vector products (SpMV) with a circuit's matrices.

use std::ops::Range;

use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use crate::r1cs::circuit::{Block, Term};
use crate::{CompiledCircuit, Error, Matrix, Packed, Result, Throttle, Value, Witness};

/// The rows of one task, between two polls of the throttle.
const TASK_ROWS: usize = 2048;
/// Sums up to this size become field elements by look-up.
const TABULATED: i64 = 256;

impl CompiledCircuit {
    /// Fails unless `witness` has this circuit's numbers of variables.
    pub fn check_shape(&self, witness: &Witness) -> Result<()> {
        let counts = [
            ("aux variables", self.aux_len, witness.aux_len()),
            ("inputs", self.input_len, witness.inputs().len()),
        ];
        match counts.into_iter().find(|(_, expected, found)| expected != found) {
            Some((what, expected, found)) => Err(Error::Shape { what, expected, found }),
            None => Ok(()),
        }
    }

    /// The value of each row of `matrix`, then zeros up to the domain's size.
    pub fn evaluate(
        &self,
        matrix: Matrix,
        witness: &Witness,
        throttle: &Throttle,
    ) -> Result<Vec<Scalar>> {
        let mut values = zeros(self.domain_len());
        self.update_rows(matrix, witness, throttle, &mut values, |_, _, value| value)?;
        Ok(values)
    }

    /// Sets `values[row]` to `new(row, values[row], the row's value)`, for each row of `matrix`. This
    /// spares the vector that [`evaluate`](Self::evaluate) would make.
    ///
    /// # Panics
    /// If `values` is shorter than the rows.
    pub fn update_rows(
        &self,
        matrix: Matrix,
        witness: &Witness,
        throttle: &Throttle,
        values: &mut [Scalar],
        new: impl Fn(usize, Scalar, Scalar) -> Scalar + Sync,
    ) -> Result<()> {
        let evaluator = Evaluator::new(self, witness)?;
        self.for_each_row(values, throttle, |block, row, value| {
            let sum = evaluator.widen(evaluator.row(matrix, block, row));
            *value = new(block.first_row as usize + row, *value, sum);
        });
        Ok(())
    }

    /// [`update_rows`](Self::update_rows) for an assignment that is a function of the column, and so
    /// need not be held.
    pub fn update_rows_with(
        &self,
        matrix: Matrix,
        by_column: impl Fn(usize) -> Scalar + Sync,
        values: &mut [Scalar],
        new: impl Fn(usize, Scalar, Scalar) -> Scalar + Sync,
    ) {
        self.for_each_row(values, &Throttle::default(), |block, row, value| {
            let sum = self.dot(matrix, block, row, &by_column);
            *value = new(block.first_row as usize + row, *value, sum);
        });
    }

    /// The value of one row of `matrix`, for an assignment that is a function of the column. It is
    /// zero in the rows that pad the domain.
    pub fn row_value(
        &self,
        matrix: Matrix,
        row: usize,
        by_column: impl Fn(usize) -> Scalar,
    ) -> Scalar {
        let piece = self.pieces(row..row + 1).next();
        piece.map_or(Scalar::ZERO, |(block, rows)| self.dot(matrix, block, rows.start, by_column))
    }

    fn dot(
        &self,
        matrix: Matrix,
        block: &Block,
        row: usize,
        by_column: impl Fn(usize) -> Scalar,
    ) -> Scalar {
        let mut sum = Scalar::ZERO;
        for term in self.template(block).matrix(matrix).row(row) {
            self.add_term(&mut sum, term.coefficient, &by_column(self.column(block, term.slot)));
        }
        sum
    }

    /// Visits each row's value in parallel, with its block and its number in that block.
    fn for_each_row(
        &self,
        values: &mut [Scalar],
        throttle: &Throttle,
        visit: impl Fn(&Block, usize, &mut Scalar) + Sync,
    ) {
        values[..self.rows()].par_chunks_mut(TASK_ROWS).enumerate().for_each(|(task, values)| {
            throttle.poll();
            for (block, rows) in self.pieces(task * TASK_ROWS..(task + 1) * TASK_ROWS) {
                for row in rows {
                    visit(block, row, &mut values[(block.first_row as usize + row) % TASK_ROWS]);
                }
            }
        });
    }

    /// Fails with the first row that `witness` does not satisfy. It keeps no row's value.
    pub fn check(&self, witness: &Witness) -> Result<()> {
        let evaluator = Evaluator::new(self, witness)?;
        let first = (0..self.rows().div_ceil(TASK_ROWS)).into_par_iter().find_map_first(|task| {
            self.pieces(task * TASK_ROWS..(task + 1) * TASK_ROWS).find_map(|(block, mut rows)| {
                let row = rows.find(|&row| !evaluator.holds(block, row))?;
                Some(block.first_row as usize + row)
            })
        });
        first.map_or(Ok(()), |row| Err(Error::Unsatisfied { row }))
    }

    /// Adds `matrixᵀ · by_row` to `by_column`.
    ///
    /// # Panics
    /// If either slice is too short to hold a value for each row, or for each column.
    pub fn add_transposed(&self, matrix: Matrix, by_row: &[Scalar], by_column: &mut [Scalar]) {
        // Blocks own disjoint runs of columns and of ports, so each can be summed on its own.
        let mut by_port = zeros(self.ports.len());
        let (mut columns, mut ports) = (&mut *by_column, by_port.as_mut_slice());
        let mut tasks = Vec::with_capacity(self.blocks.len());
        for block in self.blocks.iter().rev() {
            let (own_columns, own_ports);
            (columns, own_columns) = columns.split_at_mut(block.first_aux as usize);
            (ports, own_ports) = ports.split_at_mut(block.first_port as usize);
            tasks.push((block, own_columns, own_ports));
        }
        tasks.into_par_iter().for_each(|(block, columns, ports)| {
            let rows = self.template(block).matrix(matrix);
            for (row, value) in by_row[self.rows_of(block)].iter().enumerate() {
                for term in rows.row(row) {
                    let sum = match term.slot.checked_sub(Term::PORT) {
                        Some(port) => &mut ports[port as usize],
                        None => &mut columns[term.slot as usize],
                    };
                    self.add_term(sum, term.coefficient, value);
                }
            }
        });
        for (&column, sum) in self.ports.iter().zip(&by_port) {
            by_column[column as usize] += sum;
        }
    }

    #[inline]
    fn add_term(&self, sum: &mut Scalar, coefficient: u32, value: &Scalar) {
        match coefficient {
            Term::ONE => *sum += value,
            Term::MINUS_ONE => *sum -= value,
            _ => *sum += self.coefficients[coefficient as usize] * value,
        }
    }

    /// The blocks that `rows` meet, each with the rows of its template that they cover.
    fn pieces(&self, rows: Range<usize>) -> impl Iterator<Item = (&Block, Range<usize>)> {
        let first = self.blocks.partition_point(|block| self.rows_of(block).end <= rows.start);
        self.blocks[first..].iter().map_while(move |block| {
            let Range { start, end } = self.rows_of(block);
            (start < rows.end)
                .then(|| (block, rows.start.saturating_sub(start)..rows.end.min(end) - start))
        })
    }
}

/// A vector of zeros whose pages are first touched by all threads.
pub fn zeros(len: usize) -> Vec<Scalar> {
    rayon::iter::repeat_n(Scalar::ZERO, len).with_min_len(1 << 14).collect()
}

/// A row's value: small coefficients times bits are summed as integers, the rest in the field.
///
/// A row has under 2^32 terms and a small coefficient is below 2^31, so `small` cannot overflow.
#[derive(Clone, Copy)]
struct Sum {
    small: i64,
    wide: Option<Scalar>,
}

struct Evaluator<'a> {
    circuit: &'a CompiledCircuit,
    columns: &'a Packed,
    /// Each coefficient as an integer, or 0 if it is not small.
    small: Vec<i32>,
    /// The integers from `-TABULATED` to `TABULATED`.
    integers: Vec<Scalar>,
}

impl<'a> Evaluator<'a> {
    fn new(circuit: &'a CompiledCircuit, witness: &'a Witness) -> Result<Self> {
        circuit.check_shape(witness)?;
        let positive = |value: Scalar| match value.to_bytes_le() {
            [a, b, c, d @ ..128, rest @ ..] if rest == [0; 28] => i32::from_le_bytes([a, b, c, d]),
            _ => 0,
        };
        let coefficients = circuit.coefficients.par_iter().with_min_len(1 << 10);
        Ok(Self {
            circuit,
            columns: witness.columns(),
            small: coefficients.map(|&value| positive(value) - positive(-value)).collect(),
            integers: (-TABULATED..=TABULATED).map(integer).collect(),
        })
    }

    #[inline]
    fn row(&self, matrix: Matrix, block: &Block, row: usize) -> Sum {
        let mut sum = Sum { small: 0, wide: None };
        for term in self.circuit.template(block).matrix(matrix).row(row) {
            let small = self.small[term.coefficient as usize];
            match self.columns.get(self.circuit.column(block, term.slot)) {
                // Bits are unpredictable, so neither of these arms branches on one.
                Value::Bit(bit) if small != 0 => sum.small += i64::from(small) * i64::from(bit),
                Value::Bit(bit) => {
                    let coefficient = &self.circuit.coefficients[term.coefficient as usize];
                    *sum.wide.get_or_insert(Scalar::ZERO) +=
                        std::hint::select_unpredictable(bit, coefficient, &Scalar::ZERO);
                }
                Value::Wide(value) => {
                    let wide = sum.wide.get_or_insert(Scalar::ZERO);
                    self.circuit.add_term(wide, term.coefficient, &value);
                }
            }
        }
        sum
    }

    #[inline]
    fn widen(&self, sum: Sum) -> Scalar {
        let tabulated = self.integers.get((sum.small + TABULATED) as usize).copied();
        let small = tabulated.unwrap_or_else(|| integer(sum.small));
        sum.wide.map_or(small, |wide| wide + small)
    }

    fn holds(&self, block: &Block, row: usize) -> bool {
        match Matrix::ALL.map(|matrix| self.row(matrix, block, row)) {
            [a, b, c] if a.wide.is_none() && b.wide.is_none() && c.wide.is_none() => {
                i128::from(a.small) * i128::from(b.small) == i128::from(c.small)
            }
            [a, b, c] => self.widen(a) * self.widen(b) == self.widen(c),
        }
    }
}

fn integer(value: i64) -> Scalar {
    let magnitude = Scalar::from(value.unsigned_abs());
    if value < 0 { -magnitude } else { magnitude }
}
