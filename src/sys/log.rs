//! Lines on standard error: those that `TAGWIRE_LOG` asks for, and the few that need no asking.

use rustix::io::{FdFlags, fcntl_getfd};
use std::fmt::Display;
use std::io::{self, Write};
use std::ptr::null_mut;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Off,
    /// Fallbacks and refused connections.
    Warn,
    /// Also each peer's path, and its end.
    Info,
}

#[derive(Clone)]
pub struct Log {
    pub level: Level,
    pub worker: String,
}

impl Log {
    /// Prints a line if `TAGWIRE_LOG` asks for its level.
    #[cold]
    pub fn line(&self, level: Level, text: impl Display) {
        if level <= self.level {
            self.notice(text);
        }
    }

    /// Prints a line whatever the level, for what a user must hear of: a stall or a lost path. The
    /// caller sees to it that each is said once.
    #[cold]
    pub fn notice(&self, text: impl Display) {
        // Where the program closed its standard error, descriptor 2 may be anyone's socket or
        // segment. Those of Tagwire are close-on-exec, which an inherited stream cannot be.
        if fcntl_getfd(io::stderr()).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC)) {
            // The line goes in one write, so that the lines of many processes do not mix.
            let line = format!("tagwire: {}: {text}\n", self.worker);
            without_sigpipe(|| io::stderr().write_all(line.as_bytes()));
        }
    }
}

/// Runs a write with SIGPIPE blocked in this thread, and takes back the signal if it raised one.
fn without_sigpipe(write: impl FnOnce() -> io::Result<()>) {
    // SAFETY: zeros are a valid `sigset_t` and `timespec`, and each pointer is to a local or is a
    // null that the call allows.
    unsafe {
        let [mut sigpipe, mut blocked, mut pending]: [libc::sigset_t; 3] = std::mem::zeroed();
        libc::sigaddset(&mut sigpipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe, &mut blocked);
        libc::sigpending(&mut pending);
        let raised = write().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        // One that was pending before is the program's own, and stays.
        if raised && libc::sigismember(&pending, libc::SIGPIPE) == 0 {
            libc::sigtimedwait(&sigpipe, null_mut(), &std::mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, null_mut());
    }
}
