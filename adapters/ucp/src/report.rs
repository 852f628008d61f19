//! Tells the library that `tagwire run` preloads that this process uses Tagwire. The first rank of
//! an MPI job that never does says so as it exits.

use std::ffi::{c_int, c_void};

/// `use_t` in adapters/loader/loader.h.
pub enum Use {
    Worker = 1,
    Traffic = 2,
}

pub fn note(what: Use) {
    // SAFETY: the name ends in a NUL, and loader.h declares the function with this type.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"tagwire_note_use".as_ptr());
        if let Some(note) = std::mem::transmute::<*mut c_void, Option<extern "C" fn(c_int)>>(found)
        {
            note(what as c_int);
        }
    }
}
