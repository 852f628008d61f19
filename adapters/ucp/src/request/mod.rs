//! Requests: the library's part, which lies before the caller's, and how one completes.

mod calls;
mod launch;
mod pool;

pub use pool::Requests;

use crate::abi::*;
use crate::boundary::{Result, code_of};
use crate::datatype::Packing;
use crate::worker::Worker;
use std::ffi::c_void;
use std::mem::transmute;
use std::ptr::NonNull;
use std::sync::atomic::AtomicI8;
use std::sync::atomic::Ordering::{Acquire, Release};
use tagwire::ErrorKind;
use tagwire::raw::{Record, Report, Status};

/// Tells the type of the callback.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It gives only a status.
    Plain,
    Tagged,
    /// As `Tagged`, with a mask. Its callback never runs within the call that starts it: MPICH 5
    /// would then lose an `MPI_ANY_SOURCE` receive.
    Wildcard,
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

#[inline(always)]
fn info_of(result: &Report) -> TagRecvInfo {
    TagRecvInfo { sender_tag: result.key.low, length: result.length as usize }
}

/// In place of a status: Tagwire's record has it, and nothing is to be done on completion.
const IN_RECORD: i8 = 2;

unsafe extern "C" fn on_completion(record: *mut Record) {
    // SAFETY: the record begins its request. The worker's requests outlive Tagwire's worker.
    unsafe {
        let request = Handle(NonNull::new_unchecked(record.cast()));
        let is_tagged = matches!(request.get().kind, Kind::Tagged | Kind::Wildcard);
        if !(is_tagged && request.worker().requests.silences_receives()) {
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
        self.outcome().0
    }

    /// The status, and unless that is pending, where a receive's tag and length are.
    #[inline(always)]
    fn outcome(self) -> (Code, impl FnOnce() -> TagRecvInfo) {
        let request = self.0.as_ptr();
        // SAFETY: the request is valid, and a complete one does not change. Acquire: pairs with
        // `publish`.
        unsafe {
            let stated = (*request).status.load(Acquire);
            let status = match (stated == IN_RECORD).then(|| Record::status(self.record())) {
                None => Code(stated),
                Some(Status::PENDING) => Code::INPROGRESS,
                Some(Status::OK) => Code::OK,
                Some(_) => (*request).record.result.error().map_or(Code::OK, code_of),
            };
            let info = move || match stated {
                IN_RECORD => info_of(&(*request).record.result),
                _ => (*request).info,
            };
            (status, info)
        }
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
        let result = &request.record.result;
        request.info = info_of(result);
        request.is_posted = false;
        let is_plain =
            result.status == Status::OK && request.packing.is_none() && request.place == 0;
        if is_plain { Code::OK } else { self.settle_in_full() }
    }

    #[inline(never)]
    fn settle_in_full(self) -> Code {
        let result = self.get().record.result;
        let (packing, place) = (self.get().packing.take(), std::mem::take(&mut self.get().place));
        let doom = if place == 0 { None } else { self.worker().requests.strike(place) };
        // SAFETY: Tagwire is done with the data.
        let packed = packing.map_or(Code::OK, |packing| unsafe { Packing::finish(packing) });
        match result.error() {
            Some(ErrorKind::Rejected) => Code::of_refusal(result.key.low),
            Some(kind) => doom.unwrap_or(code_of(kind)),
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
                    Kind::Tagged | Kind::Wildcard => {
                        transmute::<Any, With<&mut TagRecvInfo>>(callback)(
                            outward, status, &mut info, user_data,
                        )
                    }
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
        self.get().is_released = true;
        if !self.get().is_posted && pool.requests.undefer(self) {
            // On UCX its callback has run by now, so the caller may count on that.
            self.complete();
        } else if !keeps_callback {
            self.get().callback = None;
        }
    }

    pub fn cancel(self) -> Result<()> {
        if self.status() == Code::INPROGRESS && self.get().is_posted {
            // SAFETY: its operation is pending.
            unsafe { self.worker().raw.cancel_quietly(self.record()) }?;
        }
        Ok(())
    }
}
