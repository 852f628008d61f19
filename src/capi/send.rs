//! Sends.

use super::boundary::{
    borrow, bytes, checked_bytes, guard, known_flags, non_null, peer, shortcut, started,
};
use super::data::{described, tagwire_data};
use super::endpoint::tagwire_endpoint;
use super::worker::tagwire_worker;
use crate::api::raw::{Record, Status};
use crate::api::{Key, PeerId, SendMode};
use std::ffi::c_void;
use std::ptr::NonNull;

#[repr(u64)]
pub enum tagwire_send_flags {
    /// Complete only after a receive has matched the message.
    SEND_SYNCHRONOUS = 1,
}

/// Sends `length` bytes. The send completes when the buffer may be used again, which for a long
/// message, is only after the message is matched. A receiver past its budget holds short ones back
/// too, for as long as it is busy. Messages to one endpoint are matched in the order sent.
///
/// Returns TAGWIRE_OK if it is done, TAGWIRE_PENDING if `request` will complete, or an error.
/// With a null `request` it sends only a short message that can leave at once, and otherwise
/// returns TAGWIRE_ERROR_WOULD_BLOCK.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_send(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    key: Key,
    buffer: *const c_void,
    length: u64,
    request: *mut Record,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        // A message of a few words is copied with no call, so this function saves no registers.
        if !(1..=32).contains(&length) {
            send_longer(worker, endpoint, key, buffer, length, request)
        } else if send_quickly::<true>(worker, endpoint, key, buffer, length) {
            Record::succeed(request)
        } else {
            send_in_full(worker, endpoint, key, buffer, length, request)
        }
    }
}

/// `SHORT` only gives each caller a copy of its own, which the compiler then fits to its lengths.
#[inline(always)]
unsafe fn send_quickly<const SHORT: bool>(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    key: Key,
    buffer: *const c_void,
    length: u64,
) -> bool {
    // SAFETY: the header's contract.
    shortcut(
        #[inline(always)]
        || unsafe {
            worker
                .as_ref()?
                .0
                .send_quickly(PeerId::from_bits(endpoint)?, key, checked_bytes(buffer, length)?)
                .then_some(())
        },
    )
    .is_some()
}

#[inline(never)]
unsafe extern "C" fn send_longer(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    key: Key,
    buffer: *const c_void,
    length: u64,
    request: *mut Record,
) -> Status {
    // SAFETY: the header's contract.
    unsafe {
        if send_quickly::<false>(worker, endpoint, key, buffer, length) {
            Record::succeed(request)
        } else {
            send_in_full(worker, endpoint, key, buffer, length, request)
        }
    }
}

/// Has the C function's signature, so that getting here is a jump.
#[inline(never)]
unsafe extern "C" fn send_in_full(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    key: Key,
    buffer: *const c_void,
    length: u64,
    request: *mut Record,
) -> Status {
    // SAFETY: the header's contract.
    guard("tagwire_send", || unsafe {
        let (worker, peer, bytes) =
            (&borrow(worker, "worker")?.0, peer(endpoint)?, bytes(buffer, length)?);
        if worker.try_send(peer, key, bytes)? {
            return Ok(Record::succeed(request));
        }
        let Some(record) = NonNull::new(request) else { return Ok(Status::ERROR_WOULD_BLOCK) };
        started(
            worker,
            worker.send(peer, key, worker.located(bytes)?, SendMode::Standard, record)?,
            record,
        )
    })
}

/// Like tagwire_send, for data in any layout and with any of tagwire_send_flags.
/// It always needs a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_send_data(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    key: Key,
    data: *const tagwire_data,
    flags: u64,
    request: *mut Record,
) -> Status {
    // SAFETY: the header's contract.
    guard("tagwire_send_data", || unsafe {
        let (worker, record) = (&borrow(worker, "worker")?.0, non_null(request, "request")?);
        known_flags(flags, tagwire_send_flags::SEND_SYNCHRONOUS as u64)?;
        let mode = if flags == 0 { SendMode::Standard } else { SendMode::Synchronous };
        started(
            worker,
            worker.send(peer(endpoint)?, key, described(worker, data, true)?, mode, record)?,
            record,
        )
    })
}
