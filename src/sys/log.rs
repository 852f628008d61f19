//! Where Tagwire's lines go: to a C host's callback, to a Rust host's logger, or to standard error.
//!
//! A line is *wanted* if `TAGWIRE_LOG` asks for its level, or if it is a notice. The callback takes
//! the wanted lines. Otherwise the logger of the `log` facade takes each line that its own filter
//! lets through, under the target `tagwire`. A wanted line that neither takes is printed. The library
//! never installs a logger.

use super::exit::lock_briefly;
use super::fork::PerProcess;
use rustix::io::{FdFlags, fcntl_getfd};
use std::fmt::Display;
use std::io::{self, Write};
use std::ptr::null_mut;

/// `Warn` is for fallbacks and refused connections, and `Info` for each peer's path and its end.
pub use ::log::LevelFilter as Level;

const TARGET: &str = "tagwire";

/// It is given a line's level, and its text with the worker's name in front.
pub type Callback = Box<dyn FnMut(Level, &str) + Send>;

static CALLBACK: PerProcess<Option<Callback>> = PerProcess::new();

/// Replaces the callback. The old one is not running once this has returned.
pub fn set_callback(callback: Option<Callback>) {
    *CALLBACK.lock() = callback;
}

/// One worker's log.
#[derive(Clone)]
pub struct Log {
    /// The level that `TAGWIRE_LOG` asks for.
    pub level: Level,
    pub worker: String,
}

impl Log {
    /// Whether a line of this level would go anywhere. It spares the work of finding what to say.
    pub fn is_enabled(&self, level: Level) -> bool {
        level <= self.level || level_for_logger(level).is_some()
    }

    /// Logs a line, if `TAGWIRE_LOG` or the host's logger asks for its level.
    #[cold]
    pub fn line(&self, level: Level, text: impl Display) {
        self.emit(level, level <= self.level, &text);
    }

    /// Logs a warning whatever the level, for what a user must hear of: a stall or a lost path. The
    /// caller sees to it that each is said once.
    #[cold]
    pub fn notice(&self, text: impl Display) {
        self.emit(Level::Warn, true, &text);
    }

    /// Gives a notice for the first of a process's peers that a cause affects, and a warning for the others.
    #[cold]
    pub fn notice_once(&self, cause: &str, text: impl Display) {
        static TOLD: PerProcess<std::collections::BTreeSet<String>> = PerProcess::new();
        let is_first = TOLD.lock().insert(cause.into());
        if is_first { self.notice(text) } else { self.line(Level::Warn, text) }
    }

    fn emit(&self, level: Level, is_wanted: bool, text: &dyn Display) {
        let worker = &self.worker;
        // A line may be logged at exit, by a thread that was in the callback when it began to exit.
        if is_wanted
            && let Some(mut callback) = CALLBACK.get().and_then(lock_briefly)
            && let Some(callback) = &mut *callback
        {
            callback(level, &format!("{worker}: {text}"));
        } else if let Some(level) = level_for_logger(level) {
            ::log::log!(target: TARGET, level, "{worker}: {text}");
        } else if is_wanted {
            print(&format!("tagwire: {worker}: {text}\n"));
        }
    }
}

/// Logs a warning of a front end's where Tagwire's own lines go, whatever `TAGWIRE_LOG` says. It is
/// safe in a program that has closed its standard error. `source` takes the place of a worker's name.
pub fn notice(source: &str, text: &str) {
    Log { level: Level::Off, worker: source.into() }.notice(text);
}

/// The facade's form of a level, if the host has a logger that takes such records.
fn level_for_logger(level: Level) -> Option<::log::Level> {
    level.to_level().filter(|&level| ::log::log_enabled!(target: TARGET, level))
}

/// Writes to standard error in one call, so that the lines of many processes do not mix.
fn print(line: &str) {
    // Where the program closed its standard error, descriptor 2 may be anyone's socket or segment.
    // Those of Tagwire are close-on-exec, which an inherited stream cannot be.
    if fcntl_getfd(io::stderr()).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC)) {
        without_sigpipe(|| io::stderr().write_all(line.as_bytes()));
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
