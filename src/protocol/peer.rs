//! What the engine keeps for each peer.

use super::closing::Closing;
use super::counters::Traffic;
use super::rma::Origin;
use super::stream::Stream;
use super::tuning::Tuner;
use crate::base::{Error, Handle, PeerId, Result};
use crate::fabric::{Costs, Fabric, Head};
use crate::wire::frame::Body;
use std::collections::VecDeque;

pub enum Status {
    /// Known, and not used yet.
    Idle,
    Open,
    Lost(Error),
}

/// A frame without message data.
#[derive(Clone, Copy)]
pub struct Control(pub Head, pub Body);

impl Control {
    pub fn words(kind: u8, first: u64, second: u64) -> Self {
        Self(Head { kind, words: [first, second] }, Body::default())
    }

    pub fn send(&self, fabric: &mut impl Fabric, peer: PeerId) -> bool {
        fabric.send(peer, self.1.bytes().len(), |payload| {
            payload.copy_from_slice(self.1.bytes());
            Some(self.0)
        })
    }
}

pub struct Peer {
    /// `None` once the peer is forgotten.
    pub id: Option<PeerId>,
    /// What may still be sent eagerly before this side must listen for a throttle. It is zero
    /// whenever a send may not go straight out, so the fast path checks nothing else.
    pub allowance: usize,
    pub traffic: Traffic,
    pub status: Status,
    pub costs: Costs,
    /// The caller's open endpoints.
    pub holders: u32,
    /// The peer asked for offers alone.
    pub throttled: bool,
    /// This side asked the peer for offers alone.
    pub throttling: bool,
    /// What the peer has added to the pile since, less what has been received.
    pub overdrawn: usize,
    listed: bool,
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
    /// Whether the caller has ever closed an endpoint to it.
    pub released: bool,
    /// Of the accesses to this peer, be it an endpoint or the service of one.
    pub lane: Option<Handle>,
    /// The last message fence: the flush that new sends must wait for while it is pending.
    pub fence: Option<Handle>,
    /// The service of a living endpoint whose keys were opened, so that a flush finds it at once.
    pub service: Option<PeerId>,
    /// Why its service was lost.
    pub trouble: Option<Error>,
}

impl Peer {
    pub fn new(id: Option<PeerId>) -> Self {
        Self {
            id,
            allowance: 0,
            traffic: Traffic::default(),
            status: Status::Idle,
            costs: Costs::default(),
            holders: 0,
            throttled: false,
            throttling: false,
            overdrawn: 0,
            listed: false,
            control: VecDeque::new(),
            backlog: VecDeque::new(),
            assembly: None,
            pushing: VecDeque::new(),
            blocked_since: None,
            matched: VecDeque::new(),
            pulling: VecDeque::new(),
            quiet_since: None,
            claim_slots: 0,
            tuner: None,
            stream: None,
            unfinished: 0,
            eager_sends: 0,
            closing: Closing::default(),
            released: false,
            dropped_sends: false,
            lane: None,
            fence: None,
            service: None,
            trouble: None,
        }
    }

    fn has_work(&self) -> bool {
        let queues = [&self.backlog, &self.pushing, &self.matched, &self.pulling];
        !self.control.is_empty()
            || self.stream.as_ref().is_some_and(|stream| stream.can_send())
            || queues.iter().any(|queue| !queue.is_empty())
    }
}

#[derive(Default)]
pub struct Peers {
    table: Vec<Peer>,
    /// Every peer with queued work.
    pub busy: Vec<PeerId>,
    /// Lost peers that are not forgotten yet.
    pub lost: Vec<PeerId>,
    pub losses: u64,
    /// How many chances to forget them are passed over, to pay for the last search.
    pub patience: usize,
}

impl Peers {
    #[inline(always)]
    pub fn get(&self, id: PeerId) -> Option<&Peer> {
        self.table.get(id.index()).filter(|peer| peer.id == Some(id))
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.table.get_mut(id.index()).filter(|peer| peer.id == Some(id))
    }

    pub fn check(&self, id: PeerId) -> Result<()> {
        self.get(id).map(drop).ok_or_else(super::unknown_peer)
    }

    pub fn ids(&self) -> Vec<PeerId> {
        self.table.iter().filter_map(|peer| peer.id).collect()
    }

    #[inline(always)]
    pub fn is_open(&self, id: PeerId) -> bool {
        self.get(id).is_some_and(|peer| matches!(peer.status, Status::Open))
    }

    pub fn is_alive(&self, id: PeerId) -> bool {
        self.get(id).is_some_and(|peer| !matches!(peer.status, Status::Lost(_)))
    }

    pub fn add(&mut self, id: PeerId) -> &mut Peer {
        if self.table.len() <= id.index() {
            self.table.resize_with(id.index() + 1, || Peer::new(None));
        }
        self[id].id = Some(id);
        &mut self[id]
    }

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
        let idle =
            !self[id].has_work() && self[id].lane.is_none_or(|lane| !origin.has_work(lane, id));
        if idle {
            self[id].listed = false;
            self.busy.swap_remove(at);
        }
        idle
    }
}

impl std::ops::Index<PeerId> for Peers {
    type Output = Peer;

    #[inline(always)]
    fn index(&self, id: PeerId) -> &Peer {
        &self.table[id.index()]
    }
}

impl std::ops::IndexMut<PeerId> for Peers {
    #[inline(always)]
    fn index_mut(&mut self, id: PeerId) -> &mut Peer {
        &mut self.table[id.index()]
    }
}
