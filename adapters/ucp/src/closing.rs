//! Flushing, and closing an endpoint, which begins with a flush.

use crate::abi::*;
use crate::boundary::{Result, attempt, given, guard};
use crate::endpoint::Endpoint;
use crate::request::{Handle, Kind};
use crate::worker::Worker;
use std::cell::{RefCell, UnsafeCell};
use std::num::NonZeroU64;
use std::ptr::NonNull;
use std::rc::Rc;
use tagwire::PeerId;
use tagwire::raw::{Record, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// Messages are leaving.
    Draining,
    /// Tagwire has the record.
    Flushing,
    /// A connection that came through a listener is being ended.
    Leaving,
    /// And its unmatched messages have been called back.
    Left,
}

/// A flush that takes more than Tagwire's own, which covers only accesses.
struct Flush {
    step: Step,
    record: Box<UnsafeCell<Record>>,
    peer: Option<PeerId>,
    endpoint: Option<NonZeroU64>,
    /// Whether it fails if the peer is lost.
    minds_failure: bool,
    closing: Option<Rc<Endpoint>>,
    status: Status,
}

#[derive(Default)]
pub struct Flushes(RefCell<Vec<(Flush, Handle)>>);

impl Flushes {
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }
}

impl Flush {
    fn new(ep: Option<&Endpoint>) -> Self {
        Self {
            step: Step::Draining,
            record: Box::new(Record::new(None).into()),
            peer: ep.map(|ep| ep.peer),
            endpoint: ep.map(|ep| ep.serial),
            minds_failure: ep.is_none_or(|ep| ep.minds_failure.get()),
            closing: None,
            status: Status::OK,
        }
    }

    fn record(&self) -> NonNull<Record> {
        NonNull::new(self.record.get()).expect("it is boxed")
    }

    /// Gives how it ended, if it has.
    fn advance(&mut self, worker: &Worker) -> Option<Status> {
        self.proceed(worker).unwrap_or_else(|error| Some(error.kind().into())).inspect(|_| {
            self.closing.take().inspect(|ep| _ = worker.raw.close(ep.peer));
        })
    }

    fn proceed(&mut self, worker: &Worker) -> tagwire::Result<Option<Status>> {
        let raw = &worker.raw;
        let record = self.record();
        if self.step == Step::Draining {
            if !raw.is_drained(self.peer)? {
                return Ok(None);
            }
            // That a peer has gone first fails no close, unless accesses went with it. A local flush
            // does not ask after the peer.
            let is_settled = |ep: &Rc<Endpoint>| raw.accesses_are_done(ep.peer) == Ok(true);
            let is_local = self.closing.as_ref().is_some_and(is_settled);
            // SAFETY: the record stays until this ends, which it does not while that is pending.
            self.status = unsafe { raw.flush(self.peer, is_local, record) }?;
            self.step = Step::Flushing;
        }
        if self.status == Status::PENDING {
            // SAFETY: as above.
            self.status = unsafe { Record::status(record) };
        }
        if self.status == Status::PENDING {
            return Ok(None);
        }
        let cause = match self.peer {
            Some(peer) if self.closing.is_some() || raw.try_flush(peer) => {
                raw.peer_status(peer).err()
            }
            // Messages get no answer, so only a look at the connection shows that they went nowhere.
            Some(peer) => worker.check_peer(peer).err(),
            None => worker.unreported_loss(),
        };
        match (&self.closing, cause) {
            (None, Some(cause)) if self.minds_failure => Err(cause),
            (Some(ep), None) if ep.places.is_some() => {
                if self.step == Step::Flushing {
                    self.step = Step::Leaving;
                    raw.leave(ep.peer, true)?;
                }
                Ok(None)
            }
            _ => Ok(Some(self.status)),
        }
    }
}

/// The caller has entered the worker.
impl Worker {
    /// True if any has ended.
    pub fn advance_flushes(&self) -> Result<bool> {
        let (mut ended, mut leaving) = (Vec::new(), Vec::new());
        self.flushes.0.borrow_mut().retain_mut(|(flush, request)| {
            let status = flush.advance(self);
            if flush.step == Step::Leaving {
                flush.step = Step::Left;
                leaving.extend(flush.closing.as_ref().map(|ep| ep.serial));
            }
            status.map(|status| ended.push((*request, status))).is_none()
        });
        ended.iter().for_each(|&(request, status)| request.complete_as(status));
        // A message that no receive has matched would keep the connection for good.
        for endpoint in leaving {
            self.requests.cancel_on(endpoint, Code::ERR_CANCELED, |_| true)?;
        }
        Ok(!ended.is_empty())
    }

    /// Ends the flushes of an endpoint, or all, as cancelled.
    pub fn cancel_flushes(&self, endpoint: Option<NonZeroU64>) {
        let is_meant =
            |(flush, _): &mut (Flush, Handle)| endpoint.is_none() || flush.endpoint == endpoint;
        let cancelled: Vec<_> = self.flushes.0.borrow_mut().extract_if(.., is_meant).collect();
        for (flush, request) in cancelled {
            if flush.status == Status::PENDING {
                // SAFETY: the record was pending on this worker. A flush ends as it is cancelled,
                // and one that fails here is on a worker that has let go of all records.
                let _ = unsafe { self.raw.cancel_quietly(flush.record()) };
            }
            request.complete_as(Status::ERROR_CANCELLED);
        }
    }

