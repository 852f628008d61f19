//! RMA's part of a row of the peer table.

use crate::base::{Handle, PeerId};

#[derive(Default)]
pub struct PeerState {
    /// The ordering queue of the operations on this peer. An endpoint and its service share one.
    pub(super) lane: Option<Handle>,
    /// The last message fence, which is a flush that new sends wait for while it is pending.
    pub(super) fence: Option<Handle>,
    /// The service of a living endpoint whose keys were opened, so that a flush finds it at once.
    pub(super) service: Option<PeerId>,
}

impl PeerState {
    /// The fence that a send must wait for if it starts now. See `Origin::holds_back`.
    #[inline(always)]
    pub fn message_fence(&self) -> Option<Handle> {
        self.fence
    }
}
