//! Huge pages for long vectors. A dense witness is 4 GB, or a million faults on small pages.

use std::mem::MaybeUninit;

use rayon::prelude::*;

/// Appends a part of `part_len` values for each of `inputs`, in parallel and on huge pages, with no
/// pass to clear them first. `make` gives a part, which is padded if it is short, and a result.
pub(super) fn extend_in_parts<T: Copy + Default + Send, I: Send, R: Send>(
    values: &mut Vec<T>,
    part_len: usize,
    inputs: Vec<I>,
    make: impl Fn(usize, I) -> (Vec<T>, R) + Sync,
) -> Vec<R> {
    let len = inputs.len() * part_len;
    values.reserve(len);
    let spare = &mut values.spare_capacity_mut()[..len];
    prefer_huge(spare);
    let mut places: Vec<_> = spare.chunks_mut(part_len.max(1)).collect();
    places.resize_with(inputs.len(), Default::default);
    let write = |(index, (input, place)): (usize, (I, &mut [MaybeUninit<T>]))| {
        let (mut part, result) = make(index, input);
        part.resize(place.len(), T::default());
        place.iter_mut().zip(part).for_each(|(place, value)| *place = MaybeUninit::new(value));
        result
    };
    let results = inputs.into_par_iter().zip(places).enumerate().map(write).collect();
    // SAFETY: the places cover these `len` values, and each was written in full.
    unsafe { values.set_len(values.len() + len) };
    results
}

/// Asks that the untouched parts of `values` come in huge pages. It is only a hint.
#[cfg(target_os = "linux")]
fn prefer_huge<T>(values: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = values.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let len = size_of_val(values).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the range is inside `values`, and this advice changes no byte of it.
        unsafe { libc::madvise(start.add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge<T>(_: &mut [T]) {}
