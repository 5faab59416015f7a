//! The kernels and their arguments, as Rust types. `interface.rs` lists them.

use std::marker::PhantomData;
use std::sync::Arc;

use blstrs::{G1Affine, Scalar};
use cuzk_pce::RankedWord;
use cuzk_pce::circuit::Term;
use cuzk_pce::packed::to_limbs;

use crate::backend::cuda::driver::{Context, Function, Image};
use crate::backend::cuda::memory::{Element, Ptr, PtrMut, elements};
use crate::error::Result;

/// A kernel that takes an `A`, with pointers of any lifetime.
pub struct Kernel<A> {
    pub function: Function,
    takes: PhantomData<fn() -> A>,
}

/// Sixteen bytes of a point, for the kernels that move points of either curve.
#[repr(C, align(16))]
pub struct Part([u32; 4]);

/// A point in XYZZ coordinates, twice the size of the affine `P`.
#[repr(C)]
pub struct Xyzz<P>([P; 2]);

/// A point in Jacobian coordinates, as blst holds it. It only names what a pointer points to.
pub struct Jacobian<P>(PhantomData<P>);

/// The limbs of a number below 2^256.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct FrConstant(pub [u64; 4]);

impl From<Scalar> for FrConstant {
    /// In Montgomery form.
    fn from(value: Scalar) -> Self {
        Self(to_limbs(value))
    }
}

/// The limbs of an element of the base field, in Montgomery form.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct FpConstant(pub [u64; 6]);

macro_rules! interface {
    (
        $($(#[$e:meta])* enum $enum:ident { $($variant:ident),* $(,)? })*
        ---
        $($(#[$s:meta])* struct $struct:ident $(<$a:lifetime $(, $p:ident)?>)? {
            $($field:ident: $type:ty),* $(,)?
        })*
        ---
        $($(#[$m:meta])* module $module:ident $(<$q:ident>)? from $files:literal {
            $(const $constant:ident = $value:literal;)*
            ---
            $($(#[$k:meta])* $kernel:ident: $args:ty),* $(,)?
        })*
    ) => {
        $($(#[$e])* #[derive(Clone, Copy)] #[repr(u32)] pub enum $enum { $($variant),* })*
        $($(#[$s])* #[derive(Clone, Copy)] #[repr(C)] pub struct $struct $(<$a $(, $p)?>)? {
            $(pub $field: $type),*
        })*
        $(
            $(pub const $constant: usize = $value;)*

            $(#[$m])* pub struct $module $(<$q>)? {
                $($(#[$k])* pub $kernel: Kernel<$args>),*
            }

            impl $(<$q>)? $module $(<$q>)? {
                /// # Safety
                /// `image` is one of the files that `interface.rs` names for this module, and is
                /// for the curve of `P`.
                pub unsafe fn load(context: &Arc<Context>, image: Image) -> Result<Self> {
                    let module = context.module(image)?;
                    Ok(Self {$($kernel: Kernel {
                        function: module.function(stringify!($kernel))?,
                        takes: PhantomData,
                    }),*})
                }
            }
        )*
    };
}

include!("interface.rs");

const _: () = assert!(MAX_GROUP == crate::backend::MAX_GROUP);

elements!(bytemuck::cast_slice, bytemuck::cast_slice_mut; RowTile, RowTask);
