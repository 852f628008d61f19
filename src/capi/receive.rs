//! Receives and probes.

use super::boundary::{
    borrow, bytes, checked_bytes, guard, invalid, judge, non_null, shortcut, started,
};
use super::data::{described, tagwire_data};
use super::endpoint::tagwire_endpoint;
use super::worker::tagwire_worker;
use crate::api::raw::{Message, Record, Report, Status};
use crate::api::{Key, PeerId, Result, Selector};
use std::ffi::c_void;
use std::ptr::{NonNull, read_volatile};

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
#[inline(always)]
unsafe fn read(selector: *const tagwire_selector) -> Option<Selector> {
    // SAFETY: the pointer is null or valid, and a reference is valid to read.
    unsafe {
        let tagwire_selector { key, mask, endpoint } = selector.as_ref()?;
        let read_key = |key: &Key| Key::new(read_volatile(&key.high), read_volatile(&key.low));
        Some(Selector {
            key: read_key(key),
            mask: read_key(mask),
            source: PeerId::from_bits(*endpoint),
        })
    }
}

unsafe fn checked(selector: *const tagwire_selector) -> Result<Selector> {
    // SAFETY: the pointer is null or valid.
    unsafe { read(selector) }.ok_or_else(|| invalid("`selector` is null"))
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
    // SAFETY: the header's contract.
    unsafe {
        let posted = shortcut(
            #[inline(always)]
            || {
                let (selector, bytes) = (&read(selector)?, checked_bytes(buffer, length)?);
                worker
                    .as_ref()?
                    .0
                    .post_quickly(selector, bytes, NonNull::new(request)?)
                    .then_some(())
            },
        );
        posted.map_or_else(
            || post_in_full(worker, selector, buffer, length, request),
            |()| Status::PENDING,
        )
    }
}

/// Has the C function's signature, so that getting here is a jump.
#[inline(never)]
unsafe extern "C" fn post_in_full(
    worker: *mut tagwire_worker,
    selector: *const tagwire_selector,
    buffer: *mut c_void,
    length: u64,
    request: *mut Record,
) -> Status {
    // SAFETY: the header's contract.
    guard("tagwire_receive", || unsafe {
        if !request.is_null()
            && collect_quickly(worker, selector, buffer, length, &raw mut (*request).result)
        {
            return Ok(Record::succeed(request));
        }
        let (worker, record) = (&borrow(worker, "worker")?.0, non_null(request, "request")?);
        started(
            worker,
            worker.receive(&checked(selector)?, worker.located(bytes(buffer, length)?)?, record)?,
            record,
        )
    })
}

/// Like tagwire_receive, for data in any layout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_receive_data(
    worker: *mut tagwire_worker,
    selector: *const tagwire_selector,
    data: *const tagwire_data,
    request: *mut Record,
) -> Status {
    // SAFETY: the header's contract.
    guard("tagwire_receive_data", || unsafe {
        let (worker, record) = (&borrow(worker, "worker")?.0, non_null(request, "request")?);
        started(
            worker,
            worker.receive(&checked(selector)?, described(worker, data, false)?, record)?,
            record,
        )
    })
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
    // SAFETY: the header's contract.
    unsafe {
        let received = shortcut(
            #[inline(always)]
            || {
                let (selector, bytes) = (&read(selector)?, checked_bytes(buffer, length)?);
                let out = NonNull::new(result)?;
                worker.as_ref()?.0.receive_quickly(selector, bytes).map(|report| out.write(report))
            },
        );
        if received.is_some() {
            Status::OK
        } else {
            receive_in_full(worker, selector, buffer, length, timeout_ns, result)
        }
    }
}

/// `result` is not null.
#[inline(always)]
unsafe fn collect_quickly(
    worker: *mut tagwire_worker,
    selector: *const tagwire_selector,
    buffer: *mut c_void,
    length: u64,
    result: *mut Report,
) -> bool {
    // SAFETY: the header's contract.
    shortcut(
        #[inline(always)]
        || unsafe {
            let (selector, bytes) = (&read(selector)?, checked_bytes(buffer, length)?);
            worker.as_ref()?.0.collect_quickly(selector, bytes).map(|report| result.write(report))
        },
    )
    .is_some()
}

/// Has the C function's signature, so that getting here is a jump.
#[inline(never)]
unsafe extern "C" fn receive_in_full(
    worker: *mut tagwire_worker,
    selector: *const tagwire_selector,
    buffer: *mut c_void,
    length: u64,
    timeout_ns: u64,
    result: *mut Report,
) -> Status {
    // SAFETY: the header's contract.
    guard("tagwire_receive_blocking", || unsafe {
        let (worker, out) = (&borrow(worker, "worker")?.0, non_null(result, "result")?);
        let (selector, bytes) = (checked(selector)?, bytes(buffer, length)?);
        out.write(match worker.receive_promptly(&selector, bytes)? {
            Some(report) => report,
            None => worker.receive_blocking(&selector, worker.located(bytes)?, timeout_ns)?,
        });
        judge(worker, out.as_ref())
    })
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
    // SAFETY: the header's contract.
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
    // SAFETY: the header's contract.
    guard("tagwire_receive_message", || unsafe {
        let (worker, record) = (&borrow(worker, "worker")?.0, non_null(request, "request")?);
        let message = Message::from_bits(message).ok_or_else(|| invalid("`message` is zero"))?;
        started(
            worker,
            worker.receive_message(message, described(worker, data, false)?, record)?,
            record,
        )
    })
}
