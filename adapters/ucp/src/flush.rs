//! Flushes and fences, and closing an endpoint, which begins with a flush.

use crate::abi::*;
use crate::am::send_close_notice;
use crate::boundary::{Result, guard, guard_status, non_null};
use crate::state::{Endpoint, Flush, Kind, Worker};
use std::ptr::NonNull;
use std::rc::Rc;
use tagwire::raw::Status;

/// Flushes one endpoint, or else all.
#[inline(always)]
pub fn flush(worker: &Worker, ep: Option<&Endpoint>, param: &RequestParam) -> Result<StatusPtr> {
    let _inside = worker.enter();
    let peer = ep.map(|ep| ep.peer);
    let handles_errors = match ep {
        Some(ep) => ep.handles_errors.get(),
        None => worker.endpoints.have_error_handlers(),
    };
    if handles_errors || !worker.raw.is_drained(peer)? {
        if let Some(ep) = ep {
            ep.check()?;
        }
        return start_in_steps(worker, Flush::new(ep), param);
    }
    if !param.has(OP_NO_IMM_CMPL) && peer.is_some_and(|peer| worker.raw.try_flush(peer)) {
        return Ok(StatusPtr::DONE);
    }
    worker.start(param, Kind::Plain, ep, |request| {
        // SAFETY: the request keeps its record until the flush completes.
        Ok(unsafe { worker.raw.flush(peer, false, request.record()) }?)
    })
}

pub fn start_in_steps(
    worker: &Worker,
    mut flush: Flush,
    param: &RequestParam,
) -> Result<StatusPtr> {
    if let Some(status) = flush.advance(&worker.raw, &worker.endpoints) {
        return worker.answer(param, status);
    }
    let request = worker.requests.take_unposted(param);
    worker.flushes.push(flush, request);
    worker.expect_callbacks();
    Ok(request.to_c())
}

/// Takes a pointer, since the endpoint may be freed within the call.
///
/// # Safety
/// The endpoint is null or open.
pub unsafe fn close(
    ep: *const Endpoint,
    by_force: bool,
    param: &RequestParam,
) -> Result<StatusPtr> {
    // SAFETY: an open endpoint is in its worker's table, and the reference ends as it leaves that.
    let open = unsafe { non_null(NonNull::new(ep.cast_mut()), "ep")?.as_ref() };
    let worker = open.worker();
    let _inside = worker.enter();
    let ep = worker.endpoints.remove(open)?;
    if by_force { close_by_force(worker, &ep, param) } else { close_after_flush(worker, ep, param) }
}

fn close_stream(worker: &Worker, ep: &Endpoint) -> Result<()> {
    if !worker.endpoints.may_be_made_again(ep) {
        worker.raw.close_stream(ep.inbound())?;
    }
    Ok(())
}

fn close_after_flush(worker: &Worker, ep: Rc<Endpoint>, param: &RequestParam) -> Result<StatusPtr> {
    // A receive from the stream would wait for good.
    let is_receive = |kind| kind == Kind::Counted;
    worker.requests.cancel_on(&worker.raw, ep.serial, Code::ERR_CANCELED, is_receive)?;
    close_stream(worker, &ep)?;
    start_in_steps(worker, Flush::closing(ep), param)
}

fn close_by_force(worker: &Worker, ep: &Endpoint, param: &RequestParam) -> Result<StatusPtr> {
    let raw = &worker.raw;
    worker.flushes.cancel(raw, Some(ep.serial));
    // Callbacks may make and close endpoints, so this is asked again after they have run.
    let is_last = || !worker.endpoints.any_leads_to(ep.peer);
    let was_last = is_last();
    raw.cancel_accesses(ep.peer, |rkey| was_last || !worker.rkeys.is_of_another(rkey, ep.serial))?;
    let has_pending = worker.requests.cancel_on(raw, ep.serial, Code::ERR_CANCELED, |_| true)?;
    close_stream(worker, ep)?;
    // What is still pending needs the peer's answer, which only the end of the connection makes needless.
    if ep.sockaddrs.is_some() || has_pending && is_last() {
        // It fails for a peer that is lost already, and for the worker itself.
        let _ = raw.leave(ep.peer, false);
    } else if ep.handles_errors.get() && !ep.is_reset() {
        // It fails for a peer that is lost, which needs no notice.
        let _ = send_close_notice(ep);
    }
    raw.close(ep.peer)?;
    worker.answer(param, Status::OK)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_close_nbx(
    ep: *const Endpoint,
    param: Option<&RequestParam>,
) -> StatusPtr {
    guard("ucp_ep_close_nbx", || {
        let param = non_null(param, "param")?;
        // SAFETY: UCP has the caller close an endpoint once, while it is open.
        unsafe { close(ep, has(param.flags(), EP_CLOSE_FLAG_FORCE), param) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_ep_flush_nbx(ep: Option<&Endpoint>, param: Option<&RequestParam>) -> StatusPtr {
    guard("ucp_ep_flush_nbx", || flush(non_null(ep, "ep")?.worker(), ep, non_null(param, "param")?))
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_flush_nbx(
    worker: Option<&Worker>,
    param: Option<&RequestParam>,
) -> StatusPtr {
    guard("ucp_worker_flush_nbx", || {
        flush(non_null(worker, "worker")?, None, non_null(param, "param")?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_fence(worker: Option<&Worker>) -> Code {
    guard_status("ucp_worker_fence", || {
        let worker = non_null(worker, "worker")?;
        let _inside = worker.enter();
        Ok(worker.raw.fence(None)?)
    })
}
