//! Before `main`, Rust's runtime ignores SIGPIPE and opens /dev/null on each closed standard stream.
//! The job gets them as this process did.

#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

#[derive(Clone, Copy)]
struct Inherited {
    sigpipe: libc::sighandler_t,
    is_closed: [bool; 3],
}

static AT_START: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_THE_RUNTIME: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: zeros are a valid `sigaction`, and both calls only read the process's state.
    AT_START.get_or_init(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        let is_closed = [0, 1, 2].map(|stream| libc::fcntl(stream, libc::F_GETFD) < 0);
        Inherited { sigpipe: action.sa_sigaction, is_closed }
    });
}

pub fn restore_for(command: &mut Command) {
    let Some(&Inherited { sigpipe, is_closed }) = AT_START.get() else { return };
    // SAFETY: both calls are async-signal-safe, and a new process has no handler, so `sigpipe` is
    // SIG_DFL or SIG_IGN. The streams stay open until `exec` has succeeded.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGPIPE, sigpipe);
            for (stream, _) in (0..).zip(is_closed).filter(|(_, is_closed)| *is_closed) {
                libc::fcntl(stream, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(())
        });
    }
}
