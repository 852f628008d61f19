//! Fetches the data of an RTS whose sender must not wait for a receive.
//!
//! Programs count on a short send completing by itself. Where an RTS is sent in its place, because
//! of a throttle, a full queue or a plan for one copy, the RTS says so and is called deferred. If it stays unmatched, the
//! receiver takes the data into its own memory. That is done within the budget, and the budget is
//! raised only for a receiver that is starved.

use super::message::{Destination, Message, Payload, Place};
use super::queues::{OldestRts, Tags};
use crate::base::{Envelope, ErrorKind, Handle, Outcome, Queue, RawSpanMut, Result};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::completion::{Completion, Completions, OperationId, Started};
use crate::protocol::engine::Engine;
use crate::protocol::flow::{Control, Observation};
use crate::protocol::peer::Peers;
use crate::protocol::rendezvous::{Offer, RemoteBuffer};
use crate::transport::{Direction, Reach, RemoteAddress, SharedMemory};
use crate::wire::frame::{Buffering, Cts, LONGEST_EAGER, UNMATCHED};

/// How many nanoseconds a deferred RTS waits for its receive, which would save a copy.
pub const DEFERRAL: u64 = 10_000_000;
/// The same for an RTS whose sender could have been eager.
const SHORT_DEFERRAL: u64 = 200_000;
/// No memory holds a longer message, and sums of shorter lengths cannot overflow.
const LONGEST_BUFFERED: usize = 1 << 46;

/// An RTS whose data may be fetched.
#[derive(Clone, Copy)]
struct Deferred {
    place: Place,
    envelope: Envelope,
    buffering: Buffering,
}

impl Deferred {
    /// What the message will count against the budget once it is buffered.
    fn charge(&self) -> usize {
        Message::EMPTY.charge(self.envelope.length)
    }
}

impl<B: Buffer, C: Completions> Tags<B, C> {
    fn deferred_at(&mut self, peers: &Peers, place: Place) -> Option<Deferred> {
        let entry = self.entry_at(place)?;
        let envelope = entry.envelope;
        let Payload::Rts(_, buffering) = entry.message.payload else { return None };
        let may_be_buffered = buffering != Buffering::Never
            && envelope.length <= LONGEST_BUFFERED
            && peers.is_alive(envelope.peer);
        may_be_buffered.then_some(Deferred { place, envelope, buffering })
    }

    /// Takes note of a message that has just come to a place, if it is an RTS that may be buffered.
    pub(super) fn defer(&mut self, peers: &mut Peers, place: Place) {
        let Some(rts) = self.deferred_at(peers, place) else { return };
        if rts.buffering == Buffering::AtOnce && self.budget.has_room(rts.charge()) {
            return self.request_data(peers, place, rts.envelope);
        }
        let mut deferred = std::mem::take(&mut self.deferred);
        if deferred.len() > 2 * (self.unexpected.queue().len() + self.probed.len()) {
            deferred.retain(|&place| self.deferred_at(peers, place).is_some());
        }
        deferred.push_back(place);
        self.deferred = deferred;
    }

    fn first_deferred(&mut self, peers: &Peers) -> Option<Deferred> {
        loop {
            if let Some(rts) = self.deferred_at(peers, *self.deferred.front()?) {
                return Some(rts);
            }
            self.deferred.pop_front();
        }
    }

    /// Puts a message's data in the place of its RTS, and returns the sender's handle.
    fn replace_rts(&mut self, peers: &mut Peers, place: Place, bytes: Vec<u8>) -> Handle {
        let entry = self.entry_at(place).expect("the RTS is queued");
        let Envelope { peer, length, .. } = entry.envelope;
        let message = Message { payload: Payload::Heap(bytes), send: None };
        let rts = std::mem::replace(&mut entry.message, message);
        self.budget.reserve(Message::EMPTY.charge(length));
        self.budget.refund(peers, peer, rts.charge(length));
        rts.send.expect("an RTS has a send")
    }

    /// Has the sender of an RTS send its data as middle fragments.
    fn request_data(&mut self, peers: &mut Peers, place: Place, envelope: Envelope) {
        let send = self.replace_rts(peers, place, Vec::new());
        let answer = match envelope.length {
            0 => Control::fin(send),
            length => {
                let cts = Cts { is_buffered: 1, ..Cts::new(length) };
                Control::cts(send, self.assemble_at(place), cts)
            }
        };
        peers.send_control(envelope.peer, answer);
    }

    /// Makes a probed message whole in the engine's own memory, whatever the budget, and lets its
    /// sender go on. Its sender must be alive. It fails where there is no memory for the message.
    pub fn fetch(
        &mut self,
        peers: &mut Peers,
        message: Handle,
        on_arrival: Completion<C::Token>,
    ) -> Result<Started> {
        let entry = &mut self.probed[message];
        let envelope = entry.envelope;
        let mut reserved = None;
        if let Payload::Rts(..) = entry.message.payload {
            let memory: &mut Vec<u8> = reserved.insert(Vec::new());
            memory.try_reserve_exact(envelope.length).map_err(|_| ErrorKind::Resource)?;
            self.request_data(peers, Place::Probed(message), envelope);
        } else if let Some(send) = entry.message.send.take() {
            peers.send_control(envelope.peer, Control::fin(send));
        }
        if let Payload::Arriving(assembly) = self.probed[message].message.payload
            && let Destination::Buffer { bytes, completion, .. } =
                &mut self.assemblies[assembly].destination
        {
            if let Some(memory) = reserved {
                *bytes = memory;
            }
            *completion = Some(on_arrival);
            return Ok(Started::Pending(OperationId::Matched));
        }
        Ok(Started::Done(Outcome::of(envelope, None)))
    }
}

