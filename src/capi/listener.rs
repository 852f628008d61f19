//! Listeners, clients, and closing connections.

use super::boundary::{borrow, guard, invalid, non_null, peer, sized, slice, text, write_text};
use super::endpoint::tagwire_endpoint;
use super::worker::{call, tagwire_worker};
use crate::api::raw::Status;
use crate::api::{ConnectionRequest, Introduction};
use std::ffi::{CString, c_char, c_void};

/// One worker's name for a listener of its own. It is never zero, and a stale one is refused.
pub type tagwire_listener = u64;

/// A client that waits to be accepted or rejected. It belongs to no worker, and any one thread may
/// use it.
pub struct tagwire_client {
    request: ConnectionRequest,
    address: CString,
}

/// What a server sees of a client. The pointers last as long as the client does.
#[repr(C)]
pub struct tagwire_client_info {
    pub client_id: u64,
    /// The socket address that it called from.
    pub address: *const c_char,
    pub data: *const c_void,
    pub data_length: u64,
    pub reserved: [u64; 4],
}

#[repr(C)]
pub struct tagwire_connect_options {
    /// sizeof this struct.
    pub size: u64,
    pub client_id: u64,
    /// Up to 256 bytes for the server to see.
    pub data: *const c_void,
    pub data_length: u64,
    /// The listener's secret, if it has one. It is never sent.
    pub secret: *const c_char,
}

/// Listens on "HOST:PORT" or "[IPV6]:PORT"; port 0 means any. With a `secret`, which may be null,
/// only clients that know it get through. It should be long and random.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_listener_open(
    worker: *mut tagwire_worker,
    address: *const c_char,
    secret: *const c_char,
    listener: *mut tagwire_listener,
) -> Status {
    // SAFETY: unless null, the worker is live, `address` and `secret` are readable, and `listener`
    // is writable.
    guard("tagwire_listener_open", || unsafe {
        let out = non_null(listener, "listener")?;
        let address = text(address).ok_or_else(|| invalid("`address` is null"))?;
        out.write(borrow(worker, "worker")?.0.listen(&address, secret_bytes(secret))?);
        Ok(Status::OK)
    })
}

/// # Safety
/// The pointer is null, or a C string that lasts for `'a`.
unsafe fn secret_bytes<'a>(secret: *const c_char) -> &'a [u8] {
    // SAFETY: a pointer that is not null leads to a terminated string.
    if secret.is_null() { &[] } else { unsafe { std::ffi::CStr::from_ptr(secret) }.to_bytes() }
}

/// Writes where it listens, with the port that it got, cut to `capacity` bytes with the terminator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_listener_address(
    worker: *mut tagwire_worker,
    listener: tagwire_listener,
    text: *mut c_char,
    capacity: u64,
) -> Status {
    // SAFETY: unless null, the worker is live, and `text` is writable.
    guard("tagwire_listener_address", || unsafe {
        let address = borrow(worker, "worker")?.0.listener_address(listener)?;
        write_text(&address.to_string(), text, capacity)
    })
}

/// Takes the next client that waits, making progress for up to `timeout_ns` (which may be zero)
/// until there is one. Otherwise returns TAGWIRE_ERROR_TIMED_OUT. TAGWIRE_ERROR_RESOURCE means that clients are
/// queued for want of descriptors, and will be refused in 2 s unless some are freed; the listener goes on.
/// `info` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_listener_next(
    worker: *mut tagwire_worker,
    listener: tagwire_listener,
    timeout_ns: u64,
    client: *mut *mut tagwire_client,
    info: *mut tagwire_client_info,
) -> Status {
    // SAFETY: unless null, the worker is live, and `client` and `info` are writable.
    guard("tagwire_listener_next", || unsafe {
        let out = non_null(client, "client")?;
        let Some(request) = borrow(worker, "worker")?.0.next_client(listener, timeout_ns)? else {
            return Ok(Status::ERROR_TIMED_OUT);
        };
        let address = CString::new(request.client_address().to_string()).unwrap_or_default();
        if !info.is_null() {
            let (data, data_length) = (request.data().as_ptr().cast(), request.data().len() as u64);
            info.write(tagwire_client_info {
                client_id: request.client_id(),
                address: address.as_ptr(),
                data,
                data_length,
                reserved: [0; 4],
            });
        }
        out.write(Box::into_raw(Box::new(tagwire_client { request, address })));
        Ok(Status::OK)
    })
}

