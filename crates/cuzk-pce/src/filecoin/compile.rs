//! Records a circuit from two iterations of its loop over challenges or sectors.

use bellperson::{Circuit, ConstraintSystem, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use ff::Field;

use super::gadgets::path::replica_path_len;
use super::gadgets::poseidon::Poseidon;
use super::merkle::Tree;
use super::porep::empty_sector_aux;
use super::registry::{SealVariant, porep_params, post_params};
use super::snap::{apex_levels, challenge_bits_offset};
use super::{CircuitId, Kind, ReferenceCircuit, SectorSize};
use crate::{CompiledCircuit, Witness};

/// A circuit's loop, by the namespace that opens each iteration.
#[derive(Clone, Copy)]
struct Loop {
    iterations: usize,
    /// How that namespace's name begins.
    marker: &'static str,
    /// The number of namespaces around it.
    depth: usize,
}

impl CircuitId {
    /// Records the circuit's constraints. The largest take some seconds, on one core.
    pub fn compile(self) -> crate::Result<CompiledCircuit> {
        let whole = self.main_loop();
        // An iteration of the smallest WinningPoSt is too short to be repeated.
        let iterations = if self.size == SectorSize::KiB2 { whole.iterations } else { 2 };
        let start =
            FirstIterations { circuit: self.blank_circuit(), kept: Loop { iterations, ..whole } };
        let drift = |iteration: u32| match self.kind {
            Kind::Snap => challenge_bits_offset(self.size, iteration as usize) as u32,
            _ => 0,
        };
        CompiledCircuit::record_drifting(start, whole.iterations - iterations, &drift)
    }

    /// The baseline to prepare this circuit's key with, if it has one: for PoRep, the values that
    /// all empty sectors share, and zeros elsewhere. `compiled` is this circuit.
    pub fn baseline(self, compiled: &CompiledCircuit) -> Option<Witness> {
        let challenges = (self.kind == Kind::PoRep).then(|| self.main_loop().iterations)?;
        let aux = empty_sector_aux(self.size, challenges, compiled.aux_len())?;
        Some(Witness::new(aux, &vec![Scalar::ZERO; compiled.input_len() - 1]))
    }

    /// A close upper bound on the memory that one partition's witness takes.
    pub fn witness_bytes(self) -> usize {
        // The most bits that one SHA-256 compression allocates, with its share of input bits.
        const COMPRESSION: usize = 27_000;
        let (size, iterations) = (self.size, self.main_loop().iterations);
        let (path, pair) = (replica_path_len(Tree::Replica(size)), Poseidon::of(2).trace_len());
        let (wide, compressions) = match self.kind {
            Kind::PoRep => {
                let layers = porep_params(size.seal_proof(SealVariant::Interactive)).num_layers;
                let columns = 16 * (path + Poseidon::of(layers).trace_len() + layers);
                (iterations * columns + pair, iterations * (20 * layers + 2 * size.node_bits()))
            }
            Kind::Snap => {
                let (apex, (bottom, _)) = (size.snap_params().apex_leaf_count, apex_levels(size));
                let wide = iterations * (2 * path + 2 * pair + apex) + 4 * pair;
                (wide, 2 * (iterations * bottom + apex + 4))
            }
            Kind::WindowPost | Kind::WinningPost => {
                let challenges = post_params(self.post_proofs()[0]).challenge_count;
                (iterations * (challenges * (path + 16) + pair + 4), 0)
            }
        };
        32 * wide + (wide + compressions * COMPRESSION) * 3 / 8
    }

    fn main_loop(self) -> Loop {
        let (iterations, marker, depth) = match self.kind {
            Kind::PoRep => {
                let params = porep_params(self.size.seal_proof(SealVariant::Interactive));
                (params.challenges.num_challenges_per_partition(), "challenge_", 0)
            }
            Kind::Snap => (self.size.snap_params().challenge_count, "get_challenge_high_bits", 0),
            Kind::WindowPost | Kind::WinningPost => {
                (post_params(self.post_proofs()[0]).sector_count, "sector_", 1)
            }
        };
        Loop { iterations, marker, depth }
    }
}

/// A circuit up to some iteration of its loop, with each iteration as one top-level namespace.
struct FirstIterations {
    circuit: ReferenceCircuit,
    kept: Loop,
}

impl Circuit<Scalar> for FirstIterations {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let mut filter = Filter { inner: cs.get_root(), kept: self.kept, depth: 0, iteration: 0 };
        let result = self.circuit.synthesize(&mut filter);
        if filter.is_past_end() {
            return Ok(());
        }
        filter.inner.pop_namespace();
        result
    }
}

/// Passes a circuit on, and stops it at the first variable of the first unwanted iteration.
struct Filter<'a, CS> {
    inner: &'a mut CS,
    kept: Loop,
    depth: usize,
    /// The number of iterations begun.
    iteration: usize,
}

impl<CS> Filter<'_, CS> {
    fn is_past_end(&self) -> bool {
        self.iteration > self.kept.iterations
    }

    fn passes_namespace(&self) -> bool {
        self.depth >= self.kept.depth && !self.is_past_end()
    }
}

impl<CS: ConstraintSystem<Scalar>> ConstraintSystem<Scalar> for Filter<'_, CS> {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, name: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
        A: FnOnce() -> AR,
        AR: Into<String>,
    {
        if self.is_past_end() {
            return Err(SynthesisError::AssignmentMissing);
        }
        self.inner.alloc(name, value)
    }

    fn alloc_input<F, A, AR>(&mut self, name: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
        A: FnOnce() -> AR,
        AR: Into<String>,
    {
        self.inner.alloc_input(name, value)
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, name: A, a: LA, b: LB, c: LC)
    where
        A: FnOnce() -> AR,
        AR: Into<String>,
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LB: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LC: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        self.inner.enforce(name, a, b, c);
    }

    fn push_namespace<NR: Into<String>, N: FnOnce() -> NR>(&mut self, name: N) {
        if self.depth == self.kept.depth && name().into().starts_with(self.kept.marker) {
            if self.iteration > 0 {
                self.inner.pop_namespace();
            }
            self.iteration += 1;
            if !self.is_past_end() {
                self.inner.push_namespace(|| "iteration");
            }
        }
        if self.passes_namespace() {
            self.inner.push_namespace(|| "");
        }
        self.depth += 1;
    }

    fn pop_namespace(&mut self) {
        self.depth -= 1;
        if self.passes_namespace() {
            self.inner.pop_namespace();
        }
    }

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
