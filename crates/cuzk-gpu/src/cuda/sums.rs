//! Sums a group of witnesses over a key's five queries.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use blstrs::Scalar;
use cuzk_pce::{Bitmap, Witness};
use ff::Field;
use group::Group;
use rayon::prelude::*;

use super::circuit::variable_set;
use super::context::Region;
use super::device::Device;
use super::kernels::args;
use super::load::{self, Check, Loaded};
use super::msm::{self, Bases, DIGIT_BYTES, Load, Plan, Planes, Queued, Rows};
use super::quotient::quotient;
use super::run::Run;
use super::spans::{Pass, Span};
use super::stage::{Staged, group_arg};
use crate::Result;
use crate::arith::plain::Plain;
use crate::backend::{self, Gate, Sums, Tuning};
use crate::key::{ProvingKey, Query};

pub fn sums(
    device: &Device,
    key: &ProvingKey,
    group: &[Arc<Witness>],
    tuning: &Tuning,
    gate: &mut dyn Gate,
) -> Result<Vec<Sums>> {
    let keep = device.store.keep(key);
    load::register(device, key, keep);
    let upload = || Staged::upload(device, key, group);
    let mut staged = None;
    if tuning.early_upload {
        let start = Instant::now();
        staged = Some(upload()?);
        gate.record(backend::TraceEvent {
            name: "upload",
            computes: false,
            start,
            duration: start.elapsed(),
        });
    }

    // Declared after the witnesses, so that its kernels end before they are freed.
    let mut run = Run::begin(device, keep, gate, tuning.deferred_sync)?;
    let staged = match &mut staged {
        Some(staged) => staged,
        none => none.insert(run.transfer("upload", upload)?),
    };
    let mut work = Work { staged, parts: Vec::new(), checks: Vec::new() };
    for witness in 0..group.len() {
        let loaded = load::begin_stage(&mut run, key)?;
        work.sum_quotient(&mut run, &loaded, witness)?;
    }
    for query in [Query::L, Query::A, Query::BG2] {
        if query != Query::BG2 || !tuning.g2_on_cpu {
            let loaded = load::begin_stage(&mut run, key)?;
            work.sum_variables(&mut run, &loaded, query)?;
        }
    }
    let results = run.results()?.to_vec();
    drop(run);

    work.checks.iter().try_for_each(|check| check.verdict(key, &results))?;
    let g1 = [Query::H, Query::L, Query::A].into_par_iter();
    let (b_g2, g1): (_, Vec<_>) = rayon::join(
        || work.totals(Query::BG2, &results),
        || g1.map(|query| work.totals(query, &results)).collect(),
    );
    let sums = |i: usize| Sums {
        h: g1[0][i],
        l: g1[1][i],
        a: g1[2][i],
        b_g2: Some(b_g2[i]).filter(|_| !tuning.g2_on_cpu),
    };
    Ok((0..group.len()).map(sums).collect())
}

/// Rows that add to one query's sums, for the witnesses from `first_witness` on.
struct Part {
    query: Query,
    first_witness: usize,
    queued: Queued,
}

struct Work<'a> {
    staged: &'a Staged<'a>,
    parts: Vec<Part>,
    checks: Vec<Check>,
}

impl Work<'_> {
    fn sum_quotient(&mut self, run: &mut Run, loaded: &Loaded, witness: usize) -> Result<()> {
        let (key, query) = (loaded.key, Query::H);
        // The digits replace `y`; then `x` is free, and joins the MSM's working memory.
        let (mut room, vector) = (loaded.workspace, key.circuit().domain_len() * DIGIT_BYTES);
        let y = room.take(vector)?;
        let x = room.part(0, vector);
        // The sparse quotient is zero in the padding, and in about 31% of the rows of a circuit of bits.
        let wide_share =
            self.staged.variables[0].wide.count() as f64 / key.len(Query::L).max(1) as f64;
        let (end, share) = if key.is_prepared() {
            (key.circuit().rows(), 0.69 + 0.31 * wide_share)
        } else {
            (key.len(query), 1.0)
        };
        let load =
            |len: usize| Load { curve: query.curve(), len, used: (len as f64 * share) as usize };
        let mut pass = Pass::new(run, key, (query, end), 0, room)?;
        let (longest, memory) = pass.largest();
        let rows = Plan::choose(run.device, load(longest.min(end)), Rows::digits(1), memory)?.rows;
        let planes = pass.after(run, x, |run| {
            quotient(run, loaded, &self.staged.witnesses[witness], x, y)?.recode(
                run,
                rows.windows(),
                y,
            )
        })?;
        pass.run(run, &mut self.checks, |run, Span { points, bases, room }| {
            let load = load(points.end.min(end) - points.start);
            let plan = Plan::choose(run.device, load, [rows].into_iter(), room.len())?;
            let queued = msm::queue(run, "h msm", &plan, bases, planes.skip(points.start), room)?;
            self.parts.push(Part { query, first_witness: witness, queued });
            Ok(())
        })
    }

    /// Sums the bits of the whole group at once, and then each witness's wide values.
    fn sum_variables(&mut self, run: &mut Run, loaded: &Loaded, query: Query) -> Result<()> {
        let set = variable_set(query);
        let (staged, all) = (self.staged, &self.staged.variables[set].all);
        let points = (query, loaded.key.len(query));
        let pass = Pass::new(run, loaded.key, points, DIGIT_BYTES, loaded.workspace)?;
        pass.run(run, &mut self.checks, |run, span| {
            let first = all.select(span.points.start).unwrap_or(0);
            let variables =
                first..all.select(span.points.end).unwrap_or(loaded.key.circuit().aux_len());
            let points = Selection::new(all, loaded.circuit.variables[set], variables);
            let mut sum = SpanSum { run, staged, query, span, points, parts: &mut self.parts };
            sum.bits()?;
            sum.wide_values()
        })
    }

    fn totals<P: Group + Plain>(&self, query: Query, results: &[u8]) -> Vec<P> {
        let parts = self.parts.par_iter().filter(|part| part.query == query);
        let parts = parts.map(|part| (part.first_witness, part.queued.totals::<P>(results)));
        let mut totals = vec![P::identity(); self.staged.witnesses.len()];
        for (first, sums) in parts.collect::<Vec<_>>() {
            totals[first..].iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
        }
        totals
    }
}

