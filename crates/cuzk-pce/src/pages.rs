//! Huge pages for long vectors. A dense witness is 4 GB, or a million faults on small pages.
//! `cuzk-gpu` shares this; it is no part of the stable interface.

use rayon::prelude::*;

/// Collects `items` on huge pages, which all threads of rayon's current pool touch first.
pub fn collect<T: Send>(items: impl IndexedParallelIterator<Item = T>) -> Vec<T> {
    let mut values = Vec::with_capacity(items.len());
    prefer_huge(values.spare_capacity_mut());
    values.par_extend(items.with_min_len(1 << 13));
    values
}

/// Asks that the untouched parts of `values` come in huge pages. It is only a hint.
#[cfg(target_os = "linux")]
pub(crate) fn prefer_huge<T>(values: &mut [T]) {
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
pub(crate) fn prefer_huge<T>(_: &mut [T]) {}
