//! Work on keys that uses the devices while no job wants them.

use std::sync::Arc;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_gpu::Backend;
use cuzk_gpu::backend::{Direction, KeyWork, Primitives};
use cuzk_gpu::key::Curve;

use crate::error::{Result, contain};
use crate::state::task::Failure;
use crate::work::Shared;

/// Passes each call on to an idle device, once no job is queued. It holds the work's RAM until it
/// is dropped.
pub(crate) struct Background<'a> {
    shared: &'a Arc<Shared>,
    id: u64,
}

impl<'a> Background<'a> {
    /// Blocks until the work has its RAM.
    pub fn begin(shared: &'a Arc<Shared>, id: u64, ram: u64) -> Result<Self> {
        shared.update(|state| state.begin_background(id, ram));
        let background = Self { shared, id };
        shared.wait_for(|state| match state.background_has_ram(id) {
            Ok(false) => None,
            outcome => Some(outcome),
        })?;
        Ok(background)
    }

    fn call<T>(
        &self,
        work: impl FnOnce(&dyn Backend) -> cuzk_gpu::Result<T>,
    ) -> cuzk_gpu::Result<T> {
        let entered = self.shared.wait_for(|state| state.enter_background(self.id).transpose());
        let device = entered.map_err(|_| cuzk_gpu::Error::Cancelled)?;
        let result = contain("the back end", || work(&*self.shared.devices[device].backend))
            .unwrap_or_else(|panic| {
                Err(cuzk_gpu::Error::Device { call: "background work", reason: panic.to_string() })
            });
        let failure = result.as_ref().err().and_then(Failure::of_device);
        self.shared.update(|state| state.leave_background(device, failure));
        result
    }
}

impl Drop for Background<'_> {
    fn drop(&mut self) {
        self.shared.update(|state| state.end_background(self.id));
    }
}

impl Primitives for Background<'_> {
    fn msm_g1(&self, bases: &[G1Affine], scalars: &[Scalar]) -> cuzk_gpu::Result<G1Projective> {
        self.call(|backend| backend.msm_g1(bases, scalars))
    }

    fn msm_g2(&self, bases: &[G2Affine], scalars: &[Scalar]) -> cuzk_gpu::Result<G2Projective> {
        self.call(|backend| backend.msm_g2(bases, scalars))
    }

    fn ntt(&self, values: &mut [Scalar], direction: Direction) -> cuzk_gpu::Result<()> {
        self.call(|backend| backend.ntt(values, direction))
    }
}

impl KeyWork for Background<'_> {
    fn multiply_generator(
        &self,
        curve: Curve,
        scalars: &[Scalar],
        out: &mut [u8],
    ) -> cuzk_gpu::Result<()> {
        self.call(|backend| backend.multiply_generator(curve, scalars, out))
    }

    fn scale_points(&self, points: &mut [G1Affine], scalars: &[Scalar]) -> cuzk_gpu::Result<()> {
        self.call(|backend| backend.scale_points(points, scalars))
    }

    fn transform_points(
        &self,
        points: &mut [G1Affine],
        len: usize,
        direction: Direction,
    ) -> cuzk_gpu::Result<()> {
        self.call(|backend| backend.transform_points(points, len, direction))
    }
}
