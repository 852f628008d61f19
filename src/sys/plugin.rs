//! Loads a plugin from the tree that this code was installed in.

use super::stdio;
use libloading::Library;
use std::ffi::{CStr, OsStr, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The shared library or the program that holds this function.
fn own_file() -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, and a name that it is given lasts as long as this code.
    let name = unsafe {
        let mut found = std::mem::zeroed::<libc::Dl_info>();
        (libc::dladdr(own_file as *const c_void, &mut found) != 0)
            .then(|| CStr::from_ptr(found.dli_fname))
    }?;
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}

/// The address of a symbol. The plugin is in `tagwire/` beside the library, above libucp's folder,
/// in `lib/tagwire/` beside the program's, or else on the loader's path. It is never unloaded.
pub fn load(file: &str, symbol: &str) -> Result<*const c_void, String> {
    let folders = [
        own_file().map(|library| library.with_file_name("tagwire")),
        own_file().map(|libucp| libucp.with_file_name("../../tagwire")),
        std::env::current_exe().ok().map(|program| program.with_file_name("../lib/tagwire")),
    ];
    let mut paths = folders.into_iter().flatten().map(|folder| folder.join(file));
    let path = paths.find(|path| path.exists()).unwrap_or(file.into());
    let describe = |error: libloading::Error| {
        let cause =
            std::error::Error::source(&error).map_or(error.to_string(), |it| it.to_string());
        format!("the plugin cannot be loaded: {cause}")
    };
    let _stdio = stdio::guard();
    // SAFETY: the plugin is Tagwire's own, so its initialisers are sound. It is never unloaded, so
    // the symbol's address stays valid.
    unsafe {
        let library = ManuallyDrop::new(Library::new(&path).map_err(describe)?);
        library.get::<*const c_void>(symbol).map(|found| *found).map_err(describe)
    }
}
