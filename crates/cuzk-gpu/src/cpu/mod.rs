//! The back end that needs no GPU: blst's field arithmetic on rayon's current pool.

pub(crate) mod buckets;
mod cache;
mod digits;
mod fixed_base;
#[cfg(target_arch = "x86_64")]
mod ifma;
pub(crate) mod msm;
pub(crate) mod ntt;
pub(crate) mod query;
pub(crate) mod quotient;
mod turn;

use std::sync::Arc;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_pce::{Throttle, Witness};
use ff::Field;
use rayon::prelude::*;

use self::cache::{Cache, Points};
use self::msm::{Msm, msm};
use self::query::{Bases, slice_len};
use self::quotient::Rows;
use self::turn::Turn;
use crate::backend::{
    DeviceInfo, Direction, Footprint, Gate, Keep, Residency, Sums, Tuning, check_domain,
    check_group, check_output, check_pairs, check_runs,
};
use crate::key::{Curve, Query};
use crate::point::Point;
use crate::{Backend, ProvingKey, Result};

/// Called between slices of long work. It may let other work run, and fails to cancel.
pub(crate) type Breather<'a> = &'a mut dyn FnMut() -> Result<()>;

/// The CPU as a [`Backend`]. Small keys are decoded once and kept; large ones are streamed from
/// their files in bounded memory.
pub struct Cpu {
    cache: Cache,
    throttle: Throttle,
}

impl Default for Cpu {
    fn default() -> Self {
        Self::new()
    }
}

impl Cpu {
    /// A back end that keeps up to 2 GiB of keys in memory.
    pub fn new() -> Self {
        Self { cache: Cache::new(2 << 30), throttle: Throttle::default() }
    }

    /// Keeps up to `bytes` of keys in memory instead.
    pub fn with_cache(self, bytes: u64) -> Self {
        Self { cache: Cache::new(bytes), ..self }
    }

    /// Makes the evaluation of witnesses give way while `throttle` is held.
    pub fn with_throttle(self, throttle: Throttle) -> Self {
        Self { throttle, ..self }
    }

    fn sum_one(
        &self,
        key: &ProvingKey,
        points: Option<&Points>,
        witness: &Arc<Witness>,
        tuning: &Tuning,
        gate: &mut dyn Gate,
    ) -> Result<Sums> {
        let g1 = |query| Bases { key, query, cached: points.map(|p| &p.g1[query as usize][..]) };
        let g2 = Bases { key, query: Query::BG2, cached: points.map(|p| &p.g2[..]) };
        let group = std::slice::from_ref(witness);
        let rows = Rows::evaluate(key, witness, &self.throttle)?;

        let mut turn = Turn::take(gate)?;
        let scalars = turn.stage("ntt", |breathe| rows.quotient(breathe))?;
        let h = turn.stage("h msm", move |breathe| g1(Query::H).sum_scalars(&scalars, breathe))?;
        let mut sum = |name, query| turn.stage(name, |b| Ok(g1(query).sum_witnesses(group, b)?[0]));
        let (l, a, b_g1) =
            (sum("l msm", Query::L)?, sum("a msm", Query::A)?, sum("b g1 msm", Query::BG1)?);
        let b_g2 = match tuning.g2_on_cpu {
            true => None,
            false => Some(turn.stage("b g2 msm", |breathe| g2.sum_witnesses(group, breathe))?[0]),
        };
        Ok(Sums { h, l, a, b_g1, b_g2 })
    }
}

impl Backend for Cpu {
    fn info(&self) -> DeviceInfo {
        DeviceInfo {
            backend: "cpu",
            ordinal: 0,
            name: format!("CPU, {} threads", rayon::current_num_threads()),
            memory_total: 0,
            memory_budget: 0,
            memory_used: 0,
            pinned_used: 0,
        }
    }

