//! The older forms of UCP's calls, each translated to its newer one.

use crate::abi::*;
use crate::am::{self, Handler};
use crate::boundary::{Failure, Result, guard, guard_status, non_null};
use crate::datatype::Buffer;
use crate::flush::{close, flush};
use crate::generic::Direction;
use crate::rkey::Rkey;
use crate::rma::{Atomic, Target};
use crate::state::{Endpoint, Worker};
use crate::{stream, tag};
use std::ffi::{c_uint, c_void};
use std::ptr::{NonNull, null_mut};

const NONE: &RequestParam = &RequestParam::NONE;

/// Runs an atomic on a `T`, and waits for it if it fetches.
///
/// # Safety
/// `result` is null or writable.
unsafe fn blocking_atomic<T: Into<u64>>(
    target: Target,
    opcode: c_uint,
    value: T,
    result: *mut T,
) -> Result<Code> {
    let atomic = Atomic::new(opcode, size_of::<T>())?;
    // SAFETY: the result is a word of the atomic's size, and the operation ends within this call.
    target.worker.block_on(|| unsafe { target.atomic(atomic, value.into(), result.cast(), NONE) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_send_nb(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    datatype: u64,
    tag: u64,
    cb: Callback,
) -> StatusPtr {
    guard("ucp_tag_send_nb", || {
        let param = NONE.with_callback(cb).with_datatype(datatype);
        // SAFETY: UCP has the caller leave the buffer unchanged until the send completes.
        let buffer = unsafe { Buffer::new(buffer, count, &param) };
        tag::send(non_null(ep, "ep")?, buffer, tag)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_send_nbr(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    datatype: u64,
    tag: u64,
    request: *mut c_void,
) -> Code {
    guard("ucp_tag_send_nbr", || {
        // SAFETY: UCP has the caller supply a request with room before it, and keep it until it completes.
        let param =
            unsafe { NONE.with_request(request) }.with_datatype(datatype).with(OP_FAST_CMPL);
        // SAFETY: UCP has the caller leave the buffer unchanged until the send completes.
        let buffer = unsafe { Buffer::new(buffer, count, &param) };
        tag::send(non_null(ep, "ep")?, buffer, tag).map(StatusPtr::code)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_send_sync_nb(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    datatype: u64,
    tag: u64,
    cb: Callback,
) -> StatusPtr {
    guard("ucp_tag_send_sync_nb", || {
        let param = NONE.with_callback(cb).with_datatype(datatype);
        // SAFETY: UCP has the caller leave the buffer unchanged until the send completes.
        let buffer = unsafe { Buffer::new(buffer, count, &param) };
        tag::send_sync(non_null(ep, "ep")?, buffer, tag)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_recv_nb(
    worker: Option<&Worker>,
    buffer: *const c_void,
    count: usize,
    datatype: u64,
    tag: u64,
    mask: u64,
    cb: Callback,
) -> StatusPtr {
    guard("ucp_tag_recv_nb", || {
        let param = NONE.with_callback(cb).with_datatype(datatype).with(OP_NO_IMM_CMPL);
        // SAFETY: UCP gives the library the buffer to write until the receive completes.
        let buffer = unsafe { Buffer::new(buffer, count, &param) };
        tag::receive(non_null(worker, "worker")?, buffer, tag, mask)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_recv_nbr(
    worker: Option<&Worker>,
    buffer: *const c_void,
    count: usize,
    datatype: u64,
    tag: u64,
    mask: u64,
    request: *mut c_void,
) -> Code {
    guard("ucp_tag_recv_nbr", || {
        // SAFETY: UCP has the caller supply a request with room before it, and keep it until it completes.
        let param =
            unsafe { NONE.with_request(request) }.with_datatype(datatype).with(OP_NO_IMM_CMPL);
        // SAFETY: UCP gives the library the buffer to write until the receive completes.
        let buffer = unsafe { Buffer::new(buffer, count, &param) };
        tag::receive(non_null(worker, "worker")?, buffer, tag, mask).map(|_| Code::OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_msg_recv_nb(
    worker: Option<&Worker>,
    buffer: *const c_void,
    count: usize,
    datatype: u64,
    message: u64,
    cb: Callback,
) -> StatusPtr {
    guard("ucp_tag_msg_recv_nb", || {
        let param = NONE.with_callback(cb).with_datatype(datatype).with(OP_NO_IMM_CMPL);
        // SAFETY: UCP gives the library the buffer to write until the receive completes.
        let buffer = unsafe { Buffer::new(buffer, count, &param) };
        tag::receive_message(non_null(worker, "worker")?, buffer, message)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_send_nb(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    datatype: u64,
    cb: Callback,
    _flags: c_uint,
) -> StatusPtr {
    guard("ucp_stream_send_nb", || {
        let param = NONE.with_callback(cb).with_datatype(datatype);
        // SAFETY: UCP has the caller leave the buffer unchanged until the send completes.
        let buffer = unsafe { Buffer::new(buffer, count, &param) };
        stream::send(non_null(ep, "ep")?, buffer)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_recv_nb(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    datatype: u64,
    cb: Callback,
    length: Option<&mut usize>,
    flags: c_uint,
) -> StatusPtr {
    guard("ucp_stream_recv_nb", || {
        let param = NONE.with_callback(cb).with_datatype(datatype).with_flags(flags);
        // SAFETY: UCP gives the library the buffer to write until the receive completes.
        let buffer = unsafe { Buffer::new(buffer, count, &param) };
        stream::receive(non_null(ep, "ep")?, buffer, length)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_am_send_nb(
    ep: Option<&Endpoint>,
    id: u16,
    buffer: *const c_void,
    count: usize,
    datatype: u64,
    cb: Callback,
    flags: c_uint,
) -> StatusPtr {
    guard("ucp_am_send_nb", || {
        let param = NONE
            .with_callback(cb)
            .with_datatype(datatype)
            .with_flags(flags | u32::from(AM_SEND_EAGER));
        // SAFETY: UCP has the caller leave the buffer unchanged until the send completes.
        let buffer = unsafe { Buffer::new(buffer, count, &param) };
        am::send(non_null(ep, "ep")?, id.into(), &[], buffer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_set_am_handler(
    worker: Option<&Worker>,
    id: u16,
    cb: Option<AmCallback>,
    arg: Argument,
    _flags: u32,
) -> Code {
    guard_status("ucp_worker_set_am_handler", || {
        am::set_handler(
            non_null(worker, "worker")?,
            id.into(),
            cb.map(|cb| Handler::Legacy { cb, arg }),
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_put(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&Rkey>,
) -> Code {
    guard("ucp_put", || {
        // SAFETY: UCP has the caller leave the buffer unchanged until this call returns.
        let buffer = unsafe { Buffer::new(buffer, count, NONE) };
        let target = Target::new(ep, address, rkey)?;
        target.worker.block_on(|| target.transfer(buffer, Direction::Out))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_put_nb(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&Rkey>,
    cb: Callback,
) -> StatusPtr {
    guard("ucp_put_nb", || {
        let param = NONE.with_callback(cb);
        // SAFETY: UCP has the caller leave the buffer unchanged until the put completes.
        let buffer = unsafe { Buffer::new(buffer, count, &param) };
        Target::new(ep, address, rkey)?.transfer(buffer, Direction::Out)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_put_nbi(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&Rkey>,
) -> Code {
    guard("ucp_put_nbi", || {
        // SAFETY: UCP has the caller leave the buffer unchanged until a flush completes.
        let buffer = unsafe { Buffer::new(buffer, count, NONE) };
        Target::new(ep, address, rkey)?.transfer_implicitly(buffer, Direction::Out)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_get(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&Rkey>,
) -> Code {
    guard("ucp_get", || {
        // SAFETY: UCP gives the library the buffer to write until this call returns.
        let buffer = unsafe { Buffer::new(buffer, count, NONE) };
        let target = Target::new(ep, address, rkey)?;
        target.worker.block_on(|| target.transfer(buffer, Direction::In))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_get_nb(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&Rkey>,
    cb: Callback,
) -> StatusPtr {
    guard("ucp_get_nb", || {
        let param = NONE.with_callback(cb);
        // SAFETY: UCP gives the library the buffer to write until the get completes.
        let buffer = unsafe { Buffer::new(buffer, count, &param) };
        Target::new(ep, address, rkey)?.transfer(buffer, Direction::In)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_get_nbi(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&Rkey>,
) -> Code {
    guard("ucp_get_nbi", || {
        // SAFETY: UCP gives the library the buffer to write until a flush completes.
        let buffer = unsafe { Buffer::new(buffer, count, NONE) };
        Target::new(ep, address, rkey)?.transfer_implicitly(buffer, Direction::In)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_atomic_post(
    ep: Option<&Endpoint>,
    opcode: c_uint,
    value: u64,
    size: usize,
    address: u64,
    rkey: Option<&Rkey>,
) -> Code {
    guard("ucp_atomic_post", || {
        let known = [ATOMIC_ADD, ATOMIC_AND, ATOMIC_OR, ATOMIC_XOR].get(opcode as usize);
        let opcode = *known.ok_or_else(|| Failure::invalid("the opcode is unknown"))?;
        let (target, atomic) = (Target::new(ep, address, rkey)?, Atomic::new(opcode, size)?);
        // SAFETY: nothing is fetched.
        unsafe { target.atomic(atomic, value, null_mut(), NONE) }.map(StatusPtr::code)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_atomic_fetch_nb(
    ep: Option<&Endpoint>,
    opcode: c_uint,
    value: u64,
    result: *mut u8,
    size: usize,
    address: u64,
    rkey: Option<&Rkey>,
    cb: Callback,
) -> StatusPtr {
    guard("ucp_atomic_fetch_nb", || {
        let (target, atomic) = (Target::new(ep, address, rkey)?, Atomic::new(opcode, size)?);
        // SAFETY: UCP gives the library a result of that size to write until the operation completes.
        unsafe { target.atomic(atomic, value, result, &NONE.with_callback(cb)) }
    })
}

macro_rules! blocking_atomics {
    ($word:ty: $add:ident, $fetch_add:ident, $swap:ident, $compare_swap:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $add(
            ep: Option<&Endpoint>,
            value: $word,
            address: u64,
            rkey: Option<&Rkey>,
        ) -> Code {
            guard(stringify!($add), || {
                let target = Target::new(ep, address, rkey)?;
                // SAFETY: nothing is fetched.
                unsafe { blocking_atomic(target, ATOMIC_ADD, value, null_mut()) }
            })
        }

        blocking_atomics!($word: $fetch_add = ATOMIC_ADD);
        blocking_atomics!($word: $swap = ATOMIC_SWAP);

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $compare_swap(
            ep: Option<&Endpoint>,
            expected: $word,
            new: $word,
            address: u64,
            rkey: Option<&Rkey>,
            result: *mut $word,
        ) -> Code {
            guard(stringify!($compare_swap), || {
                let target = Target::new(ep, address, rkey)?;
                // SAFETY: UCP gives the library the result to write within this call.
                unsafe {
                    non_null(NonNull::new(result), "result")?.write(new);
                    blocking_atomic(target, ATOMIC_CSWAP, expected, result)
                }
            })
        }
    };
    ($word:ty: $name:ident = $opcode:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            ep: Option<&Endpoint>,
            value: $word,
            address: u64,
            rkey: Option<&Rkey>,
            result: *mut $word,
        ) -> Code {
            guard(stringify!($name), || {
                let target = Target::new(ep, address, rkey)?;
                // SAFETY: UCP gives the library the result to write within this call.
                unsafe { blocking_atomic(target, $opcode, value, result) }
            })
        }
    };
}

blocking_atomics!(u32: ucp_atomic_add32, ucp_atomic_fadd32, ucp_atomic_swap32, ucp_atomic_cswap32);
blocking_atomics!(u64: ucp_atomic_add64, ucp_atomic_fadd64, ucp_atomic_swap64, ucp_atomic_cswap64);

#[unsafe(no_mangle)]
extern "C" fn ucp_ep_flush_nb(ep: Option<&Endpoint>, _flags: c_uint, cb: Callback) -> StatusPtr {
    guard("ucp_ep_flush_nb", || flush(non_null(ep, "ep")?.worker(), ep, &NONE.with_callback(cb)))
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_flush_nb(
    worker: Option<&Worker>,
    _flags: c_uint,
    cb: Callback,
) -> StatusPtr {
    guard("ucp_worker_flush_nb", || {
        flush(non_null(worker, "worker")?, None, &NONE.with_callback(cb))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_ep_flush(ep: Option<&Endpoint>) -> Code {
    guard("ucp_ep_flush", || {
        let worker = non_null(ep, "ep")?.worker();
        worker.block_on(|| flush(worker, ep, NONE))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_flush(worker: Option<&Worker>) -> Code {
    guard("ucp_worker_flush", || {
        let worker = non_null(worker, "worker")?;
        worker.block_on(|| flush(worker, None, NONE))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_close_nb(ep: *const Endpoint, mode: c_uint) -> StatusPtr {
    guard("ucp_ep_close_nb", || {
        // SAFETY: UCP has the caller close an endpoint once, while it is open.
        unsafe { close(ep, mode == EP_CLOSE_MODE_FORCE, NONE) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_disconnect_nb(ep: *const Endpoint) -> StatusPtr {
    guard("ucp_disconnect_nb", || {
        // SAFETY: UCP has the caller close an endpoint once, while it is open.
        unsafe { close(ep, false, NONE) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_destroy(ep: *const Endpoint) {
    guard("ucp_ep_destroy", || {
        // SAFETY: UCP has the caller close an endpoint once, while it is open.
        let worker = non_null(unsafe { ep.as_ref() }, "ep")?.worker();
        // SAFETY: nothing has closed it since the line above.
        worker.block_on(|| unsafe { close(ep, false, NONE) }).map(drop)
    })
}
