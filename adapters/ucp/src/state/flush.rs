//! A UCP flush that takes several of Tagwire's calls.
//!
//! Tagwire's flush covers only RMA. UCP's also covers messages, reports a lost peer, and, where it
//! closes an endpoint that came through a listener, ends the connection.

use super::endpoint::{Endpoint, Endpoints};
use super::request::{Handle, Requests};
use crate::abi::Code;
use crate::boundary::Result;
use std::cell::{RefCell, UnsafeCell};
use std::num::NonZeroU64;
use std::ptr::NonNull;
use std::rc::Rc;
use tagwire::PeerId;
use tagwire::raw::{self, Record, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// The flush waits for the messages to leave.
    Draining,
    /// The flush waits for Tagwire's own, which has the record.
    Flushing,
    /// The connection has begun to end, and the unmatched sends have yet to be cancelled.
    Disconnecting,
    /// The flush waits for the connection to end.
    AwaitingDisconnect,
}

pub struct Flush {
    step: Step,
    record: Box<UnsafeCell<Record>>,
    /// This and `endpoint` are `None` in a flush of the whole worker.
    peer: Option<PeerId>,
    endpoint: Option<NonZeroU64>,
    fails_on_loss: bool,
    /// This is the endpoint that is closed when the flush ends.
    closing: Option<Rc<Endpoint>>,
    status: Status,
    /// The flush ends with this status in any case.
    failure: Option<Status>,
}

impl Flush {
    /// Flushes one endpoint, or else all.
    pub fn new(ep: Option<&Endpoint>) -> Self {
        Self {
            step: Step::Draining,
            record: Box::new(Record::new(None).into()),
            peer: ep.map(|ep| ep.peer),
            endpoint: ep.map(|ep| ep.serial),
            fails_on_loss: ep.is_none_or(|ep| ep.handles_errors.get()),
            closing: None,
            status: Status::OK,
            failure: None,
        }
    }

    pub fn closing(ep: Rc<Endpoint>) -> Self {
        Self { closing: Some(ep.clone()), ..Self::new(Some(&ep)) }
    }

    pub fn fail_with(&mut self, status: Status) {
        self.failure = Some(status);
    }

    fn record(&self) -> NonNull<Record> {
        NonNull::new(self.record.get()).expect("it is boxed")
    }

    /// Returns how it ended, if it has. Ending may take events from peers.
    pub fn advance(&mut self, raw: &raw::Worker, endpoints: &Endpoints) -> Option<Status> {
        let status = match self.take_steps(raw, endpoints) {
            Ok(status) => status?,
            Err(error) => error.kind().into(),
        };
        if let Some(ep) = self.closing.take() {
            _ = raw.close(ep.peer);
        }
        Some(self.failure.unwrap_or(status))
    }

    fn take_steps(
        &mut self,
        raw: &raw::Worker,
        endpoints: &Endpoints,
    ) -> tagwire::Result<Option<Status>> {
        if self.step == Step::Draining {
            if !raw.is_drained(self.peer)? {
                return Ok(None);
            }
            // A close does not fail because the peer went first, unless RMA was lost with it. A
            // local flush does not ask after the peer.
            let is_local =
                self.closing.as_ref().is_some_and(|ep| raw.accesses_are_done(ep.peer) == Ok(true));
            // SAFETY: the record is boxed, and the flush is not dropped while that is pending.
            self.status = unsafe { raw.flush(self.peer, is_local, self.record()) }?;
            self.step = Step::Flushing;
        }
        if self.status == Status::PENDING {
            // SAFETY: the record is boxed, and its flush was pending.
            self.status = unsafe { Record::status(self.record()) };
        }
        if self.status == Status::PENDING {
            return Ok(None);
        }
        let loss = match self.peer {
            Some(peer) if self.closing.is_some() || raw.try_flush(peer) => {
                raw.peer_status(peer).err()
            }
            // Messages get no answer, so only a look at the connection shows that they went nowhere.
            Some(peer) => raw.check_peer(peer).err(),
            None => endpoints.unreported_loss(raw),
        };
        match (&self.closing, loss) {
            (None, Some(loss)) if self.fails_on_loss => Err(loss),
            (Some(ep), None) if ep.sockaddrs.is_some() => {
                if self.step == Step::Flushing {
                    self.step = Step::Disconnecting;
                    raw.leave(ep.peer, true)?;
                }
                Ok(None)
            }
            _ => Ok(Some(self.status)),
        }
    }
}

struct Pending {
    flush: Flush,
    request: Handle,
}

#[derive(Default)]
pub struct Flushes(RefCell<Vec<Pending>>);

impl Flushes {
    pub fn push(&self, flush: Flush, request: Handle) {
        self.0.borrow_mut().push(Pending { flush, request });
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Returns whether any has ended.
    pub(super) fn advance(
        &self,
        raw: &raw::Worker,
        endpoints: &Endpoints,
        requests: &Requests,
    ) -> Result<bool> {
        // Callbacks may start and cancel flushes, so none runs while the list is borrowed.
        let mut ended = Vec::new();
        let mut disconnecting = Vec::new();
        self.0.borrow_mut().retain_mut(|Pending { flush, request }| {
            if let Some(status) = flush.advance(raw, endpoints) {
                request.set_status(status);
                ended.push(*request);
                return false;
            }
            if flush.step == Step::Disconnecting {
                flush.step = Step::AwaitingDisconnect;
                disconnecting.extend(flush.endpoint);
            }
            true
        });
        for request in &ended {
            request.complete();
        }
        // A message that no receive has matched would keep the connection for good.
        for endpoint in disconnecting {
            requests.cancel_on(raw, endpoint, Code::ERR_CANCELED, |_| true)?;
        }
        Ok(!ended.is_empty())
    }

    /// Ends the flushes of an endpoint, or all, as cancelled.
    pub fn cancel(&self, raw: &raw::Worker, endpoint: Option<NonZeroU64>) {
        let is_meant = |it: &mut Pending| endpoint.is_none() || it.flush.endpoint == endpoint;
        let cancelled: Vec<_> = self.0.borrow_mut().extract_if(.., is_meant).collect();
        for Pending { flush, request } in cancelled {
            if flush.status == Status::PENDING {
                // SAFETY: the record was pending on this worker. A flush ends as it is cancelled,
                // and one that fails here is on a worker that has let go of all records.
                let _ = unsafe { raw.cancel_quietly(flush.record()) };
            }
            request.set_status(Status::ERROR_CANCELLED);
            request.complete();
        }
    }
}
