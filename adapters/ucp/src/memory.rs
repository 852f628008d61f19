//! Mapped memory, and its keys.
//!
//! A packed key is the address that the caller knows the memory by, and then Tagwire's key.

use crate::abi::*;
use crate::boundary::{Failure, Result, attempt, given, hand_over, packed};
use crate::context::Context;
use crate::datatype::{OUT_OF_REACH, is_out_of_reach};
use crate::endpoint::Endpoint;
use crate::worker::Worker;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::num::NonZeroU64;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tagwire::raw::{self, RegionId};
use tagwire::{MemoryKind, RemoteId, Rights};

/// How many nanoseconds `ucp_rkey_ptr` waits for a stopped owner to share its memory.
const MAPPING_PATIENCE: u64 = 2_000_000_000;

/// `ucp_mem_h`.
pub struct Memory {
    context: *const Context,
    region: RegionId,
    rights: Rights,
    start: *mut u8,
    length: usize,
    /// Whether `start` is a mapping that was made for it.
    is_placed: bool,
}

/// `ucp_rkey_h`.
pub struct RemoteKey {
    pub remote: RemoteId,
    start: u64,
    pub worker: *const Worker,
    /// Whether `ucp_rkey_ptr` has waited for the owner, which it does only once.
    has_waited: Cell<bool>,
    keys: Arc<Keys>,
}

impl RemoteKey {
    /// An address before the region gives an offset that Tagwire refuses.
    #[inline(always)]
    pub fn at(&self, address: u64) -> (RemoteId, u64) {
        (self.remote, address.wrapping_sub(self.start))
    }
}

/// A worker's unpacked keys.
#[derive(Default)]
pub struct Keys(Mutex<KeyLists>);

#[derive(Default)]
struct KeyLists {
    /// By the bits of each key's id, the serial of the endpoint that it was unpacked for.
    endpoints: BTreeMap<u64, NonZeroU64>,
    /// A key may be destroyed on any thread, and after its worker. The worker closes it later.
    dead: Vec<RemoteId>,
}

impl Keys {
    fn lists(&self) -> MutexGuard<'_, KeyLists> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(never)]
    pub fn bury(&self, worker: &raw::Worker) {
        let KeyLists { endpoints, dead } = &mut *self.lists();
        for remote in dead.drain(..) {
            endpoints.remove(&remote.bits());
            _ = worker.close_remote(remote);
        }
    }

    /// Whether the key was unpacked for an endpoint other than this one, and is still open.
    pub fn is_of_another(&self, remote: RemoteId, endpoint: NonZeroU64) -> bool {
        self.lists().endpoints.get(&remote.bits()).is_some_and(|&owner| owner != endpoint)
    }
}

fn refused(doing: &str) -> Failure {
    let cause = std::io::Error::last_os_error();
    Failure::new(Code::ERR_NO_MEMORY, format_args!("cannot {doing}: {cause}"))
}

