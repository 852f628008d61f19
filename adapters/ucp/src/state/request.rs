//! Requests, and the pool of them that each worker has.
//!
//! The library's part of a request lies just before the caller's part, whose address is the handle
//! that UCP gives out. A request comes from the pool, unless the caller supplies the memory.

use super::callback::Kind;
use super::lock::{Guard, Lock};
use crate::abi::*;
use crate::boundary::{Result, code_of};
use crate::generic::Packing;
use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::num::NonZeroU64;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicI8;
use std::sync::atomic::Ordering::{Acquire, Release};
use tagwire::ErrorKind;
use tagwire::raw::{self, Record, Report, Status};

/// A request has this status if nothing is to be done when it completes. Its real status is then in
/// Tagwire's record.
const IN_RECORD: i8 = 2;

#[repr(C)]
pub struct Request {
    /// This comes first, so that Tagwire's callback finds the request at the record's address.
    record: Record,
    pool: *const Requests,
    callback: Callback,
    /// A request that is free keeps the link to the next free one here.
    user_data: Argument,
    info: TagRecvInfo,
    packing: Option<NonNull<Packing>>,
    /// This is one more than its index among the outstanding requests, or zero if it is not there.
    slot: u32,
    status: AtomicI8,
    kind: Kind,
    /// This is false where the request is the caller's own memory.
    is_pooled: bool,
    is_released: bool,
    /// This is true while Tagwire has the record.
    is_posted: bool,
}

// The caller's part is as aligned as `malloc`'s memory.
const _: () = assert!(size_of::<Request>().is_multiple_of(16));

/// A handle names a request that is valid for as long as the handle is used. Only its outcome may be
/// read without entering its worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle(NonNull<Request>);

#[inline(always)]
fn info_of(result: &Report) -> TagRecvInfo {
    TagRecvInfo { sender_tag: result.key.low, length: result.length as usize }
}

unsafe extern "C" fn on_completion(record: *mut Record) {
    // SAFETY: Tagwire passes the record that it was given, which is the start of a request.
    let request = Handle(unsafe { NonNull::new_unchecked(record.cast()) });
    if !(request.get().kind.is_tagged() && request.pool().silences_receives.get()) {
        request.complete();
    }
}

impl Handle {
    /// # Safety
    /// The pointer is the caller's part of a request, which stays valid while the handle is used.
    #[inline(always)]
    pub unsafe fn from_c(request: *mut c_void) -> Self {
        // SAFETY: the library's part lies just before the caller's, in the same allocation.
        Self(unsafe { NonNull::new_unchecked(request.cast::<Request>().sub(1)) })
    }

    #[inline(always)]
    pub fn to_c(self) -> StatusPtr {
        StatusPtr(self.0.as_ptr().wrapping_add(1).cast())
    }

    /// The reference must not be kept across a call of anything else.
    #[inline(always)]
    fn get<'a>(self) -> &'a mut Request {
        // SAFETY: the request is valid, and only the thread inside its worker changes it.
        unsafe { &mut *self.0.as_ptr() }
    }

    #[inline(always)]
    fn pool<'a>(self) -> &'a Requests {
        // SAFETY: the field is set before the request is given out, and points into its worker,
        // after which a request is not used.
        unsafe { &*(*self.0.as_ptr()).pool }
    }

    /// Returns Tagwire's record, which stays in place and untouched while the request is pending.
    #[inline(always)]
    pub fn record(self) -> NonNull<Record> {
        self.0.cast()
    }

    #[inline(always)]
    fn stored_status(self) -> i8 {
        // SAFETY: the request is valid, and the field is atomic. Acquire pairs with `publish`.
        unsafe { (*self.0.as_ptr()).status.load(Acquire) }
    }

    #[inline(always)]
    pub fn status(self) -> Code {
        let stored = self.stored_status();
        if stored != IN_RECORD {
            return Code(stored);
        }
        // SAFETY: only a request whose receive was posted keeps that status.
        match unsafe { Record::status(self.record()) } {
            Status::PENDING => Code::INPROGRESS,
            Status::OK => Code::OK,
            // SAFETY: the receive is complete, so its result no longer changes.
            _ => unsafe { &(*self.0.as_ptr()).record.result }.error().map_or(Code::OK, code_of),
        }
    }

