//! The order and the end of accesses.

use super::boundary::{known_flags, peer};
use super::endpoint::tagwire_endpoint;
use super::queue::divert_to_queue;
use super::worker::{call, start, tagwire_worker};
use crate::api::raw::{Record, Status, Worker};
use crate::api::{PeerId, Result};
use std::ptr::NonNull;

#[repr(u64)]
pub enum tagwire_flush_flags {
    /// Wait only until the accesses are complete here: buffers free, and results in them.
    FLUSH_LOCAL = 1,
}

/// Has later accesses to the endpoint take effect after those that have started. It does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_endpoint_fence(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
) -> Status {
    // SAFETY: unless null, the worker is live.
    unsafe { call("tagwire_endpoint_fence", worker, |it| it.fence(Some(peer(endpoint)?))) }
}

/// tagwire_endpoint_fence for each endpoint. It does not order one endpoint against another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_fence(worker: *mut tagwire_worker) -> Status {
    // SAFETY: unless null, the worker is live.
    unsafe { call("tagwire_worker_fence", worker, |it| it.fence(None)) }
}

/// # Safety
/// The record stays valid until the flush completes.
#[inline(always)]
unsafe fn flush(
    worker: &Worker,
    endpoint: Option<PeerId>,
    flags: u64,
    record: NonNull<Record>,
) -> Result<Status> {
    known_flags(flags, tagwire_flush_flags::FLUSH_LOCAL as u64)?;
    // SAFETY: the record is the flush's until it completes.
    unsafe { worker.flush(endpoint, flags != 0, record) }
}

/// Completes when the accesses to the endpoint that have started have taken effect, and so have
/// this thread's stores through a pointer. It fails with the first error since the last flush that
/// no call and no request has reported, and unless it is local it fails where the endpoint is gone.
/// `flags` are any of tagwire_flush_flags. It can be cancelled; the accesses go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_endpoint_flush(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    flags: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_endpoint_flush(worker, endpoint, flags; request));
    // SAFETY: unless null, the worker is live, and `request` lasts until completion.
    unsafe {
        start(
            "tagwire_endpoint_flush",
            worker,
            request,
            #[inline(always)]
            |worker, record| flush(worker, Some(peer(endpoint)?), flags, record),
        )
    }
}

/// tagwire_endpoint_flush for all endpoints at once. After a failure, the result names one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_worker_flush(
    worker: *mut tagwire_worker,
    flags: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_worker_flush(worker, flags; request));
    // SAFETY: unless null, the worker is live, and `request` lasts until completion.
    unsafe {
        start("tagwire_worker_flush", worker, request, |worker, record| {
            flush(worker, None, flags, record)
        })
    }
}
