//! The worker-wide state of the protocols.

use super::am;
use super::coll::Arrival;
use super::completion::{Completer, Completions};
use super::counters::Counters;
use super::deadlock::Watch;
use super::flow::Budget;
use super::peer::Peers;
use super::rendezvous::{LongReceives, Rendezvous};
use super::rma::Origin;
use super::sends::Sends;
use super::stream::Streams;
use super::tag::{Searched, Tags};
use crate::base::PeerId;
use crate::memory::Buffer;
use std::collections::BTreeMap;

/// How the engine is set up.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Past this many bytes of unexpected messages, senders are told to keep their data.
    pub unexpected_budget: usize,
    /// A peer that adds this many bytes more is disconnected.
    pub hard_limit: usize,
    /// Large messages are copied directly wherever that is possible, not only where it is faster.
    pub always_single_copy: bool,
}

/// All of the engine but its transports, so that a frame can be handled while a transport lends it.
pub struct State<B, R, C: Completions> {
    pub peers: Peers,
    pub sends: Sends<B, C>,
    pub tags: Tags<B, C>,
    pub rendezvous: Rendezvous<B, C>,
    pub am: am::Inbox,
    /// The collectives' messages that have come since their groups last made progress.
    pub arrivals: Vec<Arrival>,
    pub streams: Streams<B, C>,
    /// This side is closing these connections in order.
    pub closes: BTreeMap<PeerId, Searched>,
    pub origin: Origin<B, R, C::Token>,
    pub completions: Completer<B, C>,
    /// Its traffic is only that of forgotten peers, since each row of the table counts its own.
    pub counters: Counters,
    pub always_single_copy: bool,
    pub watch: Option<Box<Watch>>,
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    pub fn new(caller: C, config: Config, stopwatch: fn() -> u64) -> Self {
        Self {
            peers: Peers::default(),
            sends: Sends::new(),
            tags: Tags::new(Budget::new(config.unexpected_budget, config.hard_limit)),
            rendezvous: Rendezvous::new(stopwatch),
            am: am::Inbox::default(),
            arrivals: Vec::new(),
            streams: Streams::new(),
            closes: BTreeMap::new(),
            origin: Origin::default(),
            completions: Completer::new(caller),
            counters: Counters::default(),
            always_single_copy: config.always_single_copy,
            watch: None,
        }
    }

    pub fn long_receives(&self) -> LongReceives {
        self.rendezvous.long_receives().and(self.tags.long_receives())
    }

    /// Tells a peer's planner whether a long message to it has crossed any that come to this side.
    pub fn observe_crossing(&mut self, peer: PeerId, has_unread_frames: bool) {
        let receives = self.long_receives();
        if let Some(planner) = &mut self.peers[peer].rendezvous.planner {
            planner.observe(receives, has_unread_frames);
        }
    }
}