    /// Returns a receive's tag and length.
    ///
    /// # Safety
    /// [`Self::status`] has shown that the request is complete.
    #[inline(always)]
    pub unsafe fn info(self) -> TagRecvInfo {
        // SAFETY: a complete request does not change until its owner releases it.
        let request = unsafe { self.0.as_ref() };
        if self.stored_status() == IN_RECORD {
            info_of(&request.record.result)
        } else {
            request.info
        }
    }

    #[inline(always)]
    pub fn set_result(self, result: Report) {
        self.get().record.result = result;
    }

    /// Gives a result to a request that Tagwire never had.
    pub fn set_status(self, status: Status) -> Status {
        self.set_result(Report { status, ..Report::EMPTY });
        status
    }

    /// Owns the packing until the request completes, and then finishes it.
    pub fn keep(self, packing: Packing) -> NonNull<Packing> {
        *self.get().packing.insert(Box::leak(Box::new(packing)).into())
    }

    /// Turns Tagwire's result into UCP's, and frees what the operation needed.
    #[inline(always)]
    fn finish(self) -> Code {
        let request = self.get();
        let result = &request.record.result;
        request.info = info_of(result);
        request.is_posted = false;
        let is_plain =
            result.status == Status::OK && request.packing.is_none() && request.slot == 0;
        if is_plain { Code::OK } else { self.finish_slow() }
    }

    #[inline(never)]
    fn finish_slow(self) -> Code {
        let result = self.get().record.result;
        let cancel_status = match std::mem::take(&mut self.get().slot) {
            0 => None,
            slot => self.pool().untrack(slot).cancel_status,
        };
        let packing_status = match self.get().packing.take() {
            // SAFETY: `keep` boxed it, and Tagwire has ended the operation that used it.
            Some(packing) => unsafe { Box::from_raw(packing.as_ptr()) }.finish(),
            None => Code::OK,
        };
        match result.error() {
            Some(ErrorKind::Rejected) => Code::from_rejection(result.key.low),
            Some(kind) => cancel_status.unwrap_or(code_of(kind)),
            None => packing_status,
        }
    }

    /// After this, another thread may free a request that is its own memory.
    #[inline(always)]
    fn publish(self, status: Code) {
        self.get().status.store(status.0, Release);
    }

    /// Completes the request and runs its callback. That may release the request, which is then not
    /// touched again.
    #[inline(always)]
    pub fn complete(self) {
        let status = self.finish();
        let &mut Request { callback, user_data, kind, is_released, info, .. } = self.get();
        let pool = self.pool();
        self.publish(status);
        if let Some(callback) = callback {
            // SAFETY: the callback came with the call that gave the request its kind.
            unsafe { kind.call(callback, self.to_c().0, status, info, user_data) };
        }
        if is_released {
            pool.put_back(self);
        }
    }

    /// Ends a request whose operation was done at once, and which the caller never sees.
    #[inline(always)]
    pub(super) fn complete_in_place(self, param: &RequestParam) -> Code {
        let status = self.finish();
        let &mut Request { info, kind, .. } = self.get();
        if param.has(RequestParam::RECV_INFO) {
            // SAFETY: the mask names the pointer, and the kind of receive tells what it points to.
            unsafe {
                match kind {
                    Kind::Tagged | Kind::Wildcard => {
                        param.recv_info.cast::<TagRecvInfo>().write(info)
                    }
                    Kind::Counted => param.recv_info.cast::<usize>().write(info.length),
                    Kind::Plain => {}
                }
            }
        }
        self.publish(status);
        self.free();
        status
    }

    /// Ends a request whose operation never began. A caller may go on to test a request of its own,
    /// so that gets the error too.
    #[cold]
    pub(super) fn fail(self, status: Code) {
        self.set_status(Status::OK);
        self.finish();
        self.publish(status);
        self.free();
    }

    /// Ends a receive from [`Requests::take_untracked`] that found its message at once.
    #[inline(always)]
    pub fn succeed(self, result: &Report) {
        self.get().info = info_of(result);
        self.publish(Code::OK);
    }

    /// Gives up the request, as `ucp_request_free` does. If it is pending, it is not called back.
    #[inline(always)]
    pub fn free(self) {
        self.release(false);
    }

    /// Gives up the request. One that is pending goes back to the pool when it completes.
    #[inline(always)]
    pub fn release(self, keeps_callback: bool) {
        // SAFETY: the request is valid, and this field does not change while the caller has it.
        if !unsafe { (*self.0.as_ptr()).is_pooled } {
            return;
        }
        let pool = self.pool();
        let _inside = pool.lock();
        if self.status() != Code::INPROGRESS {
            return pool.put_back(self);
        }
        self.get().is_released = true;
        if !self.get().is_posted && pool.remove_deferred(self) {
            // On UCX its callback has run by now, so the caller may count on that.
            self.complete();
        } else if !keeps_callback {
            self.get().callback = None;
        }
    }

