//! The engine: a worker's transports and its protocols' state, and what can be asked of them.

use super::coll::Collectives;
use super::completion::{Completion, Completions, Started};
use super::counters::{Counters, Traffic};
use super::state::{Config, State};
use crate::base::{Error, ErrorKind, Handle, Outcome, PeerId, Queue, Result};
use crate::endpoint::{Endpoint, Endpoints, Platform, Row, SegmentOf, Transports};
use crate::wire::address::{Identity, WorkerId};

/// What a protocol does when one of its own operations completes. It gets the word that it gave to
/// [`Engine::chain`], such as the handle of its state, and the operation's outcome.
pub type StepFunction<P, C> = fn(&mut Engine<P, C>, u64, Outcome);

struct Step<P: Platform, C: Completions> {
    function: StepFunction<P, C>,
    argument: u64,
}

pub struct Engine<P: Platform, C: Completions> {
    pub transports: Transports<P>,
    pub(super) state: State<P::Buffer, P::Region, C>,
    pub(super) coll: Collectives<SegmentOf<P>, C::Token>,
    steps: Queue<Step<P, C>>,
}

impl<P: Platform, C: Completions> Engine<P, C> {
    pub fn new(transports: Transports<P>, completions: C, config: Config) -> Self {
        Self {
            transports,
            state: State::new(completions, config, P::stopwatch),
            coll: Collectives::default(),
            steps: Queue::default(),
        }
    }

    #[inline(always)]
    pub fn completions(&mut self) -> &mut C {
        self.state.completions.caller()
    }

    /// Starts an operation for a protocol, and has `function` follow it. The rule is the caller's
    /// rule: if the operation is pending, progress calls the function exactly once, also after a
    /// failure. Otherwise the result is here, and the function is never called.
    pub(super) fn chain(
        &mut self,
        function: StepFunction<P, C>,
        argument: u64,
        start: impl FnOnce(&mut Self, Completion<C::Token>) -> Result<Started>,
    ) -> Result<Started> {
        let step = self.steps.push(Step { function, argument });
        let started = start(self, Completion::Step(step));
        if !matches!(started, Ok(Started::Pending(_))) {
            self.steps.take(step);
        }
        started
    }

    pub(super) fn run_step(&mut self, step: Handle, outcome: Outcome) {
        let Step { function, argument } = self.steps.take(step).expect("a step runs once");
        function(self, argument, outcome);
    }

    /// Makes sure that a peer is known and alive, and connects on its first use.
    #[inline(always)]
    pub fn open(&mut self, id: PeerId) -> Result<()> {
        if self.state.peers.is_open(id) { Ok(()) } else { self.connect(id) }
    }

    #[cold]
    fn connect(&mut self, id: PeerId) -> Result<()> {
        self.endpoints().connect(id)
    }

    /// Returns the means to add, connect and disconnect peers.
    pub fn endpoints(&mut self) -> Endpoints<'_, P, impl Row> {
        Endpoints { transports: &mut self.transports, table: &mut *self.state.peers }
    }

    /// Fails for an id that this worker never gave, or has forgotten. An unused peer has no endpoint.
    #[inline(always)]
    pub fn endpoint(&self, id: PeerId) -> Result<Option<&Endpoint>> {
        self.state.peers.endpoint(id)
    }

    pub fn worker_id(&self, id: PeerId) -> Result<WorkerId> {
        self.state.peers.worker_id(id)
    }

    pub fn identity(&self, id: PeerId) -> Option<Identity> {
        self.state.peers.identity(id)
    }

    /// Whether the peer is a server that has yet to answer this worker's request.
    pub fn is_requesting(&self, id: PeerId) -> bool {
        self.state.peers.get(id).is_some_and(|peer| peer.endpoint.is_requesting())
    }

    /// Fails with the reason why a peer is of no more use, if there is one.
    pub fn peer_status(&self, id: PeerId) -> Result<()> {
        self.state.peers.status(id)
    }

    /// Returns why a request to a peer may have failed with this kind of error.
    pub fn cause(&self, id: PeerId, kind: ErrorKind) -> Option<Error> {
        let causes = [
            self.peer_status(id).err(),
            self.state.peers.get(id).and_then(|peer| peer.rma.last_error.clone()),
            self.state.completions.error(id).cloned(),
        ];
        causes.into_iter().flatten().find(|cause| cause.kind() == kind)
    }

    /// How many peers have been lost so far.
    pub fn losses(&self) -> u64 {
        self.state.peers.losses()
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.state.counters;
        for (_, traffic) in self.traffic_by_peer() {
            counters.traffic.add(&traffic);
        }
        self.state.tags.budget.report(&mut counters);
        counters
    }

    pub fn traffic(&self, peer: PeerId) -> Result<Traffic> {
        self.endpoint(peer)?;
        Ok(self.state.peers.get(peer).map(|peer| peer.traffic).unwrap_or_default())
    }

    /// Returns the traffic to each peer that has been used and is not forgotten.
    pub fn traffic_by_peer(&self) -> impl Iterator<Item = (PeerId, Traffic)> {
        self.state.peers.ids().into_iter().map(|id| (id, self.state.peers[id].traffic))
    }

    /// Names the paths of the peers that have had only one-sided traffic.
    pub fn name_paths_by_services(&mut self) {
        self.state.name_paths_by_services();
    }

    #[cfg(test)]
    pub(super) fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }
}
