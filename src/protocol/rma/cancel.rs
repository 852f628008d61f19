//! Ends accesses early, while their target lives and may not be answering.
//!
//! A cancelled access completes at once and lets go of its buffers. Its record stays, to finish any
//! put that is halfway out and to drop the replies that still come.

use super::access::Work;
use super::remote::RemoteId;
use crate::base::{Handle, PeerId};
use crate::endpoint::Platform;
use crate::protocol::Completions;
use crate::protocol::{Engine, State};

impl<B, R, C: Completions> State<B, R, C> {
    /// Whether a lane's accesses were cancelled and all its endpoints closed. A flush of the whole
    /// worker then neither waits for its target nor reports on it.
    pub(super) fn is_abandoned(&self, id: Handle) -> bool {
        let is_open = |peer: PeerId| {
            self.peers[peer].rma.lane == Some(id) && self.peers[peer].endpoint.is_held()
        };
        self.origin.lanes[id].was_cancelled && !self.peers.ids().into_iter().any(is_open)
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Cancels the pending accesses to some of an endpoint's regions. Each may have taken effect in
    /// part. One whose buffer a card, a device or the target is copying now completes as usual.
    pub fn cancel_accesses(&mut self, endpoint: PeerId, wanted: impl Fn(RemoteId) -> bool) {
        let Some(id) = self.state.peers.get(endpoint).and_then(|peer| peer.rma.lane) else {
            return;
        };
        let origin = &mut self.state.origin;
        let Some(lane) = origin.lanes.get_mut(id) else { return };
        lane.was_cancelled = true;
        let front = lane.waiting.front().and_then(|entry| entry.access());
        let waiting = lane.waiting.iter().filter_map(|entry| entry.access());
        let awaited = lane.awaited.iter().map(|awaited| awaited.access);
        let pending: Vec<Handle> = awaited.chain(waiting).collect();
        for handle in pending {
            let access = &mut origin.accesses[handle];
            let is_over = matches!(access.work, Work::Attach | Work::Cancelled { .. });
            if is_over || access.endpoint != endpoint || !wanted(RemoteId(access.remote)) {
                continue;
            }
            let share =
                lane.share.as_ref().filter(|it| front == Some(handle) && it.number > lane.done);
            let service = &mut self.state.peers[lane.service].endpoint;
            let path = self.transports.path(lane.service, service);
            let is_being_copied =
                access.exchange.is_under_way() || share.is_some_and(|share| !share.withdraw(&path));
            if !is_being_copied && let Some((token, outcome)) = access.cancel() {
                self.state.completions.complete(token, outcome);
            }
        }
    }
}
