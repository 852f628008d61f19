//! Tagged messages. A UCP tag is the low word of Tagwire's key.

use crate::abi::*;
use crate::boundary::{Result, guard, non_null};
use crate::datatype::Buffer;
use crate::generic::Direction;
use crate::state::{Endpoint, Handle, Kind, Worker};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use tagwire::raw::{Bytes, Contiguous, Message, Status};
use tagwire::{Key, MemoryKind, PeerId, Selector, SendMode};

#[inline(always)]
fn selector(tag: u64, mask: u64) -> Selector {
    Selector::key(tag).masked(Key::new(!0, mask))
}

/// Sends a short message at once if it can, before any request is made.
#[inline(always)]
pub fn send(ep: &Endpoint, buffer: Buffer, tag: u64) -> Result<StatusPtr> {
    let worker = ep.worker();
    let _inside = worker.enter();
    ep.check()?;
    if !buffer.param().has(OP_NO_IMM_CMPL)
        && let Some(bytes) = buffer.contiguous()
        && try_send(worker, ep, tag, bytes)?
    {
        return Ok(StatusPtr::DONE);
    }
    send_by_request(ep, buffer, tag, false)
}

/// A message of a few words gets a copy of the fast path in which it is copied with no call.
#[inline(always)]
fn try_send(worker: &Worker, ep: &Endpoint, tag: u64, buffer: Contiguous) -> tagwire::Result<bool> {
    #[inline(never)]
    fn longer(
        worker: &Worker,
        peer: PeerId,
        tag: u64,
        bytes: Bytes,
        memory: MemoryKind,
    ) -> tagwire::Result<bool> {
        worker.raw.try_send(peer, tag.into(), Contiguous { bytes, memory })
    }
    match buffer.bytes.as_span().len() {
        1..=32 => worker.raw.try_send(ep.peer, tag.into(), buffer),
        _ => longer(worker, ep.peer, tag, buffer.bytes, buffer.memory),
    }
}

pub fn send_sync(ep: &Endpoint, buffer: Buffer, tag: u64) -> Result<StatusPtr> {
    let _inside = ep.worker().enter();
    ep.check()?;
    send_by_request(ep, buffer, tag, true)
}

#[inline(never)]
fn send_by_request(ep: &Endpoint, buffer: Buffer, tag: u64, is_sync: bool) -> Result<StatusPtr> {
    let (worker, param) = (ep.worker(), buffer.param());
    param.check_may_be_pending()?;
    worker.start(param, Kind::Plain, Some(ep), |request| {
        let data = buffer.data(worker, Direction::Out, request)?;
        let mode = match is_sync {
            true => SendMode::Synchronous,
            false => {
                worker.context.thresholds.mode(&worker.raw, ep, data.packed_length(), param)?
            }
        };
        // SAFETY: the request keeps its record until the send completes.
        Ok(unsafe { worker.raw.send(ep.peer, tag.into(), data, mode, request.record()) }?)
    })
}

#[inline(always)]
pub fn receive(worker: &Worker, buffer: Buffer, tag: u64, mask: u64) -> Result<StatusPtr> {
    let _inside = worker.lock();
    let contiguous = buffer.contiguous();
    if let Some(bytes) = contiguous
        && let Some(request) = worker.requests.take_untracked(buffer.param())
    {
        // SAFETY: the caller keeps its request, and so the record, until the receive completes.
        if unsafe { worker.raw.try_post(&selector(tag, mask), bytes, request.record()) } {
            return Ok(request.to_c());
        } else if let Some(result) = worker.raw.try_receive(&selector(tag, mask), bytes) {
            request.succeed(&result);
            return Ok(StatusPtr::DONE);
        }
    }
    worker.start(
        buffer.param(),
        if mask == !0 { Kind::Tagged } else { Kind::Wildcard },
        None,
        #[inline(always)]
        |request| begin_receive(worker, buffer, contiguous, tag, mask, request),
    )
}

#[inline(always)]
fn begin_receive(
    worker: &Worker,
    buffer: Buffer,
    contiguous: Option<Contiguous>,
    tag: u64,
    mask: u64,
    request: Handle,
) -> Result<Status> {
    if let Some(bytes) = contiguous {
        if !buffer.param().has(OP_FORCE_IMM_CMPL)
            // SAFETY: the request keeps its record until the receive completes.
            && unsafe { worker.raw.try_post(&selector(tag, mask), bytes, request.record()) }
        {
            return Ok(Status::PENDING);
        } else if let Some(result) = worker.raw.try_receive(&selector(tag, mask), bytes) {
            request.set_result(result);
            return Ok(Status::OK);
        }
    }
    begin_receive_slow(worker, buffer, tag, mask, request)
}

