//! Records a circuit from two turns of its loop over challenges or sectors.

use bellperson::{Circuit, ConstraintSystem, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;

use super::gadgets::path::replica_path_len;
use super::gadgets::poseidon::Poseidon;
use super::merkle::Tree;
use super::registry::{SealVariant, porep_params, post_params};
use super::snap::{apex_levels, challenge_bits_offset};
use super::{CircuitId, Kind, ReferenceCircuit, SectorSize};
use crate::CompiledCircuit;

/// A circuit's loop, by the namespace that opens each turn.
#[derive(Clone, Copy)]
struct Loop {
    turns: usize,
    /// How that namespace's name begins.
    marker: &'static str,
    /// The number of namespaces around it.
    depth: usize,
}

impl CircuitId {
    /// Records the circuit's constraints. The largest take some seconds, on one core.
    pub fn compile(self) -> crate::Result<CompiledCircuit> {
        let whole = self.main_loop();
        // A turn of the smallest WinningPoSt is too short to be repeated.
        let turns = if self.size == SectorSize::KiB2 { whole.turns } else { 2 };
        let start = FirstTurns { circuit: self.blank_circuit(), kept: Loop { turns, ..whole } };
        let drift = |turn: u32| match self.kind {
            Kind::Snap => challenge_bits_offset(self.size, turn as usize) as u32,
            _ => 0,
        };
        CompiledCircuit::record_drifting(start, whole.turns - turns, &drift)
    }

    /// A close upper bound on the memory that one partition's witness takes.
    pub fn witness_bytes(self) -> usize {
        // The most bits that one SHA-256 compression allocates, with its share of input bits.
        const COMPRESSION: usize = 27_000;
        let (size, turns) = (self.size, self.main_loop().turns);
        let (path, pair) = (replica_path_len(Tree::Replica(size)), Poseidon::of(2).trace_len());
        let (wide, compressions) = match self.kind {
            Kind::PoRep => {
                let layers = porep_params(size.seal_proof(SealVariant::Interactive)).num_layers;
                let columns = 16 * (path + Poseidon::of(layers).trace_len() + layers);
                (turns * columns + pair, turns * (20 * layers + 2 * size.node_bits()))
            }
            Kind::Snap => {
                let (apex, (bottom, _)) = (size.snap_params().apex_leaf_count, apex_levels(size));
                let wide = turns * (2 * path + 2 * pair + apex) + 4 * pair;
                (wide, 2 * (turns * bottom + apex + 4))
            }
            Kind::WindowPost | Kind::WinningPost => {
                let challenges = post_params(self.post_proofs()[0]).challenge_count;
                (turns * (challenges * (path + 16) + pair + 4), 0)
            }
        };
        32 * wide + (wide + compressions * COMPRESSION) * 3 / 8
    }

    fn main_loop(self) -> Loop {
        let (turns, marker, depth) = match self.kind {
            Kind::PoRep => {
                let params = porep_params(self.size.seal_proof(SealVariant::Interactive));
                (params.challenges.num_challenges_per_partition(), "challenge_", 0)
            }
            Kind::Snap => (self.size.snap_params().challenge_count, "get_challenge_high_bits", 0),
            Kind::WindowPost | Kind::WinningPost => {
                (post_params(self.post_proofs()[0]).sector_count, "sector_", 1)
            }
        };
        Loop { turns, marker, depth }
    }
}

/// A circuit up to some turn of its loop, with each turn as one top-level namespace.
struct FirstTurns {
    circuit: ReferenceCircuit,
    kept: Loop,
}

impl Circuit<Scalar> for FirstTurns {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let mut filter = Filter { inner: cs.get_root(), kept: self.kept, depth: 0, turn: 0 };
        let result = self.circuit.synthesize(&mut filter);
        if filter.is_past_end() {
            return Ok(());
        }
        filter.inner.pop_namespace();
        result
    }
}

/// Passes a circuit on, and stops it at the first variable of the first unwanted turn.
struct Filter<'a, CS> {
    inner: &'a mut CS,
    kept: Loop,
    depth: usize,
    /// The number of turns begun.
    turn: usize,
}

impl<CS> Filter<'_, CS> {
    fn is_past_end(&self) -> bool {
        self.turn > self.kept.turns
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
            if self.turn > 0 {
                self.inner.pop_namespace();
            }
            self.turn += 1;
            if !self.is_past_end() {
                self.inner.push_namespace(|| "turn");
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
