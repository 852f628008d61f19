//! Receives and probes.

use super::boundary::{borrow, bytes, explained, guard, invalid, non_null};
use super::data::{described, tagwire_data};
use super::endpoint::tagwire_endpoint;
use super::queue::divert_to_queue;
use super::worker::{start, tagwire_worker};
use crate::api::raw::{Message, Record, Report, Status};
use crate::api::{Key, PeerId, Result, Selector};
use std::ffi::c_void;
use std::ptr::read_volatile;

/// Which messages a receive or a probe accepts. Of those, it gets the first to arrive; a message
/// goes to the first receive posted that accepts it.
#[repr(C)]
pub struct tagwire_selector {
    pub key: Key,
    /// The bits of the key that must match.
    pub mask: Key,
    /// The only peer to accept, whose loss fails the receive; or zero for any peer.
    pub endpoint: tagwire_endpoint,
}

/// Reads word by word: the caller has just stored the words so, and a wider load would wait for
/// those stores to retire.
///
/// # Safety
/// The pointer is null or valid.
#[inline(always)]
pub(super) unsafe fn checked(selector: *const tagwire_selector) -> Result<Selector> {
    // SAFETY: `borrow` refuses null, and the volatile loads go through references.
    unsafe {
        let tagwire_selector { key, mask, endpoint } = borrow(selector, "selector")?;
        let read = |key: &Key| Key::new(read_volatile(&key.high), read_volatile(&key.low));
        Ok(Selector { key: read(key), mask: read(mask), source: PeerId::from_bits(*endpoint) })
    }
}

/// A message that tagwire_probe took out of matching. It is never zero.
pub type tagwire_message = u64;

/// Receives into `length` bytes.
///
/// Returns TAGWIRE_PENDING if `request` will complete. Otherwise it is over: `request->result` is
/// set where a message was matched, which TAGWIRE_OK and TAGWIRE_ERROR_TRUNCATED always mean.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_receive(
    worker: *mut tagwire_worker,
    selector: *const tagwire_selector,
    buffer: *mut c_void,
    length: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_receive(worker, selector, buffer, length; request));
    // SAFETY: unless null, the worker is live, `selector` is readable, and `buffer` and `request`
    // last until completion.
    unsafe {
        start(
            "tagwire_receive",
            worker,
            request,
            #[inline(always)]
            |worker, record| {
                worker.receive_bytes(&checked(selector)?, bytes(buffer, length)?, record)
            },
        )
    }
}

/// Like tagwire_receive, for data in any layout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_receive_data(
    worker: *mut tagwire_worker,
    selector: *const tagwire_selector,
    data: *const tagwire_data,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_receive_data(worker, selector, data; request));
    // SAFETY: unless null, the worker is live, `selector` is readable, and `data` and `request`
    // last until completion.
    unsafe {
        start("tagwire_receive_data", worker, request, |worker, record| {
            worker.receive(&checked(selector)?, described(worker, data, false)?, record)
        })
    }
}

/// Receives and waits, which is quicker than tagwire_receive and a wait. If nothing matches within
/// `timeout_ns` it returns TAGWIRE_ERROR_TIMED_OUT and leaves nothing posted; a matched message is
/// received to its end. It sets `result` as tagwire_receive does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_receive_blocking(
    worker: *mut tagwire_worker,
    selector: *const tagwire_selector,
    buffer: *mut c_void,
    length: u64,
    timeout_ns: u64,
    result: *mut Report,
) -> Status {
    // SAFETY: unless null, the worker is live, `selector` is readable, `result` is writable, and
    // `buffer` lasts until completion.
    guard(
        "tagwire_receive_blocking",
        #[inline(always)]
        || unsafe {
            let (worker, out) = (&borrow(worker, "worker")?.0, non_null(result, "result")?);
            let (selector, bytes) = (checked(selector)?, bytes(buffer, length)?);
            out.write(worker.receive_bytes_blocking(&selector, bytes, timeout_ns)?);
            explained(worker, out.as_ref())
        },
    )
}

/// Describes the message that a receive with this selector would get, making progress for up to
/// `timeout_ns` (which may be zero) until there is one. Otherwise returns TAGWIRE_ERROR_TIMED_OUT.
///
/// If `message` is not null, the probe takes the message: only tagwire_receive_message gets it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_probe(
    worker: *mut tagwire_worker,
    selector: *const tagwire_selector,
    timeout_ns: u64,
    result: *mut Report,
    message: *mut tagwire_message,
) -> Status {
    // SAFETY: unless null, the worker is live and `selector` is readable. The rest is passed on unchanged.
    unsafe {
        // A program may probe between every few steps of its work. This look cannot fail or panic.
        match (worker.as_ref(), selector.as_ref()) {
            (Some(worker), Some(selector))
                if timeout_ns == 0
                    && !result.is_null()
                    && worker.0.try_idle_probe(PeerId::from_bits(selector.endpoint)) =>
            {
                Status::ERROR_TIMED_OUT
            }
            _ => probe(worker, selector, timeout_ns, result, message),
        }
    }
}

/// It has the C function's signature and contract, so that getting here is a jump.
#[inline(never)]
unsafe extern "C" fn probe(
    worker: *mut tagwire_worker,
    selector: *const tagwire_selector,
    timeout_ns: u64,
    result: *mut Report,
    message: *mut tagwire_message,
) -> Status {
    // SAFETY: unless null, the worker is live, `selector` is readable, and `result` and `message`
    // are writable.
    guard("tagwire_probe", || unsafe {
        let (worker, out) = (&borrow(worker, "worker")?.0, non_null(result, "result")?);
        let selector = &checked(selector)?;
        let found = match message.is_null() {
            true => worker.probe(selector, timeout_ns)?,
            false => worker.claim(selector, timeout_ns)?.map(|(envelope, taken)| {
                message.write(taken.into_bits());
                envelope
            }),
        };
        let Some(envelope) = found else { return Ok(Status::ERROR_TIMED_OUT) };
        out.write(envelope.into());
        Ok(Status::OK)
    })
}

/// Like tagwire_receive_data, for a message that tagwire_probe took.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_receive_message(
    worker: *mut tagwire_worker,
    message: tagwire_message,
    data: *const tagwire_data,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_receive_message(worker, message, data; request));
    // SAFETY: unless null, the worker is live, and `data` and `request` last until completion.
    unsafe {
        start("tagwire_receive_message", worker, request, |worker, record| {
            let message =
                Message::from_bits(message).ok_or_else(|| invalid("`message` is zero"))?;
            worker.receive_message(message, described(worker, data, false)?, record)
        })
    }
}
