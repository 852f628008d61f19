//! Contexts.

use super::boundary::{borrow, guard, invalid, non_null, sized, slice, text, write_text};
use crate::api::raw::Status;
use crate::api::{Context, Settings};
use std::ffi::c_char;

/// Holds the settings, and makes workers. Any thread may use it.
pub struct tagwire_context(pub(super) Context);

#[repr(C)]
pub struct tagwire_context_options {
    /// sizeof this struct.
    pub size: u64,
    /// Texts like "TRANSPORTS=self,shm", each of which overrides its TAGWIRE_* variable.
    pub settings: *const *const c_char,
    pub setting_count: u64,
}

/// Reads the TAGWIRE_* variables and the options, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_context_create(
    options: *const tagwire_context_options,
    context: *mut *mut tagwire_context,
) -> Status {
    // SAFETY: unless null, `options` is readable, and `context` is writable.
    guard("tagwire_context_create", || unsafe {
        let (out, options) = (non_null(context, "context")?, sized(options, 24, "options")?);
        let mut settings = Settings::from_env()?;
        for &setting in slice(options.settings, options.setting_count, "settings")? {
            let setting = text(setting).ok_or_else(|| invalid("one of `settings` is null"))?;
            let (name, value) = (setting.split_once('=')).ok_or_else(|| {
                invalid(format_args!("the setting {setting:?} is not NAME=VALUE"))
            })?;
            settings.set(name, value)?;
        }
        out.write(Box::into_raw(Box::new(tagwire_context(Context::new(settings)))));
        Ok(Status::OK)
    })
}

/// Writes a setting's value, as `tagwire info` shows it, cut to fit with its terminator. The name
/// needs no TAGWIRE_.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_context_setting(
    context: *const tagwire_context,
    name: *const c_char,
    value: *mut c_char,
    capacity: u64,
) -> Status {
    // SAFETY: unless null, the context is live, `name` is a string, and `value` has that capacity.
    guard("tagwire_context_setting", || unsafe {
        let name = text(name).ok_or_else(|| invalid("`name` is null"))?;
        write_text(&borrow(context, "context")?.0.settings().get(&name)?, value, capacity)
    })
}

/// Its workers go on. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_context_destroy(context: *mut tagwire_context) {
    if !context.is_null() {
        // SAFETY: it came from `tagwire_context_create`.
        drop(unsafe { Box::from_raw(context) });
    }
}
