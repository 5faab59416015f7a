//! Typed borrows of device memory.

use std::marker::PhantomData;
use std::sync::Arc;

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use cuzk_pce::RankedWord;
use cuzk_pce::circuit::Term;
use cuzk_pce::packed::Limbs;

use crate::arith::plain::{bytes_of, bytes_of_mut};
use crate::backend::cuda::driver::{Context, Event};
use crate::error::{Error, Result};

/// What kernels need their arrays aligned to.
const ALIGNMENT: usize = 256;

/// The bytes that an array of `bytes` takes in an [`Arena`].
pub const fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

/// A type that may be copied to and from the device, as its bytes.
pub trait Element: Copy + Send + Sync {
    fn bytes(values: &[Self]) -> &[u8];
    fn bytes_mut(values: &mut [Self]) -> &mut [u8];
}

/// Implements [`Element`] with two functions that cast slices.
macro_rules! elements {
    ($bytes:path, $bytes_mut:path; $($type:ty),*) => {$(
        impl Element for $type {
            fn bytes(values: &[Self]) -> &[u8] {
                $bytes(values)
            }

            fn bytes_mut(values: &mut [Self]) -> &mut [u8] {
                $bytes_mut(values)
            }
        }
    )*};
}
pub(crate) use elements;
elements!(bytemuck::cast_slice, bytemuck::cast_slice_mut; u8, u32, RankedWord, Term, Limbs);
elements!(bytes_of, bytes_of_mut; Scalar, G1Affine, G2Affine, G1Projective, G2Projective);

/// Implements `Copy` whatever `T` is, which deriving would not.
macro_rules! copy_for_any_element {
    ($($type:ident),*) => {$(
        impl<T> Clone for $type<'_, T> {
            fn clone(&self) -> Self {
                *self
            }
        }
        impl<T> Copy for $type<'_, T> {}
    )*};
}
copy_for_any_element!(Ptr, PtrMut, Slice);

/// Ties an address to a lifetime and a type, and is `Send` whatever the type.
type Borrow<'a, T> = PhantomData<(&'a (), fn() -> T)>;

/// A `const T*` for a kernel.
#[repr(transparent)]
pub struct Ptr<'a, T>(u64, Borrow<'a, T>);

/// A `T*` for a kernel.
#[repr(transparent)]
pub struct PtrMut<'a, T>(u64, Borrow<'a, T>);

impl<T> Ptr<'_, T> {
    pub const NULL: Self = Self(0, PhantomData);
}

impl<T> PtrMut<'_, T> {
    pub const NULL: Self = Self(0, PhantomData);
}

impl<'a, T> PtrMut<'a, T> {
    /// # Safety
    /// The memory is valid for as long as a kernel that gets the result uses it.
    pub unsafe fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    pub fn as_const(self) -> Ptr<'a, T> {
        Ptr(self.0, PhantomData)
    }

    /// Whoever launches a kernel with the result vouches for the type and the bounds.
    pub fn cast<U>(self) -> PtrMut<'a, U> {
        PtrMut(self.0, PhantomData)
    }

    /// Likewise.
    pub fn after(self, elements: usize) -> Self {
        Self(self.0 + (elements * size_of::<T>()) as u64, PhantomData)
    }
}

/// An array on the device, to be read.
pub struct Slice<'a, T> {
    ptr: Ptr<'a, T>,
    len: usize,
}

impl<'a, T> Slice<'a, T> {
    /// # Safety
    /// `address` has that many bytes, borrowed for `'a` from an owner that waits for the compute
    /// stream before it frees them.
    pub(super) unsafe fn new(address: u64, len: usize) -> Self {
        Self { ptr: Ptr(address, PhantomData), len }
    }

    pub fn ptr(self) -> Ptr<'a, T> {
        self.ptr
    }

    pub fn address(self) -> u64 {
        self.ptr.0
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn bytes(self) -> usize {
        self.len * size_of::<T>()
    }

    /// # Panics
    /// If the part is not within the slice.
    pub fn part(self, start: usize, len: usize) -> Self {
        assert!(start + len <= self.len, "{len} elements at {start} exceed {}", self.len);
        Self { ptr: Ptr(self.ptr.0 + (start * size_of::<T>()) as u64, PhantomData), len }
    }

    /// Parts of `len` elements; the last may be shorter.
    pub fn chunks(self, len: usize) -> impl Iterator<Item = Self> {
        (0..self.len).step_by(len).map(move |start| self.part(start, len.min(self.len - start)))
    }

    /// The same bytes, as whole elements of another type.
    pub fn cast<U>(self) -> Slice<'a, U> {
        Slice { ptr: Ptr(self.ptr.0, PhantomData), len: self.bytes() / size_of::<U>() }
    }
}

