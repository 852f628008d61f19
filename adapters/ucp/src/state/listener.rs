//! Listeners, and the connection requests that come to them.

use super::endpoint::Sockaddrs;
use crate::abi::{AcceptHook, ConnHook, WorkerHandle};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use tagwire::ConnectionRequest;

#[derive(Clone, Copy)]
pub enum ListenerHandler {
    /// Every client is accepted, and the handler gets its endpoint.
    Accept(AcceptHook),
    /// The handler gets each connection request, to accept or reject.
    Conn(ConnHook),
}

#[derive(Clone, Copy)]
pub struct Listener {
    pub worker: WorkerHandle,
    /// This is Tagwire's id for the listener.
    pub id: u64,
    pub sockaddr: SocketAddr,
    pub handler: ListenerHandler,
}

#[derive(Default)]
pub struct Listeners(RefCell<BTreeMap<u64, Box<Listener>>>);

impl Listeners {
    /// Returns the caller's handle, which is valid until the listener is removed.
    pub fn insert(&self, listener: Listener) -> *const Listener {
        &**self.0.borrow_mut().entry(listener.id).or_insert(Box::new(listener))
    }

    pub fn remove(&self, id: u64) {
        self.0.borrow_mut().remove(&id);
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Returns a copy of the listener with the next higher id.
    pub(super) fn after(&self, id: u64) -> Option<Listener> {
        self.0.borrow().range(id + 1..).next().map(|(_, listener)| **listener)
    }
}

/// A connection request is the caller's until it is accepted or rejected.
pub struct ConnRequest {
    pub request: ConnectionRequest,
    pub sockaddrs: Sockaddrs,
}

impl ConnRequest {
    pub(super) fn new(request: ConnectionRequest, listener: &Listener) -> Self {
        let local = request.server_address().unwrap_or(listener.sockaddr);
        Self { sockaddrs: Sockaddrs { local, remote: request.client_address() }, request }
    }
}
