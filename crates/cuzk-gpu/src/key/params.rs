//! An open `.params` file, with the parts of it that stay in memory.

use std::sync::Arc;

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, G1Affine, G2Affine};
use cuzk_pce::CompiledCircuit;

use super::file::{Holds, KeyFile};
use super::layout::Layout;
use super::verifying::{Verifier, parse_verifying_key};
use crate::arith::point::Point;
use crate::error::{Error, Result};
use crate::query::Query;

pub(crate) struct Params {
    pub circuit: Arc<CompiledCircuit>,
    pub file: KeyFile,
    pub layout: Layout,
    pub verifying_key: VerifyingKey<Bls12>,
    pub verifier: Verifier,
    /// The inputs' points in A and in B, which the host sums.
    pub a_inputs: Vec<G1Affine>,
    pub b_g1_inputs: Vec<G1Affine>,
    pub b_g2_inputs: Vec<G2Affine>,
}

impl Params {
    pub fn open(file: KeyFile, circuit: Arc<CompiledCircuit>) -> Result<Self> {
        let layout = Layout::of(&circuit);
        let file = file.holding(Holds::Params { bytes: layout.file_bytes() });
        layout.check(&file)?;
        // With δ the identity, the blinding would not hide the witness.
        let verifying_key = parse_verifying_key(&layout.read_verifying_key(&file)?)
            .filter(|key| !key.delta_g1.is_zero() && !key.delta_g2.is_zero())
            .ok_or_else(|| Error::BadVerifyingKey { path: file.path.clone() })?;
        Ok(Self {
            a_inputs: file.all_points(layout.inputs(Query::A))?,
            b_g1_inputs: file.all_points(layout.inputs(Query::BG1))?,
            b_g2_inputs: file.all_points(layout.inputs(Query::BG2))?,
            verifier: Verifier::new(&verifying_key),
            circuit,
            file,
            layout,
            verifying_key,
        })
    }
}
