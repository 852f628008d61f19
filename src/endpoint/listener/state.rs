//! A worker's listeners, and the handshakes that are under way on either side.

use super::request::ConnectionRequest;
use crate::base::PeerId;
use crate::sys::fork::Unshared;
use crate::sys::log::Log;
use crate::sys::poller::Poller;
use crate::transport::acceptor::Acceptor;
use crate::transport::stall::Stall;
use crate::transport::tcp::handshake::Handshake;
use crate::transport::tcp::interfaces::Interfaces;
use crate::wire::address::{Address, Identity, Secret};
use crate::wire::call::{Call, LENGTH_BYTES, LONGEST_CALL};
use rustix::io::Errno;
use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// A client's side of a handshake.
pub struct Connector {
    pub(super) peer: PeerId,
    /// The place that is being dialled comes last.
    pub(super) places: Vec<SocketAddr>,
    pub(super) key: Secret,
    pub(super) request: Vec<u8>,
    pub(super) handshake: Handshake,
    pub(super) requested: bool,
    pub(super) redials: u32,
}

/// The server has accepted.
pub struct Accepted {
    pub address: Address,
    /// There is none where the two move to shared memory.
    pub socket: Option<Unshared>,
}

pub struct Listener {
    pub(super) socket: Arc<Acceptor>,
    pub(super) place: SocketAddr,
    pub(super) key: Secret,
    pub(super) requests: VecDeque<ConnectionRequest>,
}

/// A server's side of a handshake.
pub struct Incoming {
    pub(super) listener: u64,
    pub(super) handshake: Handshake,
    pub(super) confirmed: bool,
}

pub struct Listeners {
    /// These three are keyed by their sockets' tokens, which come from one counter.
    pub(super) listeners: BTreeMap<u64, Listener>,
    pub(super) incoming: BTreeMap<u64, Incoming>,
    pub(super) connectors: BTreeMap<u64, Connector>,
    pub(super) count: u64,
    pub(super) swept: u64,
    pub(super) stall: Stall,
    pub(super) identity: Identity,
    pub(super) interfaces: Interfaces,
    pub(super) keepalive: Duration,
    pub(super) poller: Arc<Poller>,
    pub(super) log: Log,
}

impl Listeners {
    pub fn new(
        identity: Identity,
        interfaces: Interfaces,
        keepalive: Duration,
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
            keepalive,
            poller,
            log,
        }
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.count += 1;
        self.count
    }
}

/// Reads a request or a reply, and nothing behind it. `PROTO` means a malformed one.
pub fn read_call(handshake: &mut Handshake) -> std::result::Result<Option<Call>, Errno> {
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
