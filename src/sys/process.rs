//! Another process: its end, and its memory by cross-memory attach.

use super::stdio;
use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix::process::{PidfdFlags, pidfd_open};

/// A process id as this process's namespace numbers it.
pub type Pid = libc::pid_t;

/// A descriptor that is readable once the process has ended.
pub fn watch(pid: Pid) -> Result<OwnedFd, Errno> {
    // Most releases of valgrind lack the call, and print a warning for each try.
    if super::memcheck::is_running() {
        return Err(Errno::NOSYS);
    }
    let _stdio = stdio::guard();
    pidfd_open(rustix::process::Pid::from_raw(pid).ok_or(Errno::INVAL)?, PidfdFlags::empty())
}

fn span(address: u64, length: usize) -> libc::iovec {
    libc::iovec { iov_base: address as *mut _, iov_len: length }
}

fn whole(copied: isize, length: usize) -> Result<(), Errno> {
    match usize::try_from(copied) {
        Ok(copied) if copied == length => Ok(()),
        Ok(_) => Err(Errno::FAULT),
        Err(_) => Err(super::errno_of(&std::io::Error::last_os_error())),
    }
}

/// Reads `length` bytes at `remote` into `local`, and in the same call the 16 bytes at `probe`,
/// which tell what process that was.
///
/// # Safety
/// `local` is writable for `length` bytes.
pub unsafe fn read(
    pid: Pid,
    local: u64,
    remote: u64,
    length: usize,
    probe: u64,
) -> Result<[u8; 16], Errno> {
    let mut found = [0u8; 16];
    let into = [span(local, length), span(found.as_mut_ptr() as u64, found.len())];
    let from = [span(remote, length), span(probe, found.len())];
    // SAFETY: both local spans are writable; the kernel checks the remote ones.
    let copied = unsafe { libc::process_vm_readv(pid, into.as_ptr(), 2, from.as_ptr(), 2, 0) };
    whole(copied, length + found.len()).map(|()| found)
}

pub fn read_probe(pid: Pid, probe: u64) -> Result<[u8; 16], Errno> {
    // SAFETY: the length is zero.
    unsafe { read(pid, 0, 0, 0, probe) }
}

/// # Safety
/// The process has asked for `length` bytes at `remote`, if it is this one.
pub unsafe fn write(pid: Pid, local: u64, remote: u64, length: usize) -> Result<(), Errno> {
    // SAFETY: the kernel checks both spans, and only reads the local one.
    whole(
        unsafe {
            libc::process_vm_writev(pid, &span(local, length), 1, &span(remote, length), 1, 0)
        },
        length,
    )
}
