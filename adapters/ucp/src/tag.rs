//! Tagged messages. A tag is the low word of a key.

use crate::abi::*;
use crate::boundary::{Failure, Result, given, guard};
use crate::datatype::{Buffer, Direction};
use crate::endpoint::Endpoint;
use crate::request::Kind;
use crate::worker::Worker;
use std::ffi::{c_int, c_void};
use tagwire::raw::{Message, Status};
use tagwire::{Key, Selector, SendMode};

#[inline(always)]
fn selector(tag: u64, mask: u64) -> Selector {
    Selector::key(tag).masked(Key::new(!0, mask))
}

/// # Safety
/// UCP's contract for the buffer and `param`. So for all that follow.
#[inline(always)]
pub unsafe fn send(
    ep: &Endpoint,
    buffer: Buffer,
    tag: u64,
    param: &RequestParam,
) -> Result<Started> {
    let worker = ep.worker();
    // SAFETY: the caller promises it.
    unsafe {
        if !worker.is_shared()
            && !worker.checks_sends.get()
            && !param.has(OP_NO_IMM_CMPL)
            && let Some(bytes) = param.bytes(buffer)
            && worker.raw.try_send(ep.peer, tag.into(), bytes)?
        {
            return Ok(Started::DONE);
        }
        send_in_full(ep, buffer, (tag, SendMode::Standard), param)
    }
}

#[inline(never)]
pub unsafe fn send_in_full(
    ep: &Endpoint,
    buffer: Buffer,
    (tag, mode): (u64, SendMode),
    param: &RequestParam,
) -> Result<Started> {
    let (worker, key) = (ep.worker(), tag.into());
    let _inside = worker.enter_to_send(ep)?;
    // SAFETY: the caller promises it, and the request stays until it completes.
    unsafe {
        if let Some(bytes) = param.bytes(buffer)
            && mode == SendMode::Standard
            && !param.has(OP_NO_IMM_CMPL)
            && worker.raw.try_send(ep.peer, key, bytes)?
        {
            return Ok(Started::DONE);
        }
        param.refuse_haste()?;
        worker.launch((param, Kind::Plain), Some(ep.serial), |request| {
            let data = worker.data((buffer, param), Direction::Out, request)?;
            let mode = match mode {
                SendMode::Standard => {
                    worker.context.thresholds.mode(ep, data.packed_length(), param)?
                }
                stated => stated,
            };
            Ok(worker.raw.send(ep.peer, key, data, mode, request.record())?)
        })
    }
}

#[inline(always)]
pub unsafe fn receive(
    worker: &Worker,
    buffer: Buffer,
    (tag, mask): (u64, u64),
    param: &RequestParam,
) -> Result<Started> {
    let _inside = worker.lock();
    // SAFETY: the caller promises it.
    unsafe {
        if let Some(bytes) = param.bytes(buffer)
            && let Some(started) = worker.receive_plainly(selector(tag, mask), bytes, param)
        {
            return Ok(started);
        }
        receive_by_request(worker, buffer, (tag, mask), param)
    }
}

#[inline(always)]
unsafe fn receive_by_request(
    worker: &Worker,
    buffer: Buffer,
    (tag, mask): (u64, u64),
    param: &RequestParam,
) -> Result<Started> {
    // SAFETY: the caller promises it, and the request stays until it completes.
    unsafe {
        worker.launch(
            (param, if mask == !0 { Kind::Tagged } else { Kind::Wildcard }),
            None,
            #[inline(always)]
            |request| {
                if let Some(bytes) = param.bytes(buffer) {
                    if !param.has(OP_FORCE_IMM_CMPL)
                        && worker.raw.try_post(&selector(tag, mask), bytes, request.record())
                    {
                        return Ok(Status::PENDING);
                    } else if let Some(result) = worker.raw.try_receive(&selector(tag, mask), bytes)
                    {
                        request.set_result(result);
                        return Ok(Status::OK);
                    }
                }
                receive_in_full(worker, (buffer, param), tag, mask, request)
            },
        )
    }
}

