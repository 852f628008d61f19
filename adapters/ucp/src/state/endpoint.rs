//! Endpoints, and their error handlers.
//!
//! All endpoints to one address share a peer, and so a connection. As on UCX, the nth that one
//! worker makes to another is paired with the nth that the other makes to it. A pair has its own
//! stream, and a reply or a forced close concerns the paired endpoint alone.

use crate::abi::*;
use crate::boundary::{Failure, Result, code_of, to_name};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::ptr::null_mut;
use std::rc::Rc;
use tagwire::raw::{self, PathInfo, StreamId};
use tagwire::{Error, ErrorKind, PeerId};

/// These are the two ends of a connection that was made through a listener.
#[derive(Clone, Copy)]
pub struct Sockaddrs {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

pub struct Endpoint {
    pub(super) worker: WorkerHandle,
    pub peer: PeerId,
    /// No other endpoint of the worker has had this serial.
    pub serial: NonZeroU64,
    /// This is its number among the endpoints to its peer.
    pub number: u32,
    /// This is the number of the peer's endpoint that it is paired with.
    pub paired: Cell<u32>,
    /// This is set once the peer has closed the paired endpoint by force.
    is_reset: Cell<bool>,
    path: Cell<Option<PathInfo>>,
    pub sockaddrs: Option<Sockaddrs>,
    /// This is set if the caller asked to hear of the peer's failure.
    pub handles_errors: Cell<bool>,
    /// The handler is taken from here when it is called, so it runs at most once.
    error_handler: Cell<Option<ErrorHook>>,
    pub user_data: Cell<Argument>,
    pub name: Cell<Name>,
}

impl Endpoint {
    pub fn to_c(&self) -> EpHandle {
        std::ptr::from_ref(self).cast()
    }

    #[inline(always)]
    pub fn is_reset(&self) -> bool {
        self.is_reset.get()
    }

    /// Fails once the peer has closed the paired endpoint by force.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        if self.is_reset() { Err(Code::ERR_CONNECTION_RESET.into()) } else { Ok(()) }
    }

    pub fn inbound(&self) -> StreamId {
        StreamId { peer: self.peer, number: self.number.into() }
    }

    pub fn outbound(&self) -> StreamId {
        StreamId { peer: self.peer, number: self.paired.get().into() }
    }

