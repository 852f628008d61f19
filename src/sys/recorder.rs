//! Finds the library that `tagwire run --report` preloads.

use std::ffi::{CString, c_char, c_void};
use std::sync::OnceLock;

type Tell = unsafe extern "C" fn(json: *const c_char);

#[derive(Clone, Copy)]
pub struct Recorder(Tell);

impl Recorder {
    pub fn find() -> Option<Self> {
        static FOUND: OnceLock<Option<Tell>> = OnceLock::new();
        // SAFETY: adapters/report/process.c defines the function with this type, and null becomes
        // `None`. A preloaded library is never unloaded.
        let look_up = || unsafe {
            let found = libc::dlsym(libc::RTLD_DEFAULT, c"tagwire_report_worker".as_ptr());
            std::mem::transmute::<*mut c_void, Option<Tell>>(found)
        };
        let is_asked_for = std::env::var_os("TAGWIRE_REPORT_COLLECTOR").is_some();
        FOUND.get_or_init(|| is_asked_for.then(look_up)?).map(Self)
    }

    /// Passes a JSON value on, and waits until the job's collector has it.
    pub fn tell(self, json: String) {
        if let Ok(json) = CString::new(json) {
            // SAFETY: the function only reads the string, and any thread may call it.
            unsafe { (self.0)(json.as_ptr()) }
        }
    }
}