#[inline(never)]
fn begin_receive_slow(
    worker: &Worker,
    buffer: Buffer,
    tag: u64,
    mask: u64,
    request: Handle,
) -> Result<Status> {
    worker.expect_events();
    buffer.param().check_may_be_pending()?;
    let data = buffer.data(worker, Direction::In, request)?;
    // SAFETY: the request keeps its record until the receive completes.
    Ok(unsafe { worker.raw.receive(&selector(tag, mask), data, request.record()) }?)
}

/// Receives a message that a probe has removed.
pub fn receive_message(worker: &Worker, buffer: Buffer, message: u64) -> Result<StatusPtr> {
    let _inside = worker.enter();
    let message = non_null(Message::from_bits(message), "message")?;
    worker.start(buffer.param(), Kind::Tagged, None, |request| {
        let data = buffer.data(worker, Direction::In, request)?;
        // SAFETY: the request keeps its record until the receive completes.
        Ok(unsafe { worker.raw.receive_message(message, data, request.record()) }?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_send_nbx(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    tag: u64,
    param: Option<&RequestParam>,
) -> StatusPtr {
    guard(
        "ucp_tag_send_nbx",
        #[inline(always)]
        || {
            // SAFETY: UCP has the caller leave the buffer unchanged until the send completes.
            let buffer = unsafe { Buffer::new(buffer, count, non_null(param, "param")?) };
            send(non_null(ep, "ep")?, buffer, tag)
        },
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_send_sync_nbx(
    ep: Option<&Endpoint>,
    buffer: *const c_void,
    count: usize,
    tag: u64,
    param: Option<&RequestParam>,
) -> StatusPtr {
    guard("ucp_tag_send_sync_nbx", || {
        // SAFETY: UCP has the caller leave the buffer unchanged until the send completes.
        let buffer = unsafe { Buffer::new(buffer, count, non_null(param, "param")?) };
        send_sync(non_null(ep, "ep")?, buffer, tag)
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
) -> StatusPtr {
    guard(
        "ucp_tag_recv_nbx",
        #[inline(always)]
        || {
            // SAFETY: UCP gives the library the buffer to write until the receive completes.
            let buffer = unsafe { Buffer::new(buffer, count, non_null(param, "param")?) };
            receive(non_null(worker, "worker")?, buffer, tag, tag_mask)
        },
    )
}

/// Returns a message's handle, or zero if there is no message.
#[unsafe(no_mangle)]
extern "C" fn ucp_tag_probe_nb(
    worker: Option<&Worker>,
    tag: u64,
    tag_mask: u64,
    remove: c_int,
    info: Option<&mut MaybeUninit<TagRecvInfo>>,
) -> u64 {
    match worker {
        Some(worker)
            if !worker.is_shared() && info.is_some() && worker.raw.has_nothing_from(None) =>
        {
            0
        }
        _ => probe(worker, tag, tag_mask, remove, info),
    }
}

/// It has the C convention, so that getting here is a jump.
#[inline(never)]
extern "C" fn probe(
    worker: Option<&Worker>,
    tag: u64,
    tag_mask: u64,
    remove: c_int,
    info: Option<&mut MaybeUninit<TagRecvInfo>>,
) -> u64 {
    const NOT_REMOVED: u64 = u64::MAX;
    guard("ucp_tag_probe_nb", || {
        let (worker, info) = (non_null(worker, "worker")?, non_null(info, "info")?);
        let _inside = worker.lock();
        let selector = selector(tag, tag_mask);
        let found = match remove {
            0 => worker.raw.probe_arrived(&selector)?.map(|envelope| (envelope, NOT_REMOVED)),
            _ => worker
                .raw
                .claim_arrived(&selector)?
                .map(|(envelope, it)| (envelope, it.into_bits())),
        };
        let Some((envelope, handle)) = found else { return Ok(0) };
        info.write(TagRecvInfo { sender_tag: envelope.key.low, length: envelope.length });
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
) -> StatusPtr {
    guard("ucp_tag_msg_recv_nbx", || {
        // SAFETY: UCP gives the library the buffer to write until the receive completes.
        let buffer = unsafe { Buffer::new(buffer, count, non_null(param, "param")?) };
        receive_message(non_null(worker, "worker")?, buffer, message)
    })
}
