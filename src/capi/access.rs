//! Puts, gets and updates.

use super::boundary::{borrow, bytes, guard_fast_start, invalid, non_null, sized, slice};
use super::data::{described, tagwire_data, tagwire_layout};
use super::queue::divert_to_queue;
use super::region::{remote_of, tagwire_remote};
use super::worker::{start_with_any, tagwire_worker};
use crate::api::raw::{Bytes, Record, Status, Worker};
use crate::api::{Dimension, Location, Operator, Result, Shape, Signal, Span, Update};
use std::ffi::c_void;
use std::ptr::NonNull;

/// Bytes of a remote region, as many as the data has. The struct and its arrays are copied.
#[repr(C)]
pub struct tagwire_location {
    /// sizeof this struct.
    pub size: u64,
    pub remote: tagwire_remote,
    pub offset: u64,
    /// TAGWIRE_LAYOUT_CONTIGUOUS; TAGWIRE_LAYOUT_IOVEC, for the `count` `spans`; or
    /// TAGWIRE_LAYOUT_STRIDED, for blocks of `block` bytes repeated by the `count` `dimensions`.
    pub layout: u64,
    pub block: u64,
    pub count: u64,
    pub spans: *const Span,
    pub dimensions: *const Dimension,
}

/// An update of a 64-bit unsigned word that takes effect after all of a put's data, and only if that
/// does. Its region may be another of the same owner. It has the owner's waits ask again.
#[repr(C)]
pub struct tagwire_signal {
    /// sizeof this struct.
    pub size: u64,
    pub remote: tagwire_remote,
    pub offset: u64,
    /// A tagwire_op that neither only reads nor compares.
    pub op: u64,
    pub value: u64,
}

/// # Safety
/// The pointer is null, or the struct and its arrays are readable for `'a`.
unsafe fn located<'a>(location: *const tagwire_location) -> Result<Location<'a>> {
    use tagwire_layout::*;
    // SAFETY: the struct is readable for the size that it states, and its arrays for `count`.
    unsafe {
        let at = sized(non_null(location.cast_mut(), "location")?.as_ptr(), 64, "location")?;
        let is = |layout: tagwire_layout| at.layout == layout as u64;
        let shape = if is(LAYOUT_CONTIGUOUS) {
            Shape::Contiguous
        } else if is(LAYOUT_IOVEC) {
            Shape::Spans(slice(at.spans, at.count, "location.spans")?)
        } else if is(LAYOUT_STRIDED) {
            let dimensions = slice(at.dimensions, at.count, "location.dimensions")?;
            Shape::Strided { block: at.block as usize, dimensions }
        } else {
            return Err(invalid(format_args!("`location.layout` cannot be {}", at.layout)));
        };
        Ok(Location { remote: remote_of(at.remote)?, offset: at.offset, shape })
    }
}

/// Like [`start_with_any`], for a fast path.
///
/// # Safety
/// As for that function.
#[inline(always)]
unsafe fn fast_access(
    function: &str,
    worker: *mut tagwire_worker,
    request: *mut Record,
    start: impl Fn(&Worker, Option<NonNull<Record>>) -> Result<Status>,
) -> Status {
    // SAFETY: `borrow` refuses a null worker, and the status is that of an access with this record.
    unsafe {
        guard_fast_start(
            function,
            request,
            #[inline(always)]
            |record| {
                let worker = &borrow(worker, "worker")?.0;
                Ok((worker, start(worker, record)?))
            },
        )
    }
}

/// Writes `length` bytes at an offset of a remote region.
///
/// This and every other access completes when its buffers are free and its results are in them; a
/// flush tells when it has taken effect. It returns TAGWIRE_OK if it is complete, TAGWIRE_PENDING if
/// it will be, or an error. With a null `request` only a flush tells when, and reports a failure.
/// It cannot be cancelled. Accesses may take effect in any order, except across a fence, and except
/// that one worker's updates of an element keep theirs. Its buffers must not overlap the bytes that
/// it accesses. Where thousands of accesses to one endpoint are queued, the call first waits for
/// the target to take half of them, and runs no callback meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_put(
    worker: *mut tagwire_worker,
    remote: tagwire_remote,
    offset: u64,
    buffer: *const c_void,
    length: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_put(worker, remote, offset, buffer, length; request));
    // SAFETY: unless null, the worker is live, and `buffer` and `request` last until completion.
    unsafe {
        fast_access(
            "tagwire_put",
            worker,
            request,
            #[inline(always)]
            |worker, record| {
                worker.put_bytes((remote_of(remote)?, offset), bytes(buffer, length)?, record)
            },
        )
    }
}

