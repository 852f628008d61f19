//! The owner's side of robust futexes: the list of words that the kernel marks when a thread dies.
//!
//! The list is the thread's own and not that of pthread mutexes, whose links would lie in the shared
//! memory, where a peer could redirect them. The kernel finds each word at one fixed distance from
//! its link. So each word's page is mapped once more, right behind a private page for the link.

use super::refused;
use crate::base::Result;
use rustix::fd::AsFd;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::param::page_size;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

/// The kernel ignores the entries past this many (`ROBUST_LIST_LIMIT`).
const MOST_ENTRIES: usize = 2048;

/// A word of shared memory that is ready to be listed.
pub struct RobustEntry {
    pages: *mut u8,
    offset: usize,
}

// SAFETY: the pages belong to the process, and are reached only through atomics.
unsafe impl Send for RobustEntry {}

impl RobustEntry {
    /// Takes the word at `offset` of a shared file. It panics unless that is in the first page, and
    /// is aligned for a pointer.
    pub fn new(file: impl AsFd, offset: usize) -> Result<Self> {
        let (page, access) = (page_size(), ProtFlags::READ | ProtFlags::WRITE);
        assert!(offset < page && offset.is_multiple_of(align_of::<AtomicUsize>()));
        let failed = refused("map shared memory");
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let pages = unsafe { mm::mmap_anonymous(null_mut(), 2 * page, access, MapFlags::PRIVATE) };
        let entry = Self { pages: pages.map_err(&failed)?.cast(), offset };
        let (second, flags) = (entry.pages.wrapping_add(page), MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: this replaces the second of the pages just mapped, which nothing refers to.
        unsafe { mm::mmap(second.cast(), page, access, flags, file, 0) }.map_err(&failed)?;
        Ok(entry)
    }

    fn link(&self) -> &AtomicUsize {
        // SAFETY: `new` checked that the offset is aligned and within the first page.
        unsafe { &*self.pages.add(self.offset).cast() }
    }

    fn word(&self) -> &AtomicU32 {
        // SAFETY: this is the same offset in the second page, which `self` keeps mapped too.
        unsafe { &*self.pages.add(page_size() + self.offset).cast() }
    }
}

impl Drop for RobustEntry {
    fn drop(&mut self) {
        // SAFETY: `new` mapped both pages, and references into them borrow `self`.
        let _ = unsafe { mm::munmap(self.pages.cast(), 2 * page_size()) };
    }
}

/// The kernel's `robust_list_head`. The list is circular, and ends at `first`.
#[repr(C)]
struct Head {
    first: AtomicUsize,
    futex_offset: usize,
    pending: usize,
}

/// The words that the calling thread owns. The kernel may read the list after any instruction, so
/// each store is sequentially consistent and leaves it whole.
pub struct RobustList {
    head: Box<Head>,
    /// The C library's own head, to be put back. It is `None` where the kernel has no robust lists.
    replaced: Option<*mut libc::c_void>,
    /// The entries in the list's order, each under its owner's number.
    entries: Vec<(u64, RobustEntry)>,
}

impl RobustList {
    pub fn install() -> Self {
        let head = Box::new(Head { first: 0.into(), futex_offset: page_size(), pending: 0 });
        head.first.store(head.first.as_ptr() as usize, SeqCst);
        let (mut replaced, mut length) = (null_mut(), 0usize);
        // SAFETY: the first call writes two locals. The head stays in its box until `drop` has
        // taken it from the kernel again.
        let is_set = unsafe {
            libc::syscall(libc::SYS_get_robust_list, 0, &raw mut replaced, &raw mut length) == 0
                && libc::syscall(libc::SYS_set_robust_list, &raw const *head, size_of::<Head>())
                    == 0
        };
        Self { head, replaced: is_set.then_some(replaced), entries: Vec::new() }
    }

    /// The link that leads to the entry at a position.
    fn link_to(&self, position: usize) -> &AtomicUsize {
        position.checked_sub(1).map_or(&self.head.first, |before| self.entries[before].1.link())
    }

    /// Makes this thread a word's owner. Where the kernel would not mark the word it stays zero,
    /// which tells peers to watch for the process's end in another way.
    pub fn add(&mut self, number: u64, entry: RobustEntry) {
        if self.replaced.is_some() && self.entries.len() < MOST_ENTRIES {
            entry.link().store(self.head.first.as_ptr() as usize, SeqCst);
            self.link_to(self.entries.len()).store(entry.link().as_ptr() as usize, SeqCst);
            entry.word().store(rustix::thread::gettid().as_raw_nonzero().get() as u32, SeqCst);
            self.entries.push((number, entry));
        }
    }

    /// Leaves the word that was added under this number with no owner, if there is one.
    pub fn remove(&mut self, number: u64) {
        if let Some(position) = self.entries.iter().position(|(listed, _)| *listed == number) {
            let (_, entry) = self.entries.remove(position);
            entry.word().store(0, SeqCst);
            self.link_to(position).store(entry.link().load(SeqCst), SeqCst);
        }
    }
}

impl Drop for RobustList {
    fn drop(&mut self) {
        if let Some(replaced) = self.replaced {
            // SAFETY: this is the head that the C library set for this thread, and it has this size.
            unsafe { libc::syscall(libc::SYS_set_robust_list, replaced, size_of::<Head>()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::mapping::{Mapping, SharedFile};
    use crate::sys::robust::is_running;

    #[test]
    fn the_end_of_a_thread_marks_each_word_that_it_still_owns() {
        let files = [(); 4].map(|()| SharedFile::create("test", 4096).unwrap());
        let segments = files.map(|file| (file.map(0, 4096).unwrap(), file));
        let states = || {
            // SAFETY: the word lies within the mapping, is aligned, and is used only atomically.
            let word = |mapping: &Mapping| unsafe { &*mapping.start().add(128).cast() };
            segments.each_ref().map(|(mapping, _)| is_running(word(mapping)))
        };
        let entries = segments.each_ref().map(|(_, file)| RobustEntry::new(file, 128).unwrap());
        let owner = std::thread::spawn(|| {
            let mut list = RobustList::install();
            (0..).zip(entries).for_each(|(number, entry)| list.add(number, entry));
            list.remove(0);
            list.remove(2);
            std::mem::forget(list);
        });
        owner.join().unwrap();
        assert_eq!(states(), [None, Some(false), None, Some(false)]);
    }
}