/// Memory at an address of the caller's choice, in place of whatever is there. Peers map it too,
/// where a region's data starts on a page.
///
/// # Safety
/// Nothing uses the range.
unsafe fn allocate_at(
    context: &Context,
    start: *mut u8,
    length: usize,
    rights: Rights,
) -> Result<RegionId> {
    use libc::*;
    let commons = &context.commons;
    // SAFETY: the caller promises it, and the range stays mapped until the region is destroyed.
    unsafe {
        let page = sysconf(_SC_PAGESIZE) as usize;
        if !(start as usize).is_multiple_of(page) || start.is_null() {
            return Err(Failure::invalid("a fixed address must start a page"));
        }
        let (region, shared) = commons.allocate(length, rights)?;
        // An old length of zero asks for a second mapping of the same pages.
        // UCX's memory hooks, which the process may have, drop the last argument of `mremap`.
        let moving = c_long::from(MREMAP_MAYMOVE | MREMAP_FIXED);
        if syscall(SYS_mremap, shared.as_ptr(), 0usize, length, moving, start) != -1 {
            return Ok(region);
        }
        commons.destroy_region(region)?;
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
        if mmap(start.cast(), length, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED {
            return Err(refused("map memory at the fixed address"));
        }
        Ok(commons
            .register(start, length, rights)
            .inspect_err(|_| _ = munmap(start.cast(), length))?)
    }
}

fn rights_of(params: &MemMapParams) -> Rights {
    let granted = |bit| !has(params.field_mask, MemMapParams::PROT) || has(params.prot, bit);
    match [PROT_REMOTE_READ, PROT_REMOTE_WRITE].map(granted) {
        [true, true] => Rights::ALL,
        [true, false] => Rights::READ,
        [false, true] => Rights::WRITE,
        [false, false] => Rights::NONE,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_mem_map(
    context: Option<&Context>,
    params: Option<&MemMapParams>,
    memh_p: Option<&mut *mut Memory>,
) -> Code {
    attempt("ucp_mem_map", || {
        let (context, params) = (given(context, "context")?, given(params, "params")?);
        let (memh_p, named) = (given(memh_p, "memh_p")?, |field| has(params.field_mask, field));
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
        let is_placed = allocates && flagged(MEM_MAP_FIXED);
        // SAFETY: UCP's contract.
        let region = unsafe {
            if !allocates && start.is_null() && length > 0 {
                return Err(Failure::invalid(
                    "there is neither an address nor the flag to allocate",
                ));
            } else if is_out_of_reach(memory_type) {
                return Err(Failure::unsupported(OUT_OF_REACH));
            } else if !allocates {
                context.commons.register(start, length, rights)?
            } else if ![MEMORY_HOST, context.unknown_memory].contains(&memory_type) {
                return Err(Failure::unsupported("allocating device memory"));
            } else if is_placed {
                allocate_at(context, start, length, rights)?
            } else {
                let (region, made) = context.commons.allocate(length, rights)?;
                start = made.as_ptr();
                region
            }
        };
        *memh_p =
            Box::into_raw(Box::new(Memory { context, region, rights, start, length, is_placed }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_mem_unmap(context: Option<&Context>, memh: Option<Box<Memory>>) -> Code {
    attempt("ucp_mem_unmap", || {
        // Open MPI unmaps an empty window's handle, which it never made.
        let Some(memory) = memh else { return Ok(()) };
        // SAFETY: UCP has the caller finish its own accesses first.
        unsafe { given(context, "context")?.commons.destroy_region(memory.region) }?;
        // SAFETY: `allocate_at` mapped it, and no peer reaches it any more.
        if memory.is_placed && unsafe { libc::munmap(memory.start.cast(), memory.length) } != 0 {
            return Err(refused("unmap memory"));
        }
        Ok(())
    })
}

impl Memory {
    fn context(&self) -> &Context {
        // SAFETY: UCP's contract: memory is not used after its context.
        unsafe { &*self.context }
    }

    fn pack(&self, buffer_p: Option<&mut *mut u8>, size_p: Option<&mut usize>) -> Result<()> {
        let (buffer_p, size_p) = (given(buffer_p, "buffer_p")?, given(size_p, "size_p")?);
        let key = self.context().commons.key(self.region, self.rights)?;
        let bytes = [&(self.start as u64).to_le_bytes(), &key[..]].concat();
        (*buffer_p, *size_p) = (hand_over(&bytes)?, bytes.len());
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucp_mem_query(memh: Option<&Memory>, attr: Option<&mut MemAttr>) -> Code {
    attempt("ucp_mem_query", || {
        let (memory, attr) = (given(memh, "memh")?, given(attr, "attr")?);
        if has(attr.field_mask, MemAttr::ADDRESS) {
            attr.address = memory.start;
        }
        if has(attr.field_mask, MemAttr::LENGTH) {
            attr.length = memory.length;
        }
        if has(attr.field_mask, MemAttr::MEM_TYPE) {
            attr.mem_type = match memory.context().commons.memory_of(memory.start) {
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
    attempt("ucp_mem_advise", || {
        let (memory, params) = (given(memh, "memh")?, given(params, "params")?);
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
            // SAFETY: committing pages changes none of their bytes. Advice is a hint, so it is no
            // error that a device's memory or a kernel before 5.14 refuses it.
            unsafe {
                let skip = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
                libc::madvise(
                    start.wrapping_sub(skip).cast(),
                    length + skip,
                    libc::MADV_POPULATE_WRITE,
                );
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_pack(
    _: *const Context,
    memh: Option<&Memory>,
    buffer_p: Option<&mut *mut u8>,
    size_p: Option<&mut usize>,
) -> Code {
    attempt("ucp_rkey_pack", || given(memh, "memh")?.pack(buffer_p, size_p))
}

#[unsafe(no_mangle)]
extern "C" fn ucp_memh_pack(
    memh: Option<&Memory>,
    params: Option<&MemhPackParams>,
    buffer_p: Option<&mut *mut u8>,
    size_p: Option<&mut usize>,
) -> Code {
    attempt("ucp_memh_pack", || {
        if params.is_some_and(|it| {
            has(it.field_mask, MemhPackParams::FLAGS) && has(it.flags, MEMH_PACK_EXPORT)
        }) {
            return Err(Failure::unsupported("an exported memory handle"));
        }
        given(memh, "memh")?.pack(buffer_p, size_p)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_rkey_buffer_release(buffer: *mut c_void) {
    // SAFETY: UCP's contract.
    unsafe { libc::free(buffer) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_memh_buffer_release(buffer: *mut c_void, _: *const c_void) {
    // SAFETY: UCP's contract.
    unsafe { libc::free(buffer) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_rkey_unpack(
    ep: Option<&Endpoint>,
    buffer: *const [u8; 8],
    rkey_p: Option<&mut *mut RemoteKey>,
) -> Code {
    attempt("ucp_ep_rkey_unpack", || {
        let (ep, rkey_p) = (given(ep, "ep")?, given(rkey_p, "rkey_p")?);
        // SAFETY: UCP's contract.
        let (start, key) = unsafe {
            (*given(buffer.as_ref(), "rkey_buffer")?, packed(buffer.add(1).cast(), "rkey_buffer")?)
        };
        let worker = ep.worker();
        let (_inside, keys) = (worker.enter(), worker.keys.clone());
        keys.bury(&worker.raw);
        let remote = worker.context.commons.open_remote(&worker.raw, ep.peer, key)?;
        keys.lists().endpoints.insert(remote.bits(), ep.serial);
        *rkey_p = Box::into_raw(Box::new(RemoteKey {
            remote,
            start: u64::from_le_bytes(start),
            worker,
            has_waited: false.into(),
            keys,
        }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_destroy(rkey: Option<Box<RemoteKey>>) {
    rkey.inspect(|key| key.keys.lists().dead.push(key.remote));
}

#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_ptr(
    rkey: Option<&RemoteKey>,
    address: u64,
    addr_p: Option<&mut *mut u8>,
) -> Code {
    attempt("ucp_rkey_ptr", || {
        let (key, addr_p) = (given(rkey, "rkey")?, given(addr_p, "addr_p")?);
        // SAFETY: UCP's contract: a key is not used after its worker.
        let (worker, (remote, offset)) = (unsafe { &*key.worker }, key.at(address));
        let _inside = worker.enter();
        let patience = if key.has_waited.replace(true) { 0 } else { MAPPING_PATIENCE };
        let start = worker.raw.map_remote(remote, patience)?.filter(|start| !start.is_null());
        let start = start.ok_or(Code::ERR_UNREACHABLE)?;
        if offset >= worker.raw.remote_info(remote)?.length as u64 {
            return Err(Code::ERR_INVALID_ADDR.into());
        }
        *addr_p = start.wrapping_add(offset as usize);
        Ok(())
    })
}

/// A key works only with its own region, so no two are equal.
#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_compare(
    _: *const Worker,
    rkey1: Option<&RemoteKey>,
    rkey2: Option<&RemoteKey>,
    _params: *const c_void,
    result: Option<&mut c_int>,
) -> Code {
    attempt("ucp_rkey_compare", || {
        let [first, second] =
            [given(rkey1, "rkey1")?, given(rkey2, "rkey2")?].map(|it| it.remote.bits());
        *given(result, "result")? = first.cmp(&second) as c_int;
        Ok(())
    })
}
