//! A worker's listeners, and the handshakes that are under way on either side.

use super::relay::Arrival;
use super::request::ConnectionRequest;
use crate::base::{Error, PeerId, Result};
use crate::sys::fork::Unshared;
use crate::sys::log::Log;
use crate::sys::poller::Watched;
use crate::transport::acceptor::Acceptor;
use crate::transport::stall::Stall;
use crate::transport::tcp::handshake::{Handshake, Sockets};
use crate::transport::tcp::interfaces::Interfaces;
use crate::wire::address::{Address, Identity, Secret};
use crate::wire::conn::{ConnMessage, LENGTH_BYTES, LONGEST_MESSAGE};
use crate::wire::entries::TcpEntry;
use crate::wire::verbs::VerbsEntry;
use rustix::io::Errno;
use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Tcp,
    Rdmacm,
}

/// A client's side of a handshake.
pub struct Connector {
    pub(super) peer: PeerId,
    /// The place that is being dialled comes last.
    pub(super) places: Vec<(SocketAddr, Way)>,
    /// Why TCP did not get through, which says more than rdmacm's hanging up does.
    pub(super) tcp_failure: Option<Error>,
    pub(super) key: Secret,
    /// The encoded request is taken when it is sent.
    pub(super) request: Option<Vec<u8>>,
    pub(super) handshake: Handshake,
    pub(super) redials: u32,
}

/// The end of one of this side's connection requests.
pub struct Reply {
    pub peer: PeerId,
    pub outcome: Result<Accepted>,
}

/// What a server that accepts tells its client.
pub struct Accepted {
    pub address: Address,
    /// There is no socket to keep where the two move to shared memory.
    pub socket: Option<Unshared>,
}

pub struct Listener {
    pub(super) socket: Arc<Acceptor>,
    /// Its events have the same token as the socket's, and tell of clients that came by rdmacm.
    pub(super) relay: Option<(Watched, Receiver<Arrival>)>,
    pub(super) place: SocketAddr,
    pub(super) key: Secret,
    pub(super) requests: VecDeque<ConnectionRequest>,
}

/// A server's side of a handshake.
pub struct Incoming {
    pub(super) listener: u64,
    pub(super) handshake: Handshake,
}

pub struct Listeners {
    /// These three are keyed by their sockets' tokens, which come from one counter.
    pub(super) listeners: BTreeMap<u64, Listener>,
    pub(super) incoming: BTreeMap<u64, Incoming>,
    pub(super) connectors: BTreeMap<u64, Connector>,
    pub(super) swept: u64,
    pub(super) stall: Stall,
    pub(super) identity: Identity,
    /// The ways to listen and to connect, in the order in which a client tries them.
    pub(super) ways: &'static [Way],
    pub(super) interfaces: Interfaces,
    pub(super) sockets: Sockets,
    pub(super) log: Log,
}

impl Listeners {
    pub fn new(own: &Address, interfaces: Interfaces, sockets: Sockets, log: Log) -> Self {
        let (listeners, incoming, connectors, swept, stall) = Default::default();
        let ways: &[_] = match (own.entry::<VerbsEntry>(), own.entry::<TcpEntry>()) {
            (None, _) => &[Way::Tcp],
            (_, Some(tcp)) if tcp.is_for_wireup != 0 => &[Way::Rdmacm, Way::Tcp],
            _ => &[Way::Tcp, Way::Rdmacm],
        };
        Self {
            listeners,
            incoming,
            connectors,
            swept,
            stall,
            identity: own.identity,
            ways,
            interfaces,
            sockets,
            log,
        }
    }
}

/// Reads a request or a reply, and nothing behind it. `PROTO` means a malformed one.
pub fn read_message(handshake: &mut Handshake) -> std::result::Result<Option<ConnMessage>, Errno> {
    let Some(length) = handshake.gather(LENGTH_BYTES)?.and_then(|bytes| bytes.first_chunk()) else {
        return Ok(None);
    };
    let length = u32::from_le_bytes(*length) as usize;
    if length > LONGEST_MESSAGE {
        return Err(Errno::PROTO);
    }
    let Some(bytes) = handshake.gather(LENGTH_BYTES + length)? else { return Ok(None) };
    ConnMessage::decode(&bytes[LENGTH_BYTES..]).map(Some).ok_or(Errno::PROTO)
}
