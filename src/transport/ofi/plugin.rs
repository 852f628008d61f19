//! Loads the plugin, and with it libfabric.

use super::table::{Domain, NAME_BYTES, Status, Table, VERSION};
use crate::sys::{plugin, stdio, thread};
use std::ffi::CStr;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

const MOST_DOMAINS: usize = 128;

/// Runs a call that sets something up. It may open descriptors and start threads, and may fail at
/// a signal, so the program's signals wait until it is over.
pub fn set_up<T>(call: impl FnOnce() -> T) -> T {
    let _stdio = stdio::guard();
    thread::without_signals(call)
}

/// The PSM libraries, which a distribution's libfabric may link, take these signals as they load.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM};
    let before = [SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM].map(|signal| {
        // SAFETY: zeros are a valid action, which is all that the call writes.
        unsafe {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, null(), &mut action);
            (signal, action)
        }
    });
    let loaded = load();
    for (signal, action) in before {
        // SAFETY: the action is the one that the program had for this signal.
        unsafe { libc::sigaction(signal, &action, null_mut()) };
    }
    loaded
}

/// Loads the plugin's table. The error says why there is none.
pub fn table() -> Result<&'static Table, String> {
    static TABLE: LazyLock<Result<&Table, String>> = LazyLock::new(|| {
        let load = || plugin::load("libtagwire-ofi.so", "TAGWIRE_OFI");
        let table = set_up(|| keeping_signal_handlers(load))?.cast::<Table>();
        // SAFETY: every version of the table begins with its number, and the plugin stays loaded.
        match unsafe { table.cast::<u32>().read() } {
            // SAFETY: a table with this version has this layout.
            VERSION => Ok(unsafe { &*table }),
            _ => Err("libtagwire-ofi.so is of another release".into()),
        }
    });
    TABLE.clone()
}

impl Table {
    pub fn explain(&self, status: Status) -> String {
        // SAFETY: libfabric gives a text for every number, which stays while it is copied.
        unsafe { CStr::from_ptr((self.error_text)(status)) }.to_string_lossy().into()
    }

    /// Lists the domains that have reliable datagrams and RMA, in libfabric's order of preference.
    pub fn domains(&self, provider: Option<&CStr>) -> Result<Vec<Domain>, String> {
        let blank = [0; NAME_BYTES];
        let mut found = vec![Domain { provider: blank, name: blank, pci: blank }; MOST_DOMAINS];
        let provider = provider.map_or(null(), CStr::as_ptr);
        // SAFETY: the name is a C string or null, and there is room for so many domains.
        let count =
            set_up(|| unsafe { (self.list)(provider, found.as_mut_ptr(), MOST_DOMAINS as i32) });
        let failed = |_| format!("fi_getinfo has failed: {}", self.explain(count));
        found.truncate(count.try_into().map_err(failed)?);
        Ok(found)
    }
}

/// Reads one of a [`Domain`]'s texts.
pub fn text(padded: &[u8]) -> &str {
    CStr::from_bytes_until_nul(padded).ok().and_then(|it| it.to_str().ok()).unwrap_or("?")
}
