//! Keeps descriptors 0, 1 and 2 out of Tagwire's hands in a program that has closed them.
//!
//! The kernel gives out the lowest free number, so what such a program prints would go into a
//! socket. Moving a new descriptor afterwards is too late for a thread that prints meanwhile, and
//! impossible for one that a library keeps. So the free numbers are filled while descriptors are
//! made, with placeholders on which reads and writes fail just as on a closed descriptor.

use super::fork::PerProcess;
use rustix::fd::IntoRawFd;
use rustix::fs::{self, Mode, OFlags};
use std::io;
use std::os::fd::RawFd;
use std::path::Path;

#[derive(Default)]
struct Placeholders {
    guards: usize,
    numbers: Vec<RawFd>,
}

static PLACEHOLDERS: PerProcess<Placeholders> = PerProcess::new();

#[must_use]
pub struct Guard(());

/// While the result lasts, no new descriptor gets a number below 3. Guards may nest.
pub fn guard() -> Guard {
    let mut held = PLACEHOLDERS.lock();
    held.guards += 1;
    while (0..3).any(|number| flags_of(number).is_none())
        && let Ok(placeholder) = fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
    {
        held.numbers.push(placeholder.into_raw_fd());
    }
    Guard(())
}

impl Drop for Guard {
    fn drop(&mut self) {
        let mut held = PLACEHOLDERS.lock();
        held.guards -= 1;
        while held.guards == 0
            && let Some(number) = held.numbers.pop()
        {
            // Another thread may have put a file there with `dup2`, and that must stay.
            if flags_of(number).is_some_and(|flags| flags & libc::O_PATH != 0) {
                // SAFETY: the number is a placeholder's, which nothing else owns.
                unsafe { rustix::io::close(number) };
            }
        }
    }
}

/// Gives a descriptor's status flags, or `None` where the number is free.
fn flags_of(number: RawFd) -> Option<libc::c_int> {
    // SAFETY: this request takes any number, and changes nothing.
    Some(unsafe { libc::fcntl(number, libc::F_GETFL) }).filter(|&flags| flags >= 0)
}

/// Reads a short file without ever taking descriptor 0, 1 or 2, which the program may have closed.
/// Bytes that are not UTF-8 are replaced.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    let _stdio = guard();
    std::fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}
