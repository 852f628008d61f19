//! The engine: matching, eager and rendezvous protocols, one-sided access, flow control and failure.
//! It reads no clock, environment or random source.
#![forbid(unsafe_code)]

mod active;
mod arrival;
mod budget;
mod buffering;
mod claims;
mod closing;
mod completion;
mod counters;
mod eager;
mod failure;
mod inbound;
mod late;
pub mod matching;
mod peer;
mod pull;
mod push;
mod receive;
pub mod rma;
mod send;
mod source;
mod starvation;
mod stream;
#[cfg(test)]
mod tests;
mod tuning;

use crate::base::{Envelope, Error, ErrorKind, Handle, Outcome, PeerId, Queue, Result};
use crate::endpoint::{Endpoint, Endpoints, Platform, Row, Transports};
use active::Actives;
use arrival::{Arrival, Spares};
use budget::Budget;
use buffering::Deferred;
use eager::Assembly;
use late::Parked;
use matching::{Posted, Unexpected};
use peer::Peers;
use pull::Pull;
use receive::Receive;
use rma::Origin;
use send::Send;
pub use send::SendMode;
use std::collections::VecDeque;
use stream::Reading;
pub use stream::StreamId;

pub use buffering::DEFERRAL;
pub use completion::Completions;
pub use counters::{Counters, Tally, Traffic};

/// How the engine is set up.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Bytes of unexpected messages past which senders are told to keep their data.
    pub unexpected_budget: usize,
    /// What one peer may add to that before it is cut off.
    pub overdraft: usize,
    /// Copy large messages directly wherever that is possible, and not only where it is faster.
    pub always_single_copy: bool,
}

/// Names a pending operation, for cancelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperationId {
    Send(Handle),
    Receive(Handle),
    /// A receive from a stream.
    StreamReceive(Handle),
    Flush(Handle),
    /// Past cancelling. It may have been reported complete already.
    Matched,
}

/// How an operation began. Only a pending one is reported to [`Completions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    Done(Outcome),
    Pending(OperationId),
}

/// All but the transports, so that a frame can be handled in place while a transport lends it.
struct State<B, R, C: Completions> {
    peers: Peers,
    posted: Posted<Receive<B, C::Token>>,
    unexpected: Unexpected<Arrival>,
    /// Messages that a matched probe took.
    claimed: Queue<(Envelope, Arrival)>,
    assemblies: Queue<Assembly<B, C::Token>>,
    deferred: Deferred,
    sends: Queue<Send<B, C::Token>>,
    /// How many of them are in the eager mode.
    eager_sends: usize,
    pulls: Queue<Pull<B, C::Token>>,
    readings: Queue<Reading<B, C::Token>>,
    parked: VecDeque<Parked<B, C::Token>>,
    actives: Actives,
    origin: Origin<B, R, C::Token>,
    budget: Budget,
    spares: Spares,
    completions: C,
    counters: Counters,
    always_single_copy: bool,
    /// Whether the bytes of streams are credited as they arrive, and not as they are read.
    credits_arrivals: bool,
}

pub struct Engine<P: Platform, C: Completions> {
    pub transports: Transports<P>,
    state: State<P::Buffer, P::Region, C>,
}

impl<P: Platform, C: Completions> Engine<P, C> {
    pub fn new(transports: Transports<P>, completions: C, config: Config) -> Self {
        let state = State {
            peers: Peers::default(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            claimed: Queue::default(),
            assemblies: Queue::default(),
            deferred: Deferred::default(),
            sends: Queue::default(),
            eager_sends: 0,
            pulls: Queue::default(),
            budget: Budget::new(config.unexpected_budget, config.overdraft),
            spares: Spares::default(),
            readings: Queue::default(),
            parked: VecDeque::new(),
            actives: Actives::default(),
            origin: Origin::default(),
            completions,
            counters: Counters::default(),
            always_single_copy: config.always_single_copy,
            credits_arrivals: false,
        };
        Self { transports, state }
    }

    #[inline(always)]
    pub fn completions(&mut self) -> &mut C {
        &mut self.state.completions
    }

    /// Does a bounded amount of work. True if there was any.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let arrived = self.transports.poll(&mut self.state);
        (self.is_busy() && self.serve_busy()) | arrived
    }

