//! Requests: the library's part, which lies before the caller's, and how one completes.

use crate::abi::*;
use crate::boundary::{Answer, Failure, Result, attempt, code_of, given, guard, name_of};
use crate::context::RequestPlan;
use crate::datatype::Packing;
use crate::worker::Worker;
use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::num::NonZeroU64;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicI8;
use std::sync::atomic::Ordering::{Acquire, Release};
use tagwire::raw::{Record, Report, Status};

/// Tells the type of the callback.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It gives only a status.
    Plain,
    Tagged,
    /// A receive that gives a length.
    Counted,
}

#[repr(C)]
pub struct Request {
    record: Record,
    /// Null where the request is the caller's own memory.
    pool: *const Worker,
    worker: *const Worker,
    callback: Callback,
    user_data: Argument,
    info: TagRecvInfo,
    packing: Option<NonNull<Packing>>,
    /// One more than its place among the outstanding; zero if it has none.
    place: u32,
    status: AtomicI8,
    kind: Kind,
    is_released: bool,
    /// Whether Tagwire has the record.
    is_posted: bool,
}

// The caller's part is as aligned as `malloc`'s memory.
const _: () = assert!(size_of::<Request>().is_multiple_of(16));

/// A request that is valid for as long as the handle is used. Only its status may be read without
/// entering its worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle(NonNull<Request>);

/// A pending operation on an endpoint, which closing that may have to cancel.
#[derive(Clone, Copy)]
struct Outstanding {
    request: Handle,
    endpoint: NonZeroU64,
    is_doomed: bool,
}

/// A worker's requests.
pub struct Requests {
    plan: RequestPlan,
    layout: Layout,
    /// Linked by their `user_data`.
    spare: Cell<Option<Handle>>,
    all: RefCell<Vec<Handle>>,
    outstanding: RefCell<Vec<Outstanding>>,
    /// Those that were done at once, and whose callers want a callback all the same.
    deferred: RefCell<VecDeque<Handle>>,
    is_silenced: Cell<bool>,
}

impl Requests {
    pub fn new(plan: RequestPlan) -> Self {
        let layout = Layout::from_size_align(size_of::<Request>() + plan.size, 64);
        let (spare, all, outstanding, deferred, is_silenced) = Default::default();
        Self {
            plan,
            layout: layout.expect("the size is bounded"),
            spare,
            all,
            outstanding,
            deferred,
            is_silenced,
        }
    }

    #[inline(always)]
    fn take(&self) -> Handle {
        let Some(request) = self.spare.get() else { return self.make() };
        self.spare.set(NonNull::new(request.get().user_data.cast()).map(Handle));
        request
    }

    #[cold]
    fn make(&self) -> Handle {
        // SAFETY: the layout is not empty, zeros are a request, and the hook is the caller's own.
        unsafe {
            let start = NonNull::new(alloc_zeroed(self.layout).cast());
            let request = Handle(start.unwrap_or_else(|| handle_alloc_error(self.layout)));
            self.all.borrow_mut().push(request);
            self.plan.init.inspect(|init| init(request.outward().0));
            request
        }
    }

    #[inline(always)]
    fn give_back(&self, request: Handle) {
        let next = self.spare.replace(Some(request));
        request.get().user_data = next.map_or(null_mut(), |next| next.0.as_ptr().cast());
    }

    /// No callback runs from now on, as none does when UCX destroys a worker.
    pub fn silence(&self) {
        self.is_silenced.set(true);
    }

    pub fn is_silenced(&self) -> bool {
        self.is_silenced.get()
    }

    pub fn has_none_deferred(&self) -> bool {
        self.deferred.borrow().is_empty()
    }

    /// True if there were any. Those that the callbacks add wait for the next time.
    pub fn complete_deferred(&self) -> bool {
        let (count, next) =
            (self.deferred.borrow().len(), || self.deferred.borrow_mut().pop_front());
        std::iter::from_fn(next).take(count).for_each(Handle::complete);
        count > 0
    }

    /// Marks the pending operations of an endpoint to end as cancelled if they fail, and gives them.
    pub fn doom(&self, endpoint: NonZeroU64, wanted: impl Fn(Kind) -> bool) -> Vec<Handle> {
        let mut all = self.outstanding.borrow_mut();
        let found =
            all.iter_mut().filter(|it| it.endpoint == endpoint && wanted(it.request.get().kind));
        found
            .map(|found| {
                found.is_doomed = true;
                found.request
            })
            .collect()
    }

    fn enlist(&self, request: Handle, endpoint: NonZeroU64) {
        let mut all = self.outstanding.borrow_mut();
        all.push(Outstanding { request, endpoint, is_doomed: false });
        request.get().place = all.len() as u32;
    }

