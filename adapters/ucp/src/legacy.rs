//! The older forms of UCP's calls, each on its newer one.

use crate::abi::*;
use crate::active::{self, Handler};
use crate::boundary::{Failure, Result, attempt, given, guard};
use crate::closing::close;
use crate::datatype::{Buffer, Direction};
use crate::endpoint::Endpoint;
use crate::memory::RemoteKey;
use crate::rma::Target;
use crate::worker::Worker;
use crate::{stream, tag};
use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;
use tagwire::SendMode;

const NONE: &RequestParam = &RequestParam::NONE;

impl RequestParam {
    #[inline(always)]
    fn calling(cb: Callback) -> Self {
        Self { op_attr_mask: Self::CALLBACK, cb, ..Self::NONE }
    }

    #[inline(always)]
    fn within(request: *mut c_void) -> Self {
        Self { op_attr_mask: Self::REQUEST, request, ..Self::NONE }
    }

    #[inline(always)]
    fn of(self, datatype: u64) -> Self {
        Self { op_attr_mask: self.op_attr_mask | Self::DATATYPE, datatype, ..self }
    }

    fn flagged(self, flags: u32) -> Self {
        Self { op_attr_mask: self.op_attr_mask | Self::FLAGS, flags, ..self }
    }

    #[inline(always)]
    fn never_at_once(self) -> Self {
        Self { op_attr_mask: self.op_attr_mask | OP_NO_IMM_CMPL, ..self }
    }
}