    /// # Safety
    /// UCP's contract for `param`. So for all that follow.
    unsafe fn start_flush(&self, mut flush: Flush, param: &RequestParam) -> Result<Started> {
        // SAFETY: the caller promises it.
        unsafe {
            if let Some(status) = flush.advance(self) {
                return self
                    .launch((param, Kind::Plain), None, |request| Ok(request.end_as(status)));
            }
            let request = self.own_request(param);
            self.flushes.0.borrow_mut().push((flush, request));
            self.expect_chores();
            Ok(request.outward())
        }
    }

    /// Of an endpoint, or of all.
    #[inline(always)]
    pub unsafe fn flush(&self, ep: Option<&Endpoint>, param: &RequestParam) -> Result<Started> {
        let (_inside, peer) = (self.enter(), ep.map(|ep| ep.peer));
        // SAFETY: the caller promises it, and the request stays until it completes.
        unsafe {
            if ep.map_or(self.endpoints.are_watched(), |ep| ep.minds_failure.get())
                || !self.raw.is_drained(peer)?
            {
                ep.map_or(Ok(()), Endpoint::check)?;
                self.start_flush(Flush::new(ep), param)
            } else if !param.has(OP_NO_IMM_CMPL) && peer.is_some_and(|it| self.raw.try_flush(it)) {
                Ok(Started::DONE)
            } else {
                self.launch((param, Kind::Plain), ep.map(|ep| ep.serial), |request| {
                    Ok(self.raw.flush(peer, false, request.record())?)
                })
            }
        }
    }
}

/// # Safety
/// UCP's contract for both. The endpoint may be freed.
pub unsafe fn close(ep: *const Endpoint, by_force: bool, param: &RequestParam) -> Result<Started> {
    // SAFETY: the caller promises it.
    let worker = given(unsafe { ep.as_ref() }, "ep")?.worker();
    let _inside = worker.enter();
    // SAFETY: as above.
    let ep = unsafe { &*ep };
    let (was_reset, ep) = (ep.check().is_err(), worker.endpoints.remove(ep)?);
    if by_force {
        worker.cancel_flushes(Some(ep.serial));
        let is_last = !worker.endpoints.any_leads_to(ep.peer);
        worker.raw.cancel_accesses(ep.peer, |key| {
            is_last || !worker.keys.is_of_another(key, ep.serial)
        })?;
    }
    // A receive from the stream would wait for good.
    let lingers = worker
        .requests
        .cancel_on(ep.serial, Code::ERR_CANCELED, |kind| by_force || kind == Kind::Counted)?;
    if !worker.endpoints.may_return(&ep) {
        worker.raw.close_stream(ep.inbound())?;
    }
    // What is left needs the peer's answer, which only the end of the connection makes needless.
    let is_own = ep.places.is_some() || lingers && !worker.endpoints.any_leads_to(ep.peer);
    if by_force && is_own {
        // It fails for a peer that is lost already, and for the worker itself.
        let _ = worker.raw.leave(ep.peer, false);
    } else if by_force && ep.minds_failure.get() && !was_reset {
        // It fails for a peer that is lost, which needs no notice.
        let _ = worker.send_close_notice(&ep);
    }
    // SAFETY: the caller promises it.
    unsafe {
        if by_force {
            worker.raw.close(ep.peer)?;
            return worker
                .launch((param, Kind::Plain), None, |request| Ok(request.end_as(Status::OK)));
        }
        let flush = Flush::new(Some(&ep));
        worker.start_flush(Flush { closing: Some(ep), ..flush }, param)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_close_nbx(
    ep: *const Endpoint,
    param: Option<&RequestParam>,
) -> Started {
    guard("ucp_ep_close_nbx", || {
        let param = given(param, "param")?;
        // SAFETY: UCP's contract.
        unsafe { close(ep, has(param.flags(), EP_CLOSE_FLAG_FORCE), param) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_flush_nbx(
    ep: Option<&Endpoint>,
    param: Option<&RequestParam>,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_ep_flush_nbx", || unsafe {
        given(ep, "ep")?.worker().flush(ep, given(param, "param")?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_flush_nbx(
    worker: Option<&Worker>,
    param: Option<&RequestParam>,
) -> Started {
    // SAFETY: UCP's contract.
    guard("ucp_worker_flush_nbx", || unsafe {
        given(worker, "worker")?.flush(None, given(param, "param")?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_fence(worker: Option<&Worker>) -> Code {
    attempt("ucp_worker_fence", || {
        let worker = given(worker, "worker")?;
        let _inside = worker.enter();
        worker.checks_sends.set(true);
        Ok(worker.raw.fence(None)?)
    })
}