    /// Gives whether it was doomed.
    #[inline(never)]
    fn strike(&self, place: u32) -> bool {
        let mut all = self.outstanding.borrow_mut();
        let struck = all.swap_remove(place as usize - 1);
        all.get(place as usize - 1).inspect(|moved| moved.request.get().place = place);
        struck.is_doomed
    }

    pub fn is_doomed(&self, request: Handle) -> bool {
        self.outstanding.borrow().iter().any(|it| it.request == request && it.is_doomed)
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        for request in self.all.take() {
            // SAFETY: `make` allocated it, and the hook is the caller's own.
            unsafe {
                self.plan.cleanup.inspect(|cleanup| cleanup(request.outward().0));
                dealloc(request.0.as_ptr().cast(), self.layout);
            }
        }
    }
}

unsafe extern "C" fn on_completion(record: *mut Record) {
    // SAFETY: the record begins its request. The worker's requests outlive Tagwire's worker.
    unsafe {
        let request = Handle(NonNull::new_unchecked(record.cast()));
        if !(*request.get().worker).requests.is_silenced() {
            request.complete();
        }
    }
}

impl Handle {
    /// # Safety
    /// The pointer is the caller's part of a request, which stays valid.
    #[inline(always)]
    pub unsafe fn of(request: *mut c_void) -> Self {
        // SAFETY: the caller promises it.
        Self(unsafe { NonNull::new_unchecked(request.cast::<Request>().sub(1)) })
    }

    #[inline(always)]
    pub fn outward(self) -> Started {
        Started(self.0.as_ptr().wrapping_add(1).cast())
    }

    /// The reference must not be kept across a call of anything else.
    #[inline(always)]
    fn get<'a>(self) -> &'a mut Request {
        // SAFETY: the request is valid, and this thread is inside its worker.
        unsafe { &mut *self.0.as_ptr() }
    }

    #[inline(always)]
    fn worker<'a>(self) -> &'a Worker {
        // SAFETY: a request is not used after its worker.
        unsafe { &*(*self.0.as_ptr()).worker }
    }

    #[inline(always)]
    pub fn record(self) -> NonNull<Record> {
        self.0.cast()
    }

    #[inline(always)]
    pub fn status(self) -> Code {
        // SAFETY: the request is valid. Acquire: pairs with `publish`.
        Code(unsafe { (*self.0.as_ptr()).status.load(Acquire) })
    }

    #[inline(always)]
    pub fn set_result(self, result: Report) {
        self.get().record.result = result;
    }

    /// It is finished when the request completes.
    pub fn keep(self, packing: NonNull<Packing>) {
        self.get().packing = Some(packing);
    }

    /// Turns Tagwire's result into UCP's.
    #[inline(always)]
    fn settle(self) -> Code {
        let request = self.get();
        let result = request.record.result;
        request.info = TagRecvInfo { sender_tag: result.key.low, length: result.length as usize };
        request.is_posted = false;
        let is_plain =
            result.status == Status::OK && request.packing.is_none() && request.place == 0;
        if is_plain { Code::OK } else { self.settle_in_full(result) }
    }

    #[inline(never)]
    fn settle_in_full(self, result: Report) -> Code {
        let (packing, place) = (self.get().packing.take(), std::mem::take(&mut self.get().place));
        let is_doomed = place != 0 && self.worker().requests.strike(place);
        // SAFETY: Tagwire is done with the data.
        let packed = packing.map_or(Code::OK, |packing| unsafe { Packing::finish(packing) });
        match result.error() {
            Some(_) if is_doomed => Code::ERR_CANCELED,
            Some(kind) => code_of(kind),
            None => packed,
        }
    }

    /// After this, another thread may free a request that is its own memory.
    #[inline(always)]
    fn publish(self, status: Code) {
        self.get().status.store(status.0, Release);
    }

    /// The callback may release the request, which is then not touched again.
    #[inline(always)]
    pub fn complete(self) {
        let status = self.settle();
        let &mut Request { callback, user_data, kind, is_released, mut info, .. } = self.get();
        let (worker, outward) = (self.worker(), self.outward().0);
        self.publish(status);
        if let Some(callback) = callback {
            type Plain = unsafe extern "C" fn(*mut c_void, Code, Argument);
            type With<T> = unsafe extern "C" fn(*mut c_void, Code, T, Argument);
            type Any = unsafe extern "C" fn();
            // SAFETY: the kind tells its type. An older type only lacks the last argument.
            unsafe {
                match kind {
                    Kind::Plain => transmute::<Any, Plain>(callback)(outward, status, user_data),
                    Kind::Tagged => transmute::<Any, With<&mut TagRecvInfo>>(callback)(
                        outward, status, &mut info, user_data,
                    ),
                    Kind::Counted => transmute::<Any, With<usize>>(callback)(
                        outward,
                        status,
                        info.length,
                        user_data,
                    ),
                }
            }
        }
        if is_released {
            worker.requests.give_back(self);
        }
    }

