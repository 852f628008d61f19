//! Workers and their progress.

use crate::abi::*;
use crate::active::Actives;
use crate::boundary::{
    Failure, Result, attempt, given, guard, hand_over, name_of, packed, print, text,
};
use crate::closing::Flushes;
use crate::context::Context;
use crate::endpoint::{Endpoint, Endpoints};
use crate::listener::Listeners;
use crate::lock::{Guard, Lock};
use crate::memory::Keys;
use crate::report::{self, Use};
use crate::request::Requests;
use libc::FILE;
use std::cell::Cell;
use std::ffi::c_uint;
use std::sync::Arc;
use tagwire::raw;

/// UCP's callers wait by calling progress. After so many calls that found nothing, one yields.
const IDLE_TURNS: u32 = 256;
const IDLE_TURNS_IN_A_CROWD: u32 = 32;

/// Only [`Self::enter`] makes its cells safe to use. None is borrowed while a callback runs.
pub struct Worker {
    /// First, since it must let go of the requests before they are freed.
    pub raw: raw::Worker,
    /// As on UCX, callbacks run with it held, so no other thread sees a request half completed.
    lock: Option<Lock>,
    /// A call other than progress may have taken an event, which must keep the caller from sleeping.
    pub is_stirred: Cell<bool>,
    /// While this is set, a message may have to stay behind accesses, which travel apart from it,
    /// or its endpoint may be reset.
    pub checks_sends: Cell<bool>,
    /// Whether progress may have more to do than Tagwire's.
    pub has_chores: Cell<bool>,
    idle_turns: Cell<u32>,
    /// Whether progress has ever found work, as it does when a message comes.
    has_worked: Cell<bool>,
    pub requests: Requests,
    pub endpoints: Endpoints,
    pub listeners: Listeners,
    pub flushes: Flushes,
    pub actives: Actives,
    pub keys: Arc<Keys>,
    pub client_id: u64,
    thread_mode: c_uint,
    name: Name,
    pub context: Arc<Context>,
}

