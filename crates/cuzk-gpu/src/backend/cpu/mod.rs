//! The back end that needs no GPU: blst's field arithmetic on rayon's current pool.

mod cache;
mod guard;
mod query;
mod rows;

use std::sync::Arc;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_pce::{Throttle, Witness};

use self::cache::{Cache, Points};
use self::guard::GateGuard;
pub(crate) use self::query::Bases;
use self::query::slice_len;
pub(crate) use self::rows::Rows;
use super::{
    Backend, BackendKind, DeviceInfo, Footprint, Gate, Keep, KeyWork, Primitives, Proving,
    Residency, Sums, Tuning, check_domain, check_group, check_pairs,
};
use crate::Result;
use crate::arith::domain::reciprocal;
use crate::arith::msm::{Msm, msm};
use crate::arith::{Direction, ntt};
use crate::key::{ProvingKey, Query};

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

        let keep = if self.residency(key).reserved { Keep::Reserved } else { Keep::Cached };
        let mut gate = GateGuard::acquire(gate, keep)?;
        let scalars = gate.stage("ntt", |pause| rows.quotient(pause))?;
        let h = gate.stage("h msm", move |pause| g1(Query::H).sum_scalars(&scalars, pause))?;
        let l = gate.stage("l msm", |pause| g1(Query::L).sum_witnesses(group, pause))?[0];
        let a = gate.stage("a msm", |pause| g1(Query::A).sum_witnesses(group, pause))?[0];
        let b_g2 = match tuning.g2_on_cpu {
            true => None,
            false => Some(gate.stage("b g2 msm", |pause| g2.sum_witnesses(group, pause))?[0]),
        };
        Ok(Sums { h, l, a, b_g2 })
    }
}

impl Backend for Cpu {
    fn info(&self) -> DeviceInfo {
        let name = format!("CPU, {} threads", rayon::current_num_threads());
        DeviceInfo { kind: BackendKind::Cpu, name, gpu: None }
    }

    fn reset(&self) -> Result<()> {
        self.cache.clear();
        Ok(())
    }
}

impl Proving for Cpu {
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
        self.cache.residency(key)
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
}

impl Primitives for Cpu {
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
            let scale = reciprocal(values.len());
            ntt::update(values, |_, value| value * scale);
        }
        Ok(())
    }
}

impl KeyWork for Cpu {}
