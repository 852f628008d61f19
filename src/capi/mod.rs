//! The C ABI, from which cbindgen makes include/tagwire.h. Imports `api`.
//!
//! The header's comments are the safety contract of every function here.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod access;
mod boundary;
mod channels;
mod context;
mod counters;
mod data;
mod device;
mod endpoint;
mod flush;
mod listener;
mod receive;
mod region;
mod request;
mod send;
mod worker;

use crate::api::raw::Status;
use std::ffi::c_char;

/// The library's version, as "MAJOR.MINOR.PATCH".
#[unsafe(no_mangle)]
pub extern "C" fn tagwire_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// A few constant words for a status.
#[unsafe(no_mangle)]
pub extern "C" fn tagwire_status_text(status: i32) -> *const c_char {
    let text = match Status::error_of(status) {
        Some(kind) => kind.text(),
        None if status == Status::OK as i32 => c"success",
        None if status == Status::PENDING as i32 => c"pending",
        None => c"unknown status",
    };
    text.as_ptr()
}

/// The operation, peer and cause of the last error that a call returned on this thread.
/// TAGWIRE_TIMED_OUT and TAGWIRE_WOULD_BLOCK leave it alone. Never null; valid until the thread's
/// next failing call.
#[unsafe(no_mangle)]
pub extern "C" fn tagwire_last_error() -> *const c_char {
    boundary::last_error()
}
