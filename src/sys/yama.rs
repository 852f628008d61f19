//! Lets local peers copy this process's memory where Yama's `ptrace_scope` is 1.
//!
//! There a process is open only to its ancestors, and to one ptracer that it names, with that one's
//! descendants. The ptracer is the first peer itself, and moves up the process tree only as far as
//! each later peer needs.

use super::fork::PerProcess;
use super::process::Pid;
use super::{stdio, thread};
use rustix::fd::AsRawFd;
use rustix::io::retry_on_intr;
use rustix::process::{self, WaitOptions};
use std::ffi::{c_int, c_void};

const DEEPEST_TREE: usize = 256;
const NOBODY: Pid = 0;
/// The program has opened this process by itself.
const NOT_OURS: Pid = -1;

/// The process that this one has named. A forked child inherits no ptracer.
static PTRACER: PerProcess<Pid> = PerProcess::new();

/// `kernel.yama.ptrace_scope`, or zero without Yama.
pub fn scope() -> u32 {
    let text = stdio::read_text("/proc/sys/kernel/yama/ptrace_scope");
    text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}

/// Opens this process to a peer, where the scope is 1. The peer's trial read tells the outcome.
pub fn admit(peer: Pid) {
    let own = std::process::id() as Pid;
    // The /proc of another PID namespace would name strangers.
    let is_own_proc = || {
        std::fs::read_link("/proc/self").is_ok_and(|to| to.as_os_str() == own.to_string().as_str())
    };
    if !is_own_proc() {
        return;
    }
    let mut named = PTRACER.lock();
    *named = widen(own, *named, peer).unwrap_or(*named);
}

/// Names a ptracer that covers the peer as well as `named` does its own, and returns it.
fn widen(own: Pid, named: Pid, peer: Pid) -> Option<Pid> {
    // Most peers are children of the launcher, and one file tells that.
    if named == NOT_OURS || peer <= 1 || named != NOBODY && parent(&peer) == Some(named) {
        return None;
    }
    let ours = lineage(own);
    if ours.contains(&peer) {
        return None;
    }
    // The kernel forgets a ptracer that has ended.
    let wanted = if named == NOBODY || session(named).is_none() {
        peer
    } else {
        let covered = lineage(named);
        let common = lineage(peer).into_iter().find(|pid| covered.contains(pid))?;
        // Above a session are sshd, terminals and service managers, which start no one job.
        let is_of_job = |pid| session(pid) == session(peer) || is_hydra(pid);
        Some(common).filter(|&pid| pid != named && is_of_job(pid))?
    };
    if !ours.contains(&named) && is_open_to_children() {
        return Some(NOT_OURS);
    }
    let ptracer = process::PTracer::ProcessID(process::Pid::from_raw(wanted)?);
    process::set_ptracer(ptracer).ok().map(|()| wanted)
}

fn parent(pid: &Pid) -> Option<Pid> {
    // The state and the parent follow the name, which may hold any bytes.
    let stat = stdio::read_text(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

/// Returns a process and its ancestors, nearest first, without init.
fn lineage(pid: Pid) -> Vec<Pid> {
    std::iter::successors(Some(pid), parent).take_while(|&pid| pid > 1).take(DEEPEST_TREE).collect()
}

/// MPICH's launcher gives each rank a session of its own.
fn is_hydra(pid: Pid) -> bool {
    stdio::read_text(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "hydra_pmi_proxy\n")
}

fn session(pid: Pid) -> Option<Pid> {
    // SAFETY: `getsid` takes any number, and touches no memory.
    Some(unsafe { libc::getsid(pid) }).filter(|&session| session >= 0)
}

/// Whether a child may trace this process: by a privilege, or because the ptracer is this process,
/// an ancestor, or anyone. No call reads the ptracer, so a child tries it. That child shares this
/// memory, raises no SIGCHLD, and reads a file that needs the same permission as a copy.
pub fn is_open_to_children() -> bool {
    extern "C" fn fails_to_read(file: *mut c_void) -> c_int {
        let mut byte = 0u8;
        // SAFETY: the byte is writable. Unlike `read`, this is no cancellation point.
        (unsafe { libc::syscall(libc::SYS_read, file, &raw mut byte, 1usize) } != 1).into()
    }
    let _stdio = stdio::guard();
    let Ok(file) = std::fs::File::open("/proc/self/personality") else { return false };
    let mut stack = vec![0u128; 4096];
    let (top, flags) =
        (stack.as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES);
    // SAFETY: the stack is aligned, this thread stands still until the child has ended, and no
    // signal handler runs in the child.
    let child = thread::without_signals(|| unsafe {
        libc::clone(fails_to_read, top.cast(), flags, file.as_raw_fd() as usize as *mut c_void)
    });
    let any_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
    let wait = || retry_on_intr(|| process::waitpid(process::Pid::from_raw(child), any_kind));
    child > 0 && matches!(wait(), Ok(Some((_, status))) if status.exit_status() == Some(0))
}
