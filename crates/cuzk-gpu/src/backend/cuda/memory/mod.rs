//! Memory that the device can reach, and the ways to fill it.
//!
//! | Type | Is |
//! |---|---|
//! | [`Buffer`] | an owned allocation |
//! | [`Slice`], [`SliceMut`] | a typed borrow of part of one, like `&[T]` and `&mut [T]` |
//! | [`Arena`] | a borrow that is cut into arrays |
//! | [`Ptr`], [`PtrMut`] | a slice's address, among a kernel's arguments |
//! | [`Vacant`] | a borrow that a copy may fill, once the kernels that last used it are done |
//!
//! A kernel outlives the borrows that it was launched with. That is sound because whatever uses
//! the memory next is ordered after it: later kernels by the compute stream, a copy by the mark in
//! its [`Vacant`], and freeing by a wait. The host never holds a reference to memory that a kernel
//! can write.

mod buffer;
mod disk;
mod pinned;
mod pool;
mod slice;
mod transfer;

pub use buffer::{Array, Buffer, Bundle, Idle};
pub use disk::{Disk, Pace};
pub use pinned::Pages;
pub use pool::{BaseRange, Charge, PinnedPool, Pinner};
pub(crate) use slice::elements;
pub use slice::{Arena, Element, Ptr, PtrMut, Slice, SliceMut, Vacant, padded};
pub use transfer::{Source, Transfers};