/// An array on the device, to be written. Nothing else borrows its memory.
pub struct SliceMut<'a, T>(Slice<'a, T>);

impl<'a, T> SliceMut<'a, T> {
    /// # Safety
    /// As for [`Slice::new`], and the borrow is exclusive.
    pub(super) unsafe fn new(address: u64, len: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Slice::new(address, len) })
    }

    pub fn ptr_mut(&self) -> PtrMut<'_, T> {
        PtrMut(self.0.address(), PhantomData)
    }

    pub fn len(&self) -> usize {
        self.0.len
    }

    pub fn as_slice(&self) -> Slice<'_, T> {
        self.0
    }

    pub fn into_slice(self) -> Slice<'a, T> {
        self.0
    }

    pub fn reborrow(&mut self) -> SliceMut<'_, T> {
        SliceMut(self.0)
    }

    pub fn split_at(self, middle: usize) -> (Self, Self) {
        (Self(self.0.part(0, middle)), Self(self.0.part(middle, self.len() - middle)))
    }

    pub fn cast<U>(self) -> SliceMut<'a, U> {
        SliceMut(self.0.cast())
    }

    /// Gives the memory over to a copy, which will wait for the kernels queued so far.
    pub fn vacate(self, context: &Context) -> Result<Vacant<'a>> {
        let mark = Some(Arc::new(context.compute().mark()?));
        Ok(Vacant { arena: Arena(self.cast()), mark })
    }
}

/// Memory that arrays are cut from, one after another.
pub struct Arena<'a>(pub(super) SliceMut<'a, u8>);

impl<'a> From<SliceMut<'a, u8>> for Arena<'a> {
    fn from(memory: SliceMut<'a, u8>) -> Self {
        Self(memory)
    }
}

impl<'a> Arena<'a> {
    /// What is left.
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// An arena over what is left. Its arrays are given back when their borrows end.
    pub fn reborrow(&mut self) -> Arena<'_> {
        Arena(self.0.reborrow())
    }

    /// Cuts an array off the front. Its contents are whatever was there.
    pub fn take<T>(&mut self, len: usize) -> Result<SliceMut<'a, T>> {
        let (all, bytes) = (self.0.0, len * size_of::<T>());
        if bytes > all.len {
            let what = "an array in the workspace";
            return Err(Error::OutOfMemory { what, bytes: bytes as u64 });
        }
        let end = padded(bytes).min(all.len);
        self.0 = SliceMut(all.part(end, all.len - end));
        Ok(SliceMut(all.part(0, bytes).cast()))
    }

    /// Cuts an array off the back.
    pub fn take_last<T>(&mut self, len: usize) -> Result<SliceMut<'a, T>> {
        let all = self.0.0;
        let start = all.len.saturating_sub(len * size_of::<T>()) / ALIGNMENT * ALIGNMENT;
        let taken = Arena(SliceMut(all.part(start, all.len - start))).take(len)?;
        self.0 = SliceMut(all.part(0, start));
        Ok(taken)
    }
}

/// Memory for copies to fill.
pub struct Vacant<'a> {
    pub(super) arena: Arena<'a>,
    /// The end of the kernels that may have used it.
    pub(super) mark: Option<Arc<Event>>,
}

impl Vacant<'_> {
    /// Cuts `bytes` off the front, as [`Arena::take`] does.
    pub fn take(&mut self, bytes: usize) -> Result<Self> {
        Ok(Self { arena: Arena(self.arena.take(bytes)?), mark: self.mark.clone() })
    }
}

#[test]
fn an_arena_gives_aligned_arrays_that_do_not_overlap() {
    // SAFETY: nothing reads or writes these addresses.
    let mut arena = Arena(unsafe { SliceMut::new(1024, 2000) });
    let arrays = [arena.take::<u32>(70), arena.take_last(70), arena.take(0), arena.take(200)];
    let places = arrays.map(|array| array.map(|array| (array.0.address(), array.len())).unwrap());
    assert_eq!(places, [(1024, 70), (2560, 70), (1536, 0), (1536, 200)]);
    assert!(arena.take::<u8>(1).is_err() && arena.take_last::<u8>(1).is_err());
}
