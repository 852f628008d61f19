//! Tells the library that `tagwire run` preloads that this process uses Tagwire. The first rank of
//! an MPI job that never does says so as it exits.

use std::ffi::{c_int, c_void};

/// This mirrors `use_t` in adapters/loader/loader.h.
pub enum Use {
    Worker = 1,
    Traffic = 2,
}

pub fn note(what: Use) {
    // SAFETY: the name is a C string.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"tagwire_note_use".as_ptr()) };
    // SAFETY: loader.h declares the function with this type, and null becomes `None`.
    let note = unsafe { std::mem::transmute::<*mut c_void, Option<extern "C" fn(c_int)>>(found) };
    if let Some(note) = note {
        note(what as c_int);
    }
}