/// Returns a number that changes when a queue's oldest entry does.
fn oldest<T>(queue: &Queue<T>) -> Option<u64> {
    (!queue.is_empty()).then(|| queue.order(queue.oldest()))
}

/// How many entries have left a queue so far.
fn removed<T>(queue: &Queue<T>) -> u64 {
    queue.next_order() - queue.len() as u64
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Whether [`Self::review_deferred`] is needed, about every [`DEFERRAL`].
    #[inline(always)]
    pub fn has_deferred(&self) -> bool {
        !self.state.tags.deferred.is_empty()
    }

    /// Buffers each RTS that has waited long enough, and returns whether the budget had to be
    /// raised. The caller is polling, or `is_blocked` in a wait.
    #[cold]
    pub fn review_deferred(&mut self, is_blocked: bool) -> bool {
        let tags = &mut self.state.tags;
        let Some(rts) = tags.first_deferred(&self.state.peers) else { return false };
        let now = self.transports.now();
        tags.oldest_deferred.take_if(|oldest| oldest.place != rts.place);
        let since =
            tags.oldest_deferred.get_or_insert(OldestRts { place: rts.place, since: now }).since;
        let deferral = if rts.buffering == Buffering::Soon { SHORT_DEFERRAL } else { DEFERRAL };
        if now - since < deferral
            || self.buffer_deferred()
            || !self.is_starved(rts, since, is_blocked)
        {
            return false;
        }
        self.state.tags.budget.raise(rts.charge());
        self.buffer_deferred();
        true
    }

    fn is_starved(&mut self, rts: Deferred, rts_since: u64, is_blocked: bool) -> bool {
        let short_sends = self.counters().traffic.short_messages.count;
        let Tags { posted, unexpected, budget, starvation, .. } = &mut self.state.tags;
        let (receives, sends, peers) =
            (posted.queue(), self.state.sends.queue(), &self.state.peers);
        let seen = Observation {
            now: self.transports.now(),
            is_blocked,
            oldest_rts: rts_since,
            oldest_receive: oldest(receives),
            oldest_send: oldest(sends),
            ended: removed(receives) + removed(unexpected.queue()) + removed(sends) + short_sends,
            unexpected_bytes: budget.used(),
        };
        let sources = receives.iter().map(|(_, entry)| entry.selector.source);
        let destinations = sends.iter().map(|(_, send)| Some(send.peer));
        starvation.review(seen, sources.chain(destinations), |id| {
            id == rts.envelope.peer || peers.get(id).is_some_and(|peer| peer.flow.is_throttling())
        })
    }

    /// Buffers the deferred messages in order as far as they fit, and returns whether any did.
    fn buffer_deferred(&mut self) -> bool {
        let mut has_buffered = false;
        while let Some(rts) = self.state.tags.first_deferred(&self.state.peers)
            && self.state.tags.budget.has_room(rts.charge())
        {
            if rts.buffering == Buffering::Soon {
                let Envelope { peer, length, .. } = rts.envelope;
                self.state.peers.send_control(peer, Control::words(UNMATCHED, length as u64, 0));
            }
            let bytes = self.read_from_sender(rts.place);
            let (tags, peers) = (&mut self.state.tags, &mut self.state.peers);
            match bytes {
                Some(bytes) => {
                    self.state.counters.bytes_read += bytes.len() as u64;
                    let send = tags.replace_rts(peers, rts.place, bytes);
                    peers.send_control(rts.envelope.peer, Control::fin(send));
                }
                None => tags.request_data(peers, rts.place, rts.envelope),
            }
            has_buffered = true;
        }
        if has_buffered {
            self.state.tags.budget.end_throttles(&mut self.state.peers);
        }
        has_buffered
    }

    /// Reads the data of an RTS from the sender's memory, so that a later receive does not depend
    /// on a sender that has gone off to compute.
    fn read_from_sender(&mut self, place: Place) -> Option<Vec<u8>> {
        let entry = self.state.tags.entry_at(place)?;
        let Envelope { peer, length, .. } = entry.envelope;
        let Payload::Rts(Offer { source: RemoteBuffer::Address(address @ 1..), .. }, _) =
            entry.message.payload
        else {
            return None;
        };
        let local = &mut self.transports.local;
        if length > LONGEST_EAGER || local.reach(peer) == Reach::None {
            return None;
        }
        let mut bytes = vec![0; length];
        let from = RemoteAddress::in_buffer(address, 0);
        local
            .copy(peer, Direction::Inbound, &mut RawSpanMut::from(&mut bytes), 0..length, from)
            .ok()?;
        Some(bytes)
    }
}
