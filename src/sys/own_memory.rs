//! The addresses that stay this process's ordinary memory, so that no device can be mapped there.
//!
//! They are the heap below the program break, the program's static data and the first thread's
//! stack. Any other mapping may be unmapped at any time, and its addresses given to a GPU.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

unsafe extern "C" {
    /// The C library keeps the program break here.
    safe static __curbrk: AtomicUsize;
}

pub struct OwnMemory {
    heap_start: usize,
    fixed: Vec<Range<usize>>,
}

impl OwnMemory {
    /// It leaves out what /proc does not tell.
    pub fn find() -> Self {
        let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        let named = |name: &'static str| {
            maps.lines()
                .filter(move |line| line.split_whitespace().skip(5).eq([name]))
                .filter_map(range_of)
        };
        // Under valgrind the kernel's heap is not the program's.
        let is_ours =
            named("[heap]").any(|heap| heap.contains(&__curbrk.load(Relaxed).wrapping_sub(1)));
        let heap_start =
            named("[heap]").next().filter(|_| is_ours).map_or(usize::MAX, |heap| heap.start);
        Self { heap_start, fixed: named("[stack]").chain(program_segments()).collect() }
    }

    #[inline(always)]
    pub fn heap_contains(&self, address: usize) -> bool {
        (self.heap_start..__curbrk.load(Relaxed)).contains(&address)
    }

    #[inline]
    pub fn contains(&self, address: usize) -> bool {
        self.heap_contains(address) || self.fixed.iter().any(|range| range.contains(&address))
    }
}

/// Whether a load from an address would succeed. It takes a system call.
#[cold]
pub fn is_readable(address: u64) -> bool {
    const SET_BYTES: u64 = 8;
    // SAFETY: the kernel reads the signal set before it refuses the operation, and changes nothing.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, -1, address & !(SET_BYTES - 1), 0usize, SET_BYTES)
    };
    std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}

fn range_of(line: &str) -> Option<Range<usize>> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

fn program_segments() -> Vec<Range<usize>> {
    /// The program comes first among the loaded objects, so this stops after one.
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        found: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes an object that it has, and `found` is the vector below.
        unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let loaded = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
            (*found.cast::<Vec<Range<usize>>>()).extend(loaded.rev().map(|header| {
                let start = ((*info).dlpi_addr + header.p_vaddr) as usize;
                start..start + header.p_memsz as usize
            }));
        }
        1
    }
    let mut found: Vec<Range<usize>> = Vec::new();
    // SAFETY: the callback takes this argument for what it is, and is done with it on return.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}
