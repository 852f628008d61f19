//! Shared memory that has no name and cannot shrink.

use super::{numa, refused};
use crate::base::{Error, ErrorKind, Result};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use std::ptr::NonNull;
use std::sync::Arc;

/// A clone shares the mapping, which lasts as long as any of them.
#[derive(Clone)]
pub struct Mapping {
    start: NonNull<u8>,
    length: usize,
    _pages: Arc<Pages>,
}

/// The address and the length of a mapping, which is unmapped when this is dropped.
struct Pages(usize, usize);

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}

/// A file of this length that has no pages yet.
fn sealed_file(name: &str, length: usize) -> rustix::io::Result<OwnedFd> {
    // Past this limit the kernel would end the process with SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < length as u64) {
        return Err(Errno::FBIG);
    }
    let _stdio = super::stdio::guard();
    let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, length as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

impl Mapping {
    /// Zeroed memory with all its pages, and the descriptor that shares it. Running out is an error
    /// here, not a SIGBUS later.
    pub fn create(name: &str, length: usize) -> Result<(Self, OwnedFd)> {
        Self::create_on(None, name, length)
    }

    /// Like [`Self::create`], with the pages on a NUMA node if the kernel will put them there.
    pub fn create_on(node: Option<u32>, name: &str, length: usize) -> Result<(Self, OwnedFd)> {
        let failed = refused("create shared memory");
        let file = sealed_file(name, length).map_err(&failed)?;
        // A file takes a policy only through a mapping, and needs it before it has pages.
        if let Some(node) = node
            && let Ok(empty) = Self::map(file.as_fd(), length)
        {
            numa::prefer(empty.start(), length, node);
        }
        // A signal makes the kernel give back all that the call has allocated so far.
        let allocate = || fs::fallocate(&file, FallocateFlags::empty(), 0, length as u64);
        super::thread::without_signals(|| retry_on_intr(allocate)).map_err(&failed)?;
        Ok((Self::map(file.as_fd(), length)?, file))
    }

    /// Like [`Self::create`], but a page takes memory only once it is touched, as with `malloc`.
    pub fn reserve(name: &str, length: usize) -> Result<(Self, OwnedFd)> {
        let failed = refused("reserve shared memory");
        // The kernel holds an anonymous mapping to its overcommit policy, and a file to none. So a
        // trial mapping refuses the lengths that `malloc` would.
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let trial =
            unsafe { mm::mmap_anonymous(std::ptr::null_mut(), length, access, MapFlags::SHARED) };
        drop(Pages(trial.map_err(&failed)? as usize, length));
        let file = sealed_file(name, length).map_err(&failed)?;
        Ok((Self::map(file.as_fd(), length)?, file))
    }

    /// Maps all of a peer's memory, if its length is in range.
    pub fn adopt(file: impl AsFd, lengths: std::ops::RangeInclusive<usize>) -> Result<Self> {
        let sealed =
            fs::fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
        let length = fs::fstat(&file).map_err(refused("inspect shared memory"))?.st_size as usize;
        if !sealed || !lengths.contains(&length) {
            return Err(Error::new(
                ErrorKind::Protocol,
                "its shared memory is unsealed or of a wrong size",
            ));
        }
        Self::map(file, length)
    }

    fn map(file: impl AsFd, length: usize) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start =
            unsafe { mm::mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, file, 0) }
                .map_err(refused("map shared memory"))?;
        Ok(Self {
            start: NonNull::new(start.cast()).expect("mmap gives no null"),
            length,
            _pages: Pages(start as usize, length).into(),
        })
    }

    /// Aligned to a page.
    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn length(&self) -> usize {
        self.length
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and whatever points into it holds a `Mapping`.
        let _ = unsafe { mm::munmap(self.0 as *mut _, self.1) };
    }
}
