//! What the Python hook of `cuferry check` calls around each PyTorch operation.
//!
//! These are no public interface: the command carries both the hook and this library.

use crate::front_end;
use std::{slice, sync::Once};

/// # Safety
/// Each pointer must lead to that many values.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuferry_internal_begin_operation(
    place: *const u8,
    bytes: usize,
    tensors: *const usize,
    words: usize,
) {
    static STARTED: Once = Once::new();
    STARTED.call_once(front_end::start);
    // SAFETY: the caller's promise.
    let (place, tensors) = unsafe { (values(place, bytes), values(tensors, words)) };
    cuferry_check::begin_operation(place, tensors);
}

/// # Safety
/// The pointer must lead to that many words.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuferry_internal_end_operation(is_known: bool, tensors: *const usize, words: usize) {
    // SAFETY: the caller's promise.
    cuferry_check::end_operation(is_known.then_some(unsafe { values(tensors, words) }));
}

/// # Safety
/// The pointer must lead to that many words.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuferry_internal_meets_a_copy(tensors: *const usize, words: usize) -> bool {
    // SAFETY: the caller's promise.
    cuferry_check::meets_a_copy(unsafe { values(tensors, words) })
}

/// # Safety
/// Unless `count` is 0, `first` must lead to that many values.
unsafe fn values<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}
