//! Active messages.
//!
//! Tagwire's header is a [`Prefix`] and then UCP's. One that does not fit goes ahead, as the
//! payload of a message of its own. The sender chooses between eager and rendezvous, as on UCX.
//! Where a handler must have a payload whole, it is received first,
//! and that sender's later messages wait behind it.

use crate::abi::*;
use crate::boundary::{Failure, Result, attempt, given, guard};
use crate::datatype::{Buffer, Direction};
use crate::endpoint::Endpoint;
use crate::request::Kind;
use crate::worker::Worker;
use std::cell::{RefCell, UnsafeCell};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_uint, c_void};
use std::ptr::{NonNull, null};
use std::rc::Rc;
use std::sync::Arc;
use tagwire::raw::{self, ActiveMessage, Bytes, Data, Message, Record, Status};
use tagwire::{Packer, PeerId, SendMode};

/// What a worker reports as `max_am_header`. It is about what UCX reports, since MPICH 5 sizes its eager
/// messages by it and aborts where they outgrow its 16 KiB buffers.
pub const REPORTED_HEADER: usize = 8000;
/// A longer one still goes, up to here: some of UCX's transports take that much.
const LONGEST_HEADER: usize = 32 << 10;
/// The first handler's number that UCP leaves free. A message to it says that the sender has closed
/// its endpoint by force.
const CLOSE_NOTICE: u32 = 1 << 16;
/// Beside UCP's flags: the payload is the next message's header.
const PREFACE: u8 = 1 << 7;
/// The header is the last preface. A message that is cancelled leaves its own behind.
const HAS_PREFACE: u8 = 1 << 6;

/// What precedes UCP's header.
#[derive(Clone, Copy, Default)]
struct Prefix {
    flags: u8,
    /// The number of the receiver's endpoint that is paired with the sender's.
    endpoint: u32,
}

impl Prefix {
    const BYTES: usize = 5;

    fn new(ep: &Endpoint, flags: u8) -> Self {
        Self { flags, endpoint: ep.paired.get() }
    }

    fn before(self, header: &[u8]) -> Vec<u8> {
        [&[self.flags][..], &self.endpoint.to_le_bytes(), header].concat()
    }