/// Rejects the clients that have not been taken. Accepted ones go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_listener_close(
    worker: *mut tagwire_worker,
    listener: tagwire_listener,
) -> Status {
    // SAFETY: unless null, the worker is live.
    unsafe { call("tagwire_listener_close", worker, |it| it.close_listener(listener)) }
}

/// Accepts a client onto any worker, and opens an endpoint that is this connection's alone. It
/// frees the client whatever it returns; on an error the client is rejected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_client_accept(
    client: *mut tagwire_client,
    worker: *mut tagwire_worker,
    endpoint: *mut tagwire_endpoint,
) -> Status {
    // SAFETY: unless null, the client came from `tagwire_listener_next` and is not used again, the
    // worker is live, and `endpoint` is writable.
    guard("tagwire_client_accept", || unsafe {
        let tagwire_client { request, address } =
            *Box::from_raw(non_null(client, "client")?.as_ptr());
        let out = non_null(endpoint, "endpoint")?;
        let accepted = borrow(worker, "worker")?.0.accept(request);
        out.write(accepted.map_err(|error| error.within(address.to_string_lossy()))?.bits());
        Ok(Status::OK)
    })
}

/// Rejects a client and frees it. The client's error has the first 256 bytes of `reason`, which
/// may be null. A null client is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_client_reject(client: *mut tagwire_client, reason: *const c_char) {
    // SAFETY: unless null, the client came from `tagwire_listener_next` and is not used again, and
    // `reason` is readable.
    guard("tagwire_client_reject", || unsafe {
        if !client.is_null() {
            let reason = text(reason).unwrap_or_else(|| "no reason was given".into());
            Box::from_raw(client).request.reject(&reason);
        }
        Ok(Status::OK)
    });
}

/// Starts to connect to a listener, and opens an endpoint that is this connection's alone. It can
/// be used at once: sends wait for the server, and fail as TAGWIRE_ERROR_REJECTED if it says no.
/// The options may be null. A host name is looked up first, which may block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_endpoint_connect(
    worker: *mut tagwire_worker,
    address: *const c_char,
    options: *const tagwire_connect_options,
    endpoint: *mut tagwire_endpoint,
) -> Status {
    // SAFETY: unless null, the worker is live, `address` and `options` are readable, and `endpoint`
    // is writable.
    guard("tagwire_endpoint_connect", || unsafe {
        let (out, options) = (non_null(endpoint, "endpoint")?, sized(options, 40, "options")?);
        let address = text(address).ok_or_else(|| invalid("`address` is null"))?;
        let data = slice(options.data.cast(), options.data_length, "options.data")?;
        let introduction =
            Introduction::new(options.client_id, data).with_secret(secret_bytes(options.secret));
        out.write(borrow(worker, "worker")?.0.call(&address, introduction)?.bits());
        Ok(Status::OK)
    })
}

/// Makes progress for up to `timeout_ns` until the server has accepted. Returns TAGWIRE_ERROR_TIMED_OUT
/// while it has not, or else why the connection failed or has ended; after TAGWIRE_ERROR_REJECTED,
/// tagwire_last_error ends with the server's reason.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_endpoint_wait(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    timeout_ns: u64,
) -> Status {
    // SAFETY: unless null, the worker is live.
    guard("tagwire_endpoint_wait", || unsafe {
        let accepted = borrow(worker, "worker")?.0.wait_accepted(peer(endpoint)?, timeout_ns)?;
        Ok(if accepted { Status::OK } else { Status::ERROR_TIMED_OUT })
    })
}

/// Ends the connection for both sides. It finishes this side's transfers, and returns TAGWIRE_OK
/// once the peer has them all. After `timeout_ns` it closes by force and returns TAGWIRE_ERROR_TIMED_OUT;
/// with zero it does so at once and returns TAGWIRE_OK. Requests that are left complete as
/// TAGWIRE_ERROR_CLOSED. An endpoint that was opened still needs tagwire_endpoint_close.
///
/// Meanwhile the peer's sends that wait for a receive here fail as TAGWIRE_ERROR_CLOSED. A side that
/// has had such a send gets that error from this call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_endpoint_disconnect(
    worker: *mut tagwire_worker,
    endpoint: tagwire_endpoint,
    timeout_ns: u64,
) -> Status {
    // SAFETY: unless null, the worker is live.
    guard("tagwire_endpoint_disconnect", || unsafe {
        let orderly = borrow(worker, "worker")?.0.disconnect(peer(endpoint)?, timeout_ns)?;
        Ok(if orderly || timeout_ns == 0 { Status::OK } else { Status::ERROR_TIMED_OUT })
    })
}
