//! Circuits that cuzk was not tuned to, written with the usual gadgets.

use std::fmt;
use std::path::Path;

use bellperson::gadgets::boolean::{AllocatedBit, Boolean};
use bellperson::gadgets::multipack::pack_into_inputs;
use bellperson::gadgets::num::AllocatedNum;
use bellperson::gadgets::sha256::sha256;
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Scalar;
use clap::ValueEnum;
use cuzk_gpu::testing::{RandomCircuit, Values};
use cuzk_pce::CompiledCircuit;
use neptune::circuit2::poseidon_hash_allocated;
use neptune::poseidon::PoseidonConstants;
use typenum::U2;

use crate::environment::name;

/// The most rows of one hash, and of what surrounds the hashes.
const SHA256_ROWS: usize = 25_600;
const POSEIDON_ROWS: usize = 240;
const OTHER_ROWS: usize = 300;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Shape {
    /// From 2^15 rows, which hold one hash
    Sha256Chain,
    PoseidonTree,
    RandomDense,
}

/// A circuit that fills as much of `2^log_rows` rows as whole hashes do.
#[derive(Clone, Copy)]
pub struct Untuned {
    shape: Shape,
    rows: usize,
    seed: u64,
}

impl Untuned {
    /// `None` if not even one hash fits.
    pub fn new(shape: Shape, log_rows: u32) -> Option<Self> {
        let circuit = Self { shape, rows: 1 << log_rows, seed: 0 };
        (shape != Shape::Sha256Chain || circuit.hashes(SHA256_ROWS) > 0).then_some(circuit)
    }

    /// The same constraints with another assignment.
    pub fn assigned(self, seed: usize) -> Self {
        Self { seed: seed as u64, ..self }
    }

    /// The circuit as it was recorded into `dir`, now or earlier.
    pub fn compiled(self, dir: &Path) -> anyhow::Result<CompiledCircuit> {
        let path = dir.join(format!("{self}.circuit"));
        if path.exists() {
            return Ok(CompiledCircuit::load(&path)?);
        }
        let circuit = CompiledCircuit::record(self)?;
        std::fs::create_dir_all(dir)?;
        circuit.save(&path)?;
        Ok(circuit)
    }

    fn hashes(self, rows_each: usize) -> usize {
        (self.rows - OTHER_ROWS) / rows_each
    }

    fn sha256_chain(self, cs: &mut impl ConstraintSystem<Scalar>) -> Result<(), SynthesisError> {
        let bit = |at: u64| {
            let value = (self.seed >> (at % 64)) & 1 == at % 2;
            AllocatedBit::alloc(cs.namespace(|| format!("bit {at}")), Some(value))
                .map(Boolean::from)
        };
        let mut digest = (0..256).map(bit).collect::<Result<Vec<_>, _>>()?;
        for link in 0..self.hashes(SHA256_ROWS) {
            digest = sha256(cs.namespace(|| format!("link {link}")), &digest)?;
        }
        pack_into_inputs(cs.namespace(|| "digest"), &digest)
    }

    /// Hashes the two oldest nodes of a queue into a new one, until one is left.
    fn poseidon_tree(self, cs: &mut impl ConstraintSystem<Scalar>) -> Result<(), SynthesisError> {
        static CONSTANTS: std::sync::LazyLock<PoseidonConstants<Scalar, U2>> =
            std::sync::LazyLock::new(PoseidonConstants::new);
        let (hashes, mut nodes) = (self.hashes(POSEIDON_ROWS), Vec::new());
        for leaf in 0..=hashes as u64 {
            let value = || Ok(Scalar::from((self.seed << 32) + leaf + 2));
            nodes.push(AllocatedNum::alloc(cs.namespace(|| format!("leaf {leaf}")), value)?);
        }
        for node in 0..hashes {
            let children = nodes[2 * node..2 * node + 2].to_vec();
            let space = cs.namespace(|| format!("node {node}"));
            nodes.push(poseidon_hash_allocated(space, children, &CONSTANTS)?);
        }
        nodes[2 * hashes].inputize(cs.namespace(|| "root"))
    }
}

impl fmt::Display for Untuned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", name(&self.shape), self.rows.ilog2())
    }
}

impl Circuit<Scalar> for Untuned {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        match self.shape {
            Shape::Sha256Chain => self.sha256_chain(cs),
            Shape::PoseidonTree => self.poseidon_tree(cs),
            Shape::RandomDense => {
                let wiring = RandomCircuit::new(self.rows, Values::Dense);
                RandomCircuit { witness_seed: self.seed, ..wiring }.synthesize(cs)
            }
        }
    }
}

#[test]
fn each_shape_is_satisfied_and_has_the_domain_asked_for() {
    assert!(Untuned::new(Shape::Sha256Chain, 14).is_none());
    for &shape in Shape::value_variants() {
        for log_rows in [10, 15, 17] {
            let Some(source) = Untuned::new(shape, log_rows) else { continue };
            let circuit = CompiledCircuit::record(source).unwrap();
            assert_eq!(circuit.domain_len(), 1 << log_rows);
            circuit.check(&cuzk_pce::Witness::synthesize(source.assigned(3)).unwrap()).unwrap();
        }
    }
}
