//! UCP's functions on a request.

use super::Handle;
use crate::abi::*;
use crate::boundary::{Failure, attempt, given, guard, name_of};
use crate::worker::Worker;
use std::ffi::{c_int, c_void};

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_check_status(request: *mut c_void) -> Code {
    // SAFETY: UCP's contract.
    unsafe { Handle::of(request) }.status()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_is_completed(request: *mut c_void) -> c_int {
    // SAFETY: UCP's contract.
    (unsafe { Handle::of(request) }.status() != Code::INPROGRESS).into()
}

/// # Safety
/// The pointer is a request, and `out` is null or writable.
#[inline(always)]
unsafe fn test<T>(request: *mut c_void, out: *mut T, part: impl Fn(TagRecvInfo) -> T) -> Code {
    // SAFETY: the caller promises it.
    unsafe {
        let (status, info) = Handle::of(request).outcome();
        if status != Code::INPROGRESS && !out.is_null() {
            out.write(part(info()));
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_test(request: *mut c_void, info: *mut TagRecvInfo) -> Code {
    // SAFETY: UCP's contract.
    unsafe { test(request, info, |info| info) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_recv_request_test(
    request: *mut c_void,
    info: *mut TagRecvInfo,
) -> Code {
    // SAFETY: UCP's contract.
    unsafe { test(request, info, |info| info) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_recv_request_test(
    request: *mut c_void,
    length: *mut usize,
) -> Code {
    // SAFETY: UCP's contract.
    unsafe { test(request, length, |info| info.length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_query(
    request: *mut c_void,
    attr: Option<&mut RequestAttr>,
) -> Code {
    // SAFETY: UCP's contract.
    attempt("ucp_request_query", || unsafe {
        let (request, attr) = (Handle::of(request), given(attr, "attr")?);
        if has(attr.field_mask, RequestAttr::MEM_TYPE) {
            return Err(Failure::unsupported("asking for a request's memory type"));
        }
        if has(attr.field_mask, RequestAttr::INFO_STRING) && attr.debug_string_size > 0 {
            let name = name_of("a request of Tagwire's");
            libc::snprintf(
                attr.debug_string,
                attr.debug_string_size,
                c"%s".as_ptr(),
                name.as_ptr(),
            );
        }
        if has(attr.field_mask, RequestAttr::STATUS) {
            attr.status = request.status();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_cancel(worker: Option<&Worker>, request: *mut c_void) {
    guard("ucp_request_cancel", || {
        let _inside = given(worker, "worker")?.enter();
        // SAFETY: UCP's contract.
        unsafe { Handle::of(request) }.cancel()
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_free(request: *mut c_void) {
    // SAFETY: UCP's contract.
    unsafe { Handle::of(request) }.release(false);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_release(request: *mut c_void) {
    // SAFETY: UCP's contract.
    unsafe { Handle::of(request) }.release(true);
}
