//! System calls. Imports `base`. Every descriptor made here is close-on-exec, and is made under a
//! [`stdio::guard`].

pub mod barrier;
pub mod cache;
pub mod chore;
pub mod clock;
pub mod device_list;
pub mod devices;
pub mod exit;
pub mod fork;
pub mod host;
pub mod knem;
pub mod log;
pub mod mapping;
pub mod memcheck;
pub mod mutex;
pub mod numa;
pub mod plugin;
pub mod poller;
pub mod process;
pub mod rdma;
pub mod robust;
pub mod robust_list;
pub mod shortage;
pub mod socket;
pub mod stdio;
pub mod sync;
pub mod tcp;
pub mod thread;
pub mod userfault;
pub mod yama;

use crate::base::{Error, ErrorKind};
use rustix::io::Errno;

/// The error number of a failed call of the standard library's.
pub fn errno_of(error: &std::io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

/// Turns a refused system call into an error that says what to do about it.
pub fn refused(doing: &str) -> impl Fn(Errno) -> Error {
    move |errno| {
        let remedy = match errno {
            Errno::NOMEM | Errno::NOSPC => "; free memory or raise the job's memory limit",
            Errno::FBIG => "; raise `ulimit -f`, which limits shared memory too",
            _ => "",
        };
        let remedy = shortage::remedy(errno).unwrap_or(remedy.into());
        Error::new(ErrorKind::Resource, format_args!("cannot {doing}: {errno}{remedy}"))
    }
}
