//! Sends.

use super::boundary::{borrow, bytes, guard_fast_start, known_flags, peer};
use super::data::{described, tagwire_data};
use super::endpoint::tagwire_endpoint;
use super::queue::divert_to_queue;
use super::worker::{start, tagwire_worker};
use crate::api::raw::{Record, Status};
use crate::api::{Key, SendMode};
use std::ffi::c_void;

#[repr(u64)]
pub enum tagwire_send_flags {
    /// Complete only after a receive has matched the message.
    SEND_SYNCHRONOUS = 1,
}

/// Sends `length` bytes. The send completes when the buffer may be used again, which for a long
/// message is only after the message is matched. A receiver past its budget holds short ones back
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
    // SAFETY: unless null, the worker is live, and `buffer` and `request` last until completion.
    unsafe {
        // A message of a few words gets a copy of the fast path in which it is copied with no call.
        if (1..=32).contains(&length) {
            send::<true>(worker, endpoint, key, buffer, length, request)
        } else {
            send_longer(worker, endpoint, key, buffer, length, request)
        }
    }
}

/// It has the C function's signature and contract, so that getting here is a jump.
#[inline(never)]
unsafe extern "C" fn send_longer(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    key: Key,
    buffer: *const c_void,
    length: u64,
    request: *mut Record,
) -> Status {
    // SAFETY: these are the arguments of `tagwire_send`, unchanged.
    unsafe { send::<false>(worker, endpoint, key, buffer, length, request) }
}

/// `SHORT` only gives each caller a copy of its own, which the compiler then fits to its lengths.
///
/// # Safety
/// As for `tagwire_send`.
#[inline(always)]
unsafe fn send<const SHORT: bool>(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    key: Key,
    buffer: *const c_void,
    length: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_send(worker, endpoint, key, buffer, length; request));
    // SAFETY: unless null, the worker is live, and `buffer` and `request` last until completion.
    unsafe {
        guard_fast_start(
            "tagwire_send",
            request,
            #[inline(always)]
            |record| {
                let worker = &borrow(worker, "worker")?.0;
                Ok((
                    worker,
                    worker.send_bytes(peer(endpoint)?, key, bytes(buffer, length)?, record)?,
                ))
            },
        )
    }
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
    divert_to_queue!(tagwire_send_data(worker, endpoint, key, data, flags; request));
    // SAFETY: unless null, the worker is live, and `data` and `request` last until completion.
    unsafe {
        start("tagwire_send_data", worker, request, |worker, record| {
            known_flags(flags, tagwire_send_flags::SEND_SYNCHRONOUS as u64)?;
            let mode = if flags == 0 { SendMode::Standard } else { SendMode::Synchronous };
            worker.send(peer(endpoint)?, key, described(worker, data, true)?, mode, record)
        })
    }
}
