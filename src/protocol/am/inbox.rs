//! The active messages that have arrived, in the order in which their handlers are to run.

use crate::base::{Handle, PeerId, RawSpan};
use crate::memory::Buffer;
use crate::protocol::completion::Completions;
use crate::protocol::handled::Handled;
use crate::protocol::peer::Peers;
use crate::protocol::tag::Tags;
use crate::wire::frame::{ACTIVE, EAGER, Head};
use std::collections::{BTreeMap, VecDeque};

const MOST_SPARES: usize = 64;
/// No spare buffer is longer, so that a short message never holds much more than its length.
const LONGEST_SPARE: usize = 512;

pub struct Arrived {
    pub peer: PeerId,
    pub handler: u32,
    pub header: Vec<u8>,
    /// A payload that came in its opening frame and needs no answer is here. Any other waits among
    /// the probed messages, under this handle.
    pub payload: Result<Vec<u8>, Handle>,
    /// Whether the message has come back from `held`, and so is the oldest of its sender's.
    pub is_resumed: bool,
}

impl Arrived {
    /// What it counts against the budget, beside any probed message.
    pub fn charge(&self) -> usize {
        2 * size_of::<Self>()
            + self.header.capacity()
            + self.payload.as_ref().map_or(0, Vec::capacity)
    }
}

#[derive(Default)]
pub struct Inbox {
    pub(super) due: VecDeque<Arrived>,
    /// These had no handler when their turn came.
    pub(super) unhandled: VecDeque<Arrived>,
    /// While a payload is being fetched for its handler, its sender's messages wait here in order.
    pub(super) held: BTreeMap<PeerId, VecDeque<Arrived>>,
    /// These empty buffers spare a short message its allocations.
    spares: Vec<Vec<u8>>,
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
        let mut spare = || self.spares.pop().unwrap_or_default();
        let (header, rest) = peers[peer].am.take_header(header_length, payload, spare())?;
        let payload = match head.kind - ACTIVE {
            EAGER => {
                let mut bytes = spare();
                rest.append_to(&mut bytes);
                Ok(bytes)
            }
            kind => Err(tags.add_probed(peers, peer, number.into(), kind, rest)?),
        };
        let arrived = Arrived { peer, handler, header, payload, is_resumed: false };
        tags.budget.charge(peers, peer, arrived.charge());
        self.due.push_back(arrived);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn recycle(&mut self, mut bytes: Vec<u8>) {
        if self.spares.len() < MOST_SPARES && (1..=LONGEST_SPARE).contains(&bytes.capacity()) {
            bytes.clear();
            self.spares.push(bytes);
        }
    }

    /// Whether a payload of the peer's is being fetched, and its later messages wait for that.
    pub fn is_fetching(&self, peer: PeerId) -> bool {
        self.held.contains_key(&peer)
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
