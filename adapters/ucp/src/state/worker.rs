//! A worker: entering it, starting an operation on it, and its progress.

use super::callback::Kind;
use super::descriptor::Descriptors;
use super::endpoint::{Endpoint, Endpoints, Sockaddrs};
use super::flush::Flushes;
use super::listener::{ConnRequest, ListenerHandler, Listeners};
use super::lock::Guard;
use super::request::{Handle, Requests};
use super::rkeys::Rkeys;
use crate::abi::*;
use crate::boundary::{Failure, FromCode, Result};
use crate::context::Context;
use std::cell::Cell;
use std::ffi::c_uint;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use tagwire::PeerId;
use tagwire::raw::{self, Record, Status};

/// UCP's callers wait by calling progress. After this many calls that found nothing, one yields.
const IDLE_CALLS: u32 = 1024;
const IDLE_CALLS_WHEN_OVERSUBSCRIBED: u32 = 32;

/// This is what the caller chose in `ucp_worker_params_t`.
pub struct WorkerConfig {
    pub thread_mode: c_uint,
    pub am_alignment: usize,
    pub client_id: u64,
    pub name: Name,
}

/// A call takes the lock, by [`Self::lock`] or [`Self::enter`], before it uses the cells. No cell is
/// borrowed while a callback runs. As on UCX, callbacks run with the lock held, so that no other
/// thread sees a request half completed.
pub struct Worker {
    /// This comes first, since it must let go of the requests before they are freed.
    pub raw: raw::Worker,
    /// A call other than progress may have taken an event, which must keep the caller from sleeping.
    may_have_events: Cell<bool>,
    /// This is set while progress may have callbacks of this library's own to run.
    needs_slow_progress: Cell<bool>,
    idle_calls: Cell<u32>,
    has_worked: Cell<bool>,
    pub requests: Requests,
    pub endpoints: Endpoints,
    pub listeners: Listeners,
    pub flushes: Flushes,
    pub descriptors: Descriptors,
    pub rkeys: Arc<Rkeys>,
    pub config: WorkerConfig,
    pub context: Arc<Context>,
}

impl Endpoint {
    #[inline(always)]
    pub fn worker<'a>(&self) -> &'a Worker {
        // SAFETY: the worker made the endpoint with its own handle, and outlives it.
        unsafe { Worker::from_c(self.worker) }
    }
}

impl Worker {
    /// The worker is boxed, since its requests and endpoints point back to it.
    pub fn new(context: Arc<Context>, config: WorkerConfig) -> Result<Box<Self>> {
        let mut options = raw::WorkerOptions::default();
        // UCP does not promise this order, but UCX's transports keep it. Open MPI's accumulates count
        // on it among RMA operations, and Mercury between a put and a later message.
        options.ordered = true;
        // SAFETY: the lock keeps threads apart in `UCS_THREAD_MODE_MULTI`, and the caller does in
        // the other modes.
        let raw = unsafe { raw::Worker::new(&context.tagwire, options) }?;
        raw.buffer_streams()?;
        Ok(Box::new(Self {
            raw,
            may_have_events: false.into(),
            needs_slow_progress: false.into(),
            idle_calls: 0.into(),
            has_worked: false.into(),
            requests: Requests::new(context.requests, config.thread_mode == THREAD_MODE_MULTI),
            endpoints: Endpoints::default(),
            listeners: Listeners::default(),
            flushes: Flushes::default(),
            descriptors: Descriptors::default(),
            rkeys: Arc::default(),
            config,
            context,
        }))
    }

    #[inline(always)]
    pub fn to_c(&self) -> WorkerHandle {
        std::ptr::from_ref(self).cast()
    }

    /// # Safety
    /// The handle came from [`Self::to_c`], and its worker outlives the reference.
    #[inline(always)]
    pub unsafe fn from_c<'a>(handle: WorkerHandle) -> &'a Self {
        // SAFETY: such a handle is the address of a live worker, which is never borrowed mutably.
        unsafe { &*handle.cast() }
    }

