//! Active messages and byte streams.

use super::boundary::{bytes, known_flags, peer, slice};
use super::data::{described, tagwire_data};
use super::endpoint::tagwire_endpoint;
use super::queue::divert_to_queue;
use super::receive::tagwire_message;
use super::worker::{call, start, tagwire_worker};
use crate::api::raw::{ActiveMessage, Handler, Record, Status};
use std::ffi::c_void;
use std::sync::Arc;

/// What a handler gets. The pointers last until it returns.
#[repr(C)]
pub struct tagwire_active_message {
    /// sizeof this struct in the library, which may have been built with fewer or more fields.
    pub size: u64,
    pub endpoint: tagwire_endpoint,
    pub header: *const c_void,
    pub header_length: u64,
    /// The payload, where `message` is zero.
    pub data: *const c_void,
    pub length: u64,
    /// Not zero where the payload has not all arrived, as a long one never has. It must then be
    /// given to tagwire_receive_message, now or later; with an empty buffer, that discards it.
    pub message: tagwire_message,
}

/// Runs with the worker unlocked, in a call that makes progress. One thread runs the handlers in
/// the order of arrival; several that make progress may run them side by side.
pub type tagwire_handler =
    Option<unsafe extern "C" fn(argument: *mut c_void, message: *const tagwire_active_message)>;

#[repr(u64)]
pub enum tagwire_stream_flags {
    /// Complete only when the buffer is full.
    STREAM_WAIT_ALL = 1,
}

/// Sets the handler of a number, or with null removes it. Messages for a number that has no
/// handler wait for one, and count as unexpected. It does not wait for a run of the old handler on
/// another thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_active_set_handler(
    worker: *mut tagwire_worker,
    number: u32,
    handler: tagwire_handler,
    argument: *mut c_void,
) -> Status {
    let argument = argument as usize;
    let wrap = |handler: unsafe extern "C" fn(_, _)| -> Handler {
        Arc::new(move |ActiveMessage { envelope, header, payload }| {
            let (data, message) = match payload {
                Ok(ref data) => (data.as_ptr().cast(), 0),
                Err(message) => (std::ptr::null(), message.into_bits()),
            };
            let message = tagwire_active_message {
                size: size_of::<tagwire_active_message>() as u64,
                endpoint: envelope.peer.bits(),
                header: header.as_ptr().cast(),
                header_length: header.len() as u64,
                data,
                length: envelope.length as u64,
                message,
            };
            // SAFETY: the handler gets the argument that came with it, and memory that outlasts the call.
            unsafe { handler(argument as *mut c_void, &raw const message) }
        })
    };
    let handler = handler.map(wrap);
    // SAFETY: unless null, the worker is live.
    unsafe { call("tagwire_active_set_handler", worker, |it| it.set_handler(number, handler)) }
}

/// Like tagwire_send_data, to the peer's handler of this number. The header has at most 1,024
/// bytes, and is copied. The send can be cancelled only until its header has left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_active_send(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    number: u32,
    header: *const c_void,
    header_length: u64,
    data: *const tagwire_data,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_active_send(worker, endpoint, number, header, header_length, data; request));
    // SAFETY: unless null, the worker is live, `header` is readable, and `data` and `request` last
    // until completion.
    unsafe {
        start("tagwire_active_send", worker, request, |worker, record| {
            let header = slice(header.cast(), header_length, "header")?;
            worker.send_active(
                peer(endpoint)?,
                number,
                header,
                described(worker, data, true)?,
                record,
            )
        })
    }
}

/// Adds bytes to the endpoint's stream, which is apart from its messages. The sender can be 1 MiB
/// ahead of the receiver. The send is always pending, and cannot be cancelled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_stream_send(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    buffer: *const c_void,
    length: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_stream_send(worker, endpoint, buffer, length; request));
    // SAFETY: unless null, the worker is live, and `buffer` and `request` last until completion.
    unsafe {
        start("tagwire_stream_send", worker, request, |worker, record| {
            worker.send_stream(peer(endpoint)?, worker.located(bytes(buffer, length)?)?, record)
        })
    }
}

/// Takes bytes from the endpoint's stream as soon as there are any. `request->result.length` says
/// how many, even after an error. Past the last byte of a peer that disconnected in order, the
/// status is TAGWIRE_ERROR_CLOSED. `flags` are any of tagwire_stream_flags.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_stream_receive(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    buffer: *mut c_void,
    length: u64,
    flags: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_stream_receive(worker, endpoint, buffer, length, flags; request));
    // SAFETY: unless null, the worker is live, and `buffer` and `request` last until completion.
    unsafe {
        start("tagwire_stream_receive", worker, request, |worker, record| {
            (*request).result.length = 0;
            known_flags(flags, tagwire_stream_flags::STREAM_WAIT_ALL as u64)?;
            let (peer, data) = (peer(endpoint)?, worker.located(bytes(buffer, length)?)?);
            worker.receive_stream(peer, data, flags != 0, record)
        })
    }
}
