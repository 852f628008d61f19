//! Another process: its end, and its memory by cross-memory attach.

use rustix::io::Errno;
use std::os::fd::{OwnedFd, RawFd};

/// A process id as this process's namespace numbers it.
pub type Pid = libc::pid_t;

/// Whether a process has ended and its parent has reaped it. An id of zero is unknown, and never has.
pub fn is_reaped(pid: Pid) -> bool {
    let pid = rustix::process::Pid::from_raw(pid);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) == Err(Errno::SRCH))
}

/// Gives the letter by which the kernel tells the state of a process's first thread.
pub fn state(pid: u32) -> Option<char> {
    let status = super::stdio::read_text(format!("/proc/{pid}/stat")).ok()?;
    status.rsplit_once(") ")?.1.chars().next()
}

/// Gives the name of a process's program, without its folder.
pub fn program(pid: u32) -> String {
    let words = super::stdio::read_text(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let name = words.split('\0').next().and_then(|path| path.rsplit('/').next());
    name.filter(|name| !name.is_empty()).unwrap_or("an unknown program").into()
}

/// Whether other processes of this user may open this one's descriptors through /proc.
pub fn is_dumpable() -> bool {
    rustix::process::dumpable_behavior() == Ok(rustix::process::DumpableBehavior::Dumpable)
}

/// Returns a number that is equal for processes that share their process ids, or zero.
pub fn pid_namespace() -> u64 {
    rustix::fs::stat("/proc/self/ns/pid").map_or(0, |file| file.st_ino)
}

/// Duplicates a descriptor of another process, from Linux 5.6 on. That takes the same permission as
/// reading its memory.
pub fn take_file(pid: Pid, file: RawFd) -> Result<OwnedFd, Errno> {
    use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
    let _stdio = super::stdio::guard();
    let pid = rustix::process::Pid::from_raw(pid).ok_or(Errno::SRCH)?;
    pidfd_getfd(pidfd_open(pid, PidfdFlags::empty())?, file, PidfdGetfdFlags::empty())
}

fn span(address: u64, length: usize) -> libc::iovec {
    libc::iovec { iov_base: address as *mut _, iov_len: length }
}

fn whole(copied: isize, length: usize) -> Result<(), Errno> {
    match usize::try_from(copied) {
        Ok(copied) if copied == length => Ok(()),
        Ok(_) => Err(Errno::FAULT),
        Err(_) => Err(super::last_errno()),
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
    // SAFETY: no byte is written to the local address, since the length is zero.
    unsafe { read(pid, 0, 0, 0, probe) }
}

/// # Safety
/// If `pid` is this process, `remote` is writable for `length` bytes.
pub unsafe fn write(pid: Pid, local: u64, remote: u64, length: usize) -> Result<(), Errno> {
    let (from, into) = (span(local, length), span(remote, length));
    // SAFETY: the kernel checks both spans, and only reads the local one.
    whole(unsafe { libc::process_vm_writev(pid, &from, 1, &into, 1, 0) }, length)
}