impl Worker {
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.lock.is_some()
    }

    /// For a call that reads nothing from peers.
    #[inline(always)]
    pub fn lock(&self) -> Option<Guard<'_>> {
        self.lock.as_ref().map(Lock::lock)
    }

    /// For any other.
    #[inline(always)]
    pub fn enter(&self) -> Option<Guard<'_>> {
        let inside = self.lock();
        self.is_stirred.set(true);
        inside
    }

    /// For a call that sends a message.
    #[inline(always)]
    pub fn enter_to_send(&self, ep: &Endpoint) -> Result<Option<Guard<'_>>> {
        let inside = self.enter();
        if self.checks_sends.get() {
            ep.check()?;
            let are_all_done = self.raw.fence_messages(ep.peer)?;
            self.checks_sends.set(!are_all_done || self.endpoints.any_is_reset());
        }
        Ok(inside)
    }

    /// True if there was work, or may have been in another call.
    #[inline(always)]
    pub fn progress(&self) -> Result<bool> {
        let inside = self.lock();
        let was_stirred = self.is_stirred.replace(false);
        let mut worked = self.raw.progress()? | self.context.commons.progress();
        if self.has_chores.get() && (worked || was_stirred) {
            worked |= self.do_chores()?;
        }
        if worked {
            self.idle_turns.set(0);
            self.has_worked.set(true);
            return Ok(true);
        }
        self.idle_turns.set(self.idle_turns.get() + 1);
        let patience = if self.raw.is_crowded() { IDLE_TURNS_IN_A_CROWD } else { IDLE_TURNS };
        if self.idle_turns.get() >= patience {
            self.idle_turns.set(0);
            self.keys.bury(&self.raw);
            drop(inside);
            self.raw.give_way();
        }
        Ok(false)
    }

    /// Has the next progress do the chores.
    pub fn expect_chores(&self) {
        self.has_chores.set(true);
        self.is_stirred.set(true);
    }

    #[inline(never)]
    fn do_chores(&self) -> Result<bool> {
        let worked = self.requests.complete_deferred()
            | self.deliver_assembled()?
            | self.greet_clients()?
            | self.advance_flushes()?
            | self.report_losses()?;
        let is_idle = self.requests.has_none_deferred()
            && self.actives.is_idle()
            && self.listeners.is_empty()
            && self.flushes.is_empty()
            && !self.endpoints.are_watched();
        self.has_chores.set(!is_idle);
        Ok(worked)
    }

    /// As on UCX, every request but a tagged receive is called back, as cancelled if it is pending.
    fn shut_down(&self) {
        let _inside = self.enter();
        self.requests.silence_receives();
        self.cancel_flushes(None);
        // It fails only where the worker has failed for good, and has no requests left.
        let _ = self.raw.shut_down();
    }

    /// Waits for what a call without a callback has started, and frees its request.
    ///
    /// # Safety
    /// `started` is that call's result.
    pub unsafe fn finish(&self, started: Started) -> Result<Code> {
        if started.code() != Code::INPROGRESS {
            return Ok(started.code());
        }
        // SAFETY: the caller promises it.
        let request = unsafe { crate::request::Handle::of(started.0) };
        while request.status() == Code::INPROGRESS {
            self.progress()?;
        }
        let status = request.status();
        request.release(false);
        Ok(status)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_create(
    context: *const Context,
    params: Option<&WorkerParams>,
    worker_p: Option<&mut *mut Worker>,
) -> Code {
    // SAFETY: UCP's contract. The lock keeps threads apart where the caller does not.
    attempt("ucp_worker_create", || unsafe {
        given(context.as_ref(), "context")?;
        let (params, worker_p) = (given(params, "params")?, given(worker_p, "worker_p")?);
        let (context, named) = (Context::share(context), |field| has(params.field_mask, field));
        let thread_mode =
            if named(WorkerParams::THREAD_MODE) { params.thread_mode } else { THREAD_MODE_SINGLE };
        let alignment = if named(WorkerParams::AM_ALIGNMENT) { params.am_alignment } else { 1 };
        if thread_mode > THREAD_MODE_MULTI {
            return Err(Failure::invalid(format_args!("`thread_mode` {thread_mode} is unknown")));
        } else if alignment > 1 && !(alignment.is_power_of_two() && alignment <= 1 << 20) {
            return Err(Failure::invalid("`am_alignment` is no power of two up to 1 MiB"));
        }
        let name = named(WorkerParams::NAME).then(|| text(params.name)).flatten();
        report::note(Use::Worker);
        let worker = Box::new(Worker {
            raw: raw::Worker::new(&context.tagwire, raw::WorkerOptions::default())?,
            lock: (thread_mode == THREAD_MODE_MULTI).then(Lock::default),
            is_stirred: false.into(),
            checks_sends: false.into(),
            has_chores: false.into(),
            idle_turns: 0.into(),
            has_worked: false.into(),
            requests: Requests::new(context.requests),
            endpoints: Endpoints::default(),
            listeners: Listeners::default(),
            flushes: Flushes::default(),
            actives: Actives::new(alignment.max(1)),
            keys: Arc::default(),
            client_id: if named(WorkerParams::CLIENT_ID) { params.client_id } else { 0 },
            thread_mode,
            name: name_of(&name.unwrap_or_else(|| format!("process {}", std::process::id()))),
            context,
        });
        worker.raw.buffer_streams()?;
        worker.expect_close_notices()?;
        worker.prepare_wakeup(params)?;
        *worker_p = Box::into_raw(worker);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_destroy(worker: *mut Worker) {
    // SAFETY: `ucp_worker_create` boxed it, and the caller makes no further use of it.
    guard("ucp_worker_destroy", || unsafe {
        given(worker.as_ref(), "worker")?.shut_down();
        let has_sent = (*worker).raw.counters().is_ok_and(|it| it.traffic != Default::default());
        if has_sent || (*worker).has_worked.get() {
            report::note(Use::Traffic);
        }
        drop(Box::from_raw(worker));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_progress(worker: Option<&Worker>) -> c_uint {
    guard("ucp_worker_progress", || Ok(given(worker, "worker")?.progress()?.into()))
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_query(worker: Option<&Worker>, attr: Option<&mut WorkerAttr>) -> Code {
    attempt("ucp_worker_query", || {
        let (worker, attr) = (given(worker, "worker")?, given(attr, "attr")?);
        if has(attr.field_mask, WorkerAttr::THREAD_MODE) {
            attr.thread_mode = worker.thread_mode;
        }
        if has(attr.field_mask, WorkerAttr::ADDRESS) {
            let address = worker.raw.address();
            (attr.address, attr.address_length) = (hand_over(address)?, address.len());
        }
        if has(attr.field_mask, WorkerAttr::MAX_AM_HEADER) {
            attr.max_am_header = crate::active::REPORTED_HEADER;
        }
        if has(attr.field_mask, WorkerAttr::NAME) {
            attr.name = worker.name;
        }
        if has(attr.field_mask, WorkerAttr::MAX_INFO_STRING) {
            attr.max_debug_string = size_of::<Name>();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_get_address(
    worker: Option<&Worker>,
    address_p: Option<&mut *mut u8>,
    length_p: Option<&mut usize>,
) -> Code {
    attempt("ucp_worker_get_address", || {
        let address = given(worker, "worker")?.raw.address();
        *given(length_p, "address_length_p")? = address.len();
        let address_p = given(address_p, "address_p")?;
        hand_over(address).map(|copy| *address_p = copy)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_release_address(_: *const Worker, address: *mut u8) {
    // SAFETY: UCP's contract.
    unsafe { libc::free(address.cast()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_address_query(
    address: *const u8,
    attr: Option<&mut WorkerAddressAttr>,
) -> Code {
    attempt("ucp_worker_address_query", || {
        let attr = given(attr, "attr")?;
        if has(attr.field_mask, WorkerAddressAttr::UID) {
            // SAFETY: UCP's contract.
            attr.worker_uid = raw::worker_uid(unsafe { packed(address, "address") }?)?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_print_info(worker: Option<&Worker>, stream: *mut FILE) {
    // SAFETY: UCP's contract.
    guard("ucp_worker_print_info", || unsafe {
        print(stream, &given(worker, "worker")?.context.describe())
    })
}
