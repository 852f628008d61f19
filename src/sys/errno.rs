//! The errors of system calls.

use crate::base::{Error, ErrorKind};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// Every message about a shortage of descriptors has this word.
pub(super) const LIMIT: &str = "RLIMIT_NOFILE";

/// The error number of a failed call of the standard library's.
pub fn errno_of(error: &std::io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

/// The error number of this thread's last call to the C library.
pub fn last_errno() -> Errno {
    errno_of(&std::io::Error::last_os_error())
}

/// What the user can do about an error, as the end of a message.
fn remedy(errno: Errno) -> String {
    let limit = || getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    match errno {
        Errno::NOMEM | Errno::NOSPC => "; free memory or raise the job's memory limit".into(),
        Errno::FBIG => "; raise `ulimit -f`, which limits shared memory too".into(),
        Errno::MFILE => format!("; {LIMIT} is {} descriptors, so raise `ulimit -n`", limit()),
        Errno::NFILE => format!(
            "; the whole host is out of descriptors, so raise fs.file-max (`ulimit -n`, {LIMIT}, is {})",
            limit()
        ),
        Errno::TOOMANYREFS => format!(
            "; this user's processes have more descriptors in flight than {LIMIT}, which is {}, so raise `ulimit -n`",
            limit()
        ),
        _ => String::new(),
    }
}

/// Turns a refused system call into an error that says what to do about it.
pub fn refused(doing: &str) -> impl Fn(Errno) -> Error {
    move |errno| {
        Error::new(ErrorKind::Resource, format_args!("cannot {doing}: {errno}{}", remedy(errno)))
    }
}
