//! The end of a connection: closing it, forgetting its peer, and giving up all of them.

use super::completion::{Completions, Ended, Pending};
use super::counters::Traffic;
use super::engine::Engine;
use crate::base::{Error, ErrorKind, Outcome, PeerId, Result};
use crate::endpoint::{self, Endpoint, Platform};

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Makes sure that a peer may be sent to, and starts the message fence that RMA has asked for.
    pub(super) fn open_for_sending(&mut self, id: PeerId) -> Result<()> {
        self.open(id)?;
        let flow = &mut self.state.peers[id].flow;
        if flow.is_closed() {
            return Err(Error::new(ErrorKind::Closed, "the connection is being closed"));
        } else if flow.take_fence_request() {
            self.fence_messages(id)?;
        }
        Ok(())
    }

    /// Starts nothing more with a peer. An orderly close then goes on by itself, until the peer
    /// counts as lost with the kind `Closed`.
    pub fn close(&mut self, id: PeerId, is_orderly: bool) -> Result<()> {
        self.open(id)?;
        let peer = &mut self.state.peers[id];
        if peer.endpoint.is_own() {
            return Err(Error::invalid("a worker cannot disconnect from itself"));
        }
        peer.flow.close();
        peer.closing.begin(is_orderly);
        self.state.peers.advance_closing(id);
        if is_orderly {
            self.state.closes.entry(id).or_default();
        }
        Ok(())
    }

    /// Disconnects once the closing handshake is over, and returns whether it did.
    pub(super) fn disconnect_if_closed(&mut self, id: PeerId) -> bool {
        let peer = &self.state.peers[id];
        if !peer.closing.is_acknowledged() || peer.flow.has_control() {
            return false;
        }
        self.endpoints().disconnect(id, Error::new(ErrorKind::Closed, "the connection was closed"))
    }

    /// Whether a send failed because the peer was lost, or had begun to close.
    pub fn dropped_sends(&self, id: PeerId) -> bool {
        self.state.peers.get(id).is_some_and(|peer| peer.closing.has_dropped_sends())
    }

    /// Forgets the lost peers that nothing names any more, and returns their endpoints.
    pub fn forget_lost_peers(&mut self) -> Vec<(Endpoint, Traffic)> {
        let state = &mut self.state;
        if !state.peers.has_lost_peers() {
            return Vec::new();
        }
        // An unexpected message must stay receivable through an endpoint that is opened later.
        let Some(senders) = state.tags.poll_unexpected_senders() else { return Vec::new() };
        let rows = state.peers.forget_lost(|id, peer| {
            let has_bytes = peer.stream.as_ref().is_some_and(|stream| stream.has_bytes());
            senders.contains(&id) || has_bytes && !peer.endpoint.was_released()
        });
        state.completions.retain_errors(|id| state.peers.get(id).is_some());
        for row in &rows {
            state.counters.traffic.add(&row.traffic);
        }
        rows.into_iter().map(|row| (row.endpoint, row.traffic)).collect()
    }

    /// Cancels every request. No peer may be able to write this side's memory any more.
    pub fn abandon(&mut self) {
        let error = ErrorKind::Cancelled;
        self.leave_groups();
        let cause = Error::new(error, "the worker is being destroyed");
        self.state.peers.lose_unused(cause.clone());
        for id in self.state.peers.ids() {
            endpoint::lose(&mut self.state, id, cause.clone());
        }
        loop {
            // This is in the loop because a step may post another receive.
            self.state.tags.fail_posted(&mut self.state.completions, |_| true, error);
            match self.state.completions.next_pending() {
                Some(Pending::Step { step, outcome }) => self.run_step(step, outcome),
                Some(Pending::Sync(Ended { request, outcome })) => {
                    // Dropping a buffer waits for its copies.
                    drop(request.buffer);
                    let outcome = Outcome { error: Some(error), ..outcome };
                    self.state.completions.complete(request.completion, outcome);
                }
                None => return self.cancel_collectives(),
            }
        }
    }
}