    /// Whether progress has more to do than to poll.
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.state.peers.busy.len() | self.state.parked.len() != 0
    }

    #[inline(never)]
    fn serve_busy(&mut self) -> bool {
        let (mut worked, mut at) = (!self.state.parked.is_empty() && self.poll_parked(), 0);
        while let Some(&id) = self.state.peers.busy.get(at) {
            worked |= self.serve(id);
            if self.state.peers.retire_if_idle(at, &self.state.origin) {
                continue;
            }
            at += 1;
        }
        worked
    }

    /// Sends what is queued for one peer and moves its transfers on.
    fn serve(&mut self, id: PeerId) -> bool {
        if let Some(cause) = self.closure(id) {
            return self.endpoints().disconnect(id, cause);
        } else if self.open(id).is_err() {
            return false;
        }
        // Accepts go out before this side starts to copy, so that both sides copy at once.
        let mut worked = self.start_pulls(id) | self.flush_control(id);
        // Nothing behind a farewell is read, so such sends must not succeed.
        if !self.state.peers[id].closing.said_farewell {
            worked |= self.flush_backlog(id) | self.push(id) | self.flush_stream(id);
        }
        worked |= self.progress_rma(id);
        worked | self.pull(id) | self.flush_control(id) | self.cut_if_parted(id)
    }

    fn flush_control(&mut self, id: PeerId) -> bool {
        let peer = &mut self.state.peers[id];
        let (queue, mut path) = (&mut peer.control, self.transports.path(id, &mut peer.endpoint));
        let before = queue.len();
        while queue.front().is_some_and(|control| control.send(&mut path)) {
            queue.pop_front();
        }
        queue.len() != before
    }

    /// Makes sure that a peer is known and alive, and connects on its first use.
    #[inline(always)]
    pub fn open(&mut self, id: PeerId) -> Result<()> {
        if self.state.peers.is_open(id) { Ok(()) } else { self.open_slowly(id) }
    }

    #[cold]
    fn open_slowly(&mut self, id: PeerId) -> Result<()> {
        self.endpoints().connect(id)
    }

    /// The way to add, connect and disconnect peers.
    pub fn endpoints(&mut self) -> Endpoints<'_, P, impl Row> {
        Endpoints { transports: &mut self.transports, table: &mut self.state.peers.table }
    }

    /// Fails for an id that this worker never gave, or has forgotten.
    pub fn endpoint(&self, id: PeerId) -> Result<&Endpoint> {
        self.state.peers.endpoint(id)
    }

    /// The reason why a peer is of no more use, if there is one.
    pub fn peer_status(&self, id: PeerId) -> Result<()> {
        self.endpoint(id)?.status()
    }

    /// Why a request to a peer may have failed with this kind of error.
    pub fn cause(&self, id: PeerId, kind: ErrorKind) -> Option<Error> {
        let trouble = self.state.peers.get(id).and_then(|peer| peer.trouble.clone());
        self.peer_status(id).err().into_iter().chain(trouble).find(|cause| cause.kind() == kind)
    }

    /// Whether a send failed because the peer was lost.
    pub fn dropped_sends(&self, id: PeerId) -> bool {
        self.state.peers.get(id).is_some_and(|peer| peer.dropped_sends)
    }

    /// Whether every message to a peer, or to any, has left, or at least its envelope has where it
    /// waits for a receive.
    pub fn is_drained(&self, only: Option<PeerId>) -> bool {
        let peers = &self.state.peers;
        let mut busy = peers.busy.iter().filter(|&&id| only.is_none_or(|only| only == id));
        let eager_sends = only
            .map_or(self.state.eager_sends, |id| peers.get(id).map_or(0, |peer| peer.eager_sends));
        eager_sends == 0
            && busy.all(|&id| {
                peers[id].backlog.is_empty()
                    && peers[id].stream.as_ref().is_none_or(|it| !it.can_send())
            })
    }

    /// How many peers have been lost so far.
    pub fn losses(&self) -> u64 {
        self.state.peers.losses()
    }

    /// Whether frames wait for room.
    pub fn is_blocked(&self) -> bool {
        !self.state.peers.busy.is_empty()
    }

    /// Whether a peer's request depends on a frame that has not left yet.
    pub fn owes_frames(&self) -> bool {
        self.state.peers.busy.iter().any(|&id| !self.state.peers[id].control.is_empty())
    }

    /// Whether transfers wait for what no frame may tell of.
    pub fn has_async_transfers(&self) -> bool {
        !self.state.parked.is_empty()
    }

    /// Whether work will fall due with time alone, so that sleeping would delay it.
    pub fn has_timers(&self) -> bool {
        self.state.peers.busy.iter().any(|&id| {
            let peer = &self.state.peers[id];
            !peer.pulling.is_empty() || peer.blocked_since.is_some()
        })
    }
}