    /// Takes the lock, if there is one, for a call that reads nothing from peers.
    #[inline(always)]
    pub fn lock(&self) -> Option<Guard<'_>> {
        self.requests.lock()
    }

    /// Takes the lock, if there is one, for a call that may take events from peers.
    #[inline(always)]
    pub fn enter(&self) -> Option<Guard<'_>> {
        let inside = self.lock();
        self.expect_events();
        inside
    }

    /// Keeps the caller from sleeping before it has made progress again.
    #[inline(always)]
    pub fn expect_events(&self) {
        self.may_have_events.set(true);
    }

    /// Has the next progress look for callbacks of this library's own.
    pub fn expect_callbacks(&self) {
        self.needs_slow_progress.set(true);
        self.expect_events();
    }

    /// Makes an endpoint, which takes over one hold on the peer.
    pub fn add_endpoint(
        &self,
        peer: PeerId,
        number: u32,
        sockaddrs: Option<Sockaddrs>,
    ) -> Rc<Endpoint> {
        self.endpoints.add(self.to_c(), peer, number, sockaddrs)
    }

    /// Accepts a client. Its connection is its own, so the endpoint is the first to that peer.
    pub fn accept(&self, client: ConnRequest) -> Result<Rc<Endpoint>> {
        let peer = self.raw.accept(client.request)?;
        Ok(self.add_endpoint(peer, 0, Some(client.sockaddrs)))
    }

    /// Starts an operation as `param` asks, and returns UCP's answer. `begin` returns Tagwire's,
    /// with the result in the request unless that is pending. Closing `ep` cancels the operation.
    #[inline(always)]
    pub fn start(
        &self,
        param: &RequestParam,
        kind: Kind,
        ep: Option<&Endpoint>,
        begin: impl FnOnce(Handle) -> Result<Status>,
    ) -> Result<StatusPtr> {
        // A pack callback in `begin` could close the endpoint.
        let serial = ep.map(|ep| ep.serial);
        let request = self.requests.take(param, kind);
        match begin(request) {
            Ok(Status::PENDING) => {
                if let Some(serial) = serial {
                    self.requests.track(request, serial);
                }
            }
            Ok(_) if !param.has(OP_NO_IMM_CMPL) => {
                return Ok(StatusPtr::from_code(request.complete_in_place(param)));
            }
            Ok(_) if kind == Kind::Wildcard => {
                self.requests.defer(request);
                self.expect_callbacks();
            }
            Ok(_) => request.complete(),
            Err(failure) => {
                request.fail(failure.code());
                return Err(failure);
            }
        }
        Ok(request.to_c())
    }

    /// Returns UCP's answer for an operation that has ended already.
    pub fn answer(&self, param: &RequestParam, status: Status) -> Result<StatusPtr> {
        self.start(param, Kind::Plain, None, |request| Ok(request.set_status(status)))
    }

    /// Starts an operation of this library's own, which nobody waits for. The record that `begin`
    /// gets stays in place until the operation completes.
    pub fn start_detached(
        &self,
        begin: impl FnOnce(NonNull<Record>) -> tagwire::Result<Status>,
    ) -> Result<()> {
        let begin = |request: Handle| begin(request.record()).map_err(Failure::from);
        let started = self.start(&RequestParam::NONE, Kind::Plain, None, begin)?;
        if started.code() == Code::INPROGRESS {
            // SAFETY: `start` has just returned this request, which is pending.
            unsafe { Handle::from_c(started.0) }.free();
        }
        Ok(())
    }

    /// Runs a call that has no callback, waits for what it has started, and frees its request.
    pub fn block_on(&self, call: impl FnOnce() -> Result<StatusPtr>) -> Result<Code> {
        let started = call()?;
        if started.code() != Code::INPROGRESS {
            return Ok(started.code());
        }
        // SAFETY: what is no status is the call's request, which nothing else knows of or frees.
        let request = unsafe { Handle::from_c(started.0) };
        while request.status() == Code::INPROGRESS {
            self.progress()?;
        }
        let status = request.status();
        request.free();
        Ok(status)
    }

    /// Stands for a call of [`Self::progress`] that would plainly find no work, and says whether it did.
    #[inline(always)]
    pub fn try_idle(&self) -> bool {
        let is_idle = !self.is_shared()
            && !self.may_have_events.get()
            && self.context.domain.is_idle()
            && self.raw.try_idle();
        if is_idle {
            self.idle_calls.set(self.idle_calls.get() + 1);
        }
        is_idle
    }

    /// Whether calls must take the lock.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.config.thread_mode == THREAD_MODE_MULTI
    }

    /// Returns whether there was work.
    #[inline(always)]
    pub fn progress(&self) -> Result<bool> {
        let inside = self.lock();
        let had_events = self.may_have_events.replace(false);
        let mut worked = self.raw.progress()? | self.context.domain.progress();
        if self.needs_slow_progress.get() && (worked || had_events) {
            worked |= self.progress_slow()?;
        }
        if worked {
            self.idle_calls.set(0);
            self.has_worked.set(true);
            return Ok(true);
        }
        self.idle_calls.set(self.idle_calls.get() + 1);
        let limit = if self.raw.is_crowded() { IDLE_CALLS_WHEN_OVERSUBSCRIBED } else { IDLE_CALLS };
        if self.idle_calls.get() >= limit {
            self.idle_calls.set(0);
            self.rkeys.close_destroyed(&self.raw);
            drop(inside);
            self.raw.give_way();
        }
        Ok(false)
    }

    /// Runs this library's own callbacks that are due, and returns whether there were any.
    #[inline(never)]
    fn progress_slow(&self) -> Result<bool> {
        let mut worked = self.requests.complete_deferred();
        worked |= self.dispatch_conn_requests()?;
        if self.flushes.advance(&self.raw, &self.endpoints, &self.requests)? {
            self.expect_events();
            worked = true;
        }
        worked |= self.endpoints.report_losses(&self.raw)?;
        self.needs_slow_progress.set(
            self.requests.has_deferred()
                || !self.listeners.is_empty()
                || !self.flushes.is_empty()
                || self.endpoints.have_error_handlers(),
        );
        Ok(worked)
    }

    /// Passes each waiting client to its listener's handler, and returns whether there was any.
    fn dispatch_conn_requests(&self) -> Result<bool> {
        let mut dispatched = false;
        let mut last_emptied = 0;
        // A handler may destroy any listener, so each is looked up again.
        while let Some(listener) = self.listeners.after(last_emptied) {
            let Some(request) = self.raw.waiting_client(listener.id)? else {
                last_emptied = listener.id;
                continue;
            };
            let client = ConnRequest::new(request, &listener);
            dispatched = true;
            match listener.handler {
                ListenerHandler::Conn(Hook { cb: Some(cb), arg }) => {
                    // SAFETY: the function gets its own argument, and a request that is now its own.
                    unsafe { cb(Box::into_raw(Box::new(client)).cast(), arg) }
                }
                ListenerHandler::Accept(Hook { cb: Some(cb), arg }) => match self.accept(client) {
                    // SAFETY: the function gets its own argument, and an endpoint that is open.
                    Ok(ep) => unsafe { cb(ep.to_c(), arg) },
                    Err(failure) => _ = failure.report("accepting a client"),
                },
                _ => {}
            }
        }
        Ok(dispatched)
    }

    /// Prepares to sleep on the descriptor. Returns false if the caller must make progress instead.
    pub fn arm(&self) -> Result<bool> {
        let _inside = self.lock();
        self.rkeys.close_destroyed(&self.raw);
        let is_armed = !self.may_have_events.replace(false) && self.raw.arm()?;
        // Arming takes events too, and a callback may follow from any of them.
        self.may_have_events.set(!is_armed && self.needs_slow_progress.get());
        Ok(is_armed)
    }

    /// As on UCX, every request but a tagged receive is called back, as cancelled if it is pending.
    pub fn shut_down(&self) {
        let _inside = self.enter();
        self.requests.silence_receives();
        self.flushes.cancel(&self.raw, None);
        // It fails only where the worker has failed for good, and has no requests left.
        let _ = self.raw.shut_down();
    }

    /// Returns whether it has sent anything, or its progress has found work.
    pub fn has_had_traffic(&self) -> bool {
        let has_sent = self.raw.counters().is_ok_and(|it| it.traffic != Default::default());
        has_sent || self.has_worked.get()
    }
}
