//! Updates of elements in memory that others update too.
//!
//! An aligned element takes one atomic instruction, so any process that maps it may do that. A
//! misaligned one is updated under a lock, and so only by the process that owns it.

use crate::base::{Element, Operator, Update};
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// Updates the elements in `length` bytes, and gives their old values unless `results` is empty.
///
/// # Safety
/// `place` is valid for `length` bytes, a multiple of the element's size. If it is misaligned, the
/// caller holds the region's lock.
#[inline(always)]
pub(super) unsafe fn apply(
    place: *mut u8,
    length: usize,
    update: Update,
    operands: &[u8],
    results: &mut [u8],
) {
    if length == 8 && update.element().size() == 8 {
        // SAFETY: the caller's valid range is this one element.
        return unsafe { apply_each(place, 8, 8, update, operands, results) };
    }
    // SAFETY: the range is the caller's valid one, and is locked if it is misaligned.
    unsafe { apply_many(place, length, update, operands, results) }
}

/// # Safety
/// As for [`apply`].
#[inline(never)]
unsafe fn apply_many(
    place: *mut u8,
    length: usize,
    update: Update,
    operands: &[u8],
    results: &mut [u8],
) {
    // One instruction does all the short elements of a word.
    let size = update.element().size();
    if length < 8 || !(place as usize).is_multiple_of(size) {
        // SAFETY: the range is the caller's valid one, taken an element at a time.
        return unsafe { apply_each(place, length, size, update, operands, results) };
    }
    let first = place.align_offset(8);
    let last = length - (length - first) % 8;
    for (part, size) in [(0..first, size), (first..last, 8), (last..length, size)] {
        let operands = operands.get(part.clone()).unwrap_or_default();
        let (place, length) = (place.wrapping_add(part.start), part.len());
        let results = results.get_mut(part).unwrap_or_default();
        // SAFETY: the parts divide the range, between elements.
        unsafe {
            match size {
                8 => apply_to_words(place, length, update, operands, results),
                _ => apply_each(place, length, size, update, operands, results),
            }
        }
    }
}

/// Most long accumulates are sums. Each gets a loop of its own, with no choice of operator in it.
///
/// # Safety
/// As for [`apply`], with whole words.
#[inline(never)]
unsafe fn apply_to_words(
    place: *mut u8,
    length: usize,
    update: Update,
    operands: &[u8],
    results: &mut [u8],
) {
    use Element::*;
    macro_rules! with {
        ($update:expr) => {
            // SAFETY: the range is the caller's valid one.
            unsafe { apply_each(place, length, 8, $update, operands, results) }
        };
    }
    match (update.operator(), update.element()) {
        (Operator::Add, Float64) => with!(Update::sum(Float64)),
        (Operator::Add, Float32) => with!(Update::sum(Float32)),
        (Operator::Add, Int32 | Uint32) => with!(Update::sum(Uint32)),
        (Operator::Add, Int16 | Uint16) => with!(Update::sum(Uint16)),
        (Operator::Add, Int8 | Uint8) => with!(Update::sum(Uint8)),
        _ => with!(update),
    }
}

/// # Safety
/// As for [`apply`], with `size` bytes at a time.
#[inline(always)]
unsafe fn apply_each(
    place: *mut u8,
    length: usize,
    size: usize,
    update: Update,
    operands: &[u8],
    results: &mut [u8],
) {
    let is_one = size == update.element().size();
    macro_rules! on {
        ($bits:ty, $atomic:ty) => {{
            const SIZE: usize = size_of::<$bits>();
            let operand = |at: usize| {
                let bytes = operands.get(at..).and_then(<[u8]>::first_chunk);
                bytes.map_or(0, |bytes| <$bits>::from_ne_bytes(*bytes))
            };
            for at in (0..length).step_by(SIZE) {
                let (place, given) = (place.wrapping_add(at).cast::<$bits>(), operand(at));
                let compares = update.operator() == Operator::CompareSwap;
                let expected: u64 = if compares { operand(at + SIZE).into() } else { 0 };
                // A closure would not be inlined, and so would not know the operator.
                macro_rules! new {
                    ($old:expr) => {
                        match is_one {
                            true => update.combine($old.into(), given.into(), expected) as $bits,
                            false => update.combine_all($old.into(), given.into()) as $bits,
                        }
                    };
                }
                let old = if place.is_aligned() {
                    // SAFETY: the element is aligned, and is within the caller's valid range.
                    let cell = unsafe { <$atomic>::from_ptr(place) };
                    match update.operator() {
                        Operator::Add if is_one && !update.element().is_float() => {
                            cell.fetch_add(given, SeqCst)
                        }
                        Operator::Swap if results.is_empty() => {
                            cell.store(given, Release);
                            given
                        }
                        Operator::Swap => cell.swap(given, SeqCst),
                        Operator::Read => cell.load(SeqCst),
                        _ => {
                            let mut old = cell.load(SeqCst);
                            while let Err(found) =
                                cell.compare_exchange_weak(old, new!(old), SeqCst, SeqCst)
                            {
                                old = found;
                            }
                            old
                        }
                    }
                } else {
                    // SAFETY: it is within the valid range, and every update of it holds the lock.
                    unsafe {
                        let old = place.read_unaligned();
                        if new!(old) != old {
                            place.write_unaligned(new!(old));
                        }
                        old
                    }
                };
                if let Some(result) = results.get_mut(at..at + SIZE) {
                    result.copy_from_slice(&old.to_ne_bytes());
                }
            }
        }};
    }
    match size {
        8 => on!(u64, AtomicU64),
        4 => on!(u32, AtomicU32),
        2 => on!(u16, AtomicU16),
        _ => on!(u8, AtomicU8),
    }
}
