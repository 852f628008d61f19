//! The version, and the texts of errors.

use super::boundary;
use crate::api::raw::Status;
use std::ffi::c_char;

/// The library's version, as "MAJOR.MINOR.PATCH".
#[unsafe(no_mangle)]
pub extern "C" fn tagwire_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The library's version, as MAJOR * 1000000 + MINOR * 1000 + PATCH.
#[unsafe(no_mangle)]
pub extern "C" fn tagwire_version_number() -> u64 {
    let parts = env!("CARGO_PKG_VERSION").split('.');
    parts.take(3).fold(0, |number, part| 1000 * number + part.parse().unwrap_or(0))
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
/// TAGWIRE_ERROR_TIMED_OUT and TAGWIRE_ERROR_WOULD_BLOCK leave it alone. Never null; valid until the thread's
/// next failing call.
#[unsafe(no_mangle)]
pub extern "C" fn tagwire_last_error() -> *const c_char {
    boundary::last_error()
}

#[test]
fn the_header_has_the_numbers_of_the_library() {
    use crate::api::raw::{LONGEST_ADDRESS, LONGEST_KEY};
    for definition in [
        format!("TAGWIRE_VERSION_NUMBER {}\n", tagwire_version_number()),
        format!("TAGWIRE_LONGEST_ADDRESS {LONGEST_ADDRESS}\n"),
        format!("TAGWIRE_LONGEST_REGION_KEY {LONGEST_KEY}\n"),
    ] {
        assert!(include_str!("../../include/tagwire.h").contains(&definition), "{definition}");
    }
}
