//! The callback that takes Tagwire's lines in place of standard error.

use super::boundary::guard;
use crate::api::raw::Status;
use crate::sys::log::{self, Callback, Level};
use std::ffi::{CString, c_char, c_void};

#[repr(u32)]
pub enum tagwire_log_level {
    /// A fallback, a refused connection, or one of the few lines that are logged unasked.
    LOG_WARN = 1,
    /// A peer's path or its end, or a line of the summary.
    LOG_INFO = 2,
}

/// `level` is one of tagwire_log_level. `line` begins with the worker's name, has no newline at its
/// end, and lasts until the callback returns. The callback may run on any thread, Tagwire's own
/// included, and during `exit`, but on one thread at a time. It must not call Tagwire.
pub type tagwire_log_callback =
    Option<unsafe extern "C" fn(argument: *mut c_void, level: u32, line: *const c_char)>;

/// Has a callback take the lines that this process's workers would print on standard error, or with
/// null has them printed again. The setting LOG still chooses the lines. The old callback is not
/// running once this returns. A forked child starts without a callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_log_set_callback(
    callback: tagwire_log_callback,
    argument: *mut c_void,
) -> Status {
    let argument = argument as usize;
    let wrap = |callback: unsafe extern "C" fn(_, _, _)| -> Callback {
        Box::new(move |level, line| {
            let level = match level {
                Level::Info => tagwire_log_level::LOG_INFO,
                _ => tagwire_log_level::LOG_WARN,
            };
            let line = CString::new(line.replace('\0', " ")).unwrap_or_default();
            // SAFETY: the host keeps the argument valid until it replaces the callback, which waits
            // for this call, and the string outlives the call.
            unsafe { callback(argument as *mut c_void, level as u32, line.as_ptr()) }
        })
    };
    guard("tagwire_log_set_callback", || {
        log::set_callback(callback.map(wrap));
        Ok(Status::OK)
    })
}
