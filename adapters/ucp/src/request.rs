//! UCP's functions on a request.

use crate::abi::*;
use crate::boundary::{Failure, guard, guard_status, non_null};
use crate::state::{Handle, Worker};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_check_status(request: *mut c_void) -> Code {
    // SAFETY: UCP lets the caller use a request until it frees it.
    unsafe { Handle::from_c(request) }.status()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_is_completed(request: *mut c_void) -> c_int {
    // SAFETY: UCP lets the caller use a request until it frees it.
    (unsafe { Handle::from_c(request) }.status() != Code::INPROGRESS).into()
}

/// Returns the status, and writes part of a receive's result once it is complete.
///
/// # Safety
/// The pointer is a request that has not been freed.
#[inline(always)]
unsafe fn test<T>(
    request: *mut c_void,
    out: Option<&mut MaybeUninit<T>>,
    part: impl Fn(TagRecvInfo) -> T,
) -> Code {
    // SAFETY: the request outlasts this call, and so the handle.
    let request = unsafe { Handle::from_c(request) };
    let status = request.status();
    if let Some(out) = out.filter(|_| status != Code::INPROGRESS) {
        // SAFETY: the status shows that it is complete.
        out.write(part(unsafe { request.info() }));
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_test(
    request: *mut c_void,
    info: Option<&mut MaybeUninit<TagRecvInfo>>,
) -> Code {
    // SAFETY: UCP lets the caller use a request until it frees it.
    unsafe { test(request, info, |info| info) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_recv_request_test(
    request: *mut c_void,
    info: Option<&mut MaybeUninit<TagRecvInfo>>,
) -> Code {
    // SAFETY: UCP lets the caller use a request until it frees it.
    unsafe { test(request, info, |info| info) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_recv_request_test(
    request: *mut c_void,
    length: Option<&mut MaybeUninit<usize>>,
) -> Code {
    // SAFETY: UCP lets the caller use a request until it frees it.
    unsafe { test(request, length, |info| info.length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_query(
    request: *mut c_void,
    attr: Option<&mut RequestAttr>,
) -> Code {
    guard_status("ucp_request_query", || {
        let attr = non_null(attr, "attr")?;
        if has(attr.field_mask, RequestAttr::MEM_TYPE) {
            return Err(Failure::unsupported("asking for a request's memory type"));
        }
        if has(attr.field_mask, RequestAttr::INFO_STRING) && attr.debug_string_size > 0 {
            let text = c"a request of Tagwire's";
            // SAFETY: the mask names the string, which has room for that size, and the text has no `%`.
            unsafe { libc::snprintf(attr.debug_string, attr.debug_string_size, text.as_ptr()) };
        }
        if has(attr.field_mask, RequestAttr::STATUS) {
            // SAFETY: UCP lets the caller use a request until it frees it.
            attr.status = unsafe { Handle::from_c(request) }.status();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_cancel(worker: Option<&Worker>, request: *mut c_void) {
    guard("ucp_request_cancel", || {
        let worker = non_null(worker, "worker")?;
        let _inside = worker.enter();
        // SAFETY: UCP lets the caller use a request until it frees it.
        unsafe { Handle::from_c(request) }.cancel(&worker.raw)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_free(request: *mut c_void) {
    // SAFETY: UCP has the caller free a request once, so it is valid until now.
    unsafe { Handle::from_c(request) }.free();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_release(request: *mut c_void) {
    // SAFETY: UCP has the caller release a request once, so it is valid until now.
    unsafe { Handle::from_c(request) }.release(true);
}