    /// `raw` is the worker that the request was started on.
    pub fn cancel(self, raw: &raw::Worker) -> Result<()> {
        if self.status() == Code::INPROGRESS && self.get().is_posted {
            // SAFETY: the record's operation is pending on this worker.
            unsafe { raw.cancel_quietly(self.record()) }?;
        }
        Ok(())
    }
}

/// This describes the caller's part of each request.
#[derive(Clone, Copy)]
pub struct RequestConfig {
    pub size: usize,
    pub init: RequestHook,
    pub cleanup: RequestHook,
}

/// This is a pending operation that closing its endpoint may have to cancel.
#[derive(Clone, Copy)]
struct Outstanding {
    request: Handle,
    endpoint: NonZeroU64,
    /// Once it has been cancelled for its endpoint's sake, it ends with this status if it fails.
    cancel_status: Option<Code>,
}

pub struct Requests {
    /// The worker's lock is here, because `ucp_request_free` gets nothing but a request.
    lock: Option<Lock>,
    config: RequestConfig,
    layout: Layout,
    first_free: Cell<Option<Handle>>,
    all: RefCell<Vec<Handle>>,
    outstanding: RefCell<Vec<Outstanding>>,
    /// These were done at once, and their callbacks wait for the next progress.
    deferred: RefCell<VecDeque<Handle>>,
    silences_receives: Cell<bool>,
}

impl Requests {
    pub(super) fn new(config: RequestConfig, is_shared: bool) -> Self {
        let layout = Layout::from_size_align(size_of::<Request>() + config.size, 64);
        Self {
            lock: is_shared.then(Lock::default),
            config,
            layout: layout.expect("the size is bounded"),
            first_free: None.into(),
            all: RefCell::default(),
            outstanding: RefCell::default(),
            deferred: RefCell::default(),
            silences_receives: false.into(),
        }
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> Option<Guard<'_>> {
        self.lock.as_ref().map(Lock::lock)
    }

