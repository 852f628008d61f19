//! What a rendezvous keeps in the records that it shares: a send, a message and a peer's row.

use super::chunks::Chunks;
use super::planner::Planner;
use crate::base::Handle;
use crate::wire::frame::Plan;
use crate::wire::rkey::Rkey;
use std::collections::VecDeque;

/// What an RTS says of its data.
pub struct Offer {
    pub source: RemoteBuffer,
    pub plan: Plan,
}

/// Where a receiver can read the data of an RTS without its sender.
pub enum RemoteBuffer {
    /// An address of zero means that it cannot.
    Address(u64),
    Rkey(Box<Rkey>),
}

impl RemoteBuffer {
    pub(super) const NOWHERE: Self = Self::Address(0);

    pub(super) fn address(&self) -> u64 {
        if let Self::Address(address) = self { *address } else { 0 }
    }
}

/// The sender's state of a rendezvous, once it has the CTS.
pub struct Transfer {
    /// The receiver knows the transfer by this handle.
    pub(super) receive: Handle,
    pub(super) length: usize,
    /// The bytes before this offset are this side's to move.
    pub(super) reserved: usize,
    /// There are no chunks to reserve where this side moves everything.
    pub(super) chunks: Option<Chunks>,
    /// The receiver's buffer is at this address, which is dropped once a write to it is refused.
    pub(super) address: Option<u64>,
    pub(super) plan: Plan,
    /// The data frames have this kind.
    pub(super) kind: u8,
    /// The receiver has room for the bytes before this offset.
    pub(super) room: usize,
    /// Whether the send is in its peer's `sending` queue.
    pub(super) is_queued: bool,
    /// Whether the send waits for its asynchronous buffer, or for a read through its rkey.
    pub(super) is_suspended: bool,
}

impl Transfer {
    /// How many bytes the receiver wants.
    pub fn length(&self) -> usize {
        self.length
    }
}

/// The rendezvous protocol's part of a row of the peer table.
#[derive(Default)]
pub struct PeerState {
    /// These sends have bytes left for this side to move.
    pub(super) sending: VecDeque<Handle>,
    /// The first of them has waited for the receiver since this time, although it could write directly.
    pub(super) blocked_since: Option<u64>,
    /// These receives have not sent their CTS.
    pub(super) matched: VecDeque<Handle>,
    /// These receives have bytes that this side could read itself.
    pub(super) reading: VecDeque<Handle>,
    /// The peer has delivered no data since this time, which is `None` just after a delivery.
    pub(super) quiet_since: Option<u64>,
    /// Each inbound reservation word that is in use has a bit here.
    pub(super) used_words: u64,
    /// A local peer gets one with its first long message.
    pub planner: Option<Box<Planner>>,
}

impl PeerState {
    pub fn has_work(&self) -> bool {
        !(self.sending.is_empty() && self.matched.is_empty() && self.reading.is_empty())
    }

    /// Whether this side will copy alone if the peer does nothing for a while.
    pub fn has_timers(&self) -> bool {
        !self.reading.is_empty() || self.blocked_since.is_some()
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.used_words == 0 && !self.has_work()
    }
}