    fn split(whole: &[u8]) -> (Self, &[u8]) {
        match whole.split_first_chunk::<{ Self::BYTES }>() {
            Some((&[flags, ref number @ ..], header)) => {
                (Self { flags, endpoint: u32::from_le_bytes(*number) }, header)
            }
            None => (Self::default(), &[]),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Handler {
    WithHeader(AmRecvCallback, Argument),
    Old(AmCallback, Argument),
}

/// A handler's status travels to the sender as the reason of a rejection. A send that a server has
/// rejected holds its tag in that place, so the reason is marked.
impl Code {
    const REFUSAL: u64 = u64::from_be_bytes(*b"refusal\0");

    fn refusal(self) -> u64 {
        Self::REFUSAL | u64::from(self.0 as u8)
    }

    pub fn of_refusal(reason: u64) -> Self {
        let status = Self(reason as i8);
        if status.0 < 0 && status.refusal() == reason { status } else { Self::ERR_REJECTED }
    }
}

/// What a handler's `data` stands for.
pub struct Held {
    /// Never without an allocation, whose address names it.
    bytes: Vec<u8>,
    skip: usize,
    length: usize,
    /// Where the payload is still the sender's.
    offer: RefCell<Option<Message>>,
}

impl Held {
    pub fn whole(mut bytes: Vec<u8>, alignment: usize) -> Self {
        let length = bytes.len();
        if length == 0 || bytes.as_ptr().align_offset(alignment) != 0 {
            bytes.reserve_exact(alignment);
        }
        let skip = bytes.as_ptr().align_offset(alignment);
        if skip > 0 {
            bytes.splice(..0, std::iter::repeat_n(0, skip));
        }
        Self { bytes, skip, length, offer: None.into() }
    }

    fn offered(message: Message, length: usize) -> Self {
        Self { length, offer: Some(message).into(), ..Self::whole(Vec::new(), 1) }
    }
}

struct Arrival {
    handler: u32,
    /// With its prefix.
    header: Vec<u8>,
    held: Held,
    /// While the payload is being received.
    record: Option<Box<UnsafeCell<Record>>>,
}

impl Arrival {
    fn status(&self) -> Status {
        let record = self.record.as_ref().and_then(|record| NonNull::new(record.get()));
        // SAFETY: its receive was pending.
        record.map_or(Status::OK, |record| unsafe { Record::status(record) })
    }
}

#[derive(Default)]
pub struct Actives {
    alignment: usize,
    handlers: RefCell<BTreeMap<u32, Handler>>,
    waiting: RefCell<BTreeMap<PeerId, VecDeque<Arrival>>>,
    prefaces: RefCell<BTreeMap<PeerId, Held>>,
    lent: RefCell<BTreeMap<*mut u8, Rc<Held>>>,
}

impl Actives {
    pub fn new(alignment: usize) -> Self {
        Self { alignment, ..Self::default() }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.borrow().is_empty()
    }

    /// Gives the caller's pointer to it, and a hold of its own.
    pub fn lend(&self, mut held: Held) -> (*mut u8, Rc<Held>) {
        let (data, held) = (held.bytes.as_mut_ptr().wrapping_add(held.skip), Rc::new(held));
        self.lent.borrow_mut().insert(data, held.clone());
        (data, held)
    }

    fn reclaim(&self, data: *mut u8) -> Result<Rc<Held>> {
        let held = self.lent.borrow_mut().remove(&data);
        held.ok_or_else(|| Failure::invalid("the data is not this worker's, or was released"))
    }

    /// The first of any sender's messages that is whole, or has failed.
    fn next_ready(&self) -> Option<(PeerId, Arrival)> {
        let mut waiting = self.waiting.borrow_mut();
        let (&peer, queue) = waiting.iter_mut().find(|it| it.1[0].status() != Status::PENDING)?;
        let arrival = queue.pop_front()?;
        if queue.is_empty() {
            waiting.remove(&peer);
        }
        Some((peer, arrival))
    }
}

/// Bytes that a send owns.
struct Owned(Vec<u8>);

impl Packer for Owned {
    fn pack(&mut self, offset: usize, into: &mut [u8]) -> bool {
        self.0.get(offset..offset + into.len()).map(|part| into.copy_from_slice(part)).is_some()
    }

    fn unpack(&mut self, _: usize, _: &[u8]) -> bool {
        false
    }
}

/// The caller has entered the worker.
impl Worker {
    pub fn set_handler(&self, id: c_uint, handler: Option<Handler>) -> Result<()> {
        let _inside = self.enter();
        if id > u16::MAX.into() {
            return Err(Failure::invalid(format_args!("the id {id} is above {}", u16::MAX)));
        }
        match handler {
            Some(handler) => self.actives.handlers.borrow_mut().insert(id, handler),
            None => self.actives.handlers.borrow_mut().remove(&id),
        };
        self.subscribe(id, handler.is_some())
    }

    pub fn expect_close_notices(&self) -> Result<()> {
        self.subscribe(CLOSE_NOTICE, true)
    }

    /// Tells the paired endpoint, behind all messages so far, that this one is closed by force.
    pub fn send_close_notice(&self, ep: &Endpoint) -> Result<()> {
        let header = Prefix::new(ep, 0).before(&[]);
        // SAFETY: there is no buffer, and the header is copied.
        unsafe {
            let nothing = Bytes::new(null(), 0).into();
            self.detach(|record| {
                self.raw.send_active_as(
                    SendMode::Eager,
                    ep.peer,
                    CLOSE_NOTICE,
                    &header,
                    nothing,
                    record,
                )
            })
        }
    }

    fn subscribe(&self, id: u32, is_wanted: bool) -> Result<()> {
        let address = self as *const Self as usize;
        let forward = move |message| {
            // SAFETY: Tagwire's worker calls no handler once it is being dropped.
            guard("an active message", || unsafe { &*(address as *const Self) }.arrive(message))
        };
        Ok(self.raw.set_handler(id, is_wanted.then(|| Arc::new(forward) as raw::Handler))?)
    }

    fn arrive(&self, ActiveMessage { envelope, header, payload, .. }: ActiveMessage) -> Result<()> {
        let (actives, length, handler) = (&self.actives, envelope.length, envelope.key.low as u32);
        let is_old = matches!(actives.handlers.borrow().get(&handler), Some(Handler::Old(..)));
        let wants_whole = is_old || !has(Prefix::split(&header).0.flags, AM_SEND_RNDV);
        let (held, record) = match payload {
            Ok(bytes) => (Held::whole(bytes, actives.alignment), None),
            Err(message) if wants_whole => self.assemble(message, length)?,
            Err(message) => (Held::offered(message, length), None),
        };
        let arrival = Arrival { handler, header, held, record };
        if arrival.record.is_none() && !actives.waiting.borrow().contains_key(&envelope.peer) {
            return self.deliver(envelope.peer, arrival);
        }
        actives.waiting.borrow_mut().entry(envelope.peer).or_default().push_back(arrival);
        self.expect_chores();
        Ok(())
    }

    fn assemble(
        &self,
        message: Message,
        length: usize,
    ) -> Result<(Held, Option<Box<UnsafeCell<Record>>>)> {
        let (mut bytes, alignment) = (Vec::<u8>::new(), self.actives.alignment);
        if bytes.try_reserve_exact(length.saturating_add(alignment)).is_err() {
            self.discard(message, Code::ERR_NO_MEMORY)?;
            let message = format!("there is no memory for its {length} bytes");
            return Err(Failure::new(Code::ERR_NO_MEMORY, message));
        }
        // The payload lies in the vector's spare room, and is read only through the caller's pointer.
        let (skip, record) =
            (bytes.as_ptr().align_offset(alignment), Box::new(UnsafeCell::new(Record::new(None))));
        // SAFETY: the room and the record stay until the receive completes, or the worker is gone.
        let status = unsafe {
            let data = Bytes::new(bytes.as_mut_ptr().add(skip), length).into();
            self.raw.receive_message(message, data, NonNull::new_unchecked(record.get()))?
        };
        let held = Held { bytes, skip, length, offer: None.into() };
        match status {
            Status::OK => Ok((held, None)),
            Status::PENDING => Ok((held, Some(record))),
            _ => Err(Code::ERR_CONNECTION_RESET.into()),
        }
    }

    /// Lets the sender go on. Its request ends with this status.
    fn discard(&self, message: Message, status: Code) -> Result<()> {
        if status != Code::OK {
            return Ok(self.raw.reject_message(message, status.refusal())?);
        }
        // SAFETY: there is no buffer.
        unsafe {
            self.detach(|record| {
                self.raw.receive_message(message, Bytes::new(null(), 0).into(), record)
            })
        }
    }

    /// True if there were any.
    pub fn deliver_assembled(&self) -> Result<bool> {
        let mut delivered = false;
        while let Some((peer, arrival)) = self.actives.next_ready() {
            delivered = true;
            match arrival.status() {
                Status::OK => self.deliver(peer, arrival)?,
                _ => drop(self.actives.prefaces.borrow_mut().remove(&peer)),
            }
        }
        Ok(delivered)
    }

    fn deliver(&self, peer: PeerId, Arrival { handler, header, held, .. }: Arrival) -> Result<()> {
        let (actives, (Prefix { flags, endpoint }, header)) =
            (&self.actives, Prefix::split(&header));
        if handler == CLOSE_NOTICE {
            return self.reset_endpoint(peer, endpoint);
        } else if has(flags, PREFACE) {
            actives.prefaces.borrow_mut().insert(peer, held);
            return Ok(());
        }
        let preface =
            actives.prefaces.borrow_mut().remove(&peer).filter(|_| has(flags, HAS_PREFACE));
        let header = match &preface {
            Some(preface) => (preface.bytes.as_ptr().wrapping_add(preface.skip), preface.length),
            None => (header.as_ptr(), header.len()),
        };
        let reply_ep =
            if has(flags, AM_SEND_REPLY) { self.reply_endpoint(peer, endpoint) } else { null() };
        let is_offer = held.offer.borrow().is_some();
        let recv_attr = if reply_ep.is_null() { 0 } else { AM_RECV_REPLY_EP }
            | if is_offer { AM_RECV_RNDV } else { AM_RECV_DATA };
        let (handler, (data, held)) =
            (actives.handlers.borrow().get(&handler).copied(), actives.lend(held));
        // SAFETY: the caller's own functions and arguments, and `held` keeps the data.
        let verdict = unsafe {
            match handler {
                Some(Handler::WithHeader(cb, arg)) => cb(
                    arg,
                    header.0,
                    header.1,
                    data,
                    held.length,
                    &AmRecvParam { recv_attr, reply_ep },
                ),
                Some(Handler::Old(cb, arg)) if !is_offer => {
                    cb(arg, data, held.length, reply_ep, CB_PARAM_DATA)
                }
                _ => Code::OK,
            }
        };
        if verdict != Code::INPROGRESS && actives.lent.borrow_mut().remove(&data).is_some() {
            return held.offer.take().map_or(Ok(()), |message| self.discard(message, verdict));
        }
        Ok(())
    }

    pub fn release_data(&self, data: *mut u8) -> Result<()> {
        let _inside = self.enter();
        self.actives
            .reclaim(data)?
            .offer
            .take()
            .map_or(Ok(()), |message| self.discard(message, Code::OK))
    }
}

/// # Safety
/// UCP's contract for the buffer and `param`.
pub unsafe fn send(
    ep: &Endpoint,
    (id, header): (c_uint, &[u8]),
    buffer: Buffer,
    param: &RequestParam,
) -> Result<Started> {
    let (worker, flags) =
        (ep.worker(), param.flags() as u8 & (AM_SEND_REPLY | AM_SEND_EAGER | AM_SEND_RNDV));
    let _inside = worker.enter_to_send(ep)?;
    param.refuse_haste()?;
    if header.len() > LONGEST_HEADER || id > u16::MAX.into() {
        return Err(Failure::invalid(format_args!(
            "a header has at most {LONGEST_HEADER} bytes, and an id 16 bits"
        )));
    }
    // SAFETY: the caller promises it, and the request stays until it completes.
    unsafe {
        worker.launch((param, Kind::Plain), Some(ep.serial), |request| {
            let data = worker.data((buffer, param), Direction::Out, request)?;
            let is_long = Prefix::BYTES + header.len() > raw::LONGEST_HEADER;
            if is_long {
                let preface = Data::packed(header.len(), Box::new(Owned(header.into())));
                let prefix = Prefix::new(ep, PREFACE).before(&[]);
                worker.detach(|record| {
                    worker.raw.send_active_as(
                        SendMode::Eager,
                        ep.peer,
                        id,
                        &prefix,
                        preface,
                        record,
                    )
                })?;
            }
            let is_rendezvous = has(flags, AM_SEND_RNDV)
                || !has(flags, AM_SEND_EAGER)
                    && worker.context.thresholds.is_rendezvous(ep, data.packed_length())?;
            let (mode, flags) = match is_rendezvous {
                true => (SendMode::Synchronous, flags | AM_SEND_RNDV),
                false => (SendMode::Eager, flags),
            };
            let header = match is_long {
                true => Prefix::new(ep, flags | HAS_PREFACE).before(&[]),
                false => Prefix::new(ep, flags).before(header),
            };
            Ok(worker.raw.send_active_as(mode, ep.peer, id, &header, data, request.record())?)
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_set_am_recv_handler(
    worker: Option<&Worker>,
    param: Option<&AmHandlerParam>,
) -> Code {
    attempt("ucp_worker_set_am_recv_handler", || {
        let (worker, param) = (given(worker, "worker")?, given(param, "param")?);
        let named = |field| has(param.field_mask, field);
        if !named(AmHandlerParam::ID) || !named(AmHandlerParam::CB) {
            return Err(Failure::invalid("`param` must name an id and a callback"));
        }
        let arg = if named(AmHandlerParam::ARG) { param.arg } else { std::ptr::null_mut() };
        worker.set_handler(param.id, param.cb.map(|cb| Handler::WithHeader(cb, arg)))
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
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_am_send_nbx", || unsafe {
        let header = match header_length {
            0 => &[],
            _ => std::slice::from_raw_parts(
                given(NonNull::new(header.cast_mut()), "header")?.as_ptr(),
                header_length,
            ),
        };
        send(given(ep, "ep")?, (id, header), Buffer(buffer, count), given(param, "param")?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_am_recv_data_nbx(
    worker: Option<&Worker>,
    data_desc: *mut u8,
    buffer: *mut c_void,
    count: usize,
    param: Option<&RequestParam>,
) -> Started {
    // SAFETY: UCP's contract, and the request stays until it completes.
    guard("ucp_am_recv_data_nbx", || unsafe {
        let (worker, param) = (given(worker, "worker")?, given(param, "param")?);
        let _inside = worker.enter();
        param.refuse_haste()?;
        worker.launch((param, Kind::Counted), None, |request| {
            let data = worker.data((Buffer(buffer, count), param), Direction::In, request)?;
            let held = worker.actives.reclaim(data_desc)?;
            Ok(match held.offer.take() {
                Some(message) => worker.raw.receive_message(message, data, request.record())?,
                None => {
                    let payload = std::slice::from_raw_parts(data_desc, held.length);
                    worker.raw.receive_copy(payload, data, request.record())?
                }
            })
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_am_data_release(worker: Option<&Worker>, data: *mut u8) {
    guard("ucp_am_data_release", || given(worker, "worker")?.release_data(data))
}