/// Like tagwire_put, with any layout on either side, and a signal unless that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_put_data(
    worker: *mut tagwire_worker,
    location: *const tagwire_location,
    data: *const tagwire_data,
    signal: *const tagwire_signal,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_put_data(worker, location, data, signal; request));
    // SAFETY: unless null, the worker is live, `location` and `signal` are readable, and `data` and
    // `request` last until completion.
    unsafe {
        let signalled = || {
            let tagwire_signal { remote, offset, op, value, .. } = sized(signal, 40, "signal")?;
            let operator = Update::from_codes(op.try_into().unwrap_or(u32::MAX), 0)?.operator();
            Ok(Signal { remote: remote_of(remote)?, offset, operator, value })
        };
        start_with_any("tagwire_put_data", worker, request, |worker, record| {
            let signal: Option<Result<_>> = (!signal.is_null()).then(signalled);
            let (at, data) = (located(location)?, described(worker, data, true)?);
            worker.put(at, data, signal.transpose()?, record)
        })
    }
}

/// Reads `length` bytes at an offset of a remote region. See tagwire_put.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_get(
    worker: *mut tagwire_worker,
    remote: tagwire_remote,
    offset: u64,
    buffer: *mut c_void,
    length: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_get(worker, remote, offset, buffer, length; request));
    // SAFETY: unless null, the worker is live, and `buffer` and `request` last until completion.
    unsafe {
        fast_access(
            "tagwire_get",
            worker,
            request,
            #[inline(always)]
            |worker, record| {
                worker.get_bytes((remote_of(remote)?, offset), bytes(buffer, length)?, record)
            },
        )
    }
}

/// Like tagwire_get, with any layout on either side.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_get_data(
    worker: *mut tagwire_worker,
    location: *const tagwire_location,
    data: *const tagwire_data,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_get_data(worker, location, data; request));
    // SAFETY: unless null, the worker is live, `location` is readable, and `data` and `request`
    // last until completion.
    unsafe {
        start_with_any("tagwire_get_data", worker, request, |worker, record| {
            worker.get(located(location)?, described(worker, data, false)?, record)
        })
    }
}

/// Copies one element.
///
/// # Safety
/// As for `copy_nonoverlapping`.
#[inline(always)]
unsafe fn copy_element(from: *const u8, to: *mut u8, size: usize) {
    // SAFETY: both pointers are valid for `size` bytes. The usual size is named so that it takes no call.
    unsafe {
        if size == 8 { to.copy_from_nonoverlapping(from, 8) } else { to.copy_from(from, size) }
    }
}

/// Applies a tagwire_op to one element, of a tagwire_type that is not compound, and puts its old
/// value in `result` unless that is null. `operand` and `expected` point to values of the type,
/// which are copied, or are null where the op has no use for them. All three are host memory.
/// See tagwire_put.
///
/// An update is atomic with every other update of the same element, whichever way each comes. A
/// misaligned element works, more slowly. Puts, loads and stores are not updates.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_atomic(
    worker: *mut tagwire_worker,
    remote: tagwire_remote,
    offset: u64,
    op: u32,
    r#type: u32,
    operand: *const c_void,
    expected: *const c_void,
    result: *mut c_void,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_atomic(worker, remote, offset, op, r#type, operand, expected, result; request));
    // SAFETY: unless null, the worker is live, `operand` and `expected` are readable, and `result`
    // and `request` last until completion.
    unsafe {
        fast_access(
            "tagwire_atomic",
            worker,
            request,
            #[inline(always)]
            |worker, record| {
                let (at, update) =
                    ((remote_of(remote)?, offset), Update::from_codes(op, r#type)?.simple()?);
                let (size, mut operands) = (update.element().size(), [0; 16]);
                if update.operator() != Operator::Read {
                    let operand = non_null(operand.cast_mut(), "operand")?.as_ptr().cast();
                    copy_element(operand, operands.as_mut_ptr(), size);
                }
                if update.operator() == Operator::CompareSwap {
                    let expected = non_null(expected.cast_mut(), "expected")?.as_ptr().cast();
                    copy_element(expected, operands[size..].as_mut_ptr(), size);
                }
                let result = (!result.is_null()).then(|| Bytes::new(result.cast(), size));
                worker.atomic(at, update, operands, result, record)
            },
        )
    }
}

/// Like tagwire_atomic, for each element of a location, each atomically by itself. No run of the
/// location may cut an element, unless that is compound. `results` may be null, and so may
/// `operands` for TAGWIRE_OP_READ.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_accumulate(
    worker: *mut tagwire_worker,
    location: *const tagwire_location,
    op: u32,
    r#type: u32,
    operands: *const tagwire_data,
    results: *const tagwire_data,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_accumulate(worker, location, op, r#type, operands, results; request));
    // SAFETY: unless null, the worker is live, `location` is readable, and `operands`, `results`
    // and `request` last until completion.
    unsafe {
        start_with_any("tagwire_accumulate", worker, request, |worker, record| {
            let optional = |data: *const tagwire_data, sending| {
                (!data.is_null()).then(|| described(worker, data, sending)).transpose()
            };
            let data = (optional(operands, true)?, optional(results, false)?);
            worker.accumulate(located(location)?, Update::from_codes(op, r#type)?, data, record)
        })
    }
}
