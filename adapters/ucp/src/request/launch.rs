//! Starting an operation as a `ucp_request_param_t` asks.

use super::{Handle, IN_RECORD, Kind, info_of, on_completion};
use crate::abi::*;
use crate::boundary::{Answer, Failure, Result};
use crate::worker::Worker;
use std::num::NonZeroU64;
use std::ptr::{NonNull, null_mut};
use tagwire::Selector;
use tagwire::raw::{Bytes, Record, Status};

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

    /// The shortest way to receive, for a caller that tests a request of its own. It may do nothing.
    ///
    /// # Safety
    /// As for [`Self::request`], and for the bytes.
    #[inline(always)]
    pub unsafe fn receive_plainly(
        &self,
        selector: Selector,
        bytes: Bytes,
        param: &RequestParam,
    ) -> Option<Started> {
        const MORE: u32 =
            RequestParam::CALLBACK | RequestParam::RECV_INFO | OP_NO_IMM_CMPL | OP_FORCE_IMM_CMPL;
        (param.op_attr_mask & (RequestParam::REQUEST | MORE) == RequestParam::REQUEST)
            .then_some(())?;
        // SAFETY: the caller promises it. These are all the fields that are read of such a request.
        unsafe {
            let request = Handle::of(param.request);
            let new = request.0.as_ptr();
            ((*new).record.callback, (*new).pool, (*new).worker) = (None, std::ptr::null(), self);
            ((*new).status, (*new).is_posted) = (IN_RECORD.into(), true);
            if self.raw.try_post(&selector, bytes, request.record()) {
                return Some(request.outward());
            }
            (*new).info = info_of(&self.raw.try_receive(&selector, bytes)?);
            request.publish(Code::OK);
        }
        Some(Started::DONE)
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
            if kind == Kind::Wildcard {
                request.get().is_posted = false;
                self.requests.defer(request);
                self.expect_chores();
            } else {
                request.complete();
            }
            return request.outward();
        }
        let (status, info) = (request.settle(), request.get().info);
        if param.has(RequestParam::RECV_INFO) {
            // SAFETY: the caller promises it.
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
