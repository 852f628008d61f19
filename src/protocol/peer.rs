//! The protocols' rows of the peer table, and the list of peers that have work.

use super::closing::Closing;
use super::counters::Traffic;
use super::flow::{self, Control};
use super::{am, rendezvous, rma, stream, tag};
use crate::base::PeerId;
use crate::endpoint::{Endpoint, PeerTable, Row};

/// A row of the peer table: the peer's endpoint, and each protocol's state for that peer.
#[derive(Default)]
pub struct Peer {
    pub endpoint: Endpoint,
    pub flow: flow::PeerState,
    pub tag: tag::PeerState,
    pub rendezvous: rendezvous::PeerState,
    pub am: am::PeerState,
    pub stream: Option<Box<stream::PeerState>>,
    pub rma: rma::PeerState,
    pub closing: Closing,
    pub traffic: Traffic,
    is_busy: bool,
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
    /// Whether a message or some bytes of a stream could leave if the transport had room.
    pub fn has_unsent_data(&self) -> bool {
        self.flow.has_backlog() || self.stream.as_ref().is_some_and(|stream| stream.can_send())
    }

    /// Whether any protocol but RMA has work for the next progress call.
    pub fn has_work(&self) -> bool {
        self.flow.has_control() || self.has_unsent_data() || self.rendezvous.has_work()
    }
}

#[derive(Default)]
pub struct Peers {
    table: PeerTable<Peer>,
    busy: Vec<PeerId>,
}

impl Peers {
    /// Returns the peers that progress must visit.
    #[inline(always)]
    pub fn busy(&self) -> &[PeerId] {
        &self.busy
    }

    /// Returns a peer that is about to be given work, and has progress visit it.
    pub fn enlist(&mut self, id: PeerId) -> &mut Peer {
        if !std::mem::replace(&mut self[id].is_busy, true) {
            self.busy.push(id);
        }
        &mut self[id]
    }

    /// Takes the peer at this index off the busy list, and puts the last one in its place.
    pub fn delist(&mut self, index: usize) {
        let id = self.busy.swap_remove(index);
        self[id].is_busy = false;
    }

    /// Queues a control frame, unless the peer is lost.
    pub fn send_control(&mut self, id: PeerId, control: Control) {
        if self.is_alive(id) {
            self.enlist(id).flow.queue_control(control);
        }
    }

    /// Queues the frames of the closing handshake that have fallen due.
    pub fn advance_closing(&mut self, id: PeerId) {
        while let Some(kind) = self[id].closing.next_frame() {
            self.send_control(id, Control::words(kind, 0, 0));
        }
    }

    /// Drops a lost peer's work, and all else of its row that cannot be asked for any more.
    pub fn reset(&mut self, id: PeerId, rma: rma::PeerState) {
        let Peer { endpoint, stream, closing, traffic, .. } = std::mem::take(&mut self[id]);
        let stream = stream.and_then(stream::PeerState::into_unread);
        let closing = closing.into_lost();
        self[id] = Peer { endpoint, stream, rma, closing, traffic, ..Peer::default() };
        self.busy.retain(|&other| other != id);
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
