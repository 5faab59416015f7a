//! Derives a long loop from two recorded iterations.

use bellperson::Circuit;
use blstrs::Scalar;

use super::{BLOCK_ROWS, INPUT, Mark, Recorder, check_size};
use crate::r1cs::circuit::Block;
use crate::{CompiledCircuit, Error, Result};

impl CompiledCircuit {
    /// Records `circuit` as if its last top-level namespace came `extra` more times.
    ///
    /// This gives a long loop for the price of two iterations. The last two top-level namespaces must
    /// end the circuit, be equal, and have at least 2048 rows each.
    pub fn record_repeating(circuit: impl Circuit<Scalar>, extra: usize) -> Result<Self> {
        Self::record_drifting(circuit, extra, &|_| 0)
    }

    /// [`record_repeating`](Self::record_repeating) for a loop that also walks through earlier
    /// variables: iteration `n` uses those `drift(n)` columns after the ones that iteration 0 uses.
    pub(crate) fn record_drifting(
        circuit: impl Circuit<Scalar>,
        extra: usize,
        drift: &dyn Fn(u32) -> u32,
    ) -> Result<Self> {
        // Both iterations must be cut alike.
        let mut recorder = Recorder::run(circuit, [BLOCK_ROWS; 2])?;
        if extra > 0 {
            recorder.repeat_last_section(extra, drift)?;
        }
        recorder.finish()
    }
}

impl Recorder {
    fn repeat_last_section(&mut self, extra: usize, drift: &dyn Fn(u32) -> u32) -> Result<()> {
        let &[.., (first, middle), (second, end)] = self.sections.as_slice() else {
            return Err(Error::NotRepeating);
        };
        let between = |a: Mark, b: Mark| [b.rows - a.rows, b.aux - a.aux, b.inputs - a.inputs];
        let [rows, aux, inputs] = between(second, end);
        if middle != second || end != self.now || between(first, middle) != [rows, aux, inputs] {
            return Err(Error::NotRepeating);
        }
        let grown = |now: usize, step: usize| step.saturating_mul(extra).saturating_add(now);
        self.now = Mark {
            rows: grown(end.rows, rows),
            aux: grown(end.aux, aux),
            inputs: grown(end.inputs, inputs),
        };
        self.check_sizes()?;

        let block_at =
            |mark: Mark| self.blocks.partition_point(|b| (b.first_row as usize) < mark.rows);
        let (earlier, later) =
            self.blocks[block_at(first)..].split_at(block_at(second) - block_at(first));
        let shifted = |a: &Block, b: &Block| {
            a.template == b.template && a.first_aux + aux as u32 == b.first_aux
        };
        if earlier.len() != later.len() || !earlier.iter().zip(later).all(|(a, b)| shifted(a, b)) {
            return Err(Error::NotRepeating);
        }
        // A port stays where it is, moves along with its section, or drifts (no step).
        let (earlier_ports, later_ports) =
            (earlier[0].first_port as usize, later[0].first_port as usize);
        let steps = (self.ports[earlier_ports..].iter().zip(&self.ports[later_ports..]))
            .map(|(&a, &b)| {
                let (step, stride) = (b.wrapping_sub(a), if b & INPUT == 0 { aux } else { inputs });
                let regular = (step == 0 || step as usize == stride).then_some(step);
                (regular.is_some() || step == drift(1)).then_some((a, regular))
            })
            .collect::<Option<Vec<_>>>()
            .ok_or(Error::NotRepeating)?;
        check_size("ports", grown(self.ports.len(), steps.len()))?;

        let later = later.to_vec();
        for iteration in 1..=extra as u32 {
            let moved = |step: Option<u32>| {
                step.map_or(drift(iteration + 1), |step| (iteration + 1) * step)
            };
            self.ports.extend(steps.iter().map(|&(port, step)| port + moved(step)));
            self.blocks.extend(later.iter().map(|block| Block {
                template: block.template,
                first_row: block.first_row + iteration * rows as u32,
                first_aux: block.first_aux + iteration * aux as u32,
                first_port: block.first_port + iteration * steps.len() as u32,
            }));
        }
        self.cut = self.now;
        Ok(())
    }
}
