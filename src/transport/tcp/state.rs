//! The state of the TCP transport.

use super::handshake::Handshake;
use super::interfaces::{Attempt, Interfaces};
use super::link::Link;
use super::outbox::Flusher;
use crate::base::PeerId;
use crate::sys::log::Log;
use crate::sys::poller::Poller;
use crate::transport::acceptor::Acceptor;
use crate::transport::stall::Stall;
use crate::wire::address::{Address, Identity, WorkerId};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Says whose descriptor an event is about.
pub enum Token {
    Listener,
    Handshake(u64),
    Link(usize),
}

impl Token {
    const LINK: u64 = 1 << 55;

    pub(super) fn bits(self) -> u64 {
        match self {
            Self::Listener => 0,
            Self::Handshake(number) => number,
            Self::Link(index) => Self::LINK | index as u64,
        }
    }

    pub(super) fn from_bits(bits: u64) -> Self {
        match bits {
            0 => Self::Listener,
            number if number & Self::LINK == 0 => Self::Handshake(number),
            index => Self::Link((index & !Self::LINK) as usize),
        }
    }
}

pub struct Tcp {
    /// A peer's link is at the peer's index.
    pub(super) links: Vec<Option<Link>>,
    pub(super) link_count: usize,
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
    /// They are numbered from one, so their order is their age.
    pub(super) handshakes: BTreeMap<u64, Handshake>,
    pub(super) handshake_count: u64,
    /// This holds what each outgoing handshake dialled.
    pub(super) dialled: BTreeMap<u64, Attempt>,
    pub(super) connecting: BTreeMap<WorkerId, PendingConnect>,
    /// The handshakes next need looking after at this time.
    pub(super) due_at: u64,
    pub(super) swept: u64,
    pub(super) stall: Stall,
    pub interfaces: Interfaces,
    pub(super) keepalive: Duration,
    pub(super) address: Address,
    pub(super) poller: Arc<Poller>,
    pub(super) log: Log,
}

/// A peer that this side wants and has no connection to.
pub struct PendingConnect {
    pub(super) peer: PeerId,
    pub(super) identity: Identity,
    /// The attempt that is made next comes last.
    pub(super) attempts: Vec<Attempt>,
    pub(super) next_at: u64,
    pub(super) redials: u32,
    /// These say what became of each attempt so far.
    pub(super) failures: Vec<String>,
    /// These say whether an attempt looked like a peer that has ended, and whether one was refused
    /// for want of resources.
    pub(super) seems_ended: bool,
    pub(super) is_refused: bool,
}