/// An atomic that is waited for, if it fetches.
///
/// # Safety
/// `result` is null, or a word of the size.
unsafe fn update<T>(
    target: Target,
    opcode: c_uint,
    value: impl Into<u64>,
    result: *mut T,
) -> Result<Code> {
    // SAFETY: the caller promises it.
    unsafe {
        target.worker.finish(target.update(
            (opcode, size_of::<T>()),
            value.into(),
            result.cast(),
            NONE,
        )?)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_send_nb(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    datatype: u64,
    tag: u64,
    cb: Callback,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_tag_send_nb", || unsafe {
        tag::send(
            given(ep, "ep")?,
            Buffer(buffer, count),
            tag,
            &RequestParam::calling(cb).of(datatype),
        )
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
    // SAFETY: UCP's contract.
    guard("ucp_tag_send_nbr", || unsafe {
        let param = RequestParam::within(request).of(datatype);
        let param = RequestParam { op_attr_mask: param.op_attr_mask | OP_FAST_CMPL, ..param };
        tag::send(given(ep, "ep")?, Buffer(buffer, count), tag, &param).map(Started::code)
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
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_tag_send_sync_nb", || unsafe {
        let param = RequestParam::calling(cb).of(datatype);
        tag::send_in_full(
            given(ep, "ep")?,
            Buffer(buffer, count),
            (tag, SendMode::Synchronous),
            &param,
        )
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
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_tag_recv_nb", || unsafe {
        let param = RequestParam::calling(cb).of(datatype).never_at_once();
        tag::receive(given(worker, "worker")?, Buffer(buffer, count), (tag, mask), &param)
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
    // SAFETY: UCP's contract.
    guard("ucp_tag_recv_nbr", || unsafe {
        let param = RequestParam::within(request).of(datatype).never_at_once();
        tag::receive(given(worker, "worker")?, Buffer(buffer, count), (tag, mask), &param)
            .map(|_| Code::OK)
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
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_tag_msg_recv_nb", || unsafe {
        let param = RequestParam::calling(cb).of(datatype).never_at_once();
        tag::receive_message(given(worker, "worker")?, Buffer(buffer, count), message, &param)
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
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_stream_send_nb", || unsafe {
        stream::send(
            given(ep, "ep")?,
            Buffer(buffer, count),
            &RequestParam::calling(cb).of(datatype),
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_recv_nb(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    datatype: u64,
    cb: Callback,
    length: *mut usize,
    flags: c_uint,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_stream_recv_nb", || unsafe {
        let param = RequestParam::calling(cb).of(datatype).flagged(flags);
        stream::receive(given(ep, "ep")?, Buffer(buffer, count), length, &param)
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
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_am_send_nb", || unsafe {
        let param =
            RequestParam::calling(cb).of(datatype).flagged(flags | u32::from(AM_SEND_EAGER));
        active::send(given(ep, "ep")?, (id.into(), &[]), Buffer(buffer, count), &param)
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
    attempt("ucp_worker_set_am_handler", || {
        given(worker, "worker")?.set_handler(id.into(), cb.map(|cb| Handler::Old(cb, arg)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_put(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&RemoteKey>,
) -> Code {
    // SAFETY: UCP's contract.
    guard("ucp_put", || unsafe {
        let target = Target::new(ep, address, rkey)?;
        target.worker.finish(target.transfer(Buffer(buffer, count), Direction::Out, NONE)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_put_nb(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&RemoteKey>,
    cb: Callback,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_put_nb", || unsafe {
        Target::new(ep, address, rkey)?.transfer(
            Buffer(buffer, count),
            Direction::Out,
            &RequestParam::calling(cb),
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_put_nbi(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&RemoteKey>,
) -> Code {
    // SAFETY: UCP's contract.
    guard("ucp_put_nbi", || unsafe {
        Target::new(ep, address, rkey)?.transfer_implicitly(Buffer(buffer, count), Direction::Out)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_get(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&RemoteKey>,
) -> Code {
    // SAFETY: UCP's contract.
    guard("ucp_get", || unsafe {
        let target = Target::new(ep, address, rkey)?;
        target.worker.finish(target.transfer(Buffer(buffer, count), Direction::In, NONE)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_get_nb(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&RemoteKey>,
    cb: Callback,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_get_nb", || unsafe {
        Target::new(ep, address, rkey)?.transfer(
            Buffer(buffer, count),
            Direction::In,
            &RequestParam::calling(cb),
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_get_nbi(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    address: u64,
    rkey: Option<&RemoteKey>,
) -> Code {
    // SAFETY: UCP's contract.
    guard("ucp_get_nbi", || unsafe {
        Target::new(ep, address, rkey)?.transfer_implicitly(Buffer(buffer, count), Direction::In)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_atomic_post(
    ep: Option<&Endpoint>,
    opcode: c_uint,
    value: u64,
    size: usize,
    address: u64,
    rkey: Option<&RemoteKey>,
) -> Code {
    // SAFETY: UCP's contract.
    guard("ucp_atomic_post", || unsafe {
        let known = [ATOMIC_ADD, ATOMIC_AND, ATOMIC_OR, ATOMIC_XOR].get(opcode as usize);
        let opcode = *known.ok_or_else(|| Failure::invalid("the opcode is unknown"))?;
        Target::new(ep, address, rkey)?
            .update((opcode, size), value, null_mut(), NONE)
            .map(Started::code)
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
    rkey: Option<&RemoteKey>,
    cb: Callback,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_atomic_fetch_nb", || unsafe {
        Target::new(ep, address, rkey)?.update(
            (opcode, size),
            value,
            result,
            &RequestParam::calling(cb),
        )
    })
}

macro_rules! blocking_atomics {
    ($word:ty: $add:ident, $fetch_add:ident, $swap:ident, $compare_swap:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $add(
            ep: Option<&Endpoint>,
            value: $word,
            address: u64,
            rkey: Option<&RemoteKey>,
        ) -> Code {
            // SAFETY: nothing is fetched.
            guard(stringify!($add), || unsafe {
                update::<$word>(Target::new(ep, address, rkey)?, ATOMIC_ADD, value, null_mut())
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
            rkey: Option<&RemoteKey>,
            result: *mut $word,
        ) -> Code {
            // SAFETY: UCP's contract.
            guard(stringify!($compare_swap), || unsafe {
                given(std::ptr::NonNull::new(result), "result")?.write(new);
                update(Target::new(ep, address, rkey)?, ATOMIC_CSWAP, expected, result)
            })
        }
    };
    ($word:ty: $name:ident = $opcode:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            ep: Option<&Endpoint>,
            value: $word,
            address: u64,
            rkey: Option<&RemoteKey>,
            result: *mut $word,
        ) -> Code {
            // SAFETY: UCP's contract.
            guard(stringify!($name), || unsafe {
                update(Target::new(ep, address, rkey)?, $opcode, value, result)
            })
        }
    };
}

blocking_atomics!(u32: ucp_atomic_add32, ucp_atomic_fadd32, ucp_atomic_swap32, ucp_atomic_cswap32);
blocking_atomics!(u64: ucp_atomic_add64, ucp_atomic_fadd64, ucp_atomic_swap64, ucp_atomic_cswap64);

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_flush_nb(
    ep: Option<&Endpoint>,
    _flags: c_uint,
    cb: Callback,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_ep_flush_nb", || unsafe {
        given(ep, "ep")?.worker().flush(ep, &RequestParam::calling(cb))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_flush_nb(
    worker: Option<&Worker>,
    _flags: c_uint,
    cb: Callback,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_worker_flush_nb", || unsafe {
        given(worker, "worker")?.flush(None, &RequestParam::calling(cb))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_flush(ep: Option<&Endpoint>) -> Code {
    // SAFETY: UCP's contract.
    guard("ucp_ep_flush", || unsafe {
        let worker = given(ep, "ep")?.worker();
        worker.finish(worker.flush(ep, NONE)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_flush(worker: Option<&Worker>) -> Code {
    // SAFETY: UCP's contract.
    guard("ucp_worker_flush", || unsafe {
        let worker = given(worker, "worker")?;
        worker.finish(worker.flush(None, NONE)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_close_nb(ep: *const Endpoint, mode: c_uint) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_ep_close_nb", || unsafe { close(ep, mode == EP_CLOSE_MODE_FORCE, NONE) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_disconnect_nb(ep: *const Endpoint) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_disconnect_nb", || unsafe { close(ep, false, NONE) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_destroy(ep: *const Endpoint) {
    // SAFETY: UCP's contract.
    guard("ucp_ep_destroy", || unsafe {
        let worker = given(ep.as_ref(), "ep")?.worker();
        worker.finish(close(ep, false, NONE)?).map(drop)
    })
}