/// The `Selection` of `witness.cuh`: the members of a set among some variables.
struct Selection {
    variables: Range<usize>,
    len: usize,
    arg: Vec<u64>,
}

impl Selection {
    fn new(set: &Bitmap, on_device: Region, variables: Range<usize>) -> Self {
        let (first, end) = (set.rank(variables.start), set.rank(variables.end));
        Self {
            len: end - first,
            arg: args![on_device, variables.start, variables.end, first],
            variables,
        }
    }
}

struct SpanSum<'a, 'r> {
    run: &'a mut Run<'r>,
    staged: &'a Staged<'a>,
    query: Query,
    span: Span,
    points: Selection,
    parts: &'a mut Vec<Part>,
}

impl SpanSum<'_, '_> {
    fn bits(&mut self) -> Result<()> {
        let (variables, witnesses) =
            (&self.staged.variables[variable_set(self.query)], &self.staged.witnesses);
        if variables.ones == 0 {
            return Ok(());
        }
        let (mut room, len) = (self.span.room, self.points.len);
        let planes = Planes { words: room.take(len * 4)?, stride: len };
        let load = Load {
            curve: self.query.curve(),
            len,
            used: (len * variables.ones).div_ceil(variables.all.count()),
        };
        let plan =
            Plan::choose(self.run.device, load, Rows::patterns(witnesses.len()), room.len())?;
        let stripe_bits = plan.rows.bucket_bits() - witnesses.len();

        let args = args![self.points.arg, planes.words, stripe_bits, group_arg(witnesses)];
        self.run.launch(
            &self.run.device.kernels.scalars.bit_patterns,
            self.points.variables.len(),
            &args,
        )?;
        let queued = msm::queue(self.run, "bit sums", &plan, self.span.bases, planes, room)?;
        self.parts.push(Part { query: self.query, first_witness: 0, queued });
        Ok(())
    }

    fn wide_values(&mut self) -> Result<()> {
        let (kernels, curve) = (&self.run.device.kernels.scalars, self.query.curve());
        let variables = &self.staged.variables[variable_set(self.query)];
        let wide = Selection::new(
            &variables.wide,
            variables.wide_on_device,
            self.points.variables.clone(),
        );
        if wide.len == 0 {
            return Ok(());
        }
        let (mut room, threads) = (self.span.room, wide.variables.len());
        // A few wide values get their points gathered, which then take no more memory than all would.
        let (points, bases) = if wide.len * 5 < self.points.len * 2 {
            let gathered = room.take(wide.len * curve.point_bytes())?;
            let args = args![
                wide.arg,
                self.points.arg,
                self.span.bases,
                gathered,
                curve.point_bytes() / 16
            ];
            self.run.launch(&kernels.gather_points, threads, &args)?;
            (&wide, Bases::of_array(self.run, &mut room, curve, gathered)?)
        } else {
            (&self.points, self.span.bases)
        };

        let at_once =
            (room.len() / 8 / (points.len * DIGIT_BYTES)).clamp(1, self.staged.witnesses.len());
        let planes =
            Planes { words: room.take(at_once * points.len * DIGIT_BYTES)?, stride: points.len };
        let name = if self.query == Query::BG2 { "g2 msm" } else { "g1 msm" };
        for (index, witnesses) in self.staged.witnesses.chunks(at_once).enumerate() {
            let load = Load { curve, len: points.len, used: wide.len };
            let plan =
                Plan::choose(self.run.device, load, Rows::digits(witnesses.len()), room.len())?;
            let args = args![
                points.arg,
                planes.recoder(plan.rows.windows(), Scalar::ONE),
                group_arg(witnesses)
            ];
            self.run.launch(&kernels.wide_digits, threads, &args)?;
            let queued = msm::queue(self.run, name, &plan, bases, planes, room)?;
            self.parts.push(Part { query: self.query, first_witness: index * at_once, queued });
        }
        Ok(())
    }
}
