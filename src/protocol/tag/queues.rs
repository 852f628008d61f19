//! The receiving side's state: posted receives, and the messages that have no receive yet.

use super::message::{Assembly, Availability, Destination, Message, Payload, Place, SpareBuffers};
use super::posted::{Posted, PostedEntry};
use super::unexpected::{Unexpected, UnexpectedEntry};
use crate::base::{Envelope, ErrorKind, Handle, Outcome, PeerId, Queue, Selector};
use crate::memory::Buffer;
use crate::protocol::completion::{Completer, Completions, Request};
use crate::protocol::flow::{Budget, Starvation};
use crate::protocol::listed::{Listed, Role};
use crate::protocol::peer::Peers;
use crate::protocol::rendezvous::LongReceives;
use crate::wire::frame::Buffering;
use std::collections::{BTreeSet, VecDeque};

pub type Entry = UnexpectedEntry<Message>;

/// The oldest deferred RTS at the last review, and when a review first saw it.
#[derive(Clone, Copy)]
pub struct OldestRts {
    pub place: Place,
    pub since: u64,
}

/// The orders up to which the unexpected and the probed messages have been searched.
#[derive(Default)]
pub struct Searched {
    unexpected: u64,
    probed: u64,
}

/// Returns a peer's entries from an order on, and moves that past the last entry.
fn entries_since(queue: &Queue<Entry>, order: &mut u64, peer: PeerId) -> Vec<Handle> {
    let mut slot = queue.oldest_since(std::mem::replace(order, queue.next_order()));
    let mut found = Vec::new();
    while let Some(entry) = queue.at(slot) {
        found.extend((entry.envelope.peer == peer).then(|| queue.handle_at(slot)));
        slot = queue.younger(slot);
    }
    found
}

pub struct Tags<B, C: Completions> {
    pub(super) posted: Posted<Request<B, C::Token>>,
    pub(super) unexpected: Unexpected<Message>,
    /// No receive can match these messages: an mprobe has taken them, or they are active messages.
    pub(super) probed: Queue<Entry>,
    pub(super) assemblies: Queue<Assembly<B, C::Token>>,
    /// Each of these is an RTS that may be buffered, unless it has been matched since it came.
    pub(super) deferred: VecDeque<Place>,
    pub(super) oldest_deferred: Option<OldestRts>,
    pub(super) starvation: Starvation,
    pub(super) spares: SpareBuffers,
    pub budget: Budget,
    /// How many more calls of `poll_unexpected_senders` are to give no answer.
    polls_to_skip: usize,
}

impl<B, C: Completions> Tags<B, C> {
    pub fn new(budget: Budget) -> Self {
        Self {
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            probed: Queue::default(),
            assemblies: Queue::default(),
            deferred: VecDeque::new(),
            oldest_deferred: None,
            starvation: Starvation::default(),
            spares: SpareBuffers::default(),
            budget,
            polls_to_skip: 0,
        }
    }

    #[inline(always)]
    pub fn has_posted(&self) -> bool {
        !self.posted.is_empty()
    }

    pub fn has_assemblies(&self) -> bool {
        !self.assemblies.is_empty()
    }

    /// These numbers change whenever either queue does.
    pub fn positions(&self) -> [(u64, usize); 2] {
        let (posted, unexpected) = (self.posted.queue(), self.unexpected.queue());
        [(posted.next_order(), posted.len()), (unexpected.next_order(), unexpected.len())]
    }

    pub fn list(&self) -> impl Iterator<Item = Listed<C::Token>>
    where
        B: Buffer,
    {
        let receiving = self.assemblies.iter().filter_map(|(_, it)| match &it.destination {
            Destination::Receive(writer) => {
                Listed::of(Role::Receiving, it.envelope, &writer.request.completion)
            }
            _ => None,
        });
        let posted =
            self.posted.queue().iter().filter_map(|(_, PostedEntry { selector, receive })| {
                Listed::new(Role::Posted, *selector, receive.buffer.length(), &receive.completion)
            });
        let unexpected = self.unexpected.queue().iter().map(|(_, Entry { envelope, .. })| Listed {
            role: Role::Unexpected,
            selector: Selector::key(envelope.key).from(envelope.peer),
            length: envelope.length,
            token: None,
        });
        receiving.chain(posted).chain(unexpected)
    }

