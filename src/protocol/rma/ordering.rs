//! Keeps messages behind accesses, which travel on another connection.
//!
//! A message fence is a flush that no caller waits for. Each later send to that endpoint holds its
//! handle, and stays queued for as long as that flush is pending.

use super::Origin;
use crate::base::{Handle, PeerId, Result};
use crate::endpoint::Platform;
use crate::protocol::Completions;
use crate::protocol::{Engine, OperationId, Started};

impl<B, R, T> Origin<B, R, T> {
    /// Whether a send that follows this fence must still wait.
    #[inline(always)]
    pub fn holds_back(&self, fence: Option<Handle>) -> bool {
        fence.is_some_and(|flush| self.flushes.get(flush).is_some())
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Later messages and stream bytes to the endpoint leave only after the accesses to it that
    /// have started have taken effect. Gives whether no endpoint has any such access.
    pub fn fence_messages(&mut self, endpoint: PeerId) -> Result<bool> {
        self.state.peers.endpoint(endpoint)?;
        if let Started::Pending(OperationId::Flush(flush)) =
            self.start_flush(Some(endpoint), false, None)
        {
            let peer = &mut self.state.peers[endpoint];
            (peer.rma.fence, peer.allowance) = (Some(flush), 0);
        }
        Ok(self.state.origin.unsettled.is_empty())
    }
}
