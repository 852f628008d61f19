//! A progress call, what is left for the next one, and cancelling.

use super::completion::{Completions, OperationId, Pending};
use super::engine::Engine;
use crate::base::PeerId;
use crate::endpoint::Platform;

/// One progress call looks at no more pending completions, since each may be a call of a driver.
const COMPLETIONS_PER_CALL: usize = 32;

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Does a bounded amount of work, and returns whether there was any.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let has_received = self.transports.poll(&mut self.state);
        (self.is_busy() && self.progress_protocols()) | has_received
    }

    /// Whether progress has more to do than to poll.
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        let state = &self.state;
        state.peers.busy().len()
            | state.rendezvous.async_count()
            | state.completions.pending_count()
            | state.arrivals.len()
            | self.coll.active_count()
            != 0
    }

    #[inline(never)]
    fn progress_protocols(&mut self) -> bool {
        let mut worked = self.progress_async_transfers() | self.progress_completions();
        worked |= self.progress_collectives();
        let mut index = 0;
        while let Some(&id) = self.state.peers.busy().get(index) {
            worked |= self.progress_peer(id);
            let peer = &self.state.peers[id];
            if peer.has_work() || self.state.origin.has_work(&peer.rma, id) {
                index += 1;
            } else {
                self.state.peers.delist(index);
            }
        }
        worked
    }

    fn progress_completions(&mut self) -> bool {
        let mut worked = false;
        for _ in 0..self.state.completions.pending_count().min(COMPLETIONS_PER_CALL) {
            match self.state.completions.next_pending() {
                Some(Pending::Sync(ended)) => worked |= self.state.completions.sync(ended),
                Some(Pending::Step { step, outcome }) => {
                    self.run_step(step, outcome);
                    worked = true;
                }
                // A step that starts a send can make progress itself.
                None => break,
            }
        }
        worked
    }

    /// Sends what is queued for one peer, and moves its transfers on.
    fn progress_peer(&mut self, id: PeerId) -> bool {
        if let Some(cause) = self.closure(id) {
            return self.endpoints().disconnect(id, cause);
        } else if self.open(id).is_err() {
            return false;
        }
        // A CTS goes out before this side starts to copy, so that both sides copy at once.
        let mut worked = self.answer_matched(id) | self.flush_control(id);
        if self.state.peers[id].closing.is_peer_reading() {
            worked |=
                self.flush_backlog(id) | self.send_rendezvous_data(id) | self.flush_stream(id);
        }
        worked |= self.progress_rma(id) | self.read_rendezvous_data(id);
        worked | self.flush_control(id) | self.disconnect_if_closed(id)
    }

    /// Sends as many of a peer's control frames as there is room for, and returns whether any left.
    pub(super) fn flush_control(&mut self, id: PeerId) -> bool {
        let peer = &mut self.state.peers[id];
        peer.flow.flush_control(&mut self.transports.path(id, &mut peer.endpoint))
    }

    /// Asks for an operation to end early. It completes either way, as cancelled or as usual.
    pub fn cancel(&mut self, operation: OperationId) {
        let state = &mut self.state;
        match operation {
            OperationId::Send(handle) => self.cancel_send(handle),
            OperationId::Receive(handle) => state.tags.cancel(&mut state.completions, handle),
            OperationId::StreamReceive(handle) => {
                state.streams.cancel(&mut state.completions, handle)
            }
            OperationId::Flush(handle) => state.cancel_flush(handle),
            OperationId::Matched => {}
        }
    }

    /// Whether every message to a peer, or to any, has left. Of a message that waits for its
    /// receive, only the envelope must have left.
    pub fn is_drained(&self, only: Option<PeerId>) -> bool {
        let peers = &self.state.peers;
        match only {
            Some(id) => peers
                .get(id)
                .is_none_or(|peer| !peer.closing.has_eager_sends() && !peer.has_unsent_data()),
            None => {
                !self.state.sends.has_eager_sends()
                    && !peers.busy().iter().any(|&id| peers[id].has_unsent_data())
            }
        }
    }

    /// Whether frames wait for room.
    pub fn is_blocked(&self) -> bool {
        !self.state.peers.busy().is_empty()
    }

    /// Whether a peer's request depends on a frame that has not left yet.
    pub fn owes_frames(&self) -> bool {
        self.state.peers.busy().iter().any(|&id| self.state.peers[id].flow.has_control())
    }

    /// Whether operations wait for something that only polling finds, such as a GPU's copy.
    pub fn has_async_transfers(&self) -> bool {
        self.state.rendezvous.async_count() + self.state.completions.pending_count() > 0
    }

    /// Whether work will fall due with time alone, so that sleeping would delay it.
    pub fn has_timers(&self) -> bool {
        self.state.peers.busy().iter().any(|&id| self.state.peers[id].rendezvous.has_timers())
    }
}
