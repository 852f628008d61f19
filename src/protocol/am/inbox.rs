//! The active messages that have arrived, in the order in which their handlers are to run.

use crate::base::{Handle, PeerId, RawSpan};
use crate::memory::Buffer;
use crate::protocol::completion::Completions;
use crate::protocol::handled::Handled;
use crate::protocol::peer::Peers;
use crate::protocol::tag::Tags;
use crate::wire::frame::{ACTIVE, Head};
use std::collections::{BTreeMap, VecDeque};

pub struct Arrived {
    pub peer: PeerId,
    pub handler: u32,
    pub header: Vec<u8>,
    /// The payload waits among the probed messages, under this handle.
    pub message: Handle,
    /// Whether the message has come back from `held`, and so is the oldest of its sender's.
    pub is_resumed: bool,
}

impl Arrived {
    /// What it counts against the budget, beside its payload.
    pub fn charge(&self) -> usize {
        2 * size_of::<Self>() + self.header.len()
    }
}

#[derive(Default)]
pub struct Inbox {
    pub(super) due: VecDeque<Arrived>,
    /// These had no handler when their turn came.
    pub(super) unhandled: VecDeque<Arrived>,
    /// While a payload is being fetched for its handler, its sender's messages wait here in order.
    pub(super) held: BTreeMap<PeerId, VecDeque<Arrived>>,
}

impl Inbox {
    /// Takes the frame that opens an active message.
    pub fn handle_message<B: Buffer, C: Completions>(
        &mut self,
        peers: &mut Peers,
        tags: &mut Tags<B, C>,
        peer: PeerId,
        head: Head,
        payload: RawSpan,
    ) -> Handled {
        let [header_length, number] = head.words;
        let handler = u32::try_from(number).map_err(|_| "an impossible handler")?;
        let (header, rest) = peers[peer].am.take_header(header_length, payload)?;
        let message = tags.add_probed(peers, peer, number.into(), head.kind - ACTIVE, rest)?;
        let arrived = Arrived { peer, handler, header, message, is_resumed: false };
        tags.budget.charge(peers, peer, arrived.charge());
        self.due.push_back(arrived);
        Ok(())
    }

    /// Makes a sender's oldest held message the next that is due. If there is none, the sender's
    /// messages are no longer held.
    pub(super) fn resume(&mut self, peer: PeerId) {
        match self.held.get_mut(&peer).and_then(VecDeque::pop_front) {
            Some(arrived) => self.due.push_front(Arrived { is_resumed: true, ..arrived }),
            None => drop(self.held.remove(&peer)),
        }
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.due.is_empty() && self.held.is_empty()
    }
}
