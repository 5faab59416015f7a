use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use ff::Field;

use crate::testing::{RandomCircuit, Values};
use crate::{CompiledCircuit, Error, Matrix, Packer, Scalar, Throttle, Witness};

/// The oracle: every row as bellperson gave it, and every value whole.
#[derive(Default)]
struct Plain {
    aux: Vec<Scalar>,
    inputs: Vec<Scalar>,
    rows: Vec<[LinearCombination<Scalar>; 3]>,
}

impl Plain {
    fn new(circuit: impl Circuit<Scalar>) -> Self {
        let mut plain = Self { inputs: vec![Scalar::ONE], ..Self::default() };
        circuit.synthesize(&mut plain).unwrap();
        for input in 0..plain.inputs.len() {
            plain.enforce(|| "", |lc| lc + Variable(Index::Input(input)), |lc| lc, |lc| lc);
        }
        plain
    }

    /// Row, column and coefficient of each term that is not zero.
    fn entries(&self, matrix: Matrix) -> Vec<(usize, usize, Scalar)> {
        let terms = self.rows.iter().enumerate().flat_map(|(row, sides)| {
            sides[matrix as usize].iter().map(move |(variable, &value)| match variable.0 {
                Index::Aux(aux) => (row, aux, value),
                Index::Input(input) => (row, self.aux.len() + input, value),
            })
        });
        terms.filter(|term| term.2 != Scalar::ZERO).collect()
    }

    fn evaluate(&self, matrix: Matrix) -> Vec<Scalar> {
        self.rows.iter().map(|sides| sides[matrix as usize].eval(&self.inputs, &self.aux)).collect()
    }
}

