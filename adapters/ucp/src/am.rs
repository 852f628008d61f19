//! Active messages.
//!
//! Tagwire's header is a [`Prefix`] and then UCP's header. The sender chooses between eager and
//! rendezvous, as on UCX. Tagwire gives a handler an eager payload whole, and keeps each sender's order.

use crate::abi::*;
use crate::boundary::{Failure, Result, guard, guard_status, non_null, read_array};
use crate::datatype::Buffer;
use crate::generic::Direction;
use crate::state::{Descriptor, Endpoint, Kind, Worker};
use std::ffi::{c_uint, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use tagwire::raw::{ActiveMessage, Bytes, Data, Delivery};
use tagwire::{PeerId, SendMode};

/// A worker reports this as `max_am_header`. It is about what UCX reports, since MPICH 5 sizes its
/// eager messages by it and aborts where they outgrow its 16 KiB buffers.
pub const REPORTED_HEADER: usize = 8000;
/// A longer header is still sent, up to this length, since some of UCX's transports take that much.
const LONGEST_HEADER: usize = 32 << 10;
/// This is the first handler number that UCP leaves free. A message to it says that the sender has
/// closed its endpoint by force.
const CLOSE_NOTICE: u32 = 1 << 16;

/// This precedes UCP's header.
#[derive(Clone, Copy, Default)]
struct Prefix {
    wants_reply: bool,
    /// This is the number of the receiver's endpoint that is paired with the sender's.
    endpoint: u32,
}

impl Prefix {
    const BYTES: usize = 5;

    fn new(ep: &Endpoint, wants_reply: bool) -> Self {
        Self { wants_reply, endpoint: ep.paired.get() }
    }

    fn bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [self.wants_reply.into(); Self::BYTES];
        bytes[1..].copy_from_slice(&self.endpoint.to_le_bytes());
        bytes
    }

    /// Returns the prefix, and UCP's header behind it.
    fn split(whole: &[u8]) -> (Self, &[u8]) {
        match whole.split_first_chunk::<{ Self::BYTES }>() {
            Some((&[reply, ref number @ ..], header)) => {
                (Self { wants_reply: reply != 0, endpoint: u32::from_le_bytes(*number) }, header)
            }
            None => (Self::default(), &[]),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Handler {
    WithHeader {
        cb: AmRecvCallback,
        arg: Argument,
    },
    /// A handler from `ucp_worker_set_am_handler` takes no header, and knows no rendezvous.
    Legacy {
        cb: AmCallback,
        arg: Argument,
    },
    CloseNotice,
}

/// This is what Tagwire keeps for a handler's number.
struct Subscription {
    worker: WorkerHandle,
    handler: Handler,
}

// SAFETY: Tagwire runs a handler only in progress, on the one thread that is inside the worker.
unsafe impl Send for Subscription {}
// SAFETY: for that reason, no two threads use it at once.
unsafe impl Sync for Subscription {}

impl Subscription {
    fn run(&self, message: ActiveMessage) {
        // SAFETY: `ucp_worker_destroy` shuts Tagwire's worker down first, which drops its handlers.
        let worker = unsafe { Worker::from_c(self.worker) };
        guard("an active message", || deliver(worker, self.handler, message))
    }
}

fn subscribe(worker: &Worker, id: u32, handler: Handler) -> Result<()> {
    let delivery = match handler {
        Handler::Legacy { .. } => Delivery::Whole,
        _ => Delivery::EagerWhole,
    };
    let subscription = Subscription { worker: worker.to_c(), handler };
    let run = Arc::new(move |message| subscription.run(message));
    Ok(worker.raw.set_handler_with(id, Some(run), delivery)?)
}

pub fn set_handler(worker: &Worker, id: c_uint, handler: Option<Handler>) -> Result<()> {
    let _inside = worker.enter();
    if id > u16::MAX.into() {
        return Err(Failure::invalid(format_args!("the id {id} is above {}", u16::MAX)));
    }
    match handler {
        Some(handler) => subscribe(worker, id, handler),
        None => Ok(worker.raw.set_handler(id, None)?),
    }
}

fn deliver(worker: &Worker, handler: Handler, message: ActiveMessage) -> Result<()> {
    let ActiveMessage { envelope, header: whole_header, payload, .. } = message;
    let (prefix, header) = Prefix::split(&whole_header);
    let mut param = AmRecvParam { recv_attr: 0, reply_ep: null() };
    if prefix.wants_reply
        && let Some(ep) = reply_endpoint(worker, envelope.peer, prefix.endpoint)
    {
        param = AmRecvParam { recv_attr: AM_RECV_REPLY_EP, reply_ep: ep };
    }
    param.recv_attr |= if payload.is_ok() { AM_RECV_DATA } else { AM_RECV_RNDV };
    // This reference keeps the data for the whole callback, even if that releases it.
    let descriptor = worker.descriptors.insert(match payload {
        Ok(bytes) => Descriptor::eager(bytes, worker.config.am_alignment),
        Err(message) => Descriptor::rendezvous(message, envelope.length),
    });
    let Descriptor { data, length, .. } = *descriptor;
    let status = match handler {
        // SAFETY: the function gets its own argument, and a header and data that outlast the call.
        Handler::WithHeader { cb, arg } => unsafe {
            cb(arg, header.as_ptr(), header.len(), data, length, &param)
        },
        // SAFETY: the function gets its own argument, and data that is whole, as it subscribed.
        Handler::Legacy { cb, arg } => unsafe {
            cb(arg, data, length, param.reply_ep, CB_PARAM_DATA)
        },
        Handler::CloseNotice => {
            reset_endpoint(worker, envelope.peer, prefix.endpoint)?;
            Code::OK
        }
    };
    if status != Code::INPROGRESS && worker.descriptors.contains(data) {
        release(worker, data, status)?;
    }
    worker.raw.recycle([whole_header, worker.descriptors.reuse(descriptor)]);
    Ok(())
}

/// Returns the endpoint of this number, which is made if there is none and the peer is not gone.
fn reply_endpoint(worker: &Worker, peer: PeerId, number: u32) -> Option<EpHandle> {
    if let Some(ep) = worker.endpoints.get(peer, number) {
        return Some(ep.to_c());
    }
    worker.raw.hold(peer).ok()?;
    Some(worker.add_endpoint(peer, number, None).to_c())
}

fn no_data() -> Data {
    // SAFETY: an empty buffer is neither read nor written.
    unsafe { Bytes::new(null(), 0) }.into()
}

/// Frees a descriptor. If it is a rendezvous, the sender's request ends with `status`.
fn release(worker: &Worker, data: *mut u8, status: Code) -> Result<()> {
    let Some(message) = worker.descriptors.remove(data)?.rendezvous.take() else { return Ok(()) };
    if status != Code::OK {
        return Ok(worker.raw.reject_message(message, status.to_rejection())?);
    }
    // SAFETY: `start_detached` keeps the record until the receive completes.
    worker
        .start_detached(|record| unsafe { worker.raw.receive_message(message, no_data(), record) })
}

pub fn release_data(worker: &Worker, data: *mut u8) -> Result<()> {
    let _inside = worker.enter();
    release(worker, data, Code::OK)
}

pub fn expect_close_notices(worker: &Worker) -> Result<()> {
    subscribe(worker, CLOSE_NOTICE, Handler::CloseNotice)
}

/// Tells the paired endpoint, behind all messages so far, that this one is closed by force.
pub fn send_close_notice(ep: &Endpoint) -> Result<()> {
    let worker = ep.worker();
    let header = Prefix::new(ep, false).bytes();
    // SAFETY: `start_detached` keeps the record until the send completes, and the header is copied.
    worker.start_detached(|record| unsafe {
        worker.raw.send_active_as(
            SendMode::Eager,
            ep.peer,
            CLOSE_NOTICE,
            &header,
            no_data(),
            record,
        )
    })
}

/// Fails an endpoint whose pair the peer has closed by force, if its caller handles errors.
fn reset_endpoint(worker: &Worker, peer: PeerId, number: u32) -> Result<()> {
    if let Some(ep) = worker.endpoints.reset(peer, number) {
        worker.requests.cancel_on(&worker.raw, ep.serial, Code::ERR_CONNECTION_RESET, |_| true)?;
        worker.endpoints.report(&ep, Code::ERR_CONNECTION_RESET);
    }
    Ok(())
}

pub fn send(ep: &Endpoint, id: c_uint, header: &[u8], buffer: Buffer) -> Result<StatusPtr> {
    let (worker, param) = (ep.worker(), buffer.param());
    let _inside = worker.enter();
    ep.check()?;
    param.check_may_be_pending()?;
    if header.len() > LONGEST_HEADER || id > u16::MAX.into() {
        return Err(Failure::invalid(format_args!(
            "a header has at most {LONGEST_HEADER} bytes, and an id 16 bits"
        )));
    }
    let flags = param.flags();
    let prefix = Prefix::new(ep, has(flags, AM_SEND_REPLY)).bytes();
    let is_rendezvous = |length| -> Result<bool> {
        Ok(has(flags, AM_SEND_RNDV)
            || !has(flags, AM_SEND_EAGER)
                && worker.context.thresholds.is_rendezvous(&worker.raw, ep, length)?)
    };
    if !param.has(OP_NO_IMM_CMPL)
        && let Some(bytes) = buffer.contiguous()
        && !is_rendezvous(bytes.bytes.as_span().len())?
        && worker.raw.try_send_active(ep.peer, id, [&prefix, header], bytes)
    {
        return Ok(StatusPtr::DONE);
    }
    worker.start(param, Kind::Plain, Some(ep), |request| {
        let data = buffer.data(worker, Direction::Out, request)?;
        let mode = if is_rendezvous(data.packed_length())? {
            SendMode::Synchronous
        } else {
            SendMode::Eager
        };
        let header = [&prefix, header].concat();
        // SAFETY: the request keeps its record until the send completes, and the header is copied.
        Ok(unsafe {
            worker.raw.send_active_as(mode, ep.peer, id, &header, data, request.record())
        }?)
    })
}

fn receive_data(worker: &Worker, data_desc: *mut u8, buffer: Buffer) -> Result<StatusPtr> {
    let _inside = worker.enter();
    buffer.param().check_may_be_pending()?;
    worker.start(buffer.param(), Kind::Counted, None, |request| {
        let data = buffer.data(worker, Direction::In, request)?;
        let descriptor = worker.descriptors.remove(data_desc)?;
        Ok(match descriptor.rendezvous.take() {
            // SAFETY: the request keeps its record until the receive completes.
            Some(message) => unsafe { worker.raw.receive_message(message, data, request.record()) },
            // SAFETY: a descriptor that is no rendezvous owns `length` bytes at `data`, which are
            // read within the call. The request keeps its record until the receive completes.
            None => unsafe {
                let payload = std::slice::from_raw_parts(descriptor.data, descriptor.length);
                worker.raw.receive_copy(payload, data, request.record())
            },
        }?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_set_am_recv_handler(
    worker: Option<&Worker>,
    param: Option<&AmHandlerParam>,
) -> Code {
    guard_status("ucp_worker_set_am_recv_handler", || {
        let (worker, param) = (non_null(worker, "worker")?, non_null(param, "param")?);
        let named = |field| has(param.field_mask, field);
        if !named(AmHandlerParam::ID) || !named(AmHandlerParam::CB) {
            return Err(Failure::invalid("`param` must name an id and a callback"));
        }
        let arg = if named(AmHandlerParam::ARG) { param.arg } else { null_mut() };
        set_handler(worker, param.id, param.cb.map(|cb| Handler::WithHeader { cb, arg }))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_am_send_nbx(
    ep: Option<&Endpoint>,
    id: c_uint,
    header: *const u8,
    header_length: usize,
    buffer: *const c_void,
    count: usize,
    param: Option<&RequestParam>,
) -> StatusPtr {
    guard("ucp_am_send_nbx", || {
        // SAFETY: UCP has the caller pass a header of this length, which is copied within the call.
        let header = unsafe { read_array(header, header_length, "header") }?;
        // SAFETY: UCP has the caller leave the buffer unchanged until the send completes.
        let buffer = unsafe { Buffer::new(buffer, count, non_null(param, "param")?) };
        send(non_null(ep, "ep")?, id, header, buffer)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_am_recv_data_nbx(
    worker: Option<&Worker>,
    data_desc: *mut u8,
    buffer: *mut c_void,
    count: usize,
    param: Option<&RequestParam>,
) -> StatusPtr {
    guard("ucp_am_recv_data_nbx", || {
        // SAFETY: UCP gives the library the buffer to write until the receive completes.
        let buffer = unsafe { Buffer::new(buffer, count, non_null(param, "param")?) };
        receive_data(non_null(worker, "worker")?, data_desc, buffer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_am_data_release(worker: Option<&Worker>, data: *mut u8) {
    guard("ucp_am_data_release", || release_data(non_null(worker, "worker")?, data))
}
