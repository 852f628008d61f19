//! Endpoints.

use super::boundary::{borrow, guard, non_null, peer, slice, write_text};
use super::worker::{call, tagwire_worker};
use crate::api::raw::Status;
use std::ffi::{c_char, c_void};

/// One worker's name for a peer. It is never zero, and a stale one is refused.
pub type tagwire_endpoint = u64;

/// Names the worker at an address, which may be this one. The connection is made on first use.
/// An address gives the same endpoint as long as that is open, and each open needs its own close.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_endpoint_open(
    worker: *mut tagwire_worker,
    address: *const c_void,
    length: u64,
    endpoint: *mut tagwire_endpoint,
) -> Status {
    // SAFETY: unless null, the worker is live, `address` is readable, and `endpoint` is writable.
    guard("tagwire_endpoint_open", || unsafe {
        let out = non_null(endpoint, "endpoint")?;
        let address = slice(address.cast(), length, "address")?;
        out.write(borrow(worker, "worker")?.0.connect(address)?.bits());
        Ok(Status::OK)
    })
}

/// Gives up the name. Its requests go on, and so does the connection; tagwire_endpoint_disconnect
/// ends that. An endpoint that is not open, such as one from a result, works as long as its peer
/// lives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_endpoint_close(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
) -> Status {
    // SAFETY: unless null, the worker is live.
    unsafe { call("tagwire_endpoint_close", worker, |it| it.close(peer(endpoint)?)) }
}

/// Writes which path the peer has and why it has no better, cut to `capacity` bytes with the
/// terminator. Once connected it reads "NAME (WHY)", with a name like "shm+cma" or "tcp". If the
/// peer is known to be lost, returns that error instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_endpoint_path(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    text: *mut c_char,
    capacity: u64,
) -> Status {
    // SAFETY: unless null, the worker is live, and `text` is writable.
    guard("tagwire_endpoint_path", || unsafe {
        write_text(&borrow(worker, "worker")?.0.path(peer(endpoint)?)?, text, capacity)
    })
}
