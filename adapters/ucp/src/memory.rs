//! Memory that a context maps for remote access.

use crate::abi::*;
use crate::boundary::{Failure, Result, guard_status, non_null};
use crate::context::Context;
use crate::param::check_memory_type;
use std::ffi::c_long;
use std::ptr::null_mut;
use tagwire::raw::RegionId;
use tagwire::{MemoryKind, Rights};

/// A `ucp_mem_h` points to this.
pub struct Memory {
    context: *const Context,
    pub region: RegionId,
    pub rights: Rights,
    pub start: *mut u8,
    length: usize,
    /// This is set if `start` is a mapping that was made for it, at the caller's fixed address.
    is_fixed: bool,
}

impl Memory {
    pub fn context(&self) -> &Context {
        // SAFETY: UCP has the caller unmap memory before it cleans up the context.
        unsafe { &*self.context }
    }
}

fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

fn refused(doing: &str) -> Failure {
    let cause = std::io::Error::last_os_error();
    Failure::new(Code::ERR_NO_MEMORY, format_args!("cannot {doing}: {cause}"))
}

/// Allocates memory at an address of the caller's choice, in place of whatever is there. Peers can
/// map it too, where a region's data starts on a page.
///
/// # Safety
/// Nothing uses the range, and it stays mapped until the region is destroyed.
unsafe fn allocate_at(
    context: &Context,
    start: *mut u8,
    length: usize,
    rights: Rights,
) -> Result<RegionId> {
    if !start.addr().is_multiple_of(page_size()) || start.is_null() {
        return Err(Failure::invalid("a fixed address must start a page"));
    }
    let (region, shared) = context.domain.allocate(length, rights)?;
    let flags = c_long::from(libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
    // SAFETY: an old length of zero asks for a second mapping of the same pages, which replaces only
    // the unused range. It is a bare system call because UCX's memory hooks, which the process may
    // have, drop the last argument of `mremap`.
    if unsafe { libc::syscall(libc::SYS_mremap, shared.as_ptr(), 0usize, length, flags, start) }
        != -1
    {
        return Ok(region);
    }
    // SAFETY: the region is new, so nothing is accessing it.
    unsafe { context.domain.destroy_region(region) }?;
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the mapping replaces only the unused range.
    if unsafe { libc::mmap(start.cast(), length, protection, flags, -1, 0) } == libc::MAP_FAILED {
        return Err(refused("map memory at the fixed address"));
    }
    // SAFETY: the range is now mapped, and stays so until the region is destroyed.
    let registered = unsafe { context.domain.register(start, length, rights) };
    if registered.is_err() {
        // SAFETY: the mapping is the one made above, which nothing else knows of.
        unsafe { libc::munmap(start.cast(), length) };
    }
    Ok(registered?)
}

fn rights_of(params: &MemMapParams) -> Rights {
    let granted = |bit| !has(params.field_mask, MemMapParams::PROT) || has(params.prot, bit);
    match (granted(PROT_REMOTE_READ), granted(PROT_REMOTE_WRITE)) {
        (true, true) => Rights::ALL,
        (true, false) => Rights::READ,
        (false, true) => Rights::WRITE,
        (false, false) => Rights::NONE,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_mem_map(
    context: Option<&Context>,
    params: Option<&MemMapParams>,
    memh_p: Option<&mut *mut Memory>,
) -> Code {
    guard_status("ucp_mem_map", || {
        let (context, params) = (non_null(context, "context")?, non_null(params, "params")?);
        let memh_p = non_null(memh_p, "memh_p")?;
        let named = |field| has(params.field_mask, field);
        if named(MemMapParams::EXPORTED_MEMH_BUFFER) {
            return Err(Failure::unsupported("an exported memory handle"));
        } else if !named(MemMapParams::LENGTH) || params.length > isize::MAX as usize {
            return Err(Failure::invalid("`params` names no length, or an impossible one"));
        }
        let flagged = |flag| named(MemMapParams::FLAGS) && has(params.flags, flag);
        let (length, rights) = (params.length, rights_of(params));
        let mut start = if named(MemMapParams::ADDRESS) { params.address } else { null_mut() };
        let memory_type =
            if named(MemMapParams::MEMORY_TYPE) { params.memory_type } else { MEMORY_HOST };
        let allocates = flagged(MEM_MAP_ALLOCATE) && length > 0;
        let is_fixed = allocates && flagged(MEM_MAP_FIXED);
        if !allocates && start.is_null() && length > 0 {
            return Err(Failure::invalid("there is neither an address nor the flag to allocate"));
        }
        check_memory_type(memory_type)?;
        let region = if !allocates {
            // SAFETY: UCP has the caller keep the range mapped until `ucp_mem_unmap`.
            unsafe { context.domain.register(start, length, rights) }?
        } else if ![MEMORY_HOST, context.unknown_memory].contains(&memory_type) {
            return Err(Failure::unsupported("allocating device memory"));
        } else if is_fixed {
            // SAFETY: with this flag the caller gives up the range, and only `ucp_mem_unmap` unmaps it.
            unsafe { allocate_at(context, start, length, rights) }?
        } else {
            let (region, made) = context.domain.allocate(length, rights)?;
            start = made.as_ptr();
            region
        };
        *memh_p =
            Box::into_raw(Box::new(Memory { context, region, rights, start, length, is_fixed }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_mem_unmap(context: Option<&Context>, memh: Option<Box<Memory>>) -> Code {
    guard_status("ucp_mem_unmap", || {
        // Open MPI unmaps an empty window's handle, which it never made.
        let Some(memory) = memh else { return Ok(()) };
        // SAFETY: UCP has the caller finish its own accesses first.
        unsafe { non_null(context, "context")?.domain.destroy_region(memory.region) }?;
        // SAFETY: `allocate_at` mapped it, and no peer reaches it any more.
        if memory.is_fixed && unsafe { libc::munmap(memory.start.cast(), memory.length) } != 0 {
            return Err(refused("unmap memory"));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_mem_query(memh: Option<&Memory>, attr: Option<&mut MemAttr>) -> Code {
    guard_status("ucp_mem_query", || {
        let (memory, attr) = (non_null(memh, "memh")?, non_null(attr, "attr")?);
        if has(attr.field_mask, MemAttr::ADDRESS) {
            attr.address = memory.start;
        }
        if has(attr.field_mask, MemAttr::LENGTH) {
            attr.length = memory.length;
        }
        if has(attr.field_mask, MemAttr::MEM_TYPE) {
            attr.mem_type = match memory.context().domain.memory_of(memory.start) {
                MemoryKind::Device => MEMORY_CUDA,
                MemoryKind::Managed => MEMORY_CUDA_MANAGED,
                _ => MEMORY_HOST,
            };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_mem_advise(
    _: *const Context,
    memh: Option<&Memory>,
    params: Option<&MemAdviseParams>,
) -> Code {
    const ALL: u64 = MemAdviseParams::ADDRESS | MemAdviseParams::LENGTH | MemAdviseParams::ADVICE;
    guard_status("ucp_mem_advise", || {
        let (memory, params) = (non_null(memh, "memh")?, non_null(params, "params")?);
        if params.field_mask & ALL != ALL || params.advice > MADV_WILLNEED {
            return Err(Failure::invalid(
                "`params` must name an address, a length and a known advice",
            ));
        }
        let (start, length) = (params.address, params.length);
        let offset = start.addr().wrapping_sub(memory.start.addr());
        if offset.checked_add(length).is_none_or(|end| end > memory.length) {
            return Err(Failure::invalid("the range is not within the mapped memory"));
        }
        if params.advice == MADV_WILLNEED {
            let padding = start.addr() % page_size();
            // SAFETY: committing pages changes none of their bytes. Advice is a hint, so it is no
            // error that a device's memory or a kernel before 5.14 refuses it.
            unsafe {
                libc::madvise(
                    start.wrapping_sub(padding).cast(),
                    length + padding,
                    libc::MADV_POPULATE_WRITE,
                )
            };
        }
        Ok(())
    })
}
