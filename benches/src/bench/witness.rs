//! One partition's witness, on one core.

use anyhow::Result;
use bellperson::util_cs::witness_cs::WitnessCS;
use bellperson::{Circuit, ConstraintSystem};
use cuzk_pce::filecoin::{Data, Statement, sample};

use super::report::{Report, repeat, timed};
use super::{Args, Prover};

pub(super) fn run(args: &Args, prover: Prover, report: &Report) -> Result<()> {
    let one_core = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
    for &id in &args.circuit {
        report.attempt(&id.to_string(), || {
            let statement = Statement::decode(&sample(id, 1, Data::Real))?;
            let native = || Ok(timed(|| Ok(statement.witness(0)?))?.1);
            let reference = || {
                let (circuit, mut system) = (statement.reference_circuit(0)?, WitnessCS::new());
                Ok(timed(|| Ok(circuit.synthesize(&mut system)?))?.1)
            };
            let (seconds, note) = match prover {
                Prover::Cuzk => (one_core.install(|| repeat(args.runs, native)), "native"),
                _ => (one_core.install(|| repeat(args.runs, reference)), "WitnessCS"),
            };
            report.add(&id.to_string(), "witness on one core", seconds?, note)
        });
    }
    Ok(())
}
