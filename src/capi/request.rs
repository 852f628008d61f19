//! Requests. Each function takes one that a call was given to start an operation, whatever it returned.

use super::boundary::{borrow, explained, guard, invalid, is_last_failure, non_null};
use super::worker::{call, tagwire_worker};
use crate::api::raw::{Record, Report, Status};

/// TAGWIRE_PENDING, or how the operation ended. It makes no progress, and any thread may call it.
/// Like the two functions below, it also takes a request whose operation was done at once, or failed
/// to start.
/// It leaves tagwire_last_error alone. A request with a callback is in use until that is called,
/// whatever this says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_request_status(request: *const Record) -> Status {
    guard("tagwire_request_status", || {
        // SAFETY: unless null, the request was started and is still valid.
        Ok(unsafe { Record::status(non_null(request.cast_mut(), "request")?) })
    })
}

/// Waits for a request that has no callback, and returns how it ended. After TAGWIRE_ERROR_TIMED_OUT, or
/// an error of the worker's, the request is still pending, as tagwire_request_status tells.
/// If the operation is over already, it returns at once. A queue's request keeps its entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_request_wait(
    worker: *mut tagwire_worker,
    request: *mut Record,
    timeout_ns: u64,
) -> Status {
    // SAFETY: unless null, the worker is live, and the request was started and is still valid.
    guard("tagwire_request_wait", || unsafe {
        let (worker, record) = (&borrow(worker, "worker")?.0, non_null(request, "request")?);
        if (*request).callback.is_some() {
            if Record::is_of_queue(request) {
                let in_time = worker.wait_for_queue_request(record, timeout_ns)?;
                return Ok(if in_time { Status::OK } else { Status::ERROR_TIMED_OUT });
            }
            return Err(invalid(
                "the request has a callback; wait for that with tagwire_worker_wait",
            ));
        }
        if !worker.wait_for(record, timeout_ns)? {
            return Ok(Status::ERROR_TIMED_OUT);
        }
        match &(*request).result {
            Report { status: Status::OK, .. } => Ok(Status::OK),
            result if is_last_failure(request, result) => Ok(result.status),
            result => explained(worker, result),
        }
    })
}

/// Asks for the operation to end early, and runs the callbacks that are due. The request still
/// completes: as TAGWIRE_ERROR_CANCELLED if its message was not matched and now never will be, or else
/// as it would have. A send whose envelope has left for another worker needs its answer first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_request_cancel(
    worker: *mut tagwire_worker,
    request: *mut Record,
) -> Status {
    // SAFETY: unless null, the worker is live, and the request was started and is still valid.
    unsafe {
        call("tagwire_request_cancel", worker, |it| {
            let record = non_null(request, "request")?;
            if Record::is_of_queue(request) {
                it.cancel_queue_request(record)
            } else {
                it.cancel(record)
            }
        })
    }
}

/// Returns a completed operation's status, and puts the reason for a failure in tagwire_last_error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_result_explain(
    worker: *mut tagwire_worker,
    result: *const Report,
) -> Status {
    // SAFETY: unless null, the worker is live, and `result` is readable.
    guard("the request failed", || unsafe {
        explained(&borrow(worker, "worker")?.0, borrow(result, "result")?)
    })
}
