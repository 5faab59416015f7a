//! Native witnesses at full size, value for value against the reference circuits.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail, ensure};
use cuzk_pce::filecoin::{CircuitId, Data, Statement, sample};

use super::report::Report;

/// Two WindowPoSt witnesses, one of them while it grows.
const BYTES_EACH: u64 = 12 << 30;

/// A reference circuit runs on one core, so as many run at once as cores and memory allow.
pub fn compare(circuits: &[CircuitId], report: &Report) -> Result<()> {
    let fit = (cuzk_sched::ram_budget(None)? / BYTES_EACH) as usize;
    let threads = fit.clamp(1, std::thread::available_parallelism()?.get());
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some(&circuit) = circuits.get(next.fetch_add(1, Ordering::Relaxed)) {
                    report.check(&format!("full/{circuit}"), || compare_last_partition(circuit));
                }
            });
        }
    });
    Ok(())
}

fn compare_last_partition(circuit: CircuitId) -> Result<()> {
    let statement = Statement::decode(&sample(circuit, 1, Data::Real))?;
    let last = statement.partitions() - 1;
    let reference = statement.reference_witness(last)?;
    let native = statement.witness(last)?;
    let (found, expected) = (native.columns(), reference.columns());
    ensure!(found.len() == expected.len(), "{} values, not {}", found.len(), expected.len());
    if let Some(column) = found.iter().zip(expected.iter()).position(|(a, b)| a != b) {
        bail!("column {column} differs from the reference circuit's");
    }
    let inputs_agree = reference.inputs().skip(1).eq(statement.public_inputs(last));
    ensure!(inputs_agree, "the public inputs differ from the reference circuit's");
    Ok(())
}
