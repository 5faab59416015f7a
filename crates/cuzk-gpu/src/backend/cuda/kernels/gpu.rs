//! A GPU with its kernels loaded.

use std::ffi::CStr;
use std::sync::Arc;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use ff::{Field, PrimeField};
use group::prime::PrimeCurveAffine;
use parking_lot::Mutex;

use super::args::{CurveKernels, PrepareKernels, Roots, ScalarKernels};
use super::results::Mailbox;
use crate::arith::Curve;
use crate::arith::domain::geometric;
use crate::backend::cuda::card::{Card, Overrides};
use crate::backend::cuda::driver::{Context, Image};
use crate::backend::cuda::memory::{Array, Buffer, Bundle, Disk, Element, Pace, Transfers};
use crate::error::Result;

/// The image of `kernels/$name.cu`.
macro_rules! image {
    ($name:literal) => {{
        #[repr(align(16))]
        struct Aligned<T: ?Sized>(T);
        static FATBIN: &Aligned<[u8]> =
            &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".fatbin")));
        let name = CStr::from_bytes_with_nul(concat!($name, "\0").as_bytes()).unwrap_or_default();
        Image { name, fatbin: &FATBIN.0 }
    }};
}

/// An affine point of G1 or G2, with its curve's kernels.
pub trait DevicePoint: PrimeCurveAffine<Scalar = Scalar, Curve: Element> + Element {
    const CURVE: Curve;
    /// The threads that share a point: one for each coefficient of its field over Fp.
    const THREADS: usize = size_of::<Self>() / size_of::<G1Affine>();

    fn kernels(gpu: &Gpu) -> &CurveKernels<Self>;
}

impl DevicePoint for G1Affine {
    const CURVE: Curve = Curve::G1;

    fn kernels(gpu: &Gpu) -> &CurveKernels<Self> {
        &gpu.g1
    }
}

impl DevicePoint for G2Affine {
    const CURVE: Curve = Curve::G2;

    fn kernels(gpu: &Gpu) -> &CurveKernels<Self> {
        &gpu.g2
    }
}

// The kernels write three coordinates where an affine point has two.
const _: () = assert!(size_of::<(G1Projective, G2Projective)>() == 3 * (48 + 96));

/// What every kernel launch needs of its device.
pub struct Gpu {
    pub card: Card,
    pub overrides: Overrides,
    pub context: Arc<Context>,
    pub transfers: Transfers,
    pub(super) scalars: ScalarKernels,
    pub(super) prepare: PrepareKernels,
    g1: CurveKernels<G1Affine>,
    g2: CurveKernels<G2Affine>,
    /// One set serves transforms of every size.
    roots: (Buffer, [Array<Scalar>; 3]),
    /// Those that no queue is using.
    pub(super) mailboxes: Mutex<Vec<Mailbox>>,
}

impl Gpu {
    pub fn load(
        context: Arc<Context>,
        mut card: Card,
        overrides: Overrides,
        disk: Arc<Disk>,
    ) -> Result<Self> {
        card.variants = overrides.variants.unwrap_or(card.variants);
        let powers = |log_step: u32, log_len: u32| {
            geometric(Scalar::ONE, Scalar::ROOT_OF_UNITY.pow_vartime([1 << log_step]), 1 << log_len)
        };
        let (tables, mut bundle) =
            ([powers(22, 10), powers(14, 18), powers(0, 14)], Bundle::default());
        let arrays = tables.each_ref().map(|table| bundle.push(table));
        let memory = context.allocate(bundle.bytes(), usize::MAX, "roots of unity")?;
        let transfers = Transfers::new(&context, disk)?;
        // SAFETY: each module gets its own image.
        let (scalars, prepare, g1, g2) = unsafe {
            (
                ScalarKernels::load(&context, image!("scalars"))?,
                PrepareKernels::load(&context, image!("prepare"))?,
                CurveKernels::load(&context, image!("g1"))?,
                CurveKernels::load(&context, image!("g2"))?,
            )
        };
        Ok(Self {
            roots: (bundle.upload(memory.into(), &transfers, &Pace::default())?, arrays),
            // For a caller, and for one that preempts it.
            mailboxes: Mutex::new(vec![Mailbox::new(&context)?, Mailbox::new(&context)?]),
            card,
            overrides,
            context,
            transfers,
            scalars,
            prepare,
            g1,
            g2,
        })
    }

    /// The device memory that this value holds.
    pub fn bytes(&self) -> usize {
        self.roots.0.bytes()
    }

    pub(super) fn roots(&self) -> Roots<'_> {
        let [coarse, high, low] = self.roots.1.map(|array| self.roots.0.get(array).ptr());
        Roots { coarse, high, low }
    }
}
