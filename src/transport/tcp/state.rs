//! The state of the TCP transport.

use super::handshake::{Handshake, Sockets};
use super::interfaces::{Attempt, Interfaces};
use super::lanes::Plan;
use super::link::Link;
use super::outbox::Flusher;
use crate::base::{ErrorKind, PeerId, PeerMap};
use crate::sys::log::Log;
use crate::transport::acceptor::Acceptor;
use crate::transport::stall::Stall;
use crate::wire::address::{Address, WorkerId};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The events of the listening sockets have this token, and a handshake's have its own.
pub const LISTENER_TOKEN: u64 = 0;
/// A link's token is this bit and the link's index.
pub const LINK_TOKEN: u64 = 1 << 55;

pub struct Tcp {
    /// A peer's link is at the peer's index.
    pub(super) links: PeerMap<Link>,
    /// So many links carry no frames, since their peers have a better transport.
    pub(super) standby_count: usize,
    /// The sockets count as busy for so many more ticks.
    pub(super) busy_ticks: u32,
    /// These links are read on every poll, and the next are flushed on every poll.
    pub(super) reading: Vec<usize>,
    pub(super) unflushed: Vec<usize>,
    /// A caller waits to see these links drained. No event tells of that.
    pub(super) draining: BTreeSet<usize>,
    pub(super) scratch: Vec<u8>,
    pub(super) flusher: Flusher,
    pub(super) listeners: Vec<Arc<Acceptor>>,
    /// These are keyed by their tokens, so the oldest comes first.
    pub(super) handshakes: BTreeMap<u64, Handshake>,
    /// This holds what each outgoing handshake dialled.
    pub(super) dialled: BTreeMap<u64, Attempt>,
    pub(super) connecting: BTreeMap<WorkerId, PendingConnect>,
    /// The plans for more lanes, by their link's index, and when the next is to be followed.
    pub(super) plans: BTreeMap<usize, Plan>,
    pub(super) plans_due_at: u64,
    /// This holds the peer and the number of each lane that a handshake is dialling.
    pub(super) lane_dials: BTreeMap<u64, (PeerId, u32)>,
    /// The handshakes next need looking after at this time.
    pub(super) due_at: u64,
    pub(super) swept: u64,
    pub(super) stall: Stall,
    pub interfaces: Interfaces,
    pub(super) address: Address,
    pub(super) sockets: Sockets,
    pub(super) log: Log,
}

/// A peer that this side wants and has no connection to.
pub struct PendingConnect {
    pub peer: PeerId,
    pub address: Address,
    /// The attempt that is made next comes last.
    pub attempts: Vec<Attempt>,
    pub next_at: u64,
    pub redials: u32,
    /// These say what became of each attempt so far.
    pub failures: Vec<String>,
    /// The peer is lost with this kind of error if every attempt fails.
    pub verdict: ErrorKind,
}
