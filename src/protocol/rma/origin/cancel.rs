//! Ends operations early, while their target lives and may not be answering.
//!
//! A cancelled operation completes at once and lets go of its buffers. Its record stays, to finish
//! a put that is half sent and to drop the replies that still come.

use super::remote::{Remote, RemoteId};
use crate::base::{Handle, PeerId};
use crate::endpoint::Platform;
use crate::protocol::rma::assist;
use crate::protocol::{Completions, Engine, State};
use crate::transport::Direction;

impl<B, R, C: Completions> State<B, R, C> {
    /// Whether a queue's operations were cancelled and all its endpoints closed. A flush of the
    /// whole worker then neither waits for its target nor reports on it.
    pub(super) fn is_abandoned(&self, id: Handle) -> bool {
        let is_open = |peer: PeerId| {
            self.peers[peer].rma.queue == Some(id) && self.peers[peer].endpoint.is_held()
        };
        self.origin.queues[id].was_cancelled && !self.peers.ids().into_iter().any(is_open)
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Cancels the pending operations on some of an endpoint's regions. Each may have taken effect
    /// in part. One whose buffer a card, a GPU or the target is copying now completes as usual.
    ///
    /// If that covers all of its regions, messages to it no longer wait for any operation so far.
    pub fn cancel_accesses(&mut self, endpoint: PeerId, wanted: impl Fn(RemoteId) -> bool) {
        let State { origin, peers, completions, .. } = &mut self.state;
        let Some(id) = peers.get(endpoint).and_then(|peer| peer.rma.queue) else { return };
        let Some(queue) = origin.queues.get_mut(id) else { return };
        queue.was_cancelled = true;
        let path = self.transports.path(queue.service, &mut peers[queue.service].endpoint);
        let front = queue.waiting.front().and_then(|entry| entry.operation());
        let awaited = queue.awaited.iter().map(|awaited| awaited.operation);
        for handle in awaited.chain(queue.waiting.iter().filter_map(|entry| entry.operation())) {
            let operation = &mut origin.operations[handle];
            if operation.work.is_internal()
                || operation.offload.is_under_way()
                || operation.endpoint != endpoint
                || !wanted(RemoteId(operation.remote))
            {
                continue;
            }
            let target_is_copying = queue.assisted.as_ref().is_some_and(|copy| {
                front == Some(handle)
                    && copy.request > queue.done
                    && !assist::reserve(&path, Direction::Outbound, copy.request)
            });
            if !target_is_copying && let Some(token) = operation.cancel() {
                completions.complete(token, operation.outcome());
            }
        }
        let is_spared = |(slot, remote): (u32, &Remote<_>)| {
            remote.endpoint == endpoint && !wanted(RemoteId(origin.remotes.handle_at(slot)))
        };
        if !origin.remotes.iter().any(is_spared) {
            self.state.cancel_message_fences(endpoint);
        }
    }
}