    /// Connects to the peer, and returns the path to it. A client has none until its server answers.
    pub fn path(&self, raw: &raw::Worker) -> Result<Option<PathInfo>> {
        if self.path.get().is_none() {
            raw.establish(self.peer)?;
            self.path.set(raw.path_info(self.peer)?);
        }
        Ok(self.path.get())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct EndpointId {
    peer: PeerId,
    number: u32,
}

#[derive(Default)]
pub struct Endpoints {
    all: RefCell<BTreeMap<EndpointId, Rc<Endpoint>>>,
    made: Cell<u64>,
    /// This counts the endpoints that the caller has made to each address.
    made_to: RefCell<BTreeMap<PeerId, u32>>,
    error_handlers: Cell<usize>,
    /// This was Tagwire's count of lost peers when the error handlers were last considered.
    losses_seen: Cell<Option<u64>>,
}

impl Endpoints {
    /// Makes an endpoint, which takes over one hold on the peer.
    pub(super) fn add(
        &self,
        worker: WorkerHandle,
        peer: PeerId,
        number: u32,
        sockaddrs: Option<Sockaddrs>,
    ) -> Rc<Endpoint> {
        let serial = NonZeroU64::MIN.saturating_add(self.made.get());
        self.made.set(serial.get());
        let ep = Rc::new(Endpoint {
            worker,
            peer,
            serial,
            number,
            paired: number.into(),
            is_reset: false.into(),
            path: None.into(),
            sockaddrs,
            handles_errors: sockaddrs.is_some().into(),
            error_handler: None.into(),
            user_data: Cell::new(null_mut()),
            name: to_name(&format!("endpoint {serial}")).into(),
        });
        self.all.borrow_mut().insert(EndpointId { peer, number }, ep.clone());
        ep
    }

    /// The caller's handle stays valid while the result lasts. The peer is still held.
    pub fn remove(&self, ep: &Endpoint) -> Result<Rc<Endpoint>> {
        self.take_error_handler(ep);
        let removed =
            self.all.borrow_mut().remove(&EndpointId { peer: ep.peer, number: ep.number });
        removed.ok_or_else(|| Failure::invalid("the endpoint is closed already"))
    }

    pub fn get(&self, peer: PeerId, number: u32) -> Option<Rc<Endpoint>> {
        self.all.borrow().get(&EndpointId { peer, number }).cloned()
    }

    pub fn list(&self) -> Vec<Rc<Endpoint>> {
        self.all.borrow().values().cloned().collect()
    }

    pub fn any_leads_to(&self, peer: PeerId) -> bool {
        let numbers = EndpointId { peer, number: 0 }..=EndpointId { peer, number: u32::MAX };
        self.all.borrow().range(numbers).next().is_some()
    }

    /// Returns the number for the caller's next endpoint to a peer's address.
    pub fn next_number(&self, raw: &raw::Worker, peer: PeerId) -> u32 {
        let mut made_to = self.made_to.borrow_mut();
        // Peers that Tagwire has forgotten are dropped each time that the table has doubled.
        if !made_to.contains_key(&peer) && made_to.len().is_power_of_two() {
            let is_forgotten = |error: Error| error.kind() == ErrorKind::InvalidArgument;
            made_to.retain(|&known, _| !raw.peer_status(known).is_err_and(is_forgotten));
        }
        let count = made_to.entry(peer).or_default();
        std::mem::replace(count, count.wrapping_add(1))
    }

    /// Returns whether the endpoint was made for a reply, so that the caller may yet make one with
    /// its number.
    pub fn may_be_made_again(&self, ep: &Endpoint) -> bool {
        let made = self.made_to.borrow().get(&ep.peer).copied().unwrap_or(0);
        ep.sockaddrs.is_none() && ep.number >= made
    }

    /// The endpoint must have no handler yet.
    pub fn set_error_handler(&self, ep: &Endpoint, handler: ErrorHook) {
        ep.error_handler.set(Some(handler));
        ep.handles_errors.set(true);
        self.error_handlers.set(self.error_handlers.get() + 1);
        self.losses_seen.set(None);
    }

    pub fn have_error_handlers(&self) -> bool {
        self.error_handlers.get() > 0
    }

    fn take_error_handler(&self, ep: &Endpoint) -> Option<ErrorHook> {
        let handler = ep.error_handler.take()?;
        self.error_handlers.set(self.error_handlers.get() - 1);
        Some(handler)
    }

    fn with_error_handlers(&self) -> Vec<Rc<Endpoint>> {
        let mut list = self.list();
        list.retain(|ep| ep.error_handler.get().is_some());
        list
    }

    /// Calls the endpoint's error handler, unless that has been done. Returns whether it did.
    pub fn report(&self, ep: &Endpoint, status: Code) -> bool {
        let Some(Hook { cb: Some(cb), arg }) = self.take_error_handler(ep) else { return false };
        // SAFETY: the function and its argument are those that the caller gave for this endpoint.
        unsafe { cb(arg, ep.to_c(), status) };
        true
    }

    /// Marks an endpoint whose pair the peer has closed by force. Returns it, unless its caller does
    /// not handle errors or it was marked already.
    pub fn reset(&self, peer: PeerId, number: u32) -> Option<Rc<Endpoint>> {
        let ep = self.get(peer, number).filter(|ep| ep.handles_errors.get() && !ep.is_reset())?;
        ep.is_reset.set(true);
        Some(ep)
    }

    /// Returns why a peer has failed, if the error handler of an endpoint has yet to hear of it.
    pub(super) fn unreported_loss(&self, raw: &raw::Worker) -> Option<Error> {
        let endpoints = self.with_error_handlers();
        if endpoints.is_empty() {
            return None;
        }
        // It fails only on a worker that has failed for good, which each status then tells.
        let _ = raw.check_peers(endpoints.iter().map(|ep| ep.peer));
        let mut causes = endpoints.iter().filter_map(|ep| raw.peer_status(ep.peer).err());
        causes.find(|cause| cause.kind() != ErrorKind::Closed)
    }

    /// Calls the error handler of each endpoint whose peer is lost. Returns whether there was any.
    pub(super) fn report_losses(&self, raw: &raw::Worker) -> Result<bool> {
        let losses = Some(raw.losses()?);
        if !self.have_error_handlers() || self.losses_seen.replace(losses) == losses {
            return Ok(false);
        }
        let mut reported = false;
        for ep in self.with_error_handlers() {
            if let Err(cause) = raw.peer_status(ep.peer) {
                reported |= self.report(&ep, code_of(cause.kind()));
            }
        }
        Ok(reported)
    }
}