    pub fn long_receives(&self) -> LongReceives {
        LongReceives::of(&self.assemblies)
    }

    /// Returns `None` once the message has left that place.
    pub(super) fn entry_at(&mut self, place: Place) -> Option<&mut Entry> {
        match place {
            Place::Unexpected(handle) => self.unexpected.get_mut(handle),
            Place::Probed(handle) => self.probed.get_mut(handle),
        }
    }

    /// Gives the budget back for a message that has left its queue.
    #[inline(always)]
    pub(super) fn refund(&mut self, peers: &mut Peers, entry: &Entry) {
        let Envelope { peer, length, .. } = entry.envelope;
        self.budget.refund(peers, peer, entry.message.charge(length));
    }

    pub fn availability(&self, peers: &Peers, message: Handle) -> Option<Availability> {
        let Entry { envelope, message } = self.probed.get(message)?;
        Some(match message.payload {
            Payload::Broken(_) => Availability::Never,
            Payload::Rts(..) if message.send.is_none() || !peers.is_alive(envelope.peer) => {
                Availability::Never
            }
            Payload::Rts(_, Buffering::Never) => Availability::Synchronous,
            Payload::Rts(..) | Payload::Arriving(_) => Availability::Coming,
            _ if message.send.is_some() => Availability::Synchronous,
            _ => Availability::Whole,
        })
    }

    /// Gives up a peer's messages whose sends wait for a receive, and returns those sends. Each
    /// message keeps its place, and its receive fails unless the data is here.
    pub fn drop_waiting(&mut self, peer: PeerId, searched: &mut Searched) -> Vec<Handle> {
        let unexpected = entries_since(self.unexpected.queue(), &mut searched.unexpected, peer);
        let probed = entries_since(&self.probed, &mut searched.probed, peer);
        let places = unexpected.into_iter().map(Place::Unexpected);
        let take_send = |place| {
            let message = &mut self.entry_at(place)?.message;
            match message.payload {
                // It will be buffered, which ends its send.
                Payload::Rts(_, buffering) if buffering != Buffering::Never => None,
                _ => message.send.take(),
            }
        };
        places.chain(probed.into_iter().map(Place::Probed)).filter_map(take_send).collect()
    }

    pub fn probed_envelope(&self, message: Handle) -> Envelope {
        self.probed[message].envelope
    }

    /// Takes the data of an active message that is whole.
    pub fn take_bytes(&mut self, peers: &mut Peers, message: Handle) -> Vec<u8> {
        let entry = self.probed.remove(message.slot());
        self.refund(peers, &entry);
        let Payload::Heap(bytes) = entry.message.payload else { unreachable!("it is whole") };
        bytes
    }

    pub fn cancel(&mut self, completions: &mut Completer<B, C>, receive: Handle) {
        let Some(PostedEntry { selector, receive }) = self.posted.take(receive) else { return };
        if !self.deferred.is_empty() {
            self.starvation.note_cancelled(&selector);
        }
        completions
            .complete(receive.completion, Outcome::unmatched(&selector, ErrorKind::Cancelled));
    }

    pub fn fail_posted(
        &mut self,
        completions: &mut Completer<B, C>,
        is_wanted: impl Fn(&Selector) -> bool,
        error: ErrorKind,
    ) {
        for PostedEntry { selector, receive } in self.posted.take_all(is_wanted) {
            completions.complete(receive.completion, Outcome::unmatched(&selector, error));
        }
    }

    /// Returns the peers that have unexpected messages here. To spread the cost of the search, it
    /// then gives no answer for as many calls as there were messages.
    pub fn poll_unexpected_senders(&mut self) -> Option<BTreeSet<PeerId>> {
        self.polls_to_skip = self.polls_to_skip.saturating_sub(1);
        if self.polls_to_skip > 0 {
            return None;
        }
        let queue = self.unexpected.queue();
        self.polls_to_skip = queue.len();
        Some(queue.iter().map(|(_, entry)| entry.envelope.peer).collect())
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.assemblies.is_empty() && self.probed.is_empty()
    }
}
