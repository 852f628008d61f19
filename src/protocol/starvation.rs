//! Tells a receiver that is starved from one that is only busy, while its budget holds senders back.
//!
//! What a receiver waits for may depend on a held sender through any number of other ranks, so the
//! answer is a judgement from what is seen here. A receiver is starved if it takes nothing from its
//! unexpected messages and keeps waiting for one thing, or gets nothing done. Only time in which it polls or waits counts.

use super::Engine;
use super::arrival::Place;
use crate::base::{PeerId, Queue, Selector};
use crate::endpoint::Platform;
use crate::protocol::Completions;

const MILLISECOND: u64 = 1_000_000;
/// How long a receiver must be blocked on held senders alone, and how long it must poll or be
/// blocked on anything else.
const BLOCKED_PATIENCE: u64 = 100 * MILLISECOND;
const PATIENCE: u64 = 5000 * MILLISECOND;
/// How long a receiver may be busy with other ranks, since that too can be a wait for a held sender.
const BUSY_PATIENCE: u64 = 60_000 * MILLISECOND;
/// A longer time between two polls counts only as this much polling.
const LONGEST_GAP: u64 = 1000 * MILLISECOND;

/// A value, and since when reviews have seen no other.
#[derive(Default)]
struct Watch(Option<(u64, u64)>);

impl Watch {
    /// Zero for no value.
    fn age(&mut self, value: Option<u64>, clock: u64) -> u64 {
        self.0.take_if(|(before, _)| Some(*before) != value);
        value.map_or(0, |value| clock - self.0.get_or_insert((value, clock)).1)
    }
}

/// A probe, or a receive that is cancelled and posted again, that keeps finding nothing, with when it
/// first and last did.
struct Probe {
    selector: Selector,
    first: u64,
    last: u64,
}

#[derive(Default)]
pub struct Starvation {
    /// Nanoseconds of polling and waiting. The other times are on this clock, but for `reviewed_at`.
    clock: u64,
    reviewed_at: u64,
    /// The oldest deferred offer, and the least memory that unexpected messages have held since it came.
    offer: Option<Place>,
    least_held: usize,
    /// When the caller last took an unexpected message.
    consumed_at: u64,
    /// Whether the last review ended in a larger budget, and so in the buffering of `offer`.
    has_raised: bool,
    oldest_receive: Watch,
    oldest_send: Watch,
    /// The number of sends and receives that have ended, and how many were cancelled receives.
    ended: Watch,
    cancelled: u64,
    probe: Option<Probe>,
}

fn oldest<T>(queue: &Queue<T>) -> Option<u64> {
    (!queue.is_empty()).then(|| queue.order(queue.oldest()))
}

fn removed<T>(queue: &Queue<T>) -> u64 {
    queue.next_order() - queue.len() as u64
}

impl Starvation {
    pub fn note_cancelled(&mut self, selector: &Selector) {
        self.cancelled += 1;
        self.note_probe(selector, false);
    }

    #[cold]
    pub fn note_probe(&mut self, selector: &Selector, is_found: bool) {
        match &mut self.probe {
            Some(probe) if probe.selector != *selector => {}
            _ if is_found => self.probe = None,
            Some(probe) => probe.last = self.clock,
            None => {
                self.probe =
                    Some(Probe { selector: *selector, first: self.clock, last: self.clock })
            }
        }
    }

    /// Whether the receiver is starved. `offer` is the oldest deferred one, which `sender` made.
    pub fn review<P: Platform, C: Completions>(
        &mut self,
        engine: &Engine<P, C>,
        (offer, sender): (Place, PeerId),
        is_blocked: bool,
    ) -> bool {
        let (state, now) = (&engine.state, engine.transports.now());
        self.probe.take_if(|probe| self.clock - probe.last > PATIENCE);
        self.clock += (now - std::mem::replace(&mut self.reviewed_at, now)).min(LONGEST_GAP);
        let (clock, held) = (self.clock, state.budget.held());

        let is_new_offer = self.offer.replace(offer) != Some(offer);
        if is_new_offer || held < self.least_held {
            self.least_held = held;
            if !std::mem::take(&mut self.has_raised) {
                self.consumed_at = clock;
            }
        }
        let (posted, traffic) = (state.posted.queue(), engine.counters().traffic);
        let received = removed(posted) - self.cancelled + removed(state.unexpected.queue());
        let sent = removed(&state.sends) + traffic.short_messages.count;
        let idle = self.ended.age(Some(received + sent), clock);
        let waited = (self.oldest_receive.age(oldest(posted), clock))
            .max(self.oldest_send.age(oldest(&state.sends), clock))
            .max(self.probe.as_ref().map_or(0, |probe| probe.last - probe.first));

        let waits_for_held_senders_alone = || {
            let is_held =
                |id| id == sender || state.peers.get(id).is_some_and(|peer| peer.throttling);
            let receives = posted.iter().map(|(_, (selector, _))| selector.source);
            let sends = state.sends.iter().map(|(_, send)| Some(send.peer));
            let probe = self.probe.iter().filter(|probe| clock - probe.last < BLOCKED_PATIENCE);
            let probe = probe.map(|probe| probe.selector.source);
            receives.chain(sends).chain(probe).all(|peer| peer.is_some_and(is_held))
        };
        let unconsumed = clock - self.consumed_at;
        let is_starved = unconsumed.min(waited.max(idle)) >= PATIENCE
            || is_blocked
                && unconsumed.min(waited) >= BLOCKED_PATIENCE
                && waits_for_held_senders_alone();
        if is_starved {
            // A receiver that does nothing else gets each further increase at once.
            (self.oldest_receive, self.oldest_send, self.probe) = Default::default();
            self.has_raised = true;
        }
        is_starved || unconsumed >= BUSY_PATIENCE
    }
}
