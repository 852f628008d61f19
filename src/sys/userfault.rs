//! The kernel's events for pages that are unmapped, discarded or moved, from userfaultfd.
//!
//! Mappings are registered for write-protection faults, and no page is ever write-protected. So there
//! are events and no faults, and no access by the program or by its system calls is held up.

use super::fork::Unshared;
use super::stdio;
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_CONTINUE, UFFDIO_REGISTER, UFFDIO_UNREGISTER};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd};
use rustix::io::{Errno, Result};
use rustix::mm::{UserfaultfdFlags, userfaultfd};
use std::ops::Range;

/// A forked child does not keep the descriptor, which stands for its parent's memory.
pub struct Userfault(Unshared);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// The range lies in one registered mapping, and the event of each change so far has been read.
    Registered,
    /// Some change has an event that is still to be read.
    Changing,
    /// Some of the range is not registered, or no longer mapped.
    Unregistered,
}

/// One of the process's mappings.
pub struct Area {
    pub range: Range<u64>,
    /// Only in such a mapping does every loss of a page raise an event. A file's pages, shared memory's among
    /// them, can be taken away through a descriptor or by another process.
    pub is_private_and_anonymous: bool,
}

/// The process's mappings in the order of their addresses, or none if they cannot be read.
pub fn areas() -> Vec<Area> {
    let parse = |line: &str| {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let (rights, inode) = (fields.next()?, fields.nth(2)?);
        Some(Area {
            range: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
            is_private_and_anonymous: rights.ends_with('p') && inode == "0",
        })
    };
    stdio::read_text("/proc/self/maps").unwrap_or_default().lines().filter_map(parse).collect()
}

/// Before Linux 5.15 the kernel has a flag, not a count, for changes whose events are unread, and
/// the first of two threads' changes clears it. A feature of 5.18 tells a kernel with backports.
fn counts_changes(features: u64) -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let version: Vec<u32> = release.split('.').map_while(|part| part.parse().ok()).collect();
    features & u64::from(UFFD_FEATURE_EXACT_ADDRESS) != 0 || version[..] >= [5, 15][..]
}

fn span(range: &Range<u64>) -> uffdio_range {
    uffdio_range { start: range.start, len: range.end - range.start }
}

/// Every range that these methods take is of whole pages.
impl Userfault {
    pub fn open() -> Result<Self> {
        let _stdio = stdio::guard();
        // An ordinary user may have a descriptor that takes no faults from within the kernel.
        let flags = UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY)
            | UserfaultfdFlags::CLOEXEC
            | UserfaultfdFlags::NONBLOCK;
        // SAFETY: no request that this file makes changes the contents of memory.
        let file = Self(unsafe { userfaultfd(flags) }?.into());
        let features = UFFD_FEATURE_PAGEFAULT_FLAG_WP
            | UFFD_FEATURE_EVENT_UNMAP
            | UFFD_FEATURE_EVENT_REMOVE
            | UFFD_FEATURE_EVENT_REMAP;
        let mut api = uffdio_api { api: UFFD_API.into(), features: features.into(), ioctls: 0 };
        // SAFETY: `UFFDIO_API` takes a `uffdio_api`.
        unsafe { file.request(UFFDIO_API, &mut api) }?;
        if counts_changes(api.features) { Ok(file) } else { Err(Errno::NOTSUP) }
    }

    /// # Safety
    /// The argument is of the request's type.
    unsafe fn request<T>(&self, request: u32, argument: &mut T) -> Result<()> {
        // SAFETY: the descriptor is a userfaultfd, and the caller gives the type that the request takes.
        match unsafe { libc::ioctl(self.as_fd().as_raw_fd(), request as _, &raw mut *argument) } {
            0 => Ok(()),
            _ => Err(super::last_errno()),
        }
    }

    /// From now on a thread that changes the range blocks until its event is read. It does nothing
    /// to a range that this descriptor has, and fails for one that another has.
    pub fn register(&self, range: &Range<u64>) -> Result<()> {
        let mode = UFFDIO_REGISTER_MODE_WP.into();
        let mut wanted = uffdio_register { range: span(range), mode, ioctls: 0 };
        // SAFETY: `UFFDIO_REGISTER` takes a `uffdio_register`.
        unsafe { self.request(UFFDIO_REGISTER, &mut wanted) }
    }

    pub fn unregister(&self, range: &Range<u64>) -> Result<()> {
        // SAFETY: `UFFDIO_UNREGISTER` takes a `uffdio_range`.
        unsafe { self.request(UFFDIO_UNREGISTER, &mut span(range)) }
    }

    /// The state of an anonymous range, in constant time. `Registered` may be by another descriptor.
    ///
    /// The kernel has no such query. The request to continue after a minor fault first checks for
    /// unread events, then for one registered mapping, and only then refuses anonymous memory.
    pub fn state(&self, range: &Range<u64>) -> State {
        let mut wanted = uffdio_continue { range: span(range), mode: 0, mapped: 0 };
        // SAFETY: `UFFDIO_CONTINUE` takes a `uffdio_continue`.
        match unsafe { self.request(UFFDIO_CONTINUE, &mut wanted) } {
            Err(Errno::INVAL) => State::Registered,
            Err(Errno::AGAIN) => State::Changing,
            _ => State::Unregistered,
        }
    }

    /// Reads one event, if there is one, and gives the start and length of each range that it has
    /// changed. It neither blocks nor allocates.
    pub fn read(&self, mut changed: impl FnMut(u64, u64)) -> Result<()> {
        let mut bytes = [0; size_of::<uffd_msg>()];
        rustix::io::read(self, &mut bytes)?;
        // The first byte is the event's kind, and three words of arguments follow the first word.
        let [_, first, second, third]: [u64; 4] = zerocopy::transmute!(bytes);
        match u32::from(bytes[0]) {
            UFFD_EVENT_UNMAP | UFFD_EVENT_REMOVE => changed(first, second.saturating_sub(first)),
            UFFD_EVENT_REMAP => [first, second].into_iter().for_each(|at| changed(at, third)),
            _ => {}
        }
        Ok(())
    }
}

impl AsFd for Userfault {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
