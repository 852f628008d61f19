//! The two functions of libucs that libraries reach through libucp.
//!
//! UCX's libucp depends on libucs, so a library such as UCXX's may use these and link to libucp
//! alone. Where this library is preloaded, it also gets the calls of a program that has a real
//! libucs, and those must still reach that.

use crate::abi::Code;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::OnceLock;

unsafe extern "C" {
    /// Returns the function of this name in a real libucs, or null if none is loaded.
    fn tagwire_find_in_libucs(name: *const c_char) -> *mut c_void;
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    fn tagwire_log_dispatch();
}

/// Programs match on these texts, so they are the ones that libucs gives.
fn text_of(code: Code) -> Option<&'static CStr> {
    Some(match code.0 {
        1 => c"Operation in progress",
        0 => c"Success",
        -1 => c"No pending message",
        -2 => c"No resources are available to initiate the operation",
        -3 => c"Input/output error",
        -4 => c"Out of memory",
        -5 => c"Invalid parameter",
        -6 => c"Destination is unreachable",
        -7 => c"Address not valid",
        -8 => c"Function not implemented",
        -9 => c"Message truncated",
        -10 => c"No progress",
        -11 => c"Provided buffer is too small",
        -12 => c"No such element",
        -13 => c"Failed to connect some of the requested endpoints",
        -14 => c"No such device",
        -15 => c"Device is busy",
        -16 => c"Request canceled",
        -17 => c"Shared memory error",
        -18 => c"Element already exists",
        -19 => c"Index out of range",
        -20 => c"Operation timed out",
        -21 => c"User-defined limit was reached",
        -22 => c"Unsupported operation",
        -23 => c"Operation rejected by remote peer",
        -24 => c"Endpoint is not connected",
        -25 => c"Connection reset by remote peer",
        -80 => c"Endpoint timeout",
        _ => return None,
    })
}

/// A newer libucs may know the code.
fn text_of_unknown(code: Code) -> *const c_char {
    static TEXTS: [OnceLock<CString>; 256] = [const { OnceLock::new() }; 256];
    type StatusString = extern "C" fn(Code) -> *const c_char;
    // SAFETY: the name is a C string, libucs gives the function this type, and null becomes `None`.
    let real = unsafe {
        let found = tagwire_find_in_libucs(c"ucs_status_string".as_ptr());
        std::mem::transmute::<*mut c_void, Option<StatusString>>(found)
    };
    let make = || CString::new(format!("Unknown error {}", code.0)).unwrap_or_default();
    match real {
        Some(real) => real(code),
        None => TEXTS[usize::from(code.0 as u8)].get_or_init(make).as_ptr(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucs_status_string(code: Code) -> *const c_char {
    text_of(code).map_or_else(|| text_of_unknown(code), CStr::as_ptr)
}

/// Rust can neither define a variadic function nor export one of C's, so this jumps to libucs.c.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
// SAFETY: a jump leaves the arguments and the return address as the caller set them.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn ucs_log_dispatch() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("jmp {}", sym tagwire_log_dispatch);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("b {}", sym tagwire_log_dispatch);
}
