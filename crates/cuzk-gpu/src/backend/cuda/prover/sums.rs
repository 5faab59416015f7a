//! Sums a group of witnesses over a key's queries: the GPU's part of a Groth16 proof.

use std::sync::Arc;

use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_pce::Witness;
use group::Group;
use rayon::prelude::*;

use super::device::Device;
use super::load::{self, Checks};
use super::quotient::quotient;
use super::ranges::Pass;
use super::staging;
use crate::arith::Curve;
use crate::backend::cuda::kernels::msm::{Bases, Load, Msm, Totals, Windows};
use crate::backend::cuda::kernels::r1cs::{VARIABLE_SETS, variable_set};
use crate::backend::cuda::kernels::witness::{self, DeviceGroup, HostGroup, Selection};
use crate::backend::cuda::kernels::{DevicePoint, Queue, Results};
use crate::backend::cuda::memory::Arena;
use crate::backend::{Gate, Keep, Sums, Tuning};
use crate::error::{Error, Result};
use crate::key::{ProvingKey, Query};

/// Wide values have their bases gathered if they are fewer than this share of a range. The copies
/// then take no more memory than the digits of the whole range would.
const GATHER_BELOW: f64 = 0.4;
/// The digits of wide values take up to this share of the workspace.
const DIGITS_SHARE: usize = 8;

/// Sums the witnesses as one group or, if no memory holds them all, as two halves.
pub fn sums(
    device: &Device,
    key: &Arc<ProvingKey>,
    witnesses: &[Arc<Witness>],
    tuning: &Tuning,
    gate: &mut dyn Gate,
) -> Result<Vec<Sums>> {
    if let Some(sums) = sum_group(device, key, witnesses, tuning, gate)? {
        return Ok(sums);
    }
    if let [witness] = witnesses {
        return Err(Error::OutOfMemory {
            what: "a witness",
            bytes: witness.columns().bytes() as u64,
        });
    }
    let (first, second) = witnesses.split_at(witnesses.len() / 2);
    Ok([sums(device, key, first, tuning, gate)?, sums(device, key, second, tuning, gate)?].concat())
}

/// `None` if there is no memory for the witnesses.
fn sum_group(
    device: &Device,
    key: &Arc<ProvingKey>,
    witnesses: &[Arc<Witness>],
    tuning: &Tuning,
    gate: &mut dyn Gate,
) -> Result<Option<Vec<Sums>>> {
    // Read once: the key may be reserved meanwhile, and the gate must know the workspace in use.
    let keep = device.store.keep(key);
    let _pinning = (keep == Keep::Reserved).then(|| device.pinner.hold());
    let sets = VARIABLE_SETS.map(|query| query.variables(key.circuit()));
    let host = HostGroup::new(witnesses, &sets.each_ref().map(|set| &**set));
    let densities: Vec<_> =
        witnesses.par_iter().map(|witness| key.quotient_density(witness)).collect();

    let Some((mut queue, staged)) = staging::begin((device, key, keep), host, tuning, gate)? else {
        return Ok(None);
    };
    let mut prover = Prover {
        device,
        key,
        keep,
        queue: &mut queue,
        group: &staged.group,
        checks: Checks::default(),
    };
    let mut h = Parts::default();
    for (witness, density) in densities.into_iter().enumerate() {
        h.0.push((witness, prover.sum_quotient(witness, density)?));
    }
    let (l, a) = (prover.sum_variables::<G1Affine>(Query::L)?, prover.sum_variables(Query::A)?);
    let b =
        (!tuning.g2_on_cpu).then(|| prover.sum_variables::<G2Affine>(Query::BG2)).transpose()?;
    let checks = prover.checks;
    queue.drain()?;
    staged.recycle(&mut queue)?;
    let results = &queue.finish()?;

    checks.verdict(key, results)?;
    let (b, g1) = rayon::join(
        || b.map(|b| b.totals(witnesses.len(), results)),
        || {
            [h, l, a]
                .par_iter()
                .map(|parts| parts.totals(witnesses.len(), results))
                .collect::<Vec<_>>()
        },
    );
    let sums =
        |i: usize| Sums { h: g1[0][i], l: g1[1][i], a: g1[2][i], b_g2: b.as_ref().map(|b| b[i]) };
    Ok(Some((0..witnesses.len()).map(sums).collect()))
}

/// The MSMs that add up to one query's sums, each with the first witness that it is for.
struct Parts<P: DevicePoint>(Vec<(usize, Totals<P>)>);

impl<P: DevicePoint> Default for Parts<P> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<P: DevicePoint> Parts<P> {
    fn totals(&self, witnesses: usize, results: &Results) -> Vec<P::Curve> {
        let parts: Vec<_> =
            self.0.par_iter().map(|(first, totals)| (*first, totals.read(results))).collect();
        let mut totals = vec![P::Curve::identity(); witnesses];
        for (first, sums) in parts {
            totals[first..].iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
        }
        totals
    }
}

struct Prover<'a, 'q> {
    device: &'a Device,
    key: &'a Arc<ProvingKey>,
    keep: Keep,
    queue: &'a mut Queue<'q>,
    group: &'a DeviceGroup,
    checks: Checks,
}

