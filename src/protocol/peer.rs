//! What the engine keeps for each peer.

use super::closing::Closing;
use super::counters::Traffic;
use super::rma::{self, Origin};
use super::stream::Stream;
use super::tuning::Tuner;
use crate::base::{Error, Handle, PeerId};
use crate::endpoint::{Endpoint, Path, PeerTable, Platform, Row};
use crate::wire::frame::Body;
use crate::wire::frame::Head;
use std::collections::VecDeque;

/// A frame without message data.
#[derive(Clone, Copy)]
pub struct Control(pub Head, pub Body);

impl Control {
    pub fn words(kind: u8, first: u64, second: u64) -> Self {
        Self(Head { kind, words: [first, second] }, Body::default())
    }

    pub fn send(&self, path: &mut Path<impl Platform>) -> bool {
        path.send_bytes(self.0, self.1.bytes().into())
    }
}

/// A row of the peer table.
#[derive(Default)]
pub struct Peer {
    pub endpoint: Endpoint,
    /// What may still be sent eagerly before this side must listen for a throttle. It is zero
    /// whenever a send may not go straight out, so the fast path checks nothing else.
    pub allowance: usize,
    pub traffic: Traffic,
    /// The peer asked for offers alone.
    pub throttled: bool,
    /// This side asked the peer for offers alone.
    pub throttling: bool,
    /// What the peer has added to the pile since, less what has been received.
    pub overdrawn: usize,
    pub(super) listed: bool,
    /// Goes before everything else.
    pub control: VecDeque<Control>,
    /// Sends whose envelope or eager data has not left yet, in order.
    pub backlog: VecDeque<Handle>,
    /// The eager message that is arriving in pieces.
    pub assembly: Option<Handle>,
    /// Accepted sends with bytes left for this side to move.
    pub pushing: VecDeque<Handle>,
    /// Since when the first of them has had no room, where it could write directly instead.
    pub blocked_since: Option<u64>,
    /// Matched offers that have not been answered.
    pub matched: VecDeque<Handle>,
    /// Answered offers with bytes that this side could read itself.
    pub pulling: VecDeque<Handle>,
    /// Since when the peer has streamed nothing; `None` just after it did.
    pub quiet_since: Option<u64>,
    /// A bit for each inbound claim word in use.
    pub claim_slots: u64,
    pub tuner: Option<Box<Tuner>>,
    pub stream: Option<Box<Stream>>,
    /// Sends and rendezvous receives that have not completed.
    pub unfinished: usize,
    /// Those of them that are sends in the eager mode.
    pub eager_sends: usize,
    pub closing: Closing,
    /// Whether its loss failed a send.
    pub dropped_sends: bool,
    pub rma: rma::PeerState,
    /// Why its service was lost.
    pub trouble: Option<Error>,
}

impl Row for Peer {
    #[inline(always)]
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    #[inline(always)]
    fn endpoint_mut(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }
}

impl Peer {
    fn has_work(&self) -> bool {
        let queues = [&self.backlog, &self.pushing, &self.matched, &self.pulling];
        !self.control.is_empty()
            || self.stream.as_ref().is_some_and(|stream| stream.can_send())
            || queues.iter().any(|queue| !queue.is_empty())
    }
}

#[derive(Default)]
pub struct Peers {
    pub table: PeerTable<Peer>,
    /// Every peer with queued work.
    pub busy: Vec<PeerId>,
    /// How many ticks pass before lost peers are next looked for among the unexpected messages.
    /// It spreads the cost of that search over as many ticks as there were messages.
    pub patience: usize,
}

impl Peers {
    /// The peer, which is about to be given work.
    pub fn enlist(&mut self, id: PeerId) -> &mut Peer {
        if !std::mem::replace(&mut self[id].listed, true) {
            self.busy.push(id);
        }
        &mut self[id]
    }

    /// Queues a frame, unless the peer is gone.
    pub fn tell(&mut self, id: PeerId, control: Control) {
        if self.is_alive(id) {
            self.enlist(id).control.push_back(control);
        }
    }

    /// Takes an entry off the busy list if its peer has no work left.
    pub fn retire_if_idle<B, R, T>(&mut self, at: usize, origin: &Origin<B, R, T>) -> bool {
        let id = self.busy[at];
        let idle = !self[id].has_work() && !origin.has_work(&self[id].rma, id);
        if idle {
            self[id].listed = false;
            self.busy.swap_remove(at);
        }
        idle
    }
}

impl std::ops::Deref for Peers {
    type Target = PeerTable<Peer>;

    #[inline(always)]
    fn deref(&self) -> &PeerTable<Peer> {
        &self.table
    }
}

impl std::ops::DerefMut for Peers {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut PeerTable<Peer> {
        &mut self.table
    }
}
