//! Packing and unpacking rkeys.
//!
//! A packed rkey is the address that its owner knows the memory by, and then Tagwire's packed rkey.

use crate::abi::*;
use crate::boundary::{Failure, Result, guard_status, malloc_copy, non_null, read_packed};
use crate::context::Context;
use crate::memory::Memory;
use crate::state::{Endpoint, Rkeys, Worker};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use tagwire::RemoteId;

/// `ucp_rkey_ptr` waits this many nanoseconds for a stopped owner to share its memory.
const MAPPING_TIMEOUT: u64 = 2_000_000_000;

/// A `ucp_rkey_h` points to this.
pub struct Rkey {
    pub remote: RemoteId,
    start: u64,
    pub worker: WorkerHandle,
    /// This is set once `ucp_rkey_ptr` has waited for the owner, which it does only once.
    has_waited: Cell<bool>,
    table: Arc<Rkeys>,
}

impl Rkey {
    /// An address before the region gives an offset that Tagwire refuses.
    #[inline(always)]
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start)
    }
}

fn pack(memory: &Memory, buffer_p: Option<&mut *mut u8>, size_p: Option<&mut usize>) -> Result<()> {
    let (buffer_p, size_p) = (non_null(buffer_p, "buffer_p")?, non_null(size_p, "size_p")?);
    let packed = memory.context().domain.key(memory.region, memory.rights)?;
    let bytes = [&(memory.start as u64).to_le_bytes(), &packed[..]].concat();
    *buffer_p = malloc_copy(&bytes)?;
    *size_p = bytes.len();
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_pack(
    _: *const Context,
    memh: Option<&Memory>,
    buffer_p: Option<&mut *mut u8>,
    size_p: Option<&mut usize>,
) -> Code {
    guard_status("ucp_rkey_pack", || pack(non_null(memh, "memh")?, buffer_p, size_p))
}

#[unsafe(no_mangle)]
extern "C" fn ucp_memh_pack(
    memh: Option<&Memory>,
    params: Option<&MemhPackParams>,
    buffer_p: Option<&mut *mut u8>,
    size_p: Option<&mut usize>,
) -> Code {
    guard_status("ucp_memh_pack", || {
        if params.is_some_and(|it| {
            has(it.field_mask, MemhPackParams::FLAGS) && has(it.flags, MEMH_PACK_EXPORT)
        }) {
            return Err(Failure::unsupported("an exported memory handle"));
        }
        pack(non_null(memh, "memh")?, buffer_p, size_p)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_rkey_buffer_release(buffer: *mut c_void) {
    // SAFETY: the buffer is a copy from `malloc_copy`, which the caller gives up.
    unsafe { libc::free(buffer) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_memh_buffer_release(buffer: *mut c_void, _: *const c_void) {
    // SAFETY: the buffer is a copy from `malloc_copy`, which the caller gives up.
    unsafe { libc::free(buffer) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_rkey_unpack(
    ep: Option<&Endpoint>,
    buffer: *const [u8; 8],
    rkey_p: Option<&mut *mut Rkey>,
) -> Code {
    guard_status("ucp_ep_rkey_unpack", || {
        let (ep, rkey_p) = (non_null(ep, "ep")?, non_null(rkey_p, "rkey_p")?);
        // SAFETY: UCP has the caller pass a whole copy of a packed rkey, which begins with the address.
        let start = u64::from_le_bytes(*non_null(unsafe { buffer.as_ref() }, "rkey_buffer")?);
        // SAFETY: Tagwire's packed rkey follows the address in that copy.
        let packed = unsafe { read_packed(buffer.add(1).cast(), "rkey_buffer") }?;
        let worker = ep.worker();
        let _inside = worker.enter();
        worker.rkeys.close_destroyed(&worker.raw);
        let remote = worker.context.domain.open_remote(&worker.raw, ep.peer, packed)?;
        worker.rkeys.insert(remote, ep.serial);
        *rkey_p = Box::into_raw(Box::new(Rkey {
            remote,
            start,
            worker: worker.to_c(),
            has_waited: false.into(),
            table: worker.rkeys.clone(),
        }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_destroy(rkey: Option<Box<Rkey>>) {
    if let Some(rkey) = rkey {
        rkey.table.destroy(rkey.remote);
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_ptr(
    rkey: Option<&Rkey>,
    address: u64,
    addr_p: Option<&mut *mut u8>,
) -> Code {
    guard_status("ucp_rkey_ptr", || {
        let (rkey, addr_p) = (non_null(rkey, "rkey")?, non_null(addr_p, "addr_p")?);
        // SAFETY: UCP lets the caller do nothing with an rkey after its worker but destroy it.
        let worker = unsafe { Worker::from_c(rkey.worker) };
        let _inside = worker.enter();
        let (remote, offset) = (rkey.remote, rkey.offset_of(address));
        let timeout = if rkey.has_waited.replace(true) { 0 } else { MAPPING_TIMEOUT };
        let start = worker.raw.map_remote(remote, timeout)?.filter(|start| !start.is_null());
        let start = start.ok_or(Code::ERR_UNREACHABLE)?;
        if offset >= worker.raw.remote_info(remote)?.length as u64 {
            return Err(Code::ERR_INVALID_ADDR.into());
        }
        *addr_p = start.wrapping_add(offset as usize);
        Ok(())
    })
}

/// An rkey works only with its own region, so no two are equal.
#[unsafe(no_mangle)]
extern "C" fn ucp_rkey_compare(
    _: *const Worker,
    rkey1: Option<&Rkey>,
    rkey2: Option<&Rkey>,
    _params: *const c_void,
    result: Option<&mut c_int>,
) -> Code {
    guard_status("ucp_rkey_compare", || {
        let first = non_null(rkey1, "rkey1")?.remote.bits();
        let second = non_null(rkey2, "rkey2")?.remote.bits();
        *non_null(result, "result")? = first.cmp(&second) as c_int;
        Ok(())
    })
}