    fn footprint(&self, key: &ProvingKey) -> Result<Footprint> {
        let (rows, aux) = (key.circuit().domain_len(), key.circuit().aux_len());
        // A slice is held as read, as split by task and as joined again, with its scalars.
        let slice = slice_len::<G1Affine>().min(rows.max(2 * aux)) * 5 * size_of::<G1Affine>();
        let buckets =
            Msm::<G1Affine>::bytes(rows.max(aux)).max(Msm::<G2Affine>::bytes(key.len(Query::BG2)));
        Ok(Footprint {
            key: if key.bytes() <= self.cache.limit { key.bytes() } else { 0 },
            call: (3 * rows * size_of::<Scalar>() + slice + buckets) as u64,
            copies_witnesses: false,
        })
    }

    fn load(&self, key: &Arc<ProvingKey>, keep: Keep, _: &mut dyn Gate) -> Result<()> {
        self.cache.load(key, keep).map(drop)
    }

    fn evict(&self, key: &ProvingKey) {
        self.cache.evict(key);
    }

    fn residency(&self, key: &ProvingKey) -> Residency {
        Residency { device: 0, host: self.cache.held(key) }
    }

    /// Takes the gate once for each witness, so that only one witness's rows are ever held.
    fn sums(
        &self,
        key: &Arc<ProvingKey>,
        group: &[Arc<Witness>],
        tuning: &Tuning,
        gate: &mut dyn Gate,
    ) -> Result<Vec<Sums>> {
        check_group(key, group)?;
        let points = self.cache.load(key, Keep::Cached)?;
        let sum = |witness| self.sum_one(key, points.as_deref(), witness, tuning, gate);
        group.iter().map(sum).collect()
    }

    fn reset(&self) -> Result<()> {
        self.cache.clear();
        Ok(())
    }

    fn msm_g1(&self, bases: &[G1Affine], scalars: &[Scalar]) -> Result<G1Projective> {
        check_pairs(bases.len(), scalars.len()).map(|()| msm(bases, scalars))
    }

    fn msm_g2(&self, bases: &[G2Affine], scalars: &[Scalar]) -> Result<G2Projective> {
        check_pairs(bases.len(), scalars.len()).map(|()| msm(bases, scalars))
    }

    fn ntt(&self, values: &mut [Scalar], direction: Direction) -> Result<()> {
        check_domain(values.len())?;
        ntt::transform(values, direction)?;
        if direction == Direction::Inverse {
            let scale = ntt::reciprocal(values.len());
            ntt::update(values, |_, value| value * scale);
        }
        Ok(())
    }

    fn multiply_generator(&self, curve: Curve, scalars: &[Scalar], out: &mut [u8]) -> Result<()> {
        check_output(curve, scalars.len(), out.len())?;
        match curve {
            Curve::G1 => fixed_base::multiply_generator::<G1Affine>(scalars, out),
            Curve::G2 => fixed_base::multiply_generator::<G2Affine>(scalars, out),
        }
        Ok(())
    }

    fn scale_points(&self, points: &mut [G1Affine], scalars: &[Scalar]) -> Result<()> {
        check_pairs(points.len(), scalars.len())?;
        let terms = points.par_iter_mut().zip(scalars);
        terms.for_each(|(point, &scalar)| match scalar {
            _ if scalar == Scalar::ZERO => *point = G1Affine::default(),
            _ if scalar == Scalar::ONE || point.is_zero() => {}
            _ => *point = (*point * scalar).into(),
        });
        Ok(())
    }

    fn transform_points(
        &self,
        points: &mut [G1Affine],
        len: usize,
        direction: Direction,
    ) -> Result<()> {
        check_runs(points.len(), len)?;
        points.par_chunks_mut(len).try_for_each(|points| {
            let mut values: Vec<G1Projective> = points.iter().map(Into::into).collect();
            ntt::transform(&mut values, direction)?;
            points.par_iter_mut().zip(values).for_each(|(point, value)| *point = value.into());
            Ok(())
        })
    }
}
