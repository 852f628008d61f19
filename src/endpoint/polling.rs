//! Shares a progress call out among the transports.
//!
//! The local transport is polled on every call, and another only while it asks for that. One call in
//! many is also a tick, which asks the kernel for events and does all that is off the fast path.

use super::inbound::{Outer, Protocols, lose};
use super::state::{LOCAL, State, TransportIndex};
use super::table::Row;
use super::transports::{LISTENERS, Platform, Transports};
use crate::base::{PeerId, RawSpan};
use crate::transport::{Local, Transport, Urgency};
use crate::wire::frame::Head;

/// Progress calls between two ticks where idle sockets must not slow shared memory down, and where
/// the sockets matter most.
const POLLS_WITH_IDLE_SOCKETS: u32 = 1024;
const POLLS_WITH_BUSY_SOCKETS: u32 = 4;

impl<P: Platform> Transports<P> {
    /// Hands over a bounded number of frames and events, and returns whether anything happened.
    #[inline(always)]
    pub fn poll(&mut self, protocols: &mut impl Protocols) -> bool {
        let ticked = self.polls_until_tick == 0 && self.tick(protocols);
        self.polls_until_tick -= 1;
        self.idle_checks = 0;
        let local = self.local.poll_inline(protocols);
        local | ticked | (self.others_need_polls && self.poll_others(protocols))
    }

    /// [`Local::take_next`], which counts as a poll so that ticks still come.
    #[inline(always)]
    pub fn take_next<T>(
        &mut self,
        peer: PeerId,
        length: usize,
        spins: u32,
        take: impl FnOnce(Head, RawSpan) -> Option<T>,
    ) -> Option<T> {
        self.polls_until_tick = self.polls_until_tick.checked_sub(1)?;
        self.local.take_next(peer, length, spins, take)
    }

    /// Whether the next poll is a tick, and so a good time for the worker's own housekeeping.
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.polls_until_tick == 0
    }

    /// Brings the tick forward for callers that poll rarely, whom counting polls would keep waiting.
    #[inline(always)]
    pub fn hurry_if_stale(&mut self) {
        if self.platform.jiffy() != self.jiffy {
            self.hurry();
        }
    }

    #[cold]
    fn tick<S: Protocols>(&mut self, protocols: &mut S) -> bool {
        let events = self.platform.events();
        let tokens_of = |wanted: u8| -> Vec<u64> {
            events.iter().filter(|(owner, _)| *owner == wanted).map(|&(_, token)| token).collect()
        };
        let mut worked = self.tick_listeners(&tokens_of(LISTENERS), protocols);
        worked |= self.settle(protocols);
        worked |= self.local.tick(&tokens_of(LOCAL), protocols);
        for (other, transport) in self.others.iter_mut().zip(1..) {
            worked |= other.tick(&tokens_of(transport), &mut Outer { protocols, transport });
        }
        worked |= self.settle(protocols);
        self.jiffy = self.platform.jiffy();
        self.polls_until_tick = P::POLLS_A_TICK;
        self.schedule(protocols);
        worked
    }

    #[inline(never)]
    fn poll_others<S: Protocols>(&mut self, protocols: &mut S) -> bool {
        let mut worked = false;
        for (other, transport) in self.others.iter_mut().zip(1..) {
            worked |= other.poll(&mut Outer { protocols, transport });
        }
        worked |= !protocols.table().is_settled() && self.settle(protocols);
        self.schedule(protocols);
        worked
    }

    /// Asks the transports what they need of the next progress calls.
    fn schedule(&mut self, protocols: &impl Protocols) {
        let has_handshakes = self.listeners.as_ref().is_some_and(|it| it.is_busy());
        let mut urgency = if has_handshakes { Urgency::Medium } else { Urgency::Low };
        self.others_need_polls = !protocols.table().is_settled();
        for activity in self.others.iter().map(|other| other.activity()) {
            self.others_need_polls |= activity.needs_polls;
            urgency = urgency.max(activity.ticks);
        }
        self.polls_until_tick = self.polls_until_tick.min(match urgency {
            Urgency::Low => P::POLLS_A_TICK,
            Urgency::Medium if self.local.is_busy() => POLLS_WITH_IDLE_SOCKETS,
            _ => POLLS_WITH_BUSY_SOCKETS,
        });
    }

    /// Takes each wire-up and each closing as far as it goes, and returns whether any moved.
    fn settle(&mut self, protocols: &mut impl Protocols) -> bool {
        let mut worked = self.take_wireup_events(protocols);
        loop {
            for peer in std::mem::take(&mut protocols.table_mut().unsettled) {
                let table = protocols.table_mut();
                table[peer].endpoint_mut().details.is_listed = false;
                self.outlive_auxiliary(peer, table[peer].endpoint_mut());
                worked |= self.advance_wireup(table, peer);
                // A wire-up's messages and a failover's frames may take turns in the inbox.
                while self.advance_failover(protocols, peer) {
                    self.advance_wireup(protocols.table_mut(), peer);
                    worked = true;
                }
                worked |= self.end_connections(protocols, peer);
            }
            // A wire-up's end must be taken before the next poll, which may find the peer gone.
            if !self.take_wireup_events(protocols) {
                return worked;
            }
            worked = true;
        }
    }

    /// Has the transports end their connections to a peer that is closing.
    fn end_connections<S: Protocols>(&mut self, protocols: &mut S, peer: PeerId) -> bool {
        let endpoint = protocols.table()[peer].endpoint();
        let State::Closing { cause, .. } = &endpoint.state else { return false };
        let cause = cause.clone();
        let connected: Vec<TransportIndex> =
            self.indices().filter(|&index| endpoint.has_connection(index)).collect();
        if connected.is_empty() {
            self.listeners.iter_mut().for_each(|listeners| listeners.give_up(peer));
            lose(protocols, peer, cause.clone());
        }
        for transport in connected {
            let sink = &mut Outer { protocols, transport };
            self.get_mut(transport).disconnect(peer, cause.clone(), sink);
            // Its report of the loss leads here again, for the auxiliary connection.
            if protocols.table()[peer].endpoint().has_connection(transport)
                && self.get_mut(transport).wireup().is_some_and(|it| it.waits_for_peers())
            {
                break;
            }
        }
        true
    }
}