impl Prover<'_, '_> {
    /// Computes one witness's quotient, of which about `density` is not zero, and sums it over H.
    fn sum_quotient(&mut self, witness: usize, density: f64) -> Result<Totals<G1Affine>> {
        let (device, key, query) = (self.device, self.key, Query::H);
        let mut stage = load::begin_stage(device, self.queue, key, self.keep, query)?;
        // The digits replace `y`. Then `x` is free, and joins the MSM's working memory.
        let (mut arena, domain_len) = (stage.workspace.arena(), key.circuit().domain_len());
        let mut y = arena.take::<Scalar>(domain_len)?;
        // The sparse quotient is zero in the padding rows.
        let len = if key.is_prepared() { key.circuit().rows() } else { key.len(query) };

        let x_bytes = domain_len * size_of::<Scalar>();
        let (mut pass, plan) = Pass::<G1Affine>::for_msm(
            device,
            key,
            (query, len),
            density,
            (x_bytes, arena.bytes()),
        )?;

        let (circuit, witness) = (&stage.circuit, self.group.witness(witness));
        let digits = pass.prefetch_during(
            self.queue,
            arena.reborrow(),
            x_bytes,
            move |queue, mut arena| {
                let scalars =
                    quotient(queue, key, circuit, witness, arena.take(domain_len)?, y.reborrow())?;
                scalars.recode(queue, plan.windows().count(), y)
            },
        )?;

        let slots = pass.slots(&mut arena)?;
        let mut msm = Msm::begin("h msm", plan, arena)?;
        pass.for_each(self.queue, slots, &mut self.checks, |queue, range, bases| {
            msm.add(queue, bases, digits.part(range))
        })?;
        msm.finish(self.queue)
    }

    /// Sums the bits of the whole group at once, and then each witness's wide values.
    fn sum_variables<P: DevicePoint>(&mut self, query: Query) -> Result<Parts<P>> {
        let (device, key, group) = (self.device, self.key, self.group);
        let mut stage = load::begin_stage(device, self.queue, key, self.keep, query)?;
        let (mut arena, len) = (stage.workspace.arena(), key.len(query));
        let pass = Pass::<P>::new(device, key, (query, len), size_of::<Scalar>(), arena.bytes());
        let (slots, mut parts) = (pass.slots(&mut arena)?, Parts::default());
        pass.for_each(self.queue, slots, &mut self.checks, |queue, range, bases| {
            let variables = stage.circuit.variables(query).by_rank(range);
            let mut range = RangeSum {
                queue,
                group,
                set: variable_set(query),
                variables,
                bases,
                parts: &mut parts,
            };
            range.bits(len, arena.reborrow())?;
            range.wide_values(arena.reborrow())
        })?;
        Ok(parts)
    }
}

/// One range of a query, with the variables that its bases belong to.
struct RangeSum<'a, 'q, P: DevicePoint> {
    queue: &'a mut Queue<'q>,
    group: &'a DeviceGroup,
    set: usize,
    variables: Selection<'a>,
    bases: Bases<'a, P>,
    parts: &'a mut Parts<P>,
}

impl<P: DevicePoint> RangeSum<'_, '_, P> {
    fn bits(&mut self, query_len: usize, mut arena: Arena) -> Result<()> {
        let (ones, len, witnesses) =
            (self.group.ones(self.set), self.variables.len(), self.group.len());
        if ones == 0 {
            return Ok(());
        }
        let keys = arena.take(len)?;
        let load = Load { curve: P::CURVE, len, used: (len * ones).div_ceil(query_len), ranges: 1 };
        let plan =
            self.queue.gpu.planner().choose(load, Windows::patterns(witnesses), arena.bytes())?;
        let stripe_bits = plan.windows().bucket_bits() - witnesses;
        let digits = self.group.bit_patterns(self.queue, self.variables, stripe_bits, keys)?;
        let mut msm = Msm::begin("bit sums", plan, arena)?;
        msm.add(self.queue, self.bases, digits)?;
        self.parts.0.push((0, msm.finish(self.queue)?));
        Ok(())
    }

    fn wide_values(&mut self, mut arena: Arena) -> Result<()> {
        let wide = self.group.wide(self.set).within(self.variables);
        if wide.len() == 0 {
            return Ok(());
        }
        let (variables, bases) = if (wide.len() as f64) < GATHER_BELOW * self.variables.len() as f64
        {
            (wide, witness::gather(self.queue, wide, (self.variables, self.bases), &mut arena)?)
        } else {
            (self.variables, self.bases)
        };

        let (len, witnesses) = (variables.len(), self.group.len());
        let at_once =
            (arena.bytes() / DIGITS_SHARE / (len * size_of::<Scalar>())).clamp(1, witnesses);
        let name = if P::CURVE == Curve::G2 { "g2 msm" } else { "g1 msm" };
        for first in (0..witnesses).step_by(at_once) {
            let (mut arena, batch) = (arena.reborrow(), first..witnesses.min(first + at_once));
            let memory = arena.take(batch.len() * len)?;
            let load = Load { curve: P::CURVE, len, used: wide.len(), ranges: 1 };
            let plan = self.queue.gpu.planner().choose(
                load,
                Windows::signed(batch.len()),
                arena.bytes(),
            )?;
            let windows = plan.windows().count() / batch.len();
            let digits = self.group.wide_digits(self.queue, batch, variables, windows, memory)?;
            let mut msm = Msm::begin(name, plan, arena)?;
            msm.add(self.queue, bases, digits)?;
            self.parts.0.push((first, msm.finish(self.queue)?));
        }
        Ok(())
    }
}
