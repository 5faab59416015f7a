//! The compiled kernels, and how their arguments are written.

use std::sync::Arc;

use blstrs::Scalar;
use cuzk_pce::packed::to_limbs;

use super::context::{Context, Module, Region};
use super::driver::{DriverKind, Function};
use crate::Result;
use crate::key::Curve;

/// The image of `kernels/$name.cu` for a driver.
macro_rules! image {
    ($kind:expr, $name:literal) => {{
        #[repr(align(16))]
        struct Aligned<T: ?Sized>(T);
        static FATBIN: &Aligned<[u8]> =
            &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".fatbin")));
        match $kind {
            DriverKind::Cudarc | DriverKind::Ffi => &FATBIN.0,
            #[cfg(feature = "emulator")]
            DriverKind::Emulator => concat!($name, "\0").as_bytes(),
        }
    }};
}

/// Declares a module's kernels, each under its name in the CUDA source.
macro_rules! module {
    ($type:ident: $($name:ident),*) => {
        pub struct $type {
            $(pub $name: Function,)*
            _module: Module,
        }

        impl $type {
            fn load(context: &Arc<Context>, image: &'static [u8]) -> Result<Self> {
                let module = context.module(image)?;
                Ok(Self {
                    $($name: module.function(const {
                        match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                            Ok(name) => name,
                            Err(_) => unreachable!(),
                        }
                    })?,)*
                    _module: module,
                })
            }
        }
    };
}

module!(ScalarKernels: ntt_pass,  recode, evaluate_rows, bit_patterns, wide_digits, gather_points, sort_tiles, sort_bins, write_chunk_table);
module!(CurveKernels: first_round, later_round, tasks, long_tasks, fold, emit, decode, multiples);
module!(PrepareKernels: scale_points, transform_level);

pub struct Kernels {
    pub scalars: ScalarKernels,
    pub prepare: PrepareKernels,
    curves: [CurveKernels; 2],
}

impl Kernels {
    pub fn load(context: &Arc<Context>, kind: DriverKind) -> Result<Self> {
        Ok(Self {
            scalars: ScalarKernels::load(context, image!(kind, "scalars"))?,
            prepare: PrepareKernels::load(context, image!(kind, "prepare"))?,
            curves: [
                CurveKernels::load(context, image!(kind, "g1"))?,
                CurveKernels::load(context, image!(kind, "g2"))?,
            ],
        })
    }

    pub fn curve(&self, curve: Curve) -> &CurveKernels {
        &self.curves[curve as usize]
    }
}

/// The threads that share one of the curve's points.
pub const fn lanes(curve: Curve) -> usize {
    curve.point_bytes() / Curve::G1.point_bytes()
}

/// A field, or several, of a kernel's argument struct. Each is a whole number of 8-byte words.
pub trait Arg {
    fn write(&self, words: &mut Vec<u64>);
}

/// The words of these fields, in order.
macro_rules! args {
    ($($field:expr),* $(,)?) => {{
        let mut words = Vec::<u64>::new();
        $($crate::cuda::kernels::Arg::write(&$field, &mut words);)*
        words
    }};
}
pub(super) use args;

impl Arg for usize {
    fn write(&self, words: &mut Vec<u64>) {
        words.push(*self as u64);
    }
}

impl Arg for Region {
    fn write(&self, words: &mut Vec<u64>) {
        words.push(self.address());
    }
}

/// A null pointer for `None`.
impl Arg for Option<Region> {
    fn write(&self, words: &mut Vec<u64>) {
        self.unwrap_or_default().write(words);
    }
}

/// In Montgomery form.
impl Arg for Scalar {
    fn write(&self, words: &mut Vec<u64>) {
        words.extend(to_limbs(*self));
    }
}

/// A nested struct, or an array.
impl Arg for Vec<u64> {
    fn write(&self, words: &mut Vec<u64>) {
        words.extend(self);
    }
}

/// An array of `len` pointers, of which these are the first.
pub fn pointers(regions: impl IntoIterator<Item = Region>, len: usize) -> Vec<u64> {
    let mut words: Vec<u64> = regions.into_iter().map(Region::address).collect();
    assert!(words.len() <= len, "{} pointers exceed an array of {len}", words.len());
    words.resize(len, 0);
    words
}
