//! What becomes of requests when a peer is lost or the worker closes.

use super::peer::Peer;
use super::{Engine, State, Traffic};
use crate::base::{Error, ErrorKind, Outcome, PeerId, Selector};
use crate::endpoint::{self, Endpoint, Platform};
use crate::memory::Buffer;
use crate::protocol::Completions;
use std::collections::BTreeSet;

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    /// Fails all that depends on a peer. Its whole messages can still be received.
    #[cold]
    pub(super) fn lose(&mut self, id: PeerId, cause: &Error) {
        let error = cause.kind();
        for slot in self.assemblies.slots_where(|assembly| assembly.envelope.peer == id) {
            self.end_assembly(slot, Some(error));
        }
        let rma = self.lose_rma(id, cause);
        let before = std::mem::take(&mut self.peers[id]);
        let (peer, all_said) = (&mut self.peers[id], before.control.is_empty());
        peer.endpoint = before.endpoint;
        (peer.rma, peer.trouble, peer.traffic) = (rma, before.trouble, before.traffic);
        peer.stream =
            before.stream.filter(|stream| stream.has_bytes()).map(|stream| stream.into_remains());
        for slot in self.readings.slots_where(|reading| reading.peer == id) {
            self.finish_reading(slot, Some(error));
        }
        self.peers.busy.retain(|&other| other != id);
        for slot in self.sends.slots_where(|send| send.peer == id) {
            // Its receiver may have had the last byte and left before this side took another turn.
            let moved = all_said && self.sends.at(slot).is_some_and(|send| send.is_moved());
            self.peers[id].dropped_sends |= !moved;
            self.finish_send(slot, (!moved).then_some(error));
        }
        for slot in self.pulls.slots_where(|pull| pull.envelope.peer == id) {
            self.finish_pull(slot, Some(error));
        }
        self.fail_posted(|selector| selector.source == Some(id), error);
    }

    fn fail_posted(&mut self, wanted: impl Fn(&Selector) -> bool, error: ErrorKind) {
        for (selector, receive) in self.posted.take_all(wanted) {
            self.completions.complete(receive.token, Outcome::unmatched(&selector, error));
        }
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Cancels every request. No peer may be able to write this side's memory any more.
    pub fn abandon(&mut self) {
        for id in self.state.peers.ids() {
            let cause = Error::new(ErrorKind::Cancelled, "the worker is being destroyed");
            endpoint::lose(&mut self.state, id, cause);
        }
        self.state.fail_posted(|_| true, ErrorKind::Cancelled);
        self.state.abandon_parked();
    }

    /// Forgets the lost peers that nothing names any more, and returns their endpoints.
    pub fn forget_lost_peers(&mut self) -> Vec<(Endpoint, Traffic)> {
        let peers = &mut self.state.peers;
        peers.patience = peers.patience.saturating_sub(1);
        if !peers.has_lost_peers() || peers.patience > 0 {
            return Vec::new();
        }
        // A kept message must stay receivable through an endpoint that is opened later.
        let senders: BTreeSet<_> =
            self.state.unexpected.senders().inspect(|_| peers.patience += 1).collect();
        let forgotten = peers.forget_lost(|id, peer| {
            let has_bytes = peer.stream.as_ref().is_some_and(|stream| stream.has_bytes());
            senders.contains(&id) || has_bytes && !peer.endpoint.was_released()
        });
        let count = |Peer { endpoint, traffic, .. }| {
            self.state.counters.traffic.add(&traffic);
            (endpoint, traffic)
        };
        forgotten.into_iter().map(count).collect()
    }
}