    /// Takes the lock if there is one, and no other thread holds it.
    pub fn try_lock(&self) -> Option<Guard<'_>> {
        self.lock.as_ref()?.try_lock()
    }

    /// Returns a request for an operation that is about to be given to Tagwire.
    #[inline(always)]
    pub(super) fn take(&self, param: &RequestParam, kind: Kind) -> Handle {
        let is_pooled = !param.has(RequestParam::REQUEST);
        let request = match is_pooled {
            true => self.pop_free(),
            // SAFETY: the mask names a request, so the library's part lies before it.
            false => unsafe { Handle::from_c(param.request) },
        };
        let new = request.0.as_ptr();
        // SAFETY: the memory is this operation's alone. A caller's may be uninitialised, so it is
        // written through the pointer, and no field has a destructor.
        unsafe {
            (*new).record.callback = Some(on_completion);
            (*new).pool = self;
            (*new).callback = if param.has(RequestParam::CALLBACK) { param.cb } else { None };
            (*new).user_data =
                if param.has(RequestParam::USER_DATA) { param.user_data } else { null_mut() };
            (*new).packing = None;
            (*new).slot = 0;
            (*new).status = Code::INPROGRESS.0.into();
            (*new).kind = kind;
            (*new).is_pooled = is_pooled;
            (*new).is_released = false;
            (*new).is_posted = true;
        }
        request
    }

    /// Returns the caller's own request, if the caller only tests it, so that a contiguous receive
    /// on it needs nothing done when it completes.
    #[inline(always)]
    pub fn take_untracked(&self, param: &RequestParam) -> Option<Handle> {
        const NEEDS_MORE: u32 =
            RequestParam::CALLBACK | RequestParam::RECV_INFO | OP_NO_IMM_CMPL | OP_FORCE_IMM_CMPL;
        if param.op_attr_mask & (RequestParam::REQUEST | NEEDS_MORE) != RequestParam::REQUEST {
            return None;
        }
        // SAFETY: the mask names a request, so the library's part lies before it.
        let request = unsafe { Handle::from_c(param.request) };
        let new = request.0.as_ptr();
        // SAFETY: the memory is this operation's alone, and no other field of such a request is read.
        unsafe {
            (*new).record.callback = None;
            (*new).status = IN_RECORD.into();
            (*new).is_pooled = false;
            (*new).is_posted = true;
        }
        Some(request)
    }

    /// Returns a request for an operation that this library completes itself.
    pub fn take_unposted(&self, param: &RequestParam) -> Handle {
        let request = self.take(param, Kind::Plain);
        request.get().is_posted = false;
        request
    }

    #[inline(always)]
    fn pop_free(&self) -> Handle {
        let Some(request) = self.first_free.get() else { return self.allocate() };
        self.first_free.set(NonNull::new(request.get().user_data.cast()).map(Handle));
        request
    }

    #[cold]
    fn allocate(&self) -> Handle {
        // SAFETY: the layout is not empty. Zeros are a valid request.
        let start = NonNull::new(unsafe { alloc_zeroed(self.layout) }.cast());
        let request = Handle(start.unwrap_or_else(|| handle_alloc_error(self.layout)));
        self.all.borrow_mut().push(request);
        if let Some(init) = self.config.init {
            // SAFETY: the hook gets the caller's part, which has the size that came with the hook.
            unsafe { init(request.to_c().0) };
        }
        request
    }

    #[inline(always)]
    fn put_back(&self, request: Handle) {
        let next = self.first_free.replace(Some(request));
        request.get().user_data = next.map_or(null_mut(), |next| next.0.as_ptr().cast());
    }

    /// No tagged receive is called back from now on, as none is when UCX destroys a worker.
    pub(super) fn silence_receives(&self) {
        self.silences_receives.set(true);
    }

    pub(super) fn defer(&self, request: Handle) {
        request.get().is_posted = false;
        self.deferred.borrow_mut().push_back(request);
    }

    /// Returns whether the request was deferred.
    fn remove_deferred(&self, request: Handle) -> bool {
        let mut deferred = self.deferred.borrow_mut();
        let index = deferred.iter().rposition(|&other| other == request);
        index.and_then(|index| deferred.remove(index)).is_some()
    }

    pub(super) fn has_deferred(&self) -> bool {
        !self.deferred.borrow().is_empty()
    }

    /// Returns whether there were any. Those that the callbacks add wait for the next time.
    pub(super) fn complete_deferred(&self) -> bool {
        let count = self.deferred.borrow().len();
        for _ in 0..count {
            let Some(request) = self.deferred.borrow_mut().pop_front() else { break };
            request.complete();
        }
        count > 0
    }

    /// Cancels the pending operations of an endpoint that are of a wanted kind, and has them end
    /// with `status`. Returns whether any of them is still pending.
    pub fn cancel_on(
        &self,
        raw: &raw::Worker,
        endpoint: NonZeroU64,
        status: Code,
        is_wanted: impl Fn(Kind) -> bool,
    ) -> Result<bool> {
        // Cancelling runs callbacks, which may end others. That only moves entries to the front.
        let count = self.outstanding.borrow().len();
        for index in (0..count).rev() {
            let mut all = self.outstanding.borrow_mut();
            if let Some(entry) = all.get_mut(index)
                && entry.endpoint == endpoint
                && entry.cancel_status.is_none()
                && is_wanted(entry.request.get().kind)
            {
                entry.cancel_status = Some(status);
                let request = entry.request;
                drop(all);
                request.cancel(raw)?;
            }
        }
        let all = self.outstanding.borrow();
        Ok(all.iter().any(|entry| entry.endpoint == endpoint && entry.cancel_status.is_some()))
    }

    pub(super) fn track(&self, request: Handle, endpoint: NonZeroU64) {
        let mut all = self.outstanding.borrow_mut();
        all.push(Outstanding { request, endpoint, cancel_status: None });
        request.get().slot = all.len() as u32;
    }

    #[inline(never)]
    fn untrack(&self, slot: u32) -> Outstanding {
        let mut all = self.outstanding.borrow_mut();
        let removed = all.swap_remove(slot as usize - 1);
        if let Some(moved) = all.get(slot as usize - 1) {
            moved.request.get().slot = slot;
        }
        removed
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        for request in self.all.take() {
            if let Some(cleanup) = self.config.cleanup {
                // SAFETY: the hook gets the caller's part of a request that is still allocated.
                unsafe { cleanup(request.to_c().0) };
            }
            // SAFETY: `allocate` made it with this layout, and Tagwire's worker is gone.
            unsafe { dealloc(request.0.as_ptr().cast(), self.layout) };
        }
    }
}
