//! Tells a receiver that is starved from one that is only busy, while its budget holds senders back.
//!
//! What a receiver waits for may depend on a throttled sender through any number of other ranks, so
//! the answer is a judgement from what is seen here. A receiver is starved if it takes nothing from
//! its unexpected queue, and either keeps waiting for one thing or gets nothing done. Only the time
//! in which it polls or waits counts.

use crate::base::{PeerId, Selector};

const MILLISECOND: u64 = 1_000_000;
/// How long a receiver must be blocked on throttled senders alone.
const BLOCKED_TIMEOUT: u64 = 100 * MILLISECOND;
/// How long it must poll, or be blocked on anything else.
const POLLING_TIMEOUT: u64 = 5000 * MILLISECOND;
/// How long it may be busy with other ranks, since that too can be a wait for a throttled sender.
const BUSY_TIMEOUT: u64 = 60_000 * MILLISECOND;
/// A longer time between two polls counts only as this much polling.
const LONGEST_GAP: u64 = 1000 * MILLISECOND;

/// What a review sees of the receiver.
pub struct Observation {
    pub now: u64,
    /// The caller is in a wait, and not polling.
    pub is_blocked: bool,
    /// This number changes when the oldest deferred RTS does.
    pub oldest_rts: u64,
    /// These change when the oldest posted receive and the oldest pending send do.
    pub oldest_receive: Option<u64>,
    pub oldest_send: Option<u64>,
    /// The number of sends and receives that have ended so far.
    pub ended: u64,
    pub unexpected_bytes: usize,
}

/// Measures for how long reviews have seen the same value.
#[derive(Default)]
struct Watch {
    value: Option<u64>,
    since: u64,
}

impl Watch {
    /// The absence of a value has no age.
    fn age(&mut self, value: Option<u64>, clock: u64) -> u64 {
        if value.is_none() || value != self.value {
            *self = Self { value, since: clock };
        }
        clock - self.since
    }
}

/// A probe that keeps finding nothing, or a receive that keeps being cancelled and posted again.
struct FailingProbe {
    selector: Selector,
    first_at: u64,
    last_at: u64,
}

#[derive(Default)]
pub struct Starvation {
    /// This clock counts nanoseconds of polling and waiting. All times but `reviewed_at` are on it.
    clock: u64,
    reviewed_at: u64,
    oldest_rts: Option<u64>,
    /// The least memory that unexpected messages have held since that RTS became the oldest.
    least_bytes: usize,
    /// When the caller last took an unexpected message.
    consumed_at: u64,
    /// Whether the last review ended in a larger budget, and so in the buffering of that RTS.
    has_raised: bool,
    oldest_receive: Watch,
    oldest_send: Watch,
    ended: Watch,
    cancelled_receives: u64,
    probe: Option<FailingProbe>,
}

impl Starvation {
    pub fn note_cancelled(&mut self, selector: &Selector) {
        self.cancelled_receives += 1;
        self.note_probe(selector, false);
    }

    #[cold]
    pub fn note_probe(&mut self, selector: &Selector, is_found: bool) {
        let clock = self.clock;
        match &mut self.probe {
            Some(probe) if probe.selector != *selector => {}
            _ if is_found => self.probe = None,
            Some(probe) => probe.last_at = clock,
            None => {
                self.probe =
                    Some(FailingProbe { selector: *selector, first_at: clock, last_at: clock })
            }
        }
    }

    /// Returns whether the receiver is starved. `awaited` gives the peer of each pending operation,
    /// which is `None` for a receive from any peer.
    pub fn review(
        &mut self,
        seen: Observation,
        awaited: impl Iterator<Item = Option<PeerId>>,
        is_throttled: impl Fn(PeerId) -> bool,
    ) -> bool {
        self.probe.take_if(|probe| self.clock - probe.last_at > POLLING_TIMEOUT);
        self.clock += (seen.now - self.reviewed_at).min(LONGEST_GAP);
        self.reviewed_at = seen.now;
        let clock = self.clock;

        let is_new_rts = self.oldest_rts.replace(seen.oldest_rts) != Some(seen.oldest_rts);
        if is_new_rts || seen.unexpected_bytes < self.least_bytes {
            self.least_bytes = seen.unexpected_bytes;
            if !std::mem::take(&mut self.has_raised) {
                self.consumed_at = clock;
            }
        }
        let unconsumed = clock - self.consumed_at;
        let idle = self.ended.age(Some(seen.ended - self.cancelled_receives), clock);
        let receiving = self.oldest_receive.age(seen.oldest_receive, clock);
        let sending = self.oldest_send.age(seen.oldest_send, clock);
        let probing = self.probe.as_ref().map_or(0, |probe| probe.last_at - probe.first_at);
        let waited = receiving.max(sending).max(probing);

        let recent_probe =
            self.probe.iter().filter(|probe| clock - probe.last_at < BLOCKED_TIMEOUT);
        let mut awaited = awaited.chain(recent_probe.map(|probe| probe.selector.source));
        let is_deadlocked = seen.is_blocked
            && unconsumed.min(waited) >= BLOCKED_TIMEOUT
            && awaited.all(|peer| peer.is_some_and(&is_throttled));
        let is_starved = is_deadlocked || unconsumed.min(waited.max(idle)) >= POLLING_TIMEOUT;
        if is_starved {
            // The idle time goes on, so a receiver that does nothing else gets each increase at once.
            self.oldest_receive = Watch::default();
            self.oldest_send = Watch::default();
            self.probe = None;
            self.has_raised = true;
        }
        is_starved || unconsumed >= BUSY_TIMEOUT
    }
}