    /// Gives a result to a request that Tagwire never had.
    pub fn end_as(self, status: Status) -> Status {
        self.set_result(Report { status, ..Report::EMPTY });
        status
    }

    pub fn complete_as(self, status: Status) {
        self.end_as(status);
        self.complete();
    }

    /// The caller has no more use for it.
    #[inline(always)]
    pub fn release(self, keeps_callback: bool) {
        // SAFETY: the field never changes, and a request is not used after its worker.
        let Some(pool) = (unsafe { (*self.0.as_ptr()).pool.as_ref() }) else { return };
        let _inside = pool.lock();
        if self.status() != Code::INPROGRESS {
            return pool.requests.give_back(self);
        }
        let request = self.get();
        (request.is_released, request.callback) =
            (true, request.callback.filter(|_| keeps_callback));
    }

    pub fn cancel(self) -> Result<()> {
        if self.status() == Code::INPROGRESS && self.get().is_posted {
            // SAFETY: its operation is pending.
            unsafe { self.worker().raw.cancel(self.record()) }?;
        }
        Ok(())
    }
}

impl RequestParam {
    pub const NONE: Self = Self {
        op_attr_mask: 0,
        flags: 0,
        request: null_mut(),
        cb: None,
        datatype: 0,
        user_data: null_mut(),
        reply_buffer: null_mut(),
        memory_type: 0,
        recv_info: null_mut(),
    };

    #[inline(always)]
    pub fn has(&self, bits: u32) -> bool {
        self.op_attr_mask & bits != 0
    }

    #[inline(always)]
    pub fn flags(&self) -> u32 {
        if self.has(Self::FLAGS) { self.flags } else { 0 }
    }

    /// For an operation that may be pending, where the caller may have forbidden that.
    #[inline(always)]
    pub fn refuse_haste(&self) -> Result<()> {
        if self.has(OP_FORCE_IMM_CMPL) { Err(Code::ERR_NO_RESOURCE.into()) } else { Ok(()) }
    }
}

/// The caller has entered the worker.
impl Worker {
    /// # Safety
    /// UCP's contract for `param`.
    #[inline(always)]
    pub unsafe fn request(&self, param: &RequestParam, kind: Kind) -> Handle {
        let is_callers = param.has(RequestParam::REQUEST);
        // SAFETY: the caller promises it. Each field is written before anything reads it.
        unsafe {
            let request = if is_callers { Handle::of(param.request) } else { self.requests.take() };
            let new = request.0.as_ptr();
            (*new).record.callback = Some(on_completion);
            ((*new).pool, (*new).worker) = (if is_callers { std::ptr::null() } else { self }, self);
            (*new).callback = if param.has(RequestParam::CALLBACK) { param.cb } else { None };
            (*new).user_data =
                if param.has(RequestParam::USER_DATA) { param.user_data } else { null_mut() };
            ((*new).packing, (*new).place) = (None, 0);
            ((*new).status, (*new).kind) = (Code::INPROGRESS.0.into(), kind);
            ((*new).is_released, (*new).is_posted) = (false, true);
            request
        }
    }

    /// For an operation that this layer completes, with [`Handle::complete_as`].
    ///
    /// # Safety
    /// As for [`Self::request`].
    pub unsafe fn own_request(&self, param: &RequestParam) -> Handle {
        // SAFETY: the caller promises it.
        let request = unsafe { self.request(param, Kind::Plain) };
        request.get().is_posted = false;
        request
    }

    /// Starts an operation of this layer's own, which nobody waits for.
    ///
    /// # Safety
    /// `start` starts one with the record, and its data stays valid.
    pub unsafe fn detach(
        &self,
        start: impl FnOnce(NonNull<Record>) -> tagwire::Result<Status>,
    ) -> Result<()> {
        // SAFETY: the caller promises it, and the request is the pool's.
        unsafe {
            let started = self
                .launch((&RequestParam::NONE, Kind::Plain), None, |it| Ok(start(it.record())?))?;
            if started.code() == Code::INPROGRESS {
                Handle::of(started.0).release(false);
            }
        }
        Ok(())
    }

