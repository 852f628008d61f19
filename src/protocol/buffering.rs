//! Buffers the offers whose senders must not wait for a receive.
//!
//! Programs count on a short send completing by itself. Where one is offered instead, because of a
//! throttle or a full queue, the offer says so and is called deferred. If it stays unmatched, the
//! receiver accepts it into its own memory. That is done within the budget, and the budget is raised
//! only for a receiver that is starved.

use super::arrival::{Arrival, Payload, Place};
use super::peer::Control;
use super::pull::Whereabouts;
use super::starvation::Starvation;
use super::{Engine, State};
use crate::base::RawSpanMut;
use crate::base::{Envelope, Handle, Selector};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::transport::{Direction, Reach, RemoteAddress, SharedMemory};
use crate::wire::frame::Head;
use crate::wire::frame::{ACCEPT, Accept, Body, Buffering, DONE, LONGEST_EAGER};
use std::collections::VecDeque;
use zerocopy::FromZeros;

/// How many nanoseconds a deferred offer waits for its receive, which would save a copy.
pub const DEFERRAL: u64 = 10_000_000;
/// No memory holds a longer message, and sums of shorter lengths cannot overflow.
const LONGEST_BUFFERED: usize = 1 << 46;

#[derive(Default)]
pub struct Deferred {
    /// The oldest first. Those that have been matched since are dropped lazily.
    offers: VecDeque<Place>,
    /// The oldest at the last review, and when a review first saw it.
    oldest: Option<(Place, u64)>,
    starvation: Starvation,
}

impl Deferred {
    pub fn note_cancelled(&mut self, selector: &Selector) {
        if !self.offers.is_empty() {
            self.starvation.note_cancelled(selector);
        }
    }

    #[inline(always)]
    pub fn note_probe(&mut self, selector: &Selector, is_found: bool) {
        if !self.offers.is_empty() {
            self.starvation.note_probe(selector, is_found);
        }
    }
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    /// The message at a place, if it is an offer that may be buffered.
    fn deferred_at(&mut self, place: Place) -> Option<(Envelope, Buffering)> {
        let &mut (envelope, Arrival { payload: Payload::Offered(_, buffering), .. }) =
            self.arrival_at(place)?
        else {
            return None;
        };
        let is_possible = envelope.length <= LONGEST_BUFFERED && self.peers.is_alive(envelope.peer);
        (is_possible && buffering != Buffering::Never).then_some((envelope, buffering))
    }

    /// Takes note of a message that has just come to a place, if it is such an offer.
    pub(super) fn defer(&mut self, place: Place) {
        let Some((envelope, buffering)) = self.deferred_at(place) else { return };
        if buffering == Buffering::AtOnce && self.has_room_for(envelope) {
            return self.request_data(place, envelope);
        }
        let mut offers = std::mem::take(&mut self.deferred.offers);
        if offers.len() > 2 * (self.unexpected.queue().len() + self.claimed.len()) {
            offers.retain(|&place| self.deferred_at(place).is_some());
        }
        offers.push_back(place);
        self.deferred.offers = offers;
    }

    fn oldest_deferred(&mut self) -> Option<(Place, Envelope)> {
        loop {
            let place = *self.deferred.offers.front()?;
            if let Some((envelope, _)) = self.deferred_at(place) {
                return Some((place, envelope));
            }
            self.deferred.offers.pop_front();
        }
    }

    fn has_room_for(&self, envelope: Envelope) -> bool {
        Arrival::BEGUN.charge(envelope.length) <= self.budget.room()
    }

    /// Puts a message's data in its offer's place, and gives the sender's handle.
    fn replace_offer(&mut self, place: Place, bytes: Vec<u8>) -> Handle {
        let (envelope, arrival) = self.arrival_at(place).expect("the offer is kept");
        let Envelope { peer, length, .. } = *envelope;
        let offer =
            std::mem::replace(arrival, Arrival { payload: Payload::Large(bytes), send: None });
        self.charge(peer, Arrival::BEGUN.charge(length));
        self.refund(peer, offer.charge(length));
        offer.send.expect("an offer has a send")
    }

    /// Has the sender stream an offer's data.
    fn request_data(&mut self, place: Place, envelope: Envelope) {
        let (send, assembly) = (self.replace_offer(place, Vec::new()), self.assemble_at(place));
        if envelope.length == 0 {
            self.end_assembly(assembly.slot(), None);
        }
        let length = (envelope.length as u64).into();
        let accept = Accept { length, is_buffered: 1, ..Accept::new_zeroed() };
        let head = Head { kind: ACCEPT, words: [send.bits(), assembly.bits()] };
        self.peers.tell(envelope.peer, Control(head, Body::of(&accept)));
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Reads an offer's data from the sender's memory, so that a later receive does not depend on a
    /// sender that has gone off to compute.
    fn read_offer(&mut self, place: Place) -> Option<Vec<u8>> {
        let (envelope, arrival) = self.state.arrival_at(place)?;
        let (Payload::Offered(Whereabouts::At(address @ 1..), _), length @ ..=LONGEST_EAGER) =
            (&arrival.payload, envelope.length)
        else {
            return None;
        };
        let (local, peer) = (&mut self.transports.local, envelope.peer);
        let mut bytes = (local.reach(peer) != Reach::None).then(|| vec![0; length])?;
        let (into, from) =
            (&mut RawSpanMut::from(&mut bytes), RemoteAddress::in_buffer(*address, 0));
        local.copy(peer, Direction::Inbound, into, 0..length, from).ok()?;
        Some(bytes)
    }

    /// Buffers the deferred offers in order, as far as they fit. True if any did.
    fn buffer_deferred(&mut self) -> bool {
        let mut has_buffered = false;
        while let Some((place, envelope)) = self.state.oldest_deferred()
            && self.state.has_room_for(envelope)
        {
            match self.read_offer(place) {
                Some(bytes) => {
                    let send = self.state.replace_offer(place, bytes);
                    self.state.counters.bytes_read += envelope.length as u64;
                    self.state.peers.tell(envelope.peer, Control::words(DONE, send.bits(), 0));
                }
                None => self.state.request_data(place, envelope),
            }
            has_buffered = true;
        }
        if has_buffered {
            self.state.end_throttles();
        }
        has_buffered
    }

    /// Whether [`Self::review_deferred`] is needed, about every [`DEFERRAL`].
    #[inline(always)]
    pub fn has_deferred(&self) -> bool {
        !self.state.deferred.offers.is_empty()
    }

    /// Buffers the offers that have waited long enough. The caller is polling, or `is_blocked` in a
    /// wait. Returns whether the budget had to be raised.
    #[cold]
    pub fn review_deferred(&mut self, is_blocked: bool) -> bool {
        let Some((place, envelope)) = self.state.oldest_deferred() else { return false };
        let (now, oldest) = (self.transports.now(), &mut self.state.deferred.oldest);
        oldest.take_if(|(before, _)| *before != place);
        let (_, since) = *oldest.get_or_insert((place, now));
        if now - since < DEFERRAL || self.buffer_deferred() {
            return false;
        }
        let mut starvation = std::mem::take(&mut self.state.deferred.starvation);
        let is_starved = starvation.review(self, (place, envelope.peer), is_blocked);
        self.state.deferred.starvation = starvation;
        if is_starved {
            self.state.budget.raise(Arrival::BEGUN.charge(envelope.length));
            self.buffer_deferred();
        }
        is_starved
    }
}
