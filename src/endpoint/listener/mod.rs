//! Connections without a launcher: a server listens on a socket address, and clients call it.
//!
//! The greetings prove the shared secret. The client then sends its request, and the server its
//! reply. The socket goes on as the TCP link, unless the two can share memory.

mod client;
mod server;

pub use client::Accepted;
pub use server::ConnectionRequest;

use crate::base::{PeerId, Result};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::log::Log;
use crate::sys::poller::Poller;
use crate::transport::stall::Stall;
use crate::transport::tcp::handshake::Handshake;
use crate::transport::tcp::interfaces::Interfaces;
use crate::wire::address::Identity;
use crate::wire::call::{Call, LENGTH_BYTES, LONGEST_CALL};
use client::Connector;
use rustix::fd::AsFd;
use rustix::io::Errno;
use server::{Incoming, Listener};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub struct Listeners {
    /// All three by numbers from one count.
    listeners: BTreeMap<u64, Listener>,
    incoming: BTreeMap<u64, Incoming>,
    connectors: BTreeMap<u64, Connector>,
    count: u64,
    swept: u64,
    stall: Stall,
    identity: Identity,
    interfaces: Interfaces,
    patience: Duration,
    poller: Arc<Poller>,
    log: Log,
}

fn local_address(socket: impl AsFd) -> Option<SocketAddr> {
    rustix::net::getsockname(socket).ok()?.try_into().ok()
}

/// Reads a request or a reply, and nothing behind it. `PROTO` means a malformed one.
fn read_call(handshake: &mut Handshake) -> std::result::Result<Option<Call>, Errno> {
    let Some(length) = handshake.gather(LENGTH_BYTES)?.and_then(|bytes| bytes.first_chunk()) else {
        return Ok(None);
    };
    let length = u32::from_le_bytes(*length) as usize;
    if length > LONGEST_CALL {
        return Err(Errno::PROTO);
    }
    let Some(bytes) = handshake.gather(LENGTH_BYTES + length)? else { return Ok(None) };
    Call::decode(&bytes[LENGTH_BYTES..]).map(Some).ok_or(Errno::PROTO)
}

impl Listeners {
    pub fn new(
        identity: Identity,
        interfaces: Interfaces,
        patience: Duration,
        poller: Arc<Poller>,
        log: Log,
    ) -> Self {
        let (listeners, incoming, connectors) = Default::default();
        Self {
            listeners,
            incoming,
            connectors,
            count: 0,
            swept: 0,
            stall: Stall::default(),
            identity,
            interfaces,
            patience,
            poller,
            log,
        }
    }

    fn next_number(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    /// Whether a connection is halfway made, so that its events should not wait.
    pub fn is_busy(&self) -> bool {
        !(self.incoming.is_empty() && self.connectors.is_empty())
    }

    /// Gives the calls that have come to an end.
    pub fn tick(&mut self, events: &[u64]) -> Vec<(PeerId, Result<Accepted>)> {
        if self.listeners.is_empty() && self.connectors.is_empty() {
            return Vec::new();
        }
        let now = clock::now();
        let mut numbers: Vec<_> = events.to_vec();
        if self.stall.take_due(now) {
            numbers.extend(self.listeners.keys());
        }
        if now - self.swept >= SECOND {
            self.swept = now;
            numbers.extend(self.incoming.keys().chain(self.connectors.keys()));
        }
        let mut ended = Vec::new();
        for number in numbers {
            self.admit(number);
            self.serve_incoming(number, false);
            ended.extend(self.serve_connector(number));
        }
        self.escalate();
        ended
    }

    pub fn longest_sleep(&self) -> u64 {
        match (self.stall.is_stalled(), self.is_busy()) {
            (true, _) => MILLISECOND,
            (_, true) => SECOND,
            _ => u64::MAX,
        }
    }

    pub fn close(&mut self) {
        self.listeners
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|listener| drop(self.stop_listening(listener)));
        std::mem::take(&mut self.connectors).into_values().for_each(Connector::hang_up);
    }
}