    /// Starts an operation, and gives UCP's answer. `start` gives Tagwire's, with the result in the
    /// record unless that is pending.
    ///
    /// # Safety
    /// As for [`Self::request`].
    #[inline(always)]
    pub unsafe fn launch(
        &self,
        (param, kind): (&RequestParam, Kind),
        endpoint: Option<NonZeroU64>,
        start: impl FnOnce(Handle) -> Result<Status>,
    ) -> Result<Started> {
        // SAFETY: the caller promises it.
        let request = unsafe { self.request(param, kind) };
        match start(request) {
            Ok(Status::PENDING) => {
                endpoint.inspect(|&endpoint| self.requests.enlist(request, endpoint));
                Ok(request.outward())
            }
            // SAFETY: the caller promises it.
            Ok(_) => Ok(unsafe { self.conclude(request, param) }),
            Err(failure) => Err(self.abandon(request, failure)),
        }
    }

    /// # Safety
    /// As for [`Self::request`].
    #[inline(always)]
    unsafe fn conclude(&self, request: Handle, param: &RequestParam) -> Started {
        let kind = request.get().kind;
        if param.has(OP_NO_IMM_CMPL) {
            // Only of a tagged receive do callers expect the callback within the call.
            if kind == Kind::Tagged {
                request.complete();
            } else {
                request.get().is_posted = false;
                self.requests.deferred.borrow_mut().push_back(request);
                self.expect_chores();
            }
            return request.outward();
        }
        let (status, info) = (request.settle(), request.get().info);
        if param.has(RequestParam::RECV_INFO) {
            // SAFETY: the caller promises it.
            unsafe {
                match kind {
                    Kind::Tagged => param.recv_info.cast::<TagRecvInfo>().write(info),
                    Kind::Counted => param.recv_info.cast::<usize>().write(info.length),
                    Kind::Plain => {}
                }
            }
        }
        request.publish(status);
        request.release(false);
        Started::of(status)
    }

    /// A caller may go on to test its own request, so that gets the error too.
    #[cold]
    fn abandon(&self, request: Handle, failure: Failure) -> Failure {
        request.end_as(Status::OK);
        request.settle();
        request.publish(failure.code());
        request.release(false);
        failure
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_check_status(request: *mut c_void) -> Code {
    // SAFETY: UCP's contract.
    unsafe { Handle::of(request) }.status()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_is_completed(request: *mut c_void) -> c_int {
    // SAFETY: UCP's contract.
    (unsafe { Handle::of(request) }.status() != Code::INPROGRESS).into()
}

/// # Safety
/// The pointer is a request, and `out` is null or writable.
#[inline(always)]
unsafe fn test<T>(request: *mut c_void, out: *mut T, part: impl Fn(TagRecvInfo) -> T) -> Code {
    // SAFETY: the caller promises it, and a complete request does not change.
    unsafe {
        let request = Handle::of(request);
        let status = request.status();
        if status != Code::INPROGRESS && !out.is_null() {
            out.write(part((*request.0.as_ptr()).info));
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_test(request: *mut c_void, info: *mut TagRecvInfo) -> Code {
    // SAFETY: UCP's contract.
    unsafe { test(request, info, |info| info) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_recv_request_test(
    request: *mut c_void,
    info: *mut TagRecvInfo,
) -> Code {
    // SAFETY: UCP's contract.
    unsafe { test(request, info, |info| info) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_recv_request_test(
    request: *mut c_void,
    length: *mut usize,
) -> Code {
    // SAFETY: UCP's contract.
    unsafe { test(request, length, |info| info.length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_query(
    request: *mut c_void,
    attr: Option<&mut RequestAttr>,
) -> Code {
    // SAFETY: UCP's contract.
    attempt("ucp_request_query", || unsafe {
        let (request, attr) = (Handle::of(request), given(attr, "attr")?);
        if has(attr.field_mask, RequestAttr::MEM_TYPE) {
            return Err(Failure::unsupported("asking for a request's memory type"));
        }
        if has(attr.field_mask, RequestAttr::INFO_STRING) && attr.debug_string_size > 0 {
            let name = name_of("a request of Tagwire's");
            libc::snprintf(
                attr.debug_string,
                attr.debug_string_size,
                c"%s".as_ptr(),
                name.as_ptr(),
            );
        }
        if has(attr.field_mask, RequestAttr::STATUS) {
            attr.status = request.status();
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_cancel(worker: Option<&Worker>, request: *mut c_void) {
    guard("ucp_request_cancel", || {
        let _inside = given(worker, "worker")?.enter();
        // SAFETY: UCP's contract.
        unsafe { Handle::of(request) }.cancel()
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_free(request: *mut c_void) {
    // SAFETY: UCP's contract.
    unsafe { Handle::of(request) }.release(false);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_release(request: *mut c_void) {
    // SAFETY: UCP's contract.
    unsafe { Handle::of(request) }.release(true);
}
