//! Receives whose data a GPU combines with what it has.

use super::boundary::{borrow, bytes, guard, invalid};
use super::queue::divert_to_queue;
use super::receive::{checked, tagwire_selector};
use super::reduction::{given, tagwire_reduction};
use super::worker::{start, tagwire_worker};
use crate::api::raw::{Data, Record, Status, Worker};
use crate::api::{Result, Update};
use std::ffi::c_void;

/// # Safety
/// `reduction` is null or readable, and the two arrays last while the data is used.
unsafe fn combining(
    worker: &Worker,
    own: *const c_void,
    result: *mut c_void,
    length: u64,
    reduction: *const tagwire_reduction,
) -> Result<Data> {
    // SAFETY: these are the caller's promises.
    unsafe {
        let given = given(reduction)?;
        if given.combine.is_some() {
            return Err(invalid("a GPU cannot run the caller's own operator"));
        }
        let update = Update::from_codes(given.op, given.r#type)?;
        worker.combining(own.cast(), bytes(result, length)?, update)
    }
}

/// Like tagwire_receive, except that a GPU's kernel combines the message with the array `own`, as the
/// left operand, and writes `result`. Both have `length` bytes of aligned elements, in device or
/// managed memory of one context. They are the same array, or do not overlap.
///
/// The kernels take an operator that is not a logical one, on a number of 32 or 64 bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_receive_combining(
    worker: *mut tagwire_worker,
    selector: *const tagwire_selector,
    own: *const c_void,
    result: *mut c_void,
    length: u64,
    reduction: *const tagwire_reduction,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_receive_combining(worker, selector, own, result, length, reduction; request));
    // SAFETY: unless null, the worker is live, `selector` and `reduction` are readable, and the arrays
    // and `request` last until completion.
    unsafe {
        start("tagwire_receive_combining", worker, request, |worker, record| {
            let data = combining(worker, own, result, length, reduction)?;
            worker.receive(&checked(selector)?, data, record)
        })
    }
}

/// Says whether tagwire_receive_combining takes such arrays and such a reduction.
///
/// The first use of a reduction in a context waits while the driver compiles its kernel, and while
/// the GPU runs that on samples. Unless it gives the host's results, this and every later use give
/// TAGWIRE_ERROR_DEVICE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_combining_prepare(
    worker: *mut tagwire_worker,
    own: *const c_void,
    result: *mut c_void,
    reduction: *const tagwire_reduction,
) -> Status {
    // SAFETY: unless null, the worker is live and `reduction` is readable. No array is touched.
    guard("tagwire_combining_prepare", || unsafe {
        combining(&borrow(worker, "worker")?.0, own, result, 0, reduction).map(|_| Status::OK)
    })
}
