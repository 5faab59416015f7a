//! supraseal-c2's proving stage, fed what bellperson would feed it.

use anyhow::{Result, anyhow};
use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_gpu::ProvingKey;
use cuzk_gpu::groth16::{Blinding, Proof};
use cuzk_pce::{Matrix, Throttle, Witness};
use rayon::prelude::*;
use supraseal_c2::{Assignment, SRS, generate_groth16_proofs};

/// A proof as the peer writes it.
#[derive(Clone, Default)]
#[repr(C)]
struct RawProof(G1Affine, G2Affine, G1Affine);

/// Which variables a matrix uses.
struct Bits {
    words: Vec<usize>,
    ones: usize,
}

impl Bits {
    fn new(len: usize, positions: impl Iterator<Item = usize>) -> Self {
        let mut bits = Self { words: vec![0; len.div_ceil(64)], ones: 0 };
        for position in positions {
            bits.words[position / 64] |= 1 << (position % 64);
            bits.ones += 1;
        }
        bits
    }
}

/// The pinned key, and one partition ready to be proved.
pub struct Supraseal {
    key: SRS,
    rows: [Vec<Scalar>; 3],
    row_count: usize,
    aux: Vec<Scalar>,
    inputs: Vec<Scalar>,
    a_aux: Bits,
    b_aux: Bits,
    b_inputs: Bits,
}

impl Supraseal {
    pub fn new(key: &ProvingKey, witness: &Witness) -> Result<Self> {
        let circuit = key.circuit();
        let (aux_len, b) = (circuit.aux_len(), circuit.b_density());
        let pinned =
            SRS::try_new(key.path().into(), false).map_err(|e| anyhow!(String::from(e)))?;
        let rows = |matrix| circuit.evaluate(matrix, witness, &Throttle::default());
        Ok(Self {
            key: pinned,
            rows: [rows(Matrix::A)?, rows(Matrix::B)?, rows(Matrix::C)?],
            row_count: circuit.rows(),
            aux: (0..aux_len).into_par_iter().map(|at| witness.columns().get(at).into()).collect(),
            inputs: witness.inputs().collect(),
            a_aux: Bits::new(aux_len, circuit.a_density().aux.iter()),
            b_aux: Bits::new(aux_len, b.aux.iter()),
            b_inputs: Bits::new(circuit.input_len(), b.inputs.iter().copied()),
        })
    }

    /// Proves the partition `count` times in one batch. The peer panics if it fails.
    pub fn prove(&self, count: usize) -> Vec<Proof> {
        let assignment = |_| Assignment {
            a_aux_density: self.a_aux.words.as_ptr(),
            a_aux_bit_len: self.aux.len(),
            a_aux_popcount: self.a_aux.ones,
            b_inp_density: self.b_inputs.words.as_ptr(),
            b_inp_bit_len: self.inputs.len(),
            b_inp_popcount: self.b_inputs.ones,
            b_aux_density: self.b_aux.words.as_ptr(),
            b_aux_bit_len: self.aux.len(),
            b_aux_popcount: self.b_aux.ones,
            a: self.rows[0].as_ptr(),
            b: self.rows[1].as_ptr(),
            c: self.rows[2].as_ptr(),
            abc_size: self.row_count,
            inp_assignment_data: self.inputs.as_ptr(),
            inp_assignment_size: self.inputs.len(),
            aux_assignment_data: self.aux.as_ptr(),
            aux_assignment_size: self.aux.len(),
        };
        let batch: Vec<_> = (0..count).map(assignment).collect();
        let (Blinding { r, s }, mut proofs) =
            (Blinding::random(), vec![RawProof::default(); count]);
        generate_groth16_proofs(&batch, &vec![r; count], &vec![s; count], &mut proofs, &self.key);
        proofs.into_iter().map(|RawProof(a, b, c)| Proof { a, b, c }).collect()
    }
}
