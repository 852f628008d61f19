//! Shared memory that has no name in any file system, and cannot shrink.

use super::process::Pid;
use super::shortage::lacks_resources;
use super::{refused, stdio};
use crate::base::{Error, ErrorKind, Result, Slice};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, geteuid, getrlimit};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// Offsets are used once each, and this many bytes of them outlast any process.
const LONGEST_FILE: u64 = 1 << 56;
const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A sparse memfd that holds many segments, so that they need one descriptor in all. A page takes
/// memory from its first use until it is discarded.
pub struct SharedFile {
    file: OwnedFd,
    length: u64,
}

impl SharedFile {
    /// Makes a file that is as long as this process may make one, and fails unless that is `least`.
    pub fn create(name: &str, least: usize) -> Result<Self> {
        // Past this limit the kernel would end the process with SIGXFSZ.
        let length = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX).min(LONGEST_FILE);
        let create = || {
            if length < least as u64 {
                return Err(Errno::FBIG);
            }
            let _stdio = stdio::guard();
            let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            fs::ftruncate(&file, length)?;
            fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
            Ok(Self { file, length })
        };
        create().map_err(refused("create shared memory"))
    }

    /// Opens the file with this name that another process holds, through /proc. It returns `None`
    /// where the process has no such file or does not let this one in, or where it is another user's.
    pub fn open(pid: Pid, descriptor: u32, name: &str) -> Result<Option<Self>> {
        let path = format!("/proc/{pid}/fd/{descriptor}");
        // The numbers may be stale, and merely opening some other file could have effects.
        let expected = format!("/memfd:{name} (deleted)");
        if !std::fs::read_link(&path).is_ok_and(|target| target.as_os_str() == &*expected) {
            return Ok(None);
        }
        let _stdio = stdio::guard();
        let flags = OFlags::RDWR | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        match retry_on_intr(|| fs::open(&path, flags, Mode::empty())) {
            Ok(file) => Ok(Self::adopt(file).ok()),
            Err(errno) if lacks_resources(errno) => Err(refused("open a peer's memory")(errno)),
            Err(_) => Ok(None),
        }
    }

    /// Takes a peer's file, if that cannot shrink under its mappings.
    pub fn adopt(file: OwnedFd) -> Result<Self> {
        let is_sealed = fs::fcntl_get_seals(&file).is_ok_and(|it| it.contains(SealFlags::SHRINK));
        match fs::fstat(&file) {
            Ok(status) if is_sealed && status.st_uid == geteuid().as_raw() => {
                Ok(Self { file, length: status.st_size as u64 })
            }
            _ => Err(Error::new(
                ErrorKind::Protocol,
                "its shared memory is unsealed, or another user's",
            )),
        }
    }

    /// Whether a segment can lie at this offset.
    pub fn holds(&self, offset: u64, length: usize) -> bool {
        let end = offset.checked_add(length as u64);
        length > 0
            && offset.is_multiple_of(rustix::param::page_size() as u64)
            && end.is_some_and(|end| end <= self.length)
    }

    /// Maps a segment. The mapping outlives the descriptor.
    pub fn map(&self, offset: u64, length: usize) -> Result<Mapping> {
        if !self.holds(offset, length) {
            return Err(Error::new(ErrorKind::Protocol, "it named memory outside its file"));
        }
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { mm::mmap(null_mut(), length, ACCESS, MapFlags::SHARED, self, offset) };
        Ok(Mapping::new(start.map_err(refused("map shared memory"))?.cast(), length, offset))
    }

    /// Sees to it that running out of memory is an error here, and not a SIGBUS in a segment later.
    /// Only a kernel that never overcommits raises that, so elsewhere the pages come on first use.
    pub fn commit(&self, offset: u64, length: usize) -> Result<()> {
        if !is_overcommit_off() {
            return Ok(());
        }
        // A signal makes the kernel give back all that the call has allocated so far.
        let allocate = || fs::fallocate(self, FallocateFlags::empty(), offset, length as u64);
        super::thread::without_signals(|| retry_on_intr(allocate))
            .map_err(refused("create shared memory"))
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

pub fn is_overcommit_off() -> bool {
    // It holds the setting's digit, once that has been read. A lock would not be safe across a fork.
    static MODE: AtomicU8 = AtomicU8::new(0);
    if MODE.load(Relaxed) == 0 {
        let text = stdio::read_text("/proc/sys/vm/overcommit_memory").unwrap_or_default();
        MODE.store(text.bytes().next().unwrap_or(b'2'), Relaxed);
    }
    MODE.load(Relaxed) == b'2'
}

/// How far apart segments of this length lie in a file.
pub fn whole_pages(length: usize) -> u64 {
    (length as u64).next_multiple_of(rustix::param::page_size() as u64)
}

/// A clone shares the mapping, which lasts as long as any of them.
#[derive(Clone)]
pub struct Mapping {
    start: NonNull<u8>,
    length: usize,
    pages: Arc<Pages>,
}

/// The range is unmapped when this is dropped.
struct Pages {
    address: usize,
    length: usize,
    offset: u64,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}

impl Mapping {
    fn new(start: *mut u8, length: usize, offset: u64) -> Self {
        let pages = Pages { address: start as usize, length, offset };
        let start = NonNull::new(start).expect("mmap gives no null");
        Self { start, length, pages: pages.into() }
    }

    /// Maps zeroed memory that only forked children share. Unlike a file, it is held to the kernel's
    /// overcommit policy, and so this refuses the lengths that `malloc` would.
    pub fn anonymous(length: usize) -> Result<Self> {
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { mm::mmap_anonymous(null_mut(), length, ACCESS, MapFlags::SHARED) };
        Ok(Self::new(start.map_err(refused("reserve shared memory"))?.cast(), length, 0))
    }

    /// The start is aligned to a page.
    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// Returns where the segment lies in its file.
    pub fn offset(&self) -> u64 {
        self.pages.offset
    }

    /// Frees the pages, in every process that maps them. They then read as zeros.
    pub fn discard(&self) {
        self.discard_part(0..self.length);
    }

    /// Like [`Self::discard`], for a range that begins at a page.
    pub fn discard_part(&self, range: std::ops::Range<usize>) {
        assert!(range.end <= self.length);
        let start = self.start().wrapping_add(range.start).cast();
        // SAFETY: the range stays mapped, and its bytes change only as a peer could change them. The
        // kernel discards no locked page, and `mlockall` locks them all.
        unsafe {
            let _ = mm::munlock(start, range.len());
            let _ = mm::madvise(start, range.len(), Advice::LinuxRemove);
        }
    }

    /// Returns all the bytes, as a slice that keeps them mapped.
    pub fn slice(&self) -> Slice {
        // SAFETY: the pages are readable and writable until the last holder of `Pages` is dropped.
        unsafe { Slice::owned(self.start(), self.length, Box::new(self.pages.clone())) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and whatever points into it holds a `Mapping`.
        let _ = unsafe { mm::munmap(self.address as *mut _, self.length) };
    }
}