#[inline(never)]
unsafe fn receive_in_full(
    worker: &Worker,
    (buffer, param): (Buffer, &RequestParam),
    tag: u64,
    mask: u64,
    request: crate::request::Handle,
) -> Result<Status> {
    worker.is_stirred.set(true);
    param.refuse_haste()?;
    // SAFETY: the caller promises it.
    unsafe {
        let data = worker.data((buffer, param), Direction::In, request)?;
        Ok(worker.raw.receive(&selector(tag, mask), data, request.record())?)
    }
}

/// # Safety
/// As for [`send`].
pub unsafe fn receive_message(
    worker: &Worker,
    buffer: Buffer,
    message: u64,
    param: &RequestParam,
) -> Result<Started> {
    let _inside = worker.enter();
    let message = given(Message::from_bits(message), "message")?;
    // SAFETY: the caller promises it, and the request stays until it completes.
    unsafe {
        worker.launch((param, Kind::Tagged), None, |request| {
            let data = worker.data((buffer, param), Direction::In, request)?;
            worker.raw.receive_message(message, data, request.record()).map_err(Failure::from)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_send_nbx(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    tag: u64,
    param: Option<&RequestParam>,
) -> Started {
    // SAFETY: UCP's contract.
    guard(
        "ucp_tag_send_nbx",
        #[inline(always)]
        || unsafe { send(given(ep, "ep")?, Buffer(buffer, count), tag, given(param, "param")?) },
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_send_sync_nbx(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    tag: u64,
    param: Option<&RequestParam>,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_tag_send_sync_nbx", || unsafe {
        let (ep, param) = (given(ep, "ep")?, given(param, "param")?);
        send_in_full(ep, Buffer(buffer, count), (tag, SendMode::Synchronous), param)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_recv_nbx(
    worker: Option<&Worker>,
    buffer: *mut c_void,
    count: usize,
    tag: u64,
    tag_mask: u64,
    param: Option<&RequestParam>,
) -> Started {
    // SAFETY: UCP's contract.
    guard(
        "ucp_tag_recv_nbx",
        #[inline(always)]
        || unsafe {
            let (worker, param) = (given(worker, "worker")?, given(param, "param")?);
            receive(worker, Buffer(buffer, count), (tag, tag_mask), param)
        },
    )
}

/// Gives a message's handle, which is zero for none.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_probe_nb(
    worker: Option<&Worker>,
    tag: u64,
    tag_mask: u64,
    remove: c_int,
    info: *mut TagRecvInfo,
) -> u64 {
    const NOT_REMOVED: u64 = u64::MAX;
    guard("ucp_tag_probe_nb", || {
        let (worker, selector) = (given(worker, "worker")?, selector(tag, tag_mask));
        let (_inside, info) = (worker.lock(), given(std::ptr::NonNull::new(info), "info")?);
        let found = match remove {
            0 => worker.raw.probe_arrived(&selector)?.map(|envelope| (envelope, NOT_REMOVED)),
            _ => worker
                .raw
                .claim_arrived(&selector)?
                .map(|(envelope, it)| (envelope, it.into_bits())),
        };
        let Some((envelope, handle)) = found else { return Ok(0) };
        // SAFETY: UCP's contract.
        unsafe {
            info.write(TagRecvInfo { sender_tag: envelope.key.low, length: envelope.length })
        };
        Ok(handle)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_msg_recv_nbx(
    worker: Option<&Worker>,
    buffer: *mut c_void,
    count: usize,
    message: u64,
    param: Option<&RequestParam>,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_tag_msg_recv_nbx", || unsafe {
        let (worker, param) = (given(worker, "worker")?, given(param, "param")?);
        receive_message(worker, Buffer(buffer, count), message, param)
    })
}