impl ConstraintSystem<Scalar> for Plain {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        self.aux.push(value()?);
        Ok(Variable(Index::Aux(self.aux.len() - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        self.inputs.push(value()?);
        Ok(Variable(Index::Input(self.inputs.len() - 1)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LB: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LC: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        let zero = LinearCombination::zero;
        self.rows.push([a(zero()), b(zero()), c(zero())]);
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}

fn samples() -> impl Iterator<Item = RandomCircuit> {
    let all = [Values::Zero, Values::One, Values::Bits, Values::Mixed, Values::Dense];
    let shapes = [(1, 0, 3), (2, 0, 3), (64, 0, 300), (129, 5, 3), (2048, 1, 3), (5000, 9, 6)];
    all.into_iter().flat_map(move |values| {
        shapes.map(|(rows, blocks, row_terms)| RandomCircuit {
            blocks,
            row_terms,
            ..RandomCircuit::new(rows, values)
        })
    })
}

/// Asserts that `circuit` has the oracle's entries, sizes and densities, and survives its file.
fn assert_records(circuit: &CompiledCircuit, plain: &Plain) {
    let sizes = (circuit.rows(), circuit.aux_len(), circuit.input_len());
    assert_eq!(sizes, (plain.rows.len(), plain.aux.len(), plain.inputs.len()));
    for matrix in Matrix::ALL {
        let entries = circuit.blocks().iter().flat_map(|block| circuit.entries(matrix, block));
        let value = |index: u32| circuit.coefficients()[index as usize];
        let entries = entries.map(|e| (e.row as usize, e.column as usize, value(e.coefficient)));
        assert!(entries.eq(plain.entries(matrix)), "{matrix:?} of {circuit:?}");
    }
    for (matrix, density) in [(Matrix::A, circuit.a_density()), (Matrix::B, circuit.b_density())] {
        let used: std::collections::BTreeSet<_> =
            plain.entries(matrix).iter().map(|e| e.1).collect();
        let inputs = density.inputs.iter().map(|input| circuit.aux_len() + input);
        assert!(density.aux.iter().chain(inputs).eq(used));
    }
    assert_eq!(&CompiledCircuit::from_bytes(&circuit.to_bytes()).unwrap(), circuit);
}

#[test]
fn recording_keeps_every_term() {
    for source in samples() {
        assert_records(&source.compile().unwrap(), &Plain::new(source));
        assert_records(&CompiledCircuit::record(source).unwrap(), &Plain::new(source));
        assert_eq!(source.compile().unwrap().rows(), source.rows);
    }
}

#[test]
fn products_equal_the_plain_ones() {
    for source in samples() {
        let (circuit, plain) = (source.compile().unwrap(), Plain::new(source));
        let witness = Witness::synthesize(source).unwrap();
        assert!(witness.columns().iter().eq(plain.aux.iter().chain(&plain.inputs).copied()));
        circuit.check(&witness).unwrap();

        let by_row: Vec<_> = (0..circuit.rows() as u64).map(|row| Scalar::from(row + 2)).collect();
        for matrix in Matrix::ALL {
            let mut expected = plain.evaluate(matrix);
            expected.resize(circuit.domain_len(), Scalar::ZERO);
            assert!(circuit.evaluate(matrix, &witness, &Throttle::default()).unwrap() == expected);
            let mut found = crate::zeros(circuit.domain_len());
            let by_column = |column| witness.columns().get(column).into();
            circuit.update_rows_with(matrix, by_column, &mut found, |_, _, value| value);
            assert!(found == expected);
            let one_by_one =
                (0..expected.len()).map(|row| circuit.row_value(matrix, row, by_column));
            assert!(one_by_one.eq(expected));

            let mut expected = vec![Scalar::ONE; witness.columns().len()];
            let mut found = expected.clone();
            plain.entries(matrix).iter().for_each(|e| expected[e.1] += e.2 * by_row[e.0]);
            circuit.add_transposed(matrix, &by_row, &mut found);
            assert!(found == expected, "{matrix:?} of {source:?}");
        }
    }
}

#[test]
fn check_names_the_first_unsatisfied_row() {
    for source in samples().filter(|source| source.rows > 2000) {
        let (circuit, mut plain) = (source.compile().unwrap(), Plain::new(source));
        for variable in [plain.aux.len() - 1, plain.aux.len() / 2, 0] {
            plain.aux[variable] = Scalar::ONE - plain.aux[variable];
            let mut aux = Packer::default();
            plain.aux.iter().for_each(|&value| aux.push(value));
            let [a, b, c] = Matrix::ALL.map(|matrix| plain.evaluate(matrix));
            let expected = (0..a.len()).find(|&row| a[row] * b[row] != c[row]);
            match circuit.check(&Witness::new(aux, &plain.inputs[1..])) {
                Err(Error::Unsatisfied { row }) => assert_eq!(Some(row), expected),
                other => assert!(other.is_ok() && expected.is_none(), "{other:?}"),
            }
        }
    }
}

#[test]
fn a_witness_of_another_shape_is_refused() {
    let source = RandomCircuit::new(40, Values::Bits);
    let circuit = source.compile().unwrap();
    let others = [
        (RandomCircuit { rows: 41, ..source }, "aux variables"),
        (RandomCircuit { rows: 41, inputs: 4, ..source }, "inputs"),
    ];
    for (other, expected) in others {
        let result = circuit.check(&Witness::synthesize(other).unwrap());
        assert!(matches!(result, Err(Error::Shape { what, .. }) if what == expected), "{result:?}");
    }
}

/// Rounds of products in nested namespaces. Each starts from the last, reads the seed, and ends
/// in an input.
struct Chain(usize);

impl Circuit<Scalar> for Chain {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let one = || Ok(Scalar::ONE);
        let seed = cs.alloc(|| "seed", one)?;
        let mut last = cs.alloc(|| "start", one)?;
        for _ in 0..self.0 {
            let mut round = cs.namespace(|| "round");
            for steps in [3, 2100, 7, 2100] {
                let mut part = round.namespace(|| "part");
                for _ in 0..steps {
                    let next = part.alloc(|| "next", one)?;
                    part.enforce(|| "", |lc| lc + last, |lc| lc + seed, |lc| lc + next);
                    last = next;
                }
            }
            let input = round.alloc_input(|| "end", one)?;
            round.enforce(|| "", |lc| lc + last, |lc| lc + CS::one(), |lc| lc + input);
        }
        Ok(())
    }
}

#[test]
fn equal_namespaces_share_templates() {
    let (short, long) = (CompiledCircuit::record(Chain(2)), CompiledCircuit::record(Chain(6)));
    assert_eq!(short.unwrap().templates().len(), long.unwrap().templates().len());
}

#[test]
fn a_long_run_of_small_gadgets_shares_templates() {
    let gadgets = |blocks| RandomCircuit {
        blocks,
        wiring_seed: 1,
        ..RandomCircuit::new(200 * blocks + 204, Values::Dense)
    };
    let [short, long] = [200, 400].map(|blocks| CompiledCircuit::record(gadgets(blocks)).unwrap());
    assert!(short.templates() == long.templates());
    assert_records(&short, &Plain::new(gadgets(200)));
}

#[test]
fn repeating_equals_recording_in_full() {
    let repeated = CompiledCircuit::record_repeating(Chain(2), 3).unwrap();
    assert_records(&repeated, &Plain::new(Chain(5)));
    assert_eq!(repeated, CompiledCircuit::record(Chain(5)).unwrap());
    assert!(matches!(CompiledCircuit::record_repeating(Chain(1), 1), Err(Error::NotRepeating)));
    let huge = CompiledCircuit::record_repeating(Chain(2), usize::MAX);
    assert!(matches!(huge, Err(Error::TooLarge { what: "rows", .. })));
}

#[test]
fn an_unallocated_variable_is_refused() {
    struct Stray;
    impl Circuit<Scalar> for Stray {
        fn synthesize<CS: ConstraintSystem<Scalar>>(
            self,
            cs: &mut CS,
        ) -> Result<(), SynthesisError> {
            cs.enforce(|| "", |lc| lc, |lc| lc, |lc| lc);
            cs.enforce(|| "", |lc| lc, |lc| lc + Variable(Index::Aux(0)), |lc| lc);
            Ok(())
        }
    }
    assert!(matches!(CompiledCircuit::record(Stray), Err(Error::UnknownVariable { row: 1 })));
}

#[test]
fn a_product_gives_way_only_while_the_throttle_is_held_and_never_stops() {
    let throttle = Throttle::default();
    let (first, second) = (throttle.hold(), throttle.hold());
    drop(first);
    assert!(throttle.clone().is_held());
    let source = RandomCircuit::new(100, Values::Mixed);
    let (circuit, witness) = (source.compile().unwrap(), Witness::synthesize(source).unwrap());
    let slowed = circuit.evaluate(Matrix::A, &witness, &throttle).unwrap();
    let yields = throttle.yields();
    assert!(yields > 0);
    drop(second);
    assert_eq!(slowed, circuit.evaluate(Matrix::A, &witness, &throttle).unwrap());
    assert_eq!(throttle.yields(), yields);
}
